<macros>
    <xml name="discover">
        <command><![CDATA[
            name=at_\${TPV_OOM_MEM_GB}_gb &&
            mkdir found && mkdir -p '$output.files_path' &&
            echo data | tee found/\$name '$output.files_path'/\$name >> '$output' &&
            { [ \$TPV_OOM_MEM_GB -ge 10 ] || { echo std::bad_alloc >&2; exit 1; }; }
        ]]></command>
        <inputs/>
        <outputs>
            <data name="output" format="html"/>
            <collection name="found" type="list">
                <discover_datasets pattern="__name__" directory="found" format="txt"/>
            </collection>
        </outputs>
    </xml>
</macros>
