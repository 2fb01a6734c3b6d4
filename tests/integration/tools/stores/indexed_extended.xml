<tool id="indexed_extended" name="Leaves files of every kind, and an output that gets an index" version="1.0" profile="23.0">
    <command><![CDATA[
        name=at_\${TPV_OOM_MEM_GB}_gb &&
        mkdir found && mkdir -p '$output.files_path' &&
        echo \$name | tee found/\$name '$output.files_path'/\$name >> '$output' &&
        python -c "import pysam; pysam.AlignmentFile('$reads', 'wb', header={'HD': {'SO': 'coordinate'}, 'SQ': [{'SN': 'c', 'LN': 9}]}).close()" &&
        { [ \$TPV_OOM_MEM_GB -ge 10 ] || { echo std::bad_alloc >&2; exit 1; }; }
    ]]></command>
    <inputs/>
    <outputs>
        <data name="output" format="html"/>
        <data name="reads" format="bam"/>
        <collection name="found" type="list">
            <discover_datasets pattern="__name__" directory="found" format="txt"/>
        </collection>
    </outputs>
</tool>
