<tool id="on_batch_form" name="Runs its script, on the machine that its user chose" version="1.0" profile="23.0">
    <command>#echo bytes.fromhex(str($script)).decode()#</command>
    <inputs>
        <param name="script" type="text" value=""/>
        <!-- Galaxy adds this to a tool that has `resources` in the job config. -->
        <conditional name="__job_resource">
            <param name="__job_resource__select" type="select">
                <option value="no">no</option>
                <option value="yes">yes</option>
            </param>
            <when value="no"/>
            <when value="yes">
                <param name="processors" type="integer" optional="true"/>
                <param name="mem" type="integer" optional="true"/>
                <param name="walltime" type="integer" optional="true"/>
            </when>
        </conditional>
    </inputs>
    <outputs>
        <data name="output" format="txt"/>
    </outputs>
</tool>
