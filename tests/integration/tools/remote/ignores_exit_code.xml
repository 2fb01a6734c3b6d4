<tool id="ignores_exit_code" name="Fails only by writing to stderr, as old tools do" version="1.0">
    <command><![CDATA[
        echo \$TPV_OOM_MEM_GB > '$output'; [ \$TPV_OOM_MEM_GB -ge 10 ] || kill -KILL 0
    ]]></command>
    <inputs/>
    <outputs>
        <data name="output" format="txt"/>
    </outputs>
</tool>
