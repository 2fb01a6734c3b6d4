<tool id="manager" name="Always runs out of memory" version="1.0" profile="23.0" tool_type="manage_data">
    <macros>
        <import>macros/short.xml</import>
    </macros>
    <expand macro="always_short"/>
</tool>
