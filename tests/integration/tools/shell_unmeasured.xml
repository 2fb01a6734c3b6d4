<tool id="shell_unmeasured" name="Survives its workers' deaths, says the site" version="1.0" profile="23.0">
    <macros>
        <import>macros/shell.xml</import>
    </macros>
    <expand macro="shell"/>
</tool>
