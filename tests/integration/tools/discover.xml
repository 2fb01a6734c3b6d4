<tool id="discover" name="Leaves files that name its memory" version="1.0" profile="23.0">
    <macros>
        <import>macros/discover.xml</import>
    </macros>
    <expand macro="discover"/>
</tool>
