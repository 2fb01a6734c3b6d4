<tool id="shell_gated" name="Has a retry that can be held" version="1.0" profile="23.0">
    <macros>
        <import>macros/shell.xml</import>
    </macros>
    <expand macro="shell_with_collection"/>
</tool>
