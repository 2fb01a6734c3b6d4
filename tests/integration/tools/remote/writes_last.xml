<tool id="writes_last" name="Has no output file until it succeeds" version="1.0" profile="23.0">
    <command detect_errors="exit_code" oom_exit_code="42"><![CDATA[
        [ \$TPV_OOM_MEM_GB -ge 10 ] || exit 42; echo \$TPV_OOM_MEM_GB > result
    ]]></command>
    <inputs/>
    <outputs>
        <data name="output" format="txt" from_work_dir="result"/>
    </outputs>
</tool>
