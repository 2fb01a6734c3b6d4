<tool id="shell_again" name="Is retried once after any failure" version="1.0" profile="23.0">
    <macros>
        <import>macros/shell.xml</import>
    </macros>
    <expand macro="shell_with_collection"/>
</tool>
