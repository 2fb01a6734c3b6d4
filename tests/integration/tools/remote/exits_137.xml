<tool id="exits_137" name="Loses its program to SIGKILL without a word, and ignores exit codes" version="1.0">
    <command><![CDATA[
        echo \$TPV_OOM_MEM_GB > '$output'; [ \$TPV_OOM_MEM_GB -ge 10 ] || exit 137
    ]]></command>
    <inputs/>
    <outputs>
        <data name="output" format="txt"/>
    </outputs>
</tool>
