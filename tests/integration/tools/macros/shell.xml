<macros>
    <!-- The script is the tool's own command line, so its pipes are the wrapper's. -->
    <xml name="shell">
        <command><![CDATA[
            OUTPUT='$output' GB=\$TPV_OOM_MEM_GB; #echo bytes.fromhex(str($script)).decode()#
        ]]></command>
        <inputs>
            <param name="script" type="text" value=""/>
        </inputs>
        <outputs>
            <data name="output" format="txt"/>
            <yield/>
        </outputs>
    </xml>
    <xml name="shell_with_collection">
        <expand macro="shell">
            <collection name="found" type="list">
                <discover_datasets pattern="__name__" directory="found" format="txt"/>
            </collection>
        </expand>
    </xml>
</macros>
