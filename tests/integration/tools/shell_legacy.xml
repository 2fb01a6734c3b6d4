<tool id="shell_legacy" name="Fails only by writing to stderr" version="1.0">
    <macros>
        <import>macros/shell.xml</import>
    </macros>
    <expand macro="shell"/>
</tool>
