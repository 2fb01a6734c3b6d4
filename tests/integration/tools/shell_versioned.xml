<tool id="shell_versioned" name="Its version command loses a stage" version="1.0" profile="21.05">
    <macros>
        <import>macros/shell.xml</import>
    </macros>
    <version_command>sh -c 'echo std::bad_alloc >&amp;2; echo 1.0; exit 137' | cat</version_command>
    <expand macro="shell"/>
</tool>
