<tool id="hog" name="Memory hog" version="1.0" profile="23.0">
    <command detect_errors="exit_code" oom_exit_code="42"><![CDATA[
        '$__tool_directory__/python' -I -S '$__tool_directory__/hog.py' '$order' '$output'
    ]]></command>
    <configfiles>
        <inputs name="order"/>
    </configfiles>
    <inputs>
        <param name="need_gb" type="float" value="0"/>
        <param name="script" type="text" value="" help="In hexadecimal, which Galaxy leaves as it is"/>
        <param name="input" type="data" format="data" optional="true"/>
    </inputs>
    <outputs>
        <data name="output" format="txt"/>
    </outputs>
</tool>
