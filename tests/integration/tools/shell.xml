<tool id="shell" name="Runs its script" version="1.0" profile="23.0">
    <macros>
        <import>macros/shell.xml</import>
    </macros>
    <expand macro="shell"/>
</tool>
