<macros>
    <xml name="always_short">
        <command>echo std::bad_alloc >&amp;2; exit 1</command>
        <inputs/>
        <outputs>
            <data name="output" format="txt"/>
        </outputs>
    </xml>
</macros>
