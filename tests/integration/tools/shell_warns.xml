<tool id="shell_warns" name="Only warns of any exit code" version="1.0">
    <macros>
        <import>macros/shell.xml</import>
    </macros>
    <expand macro="shell"/>
    <stdio>
        <exit_code range="2:" level="warning"/>
    </stdio>
</tool>
