<!-- Of the bundled tools that run without further programs, only the upload declares outputs to discover. -->
<tool id="split" name="Split by chromosome" version="1.0" profile="23.0">
    <command><![CDATA[
        mkdir parts && awk '{ print >> ("parts/" $1 ".bed") }' '$input' && ls parts > '$names'
    ]]></command>
    <inputs>
        <param name="input" type="data" format="bed"/>
    </inputs>
    <outputs>
        <data name="names" format="txt">
            <discover_datasets directory="parts" pattern="(?P&lt;designation&gt;chr[12])\.bed" ext="bed" visible="true"/>
        </data>
        <collection name="parts" type="list">
            <discover_datasets directory="parts" pattern="(?P&lt;designation&gt;chr[567])\.bed" ext="bed"/>
        </collection>
    </outputs>
</tool>
