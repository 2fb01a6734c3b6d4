<tool id="named_config_file" name="A hog with a config file that Galaxy can write only once" version="1.0" profile="23.0">
    <command detect_errors="exit_code" oom_exit_code="42"><![CDATA[
        tools=\${PWD%/data/jobs_directory/*}/tools &&
        \$tools/python -I -S \$tools/hog.py order.json '$output'
    ]]></command>
    <configfiles>
        <inputs name="order" filename="order.json"/>
    </configfiles>
    <inputs>
        <param name="need_gb" type="float" value="0"/>
        <param name="script" type="text" value=""/>
    </inputs>
    <outputs>
        <data name="output" format="txt"/>
    </outputs>
</tool>
