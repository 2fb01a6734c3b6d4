<macros>
    <xml name="always_short">
        <command>echo std::bad_alloc >&amp;2; exit 1</command>
        <inputs>
            <!-- Galaxy wants this of the tool upload1. -->
            <param name="paramfile" type="text" value="/dev/null"/>
        </inputs>
        <outputs>
            <data name="output" format="txt"/>
        </outputs>
    </xml>
</macros>
