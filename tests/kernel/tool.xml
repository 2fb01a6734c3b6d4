<tool id="TOOL_ID" name="Runs a line of shell, after it has noted its memory" version="1.0" profile="23.0">
    <command detect_errors="exit_code"><![CDATA[
        export JOURNAL='$journal' OUTPUT='$output' && echo \$GALAXY_MEMORY_MB >> \$JOURNAL; $line
    ]]></command>
    <inputs>
        <param name="journal" type="text"/>
        <param name="line" type="text">
            <sanitizer sanitize="false"/>
        </param>
    </inputs>
    <outputs>
        <data name="output" format="txt"/>
    </outputs>
</tool>
