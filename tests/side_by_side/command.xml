<tool id="command" name="Runs its script" version="1.0" profile="23.0">
    <!-- Like that of samtools, it has a stage that fails. -->
    <version_command><![CDATA[sh -c 'echo Version: 1 >&2; exit 1' 2>&1 | grep Version]]></version_command>
    <command><![CDATA[
        OUT='$output'; #echo bytes.fromhex(str($script)).decode()#
    ]]></command>
    <inputs>
        <param name="script" type="text" value=""/>
    </inputs>
    <outputs>
        <data name="output" format="txt"/>
    </outputs>
</tool>
