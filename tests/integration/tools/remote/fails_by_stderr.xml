<tool id="fails_by_stderr" name="Fails only by writing to stderr, and then exits with 0" version="1.0">
    <command><![CDATA[
        echo \$TPV_OOM_MEM_GB > '$output'; [ \$TPV_OOM_MEM_GB -ge 10 ] || { echo std::bad_alloc >&2; sleep 5; }
    ]]></command>
    <inputs/>
    <outputs>
        <data name="output" format="txt"/>
    </outputs>
</tool>
