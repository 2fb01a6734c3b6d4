<tool id="shell_harmless" name="Declares exit code 137 harmless" version="1.0">
    <macros>
        <import>macros/shell.xml</import>
    </macros>
    <expand macro="shell"/>
    <stdio>
        <exit_code range="137" level="warning"/>
        <exit_code range="1:136" level="fatal"/>
    </stdio>
</tool>
