"""The work: Galaxy's own tools, on Galaxy's own test files. Each case gets a history of its own."""

import json

from side_by_side.server import BUNDLED, DATATYPES, HERE, hda

from tpv_oom.harness.process import wait_for

_TOOLS = [
    "data_export/export_remote.xml",
    "data_source/upload.xml",
    "expression_tools/parse_values_from_file.xml",
    "filters/CreateInterval.xml",
    "filters/catWrapper.xml",
    "filters/changeCase.xml",
    "filters/compare.xml",
    "filters/cutWrapper.xml",
    "filters/fileGrep.xml",
    "filters/grep.xml",
    "filters/headWrapper.xml",
    "filters/joiner.xml",
    "filters/pasteWrapper.xml",
    "filters/randomlines.xml",
    "filters/secure_hash_message_digest.xml",
    "filters/sorter.xml",
    "filters/tailWrapper.xml",
    "filters/uniq.xml",
    "filters/wc_gnu.xml",
    "maf/maf_filter.xml",
    "maf/maf_to_bed.xml",
    "stats/filtering.xml",
    "stats/grouping.xml",
]
# No datatype names the converter from tar, so Galaxy does not load it by itself.
TOOLS = [
    HERE / "split.xml",
    HERE / "command.xml",
    DATATYPES / "converters" / "tar_to_directory.xml",
    *(BUNDLED / tool for tool in _TOOLS),
]
INPUTS = {
    "bed": "1.bed",
    "csv": "2.csv",
    "fasta": "1.fasta",
    "fasta.gz": "1.fasta.gz",
    "maf": "sequence.maf",
    "sam": "sam_with_header.sam",
    "tar": "test.fast5.tar",
    "vcf": "1.vcf",
    "zip": "Images.zarr.zip",
}


def from_path(name, ext):
    return {"src": "path", "path": str(DATATYPES / "test" / name), "name": name, "ext": ext}


def pasted(name, text, ext="tabular"):
    return {"src": "pasted", "paste_content": text, "name": name, "ext": ext}


def upload_inputs(site):
    answer = site.fetch(destination={"type": "hdas"}, elements=[from_path(name, ext) for ext, name in INPUTS.items()])
    site.inputs = dict(zip(INPUTS, map(hda, answer["outputs"]), strict=True))


def list_of(site, **elements):
    identifiers = [{"name": name, **dataset} for name, dataset in elements.items()]
    body = {"history_id": site.history_id, "collection_type": "list", "element_identifiers": identifiers, "name": "in"}
    return {"src": "hdca", "id": site.api("POST", "dataset_collections", body)["id"]}


def shell_tools(site):
    bed = site.inputs["bed"]
    site.run("cat1", input1=bed, **{"queries_0|input2": bed})
    site.run("Paste1", input1=bed, input2=bed, delimiter="C")
    site.run("comp1", input1=bed, field1="1", input2=bed, field2="1", mode="N")


def appending(site):
    """The tool adds to its output with >>, and ignores its exit code."""
    site.run("wc_gnu", input1=site.inputs["bed"], options=["lines", "words"], include_header=True)


def pipes(site):
    bed = site.inputs["bed"]
    site.run("sort1", input=bed, column="2", style="num", order="DESC", header_lines=1)
    site.run("Show tail1", input=bed, lineNum=3, header=True)
    site.run("fileGrep1", col="1", input1=bed, input2=bed)
    site.run("Grep1", input=bed, pattern="chr1")


def perl_tools(site):
    site.run("Cut1", input=site.inputs["bed"], columnList="c1,c3")
    site.run("ChangeCase", input=site.inputs["bed"], cols="c1", casing="up")
    site.run("createInterval", chrom="chr7", start=100, end=1000)


def python_tools(site):
    bed = site.inputs["bed"]
    site.run("Filter1", input=bed, cond="c1=='chr1'")
    site.run("join1", input1=bed, field1="4", input2=bed, field2="4")
    site.run("Count1", input=bed, column=["1"])
    site.run("Grouping1", input1=bed, groupcol="1", **{"operations_0|optype": "max", "operations_0|opcol": "2"})
    site.run("secure_hash_message_digest", input1=bed, algorithms=["md5", "sha1"])
    seed = {"seed_source|seed_source_selector": "set_seed", "seed_source|seed": "17"}
    site.run("random_lines1", input=bed, num_lines=5, **seed)


def expression_tool(site):
    site.run("param_value_from_file", input1=site.inputs["csv"], param_type="text")


def failing_on_stderr(site):
    site.run("fileGrep1", col="0", input1=site.inputs["bed"], input2=site.inputs["bed"])


def failing_by_exit_code(site):
    site.run("Filter1", input=site.inputs["bed"], cond="c99=='chr1'")


def discovered_outputs(site):
    site.run("split", input=site.inputs["bed"])


def code_file(site):
    """Galaxy runs a hook of this tool, which renames the output, when it finishes the job."""
    site.run("MAF_To_BED1", input1=site.inputs["maf"], species=["human", "baboon", "macaque"])


def maf_index(site):
    site.run("MAF_filter", input1=site.inputs["maf"], species=["human", "baboon"])


def indexed_bam(site):
    """The index is a metadata file."""
    unsorted = site.run("CONVERTER_sam_to_unsorted_bam", input=site.inputs["sam"])
    site.run("CONVERTER_bam_to_coodinate_sorted_bam", input=unsorted)


def from_work_dir(site):
    site.run("CONVERTER_fasta_to_fai", input=site.inputs["fasta"])
    bgzip = site.run("CONVERTER_interval_to_bgzip_0", input1=site.inputs["bed"])
    site.run("CONVERTER_interval_to_tabix_0", input1=site.inputs["bed"], bgzip=bgzip)


def extra_files(site):
    """The tool fails if its folder of extra files is already there."""
    site.run("CONVERTER_tar_to_directory", input1=site.inputs["tar"])


def named_config_file(site):
    site.run("CONVERTER_archive_to_directory", input1=site.inputs["zip"], __target_datatype__="directory")


def converters(site):
    site.run("CONVERTER_gz_to_uncompressed", input1=site.inputs["fasta.gz"])
    site.run("CONVERTER_vcf_to_vcf_bgzip_0", input1=site.inputs["vcf"])
    site.run("csv_to_tabular", csv=site.inputs["csv"])
    lengths = site.run("CONVERTER_fasta_to_len", input=site.inputs["fasta"])
    site.run("CONVERTER_len_to_linecount", input=lengths)


def implicit_conversion(site):
    copy = site.api(
        "POST", f"histories/{site.history_id}/contents", {"source": "hda", "content": site.inputs["fasta.gz"]["id"]}
    )
    site.run("Show beginning1", input=hda(copy), lineNum=2)


def composite_datasets(site):
    parts = [pasted("ped", "1 1 0 0 1 1 A A G T C C\n"), pasted("map", "1 rs1 0 100\n1 rs2 0 200\n1 rs3 0 300\n")]
    element = {"src": "composite", "ext": "lped", "name": "family", "composite": {"items": parts}}
    [family] = site.fetch(destination={"type": "hdas"}, elements=[element])["outputs"]
    site.run("lped2fpedconvert", input1=hda(family))


def mapped_over_a_collection(site):
    collection = list_of(site, one=site.inputs["bed"], two=site.inputs["vcf"])
    site.run("Show beginning1", input={"batch": True, "values": [collection]}, lineNum=2)


def uploaded_collection(site):
    pair = {
        "name": "sample",
        "elements": [pasted("forward", "a\t1\n"), from_path("1.bam", "bam") | {"name": "reverse"}],
    }
    site.fetch(destination={"type": "hdca"}, collection_type="list:paired", name="pairs", elements=[pair])


def old_upload(site):
    with site.keeping_inputs():
        site.run("upload1", file_type="auto", dbkey="?", **{"files_0|url_paste": "a\t1\r\n", "files_0|NAME": "old way"})


def upload_from_a_browser(site):
    for session_id, text in {"plain": "a\t1\n", "converted": "a\t1\r\n"}.items():
        element = {"src": "files", "name": session_id, "ext": "auto", "to_posix_lines": True}
        request = {
            "history_id": site.history_id,
            "targets": [{"destination": {"type": "hdas"}, "elements": [element]}],
            "files_0|file_data": site.receive(session_id, text.encode()),
        }
        with site.keeping_inputs():
            site.api("POST", "tools/fetch", request)
            site.wait()


def uploads(site):
    site.fetch(destination={"type": "hdas"}, elements=[pasted("new way", "a\t1\nb\t2\n", "auto")])
    link = from_path("1.bed", "bed") | {"link_data_only": True}
    site.fetch(destination={"type": "hdas"}, elements=[link])


def metadata_detected_again(site):
    output = site.run("cat1", input1=site.inputs["bed"])
    site.api("PUT", f"histories/{site.history_id}/contents/{output['id']}", {"datatype": "interval"})
    site.wait()


def purged_while_running(site):
    with site.holding() as wait_until_held:
        started = site.submit("fileGrep1", col="1", input1=site.inputs["bed"], input2=site.inputs["bed"])
        wait_until_held()
        site.api("DELETE", f"histories/{site.history_id}/contents/{started['outputs'][0]['id']}?purge=true")
        site.wait_until_stopped(started["jobs"][0]["id"])


def cancelled_while_running(site):
    with site.holding() as wait_until_held:
        [job] = site.submit("cat1", input1=site.inputs["bed"])["jobs"]
        wait_until_held()
        site.api("DELETE", f"jobs/{job['id']}")
        site.wait_until_stopped(job["id"])


def dataset_export(site):
    datasets = {"export_type|export_type_selector": "datasets_auto", "export_type|infiles": [site.inputs["bed"]]}
    site.run("export_remote", d_uri="gxfiles://share/", **datasets)


def history_export(site):
    site.run("cat1", input1=site.inputs["bed"])
    with site.keeping_inputs():
        site.api("PUT", f"histories/{site.history_id}/exports", {})
        site.wait()


def history_export_and_import(site):
    """The export goes to a file source, from a static environment."""
    site.run("cat1", input1=site.inputs["bed"])
    site.api("PUT", f"histories/{site.history_id}/exports", {"directory_uri": "gxfiles://share", "file_name": "h.tgz"})
    site.wait()
    site.api("POST", "histories", {"archive_type": "url", "archive_source": "gxfiles://share/h.tgz"})
    site.wait()


def workflow(site):
    def step(number, tool_id, state, source, **actions):
        return {
            "id": number,
            "type": "tool",
            "tool_id": tool_id,
            "tool_state": json.dumps(state),
            "input_connections": {source: {"id": number - 1, "output_name": "out_file1" if number > 1 else "output"}},
            "post_job_actions": {
                kind: {"action_type": kind, "output_name": "out_file1", "action_arguments": arguments}
                for kind, arguments in actions.items()
            },
        }

    cut_actions = {
        "ChangeDatatypeAction": {"newtype": "interval"},
        "ColumnSetAction": {"chromCol": "2", "startCol": "3", "endCol": "4"},
        "TagDatasetAction": {"tags": "name:cut"},
    }
    steps = [
        {"id": 0, "type": "data_input", "tool_state": "{}", "input_connections": {}},
        step(1, "Show beginning1", {"lineNum": "5", "header": False}, "input", HideDatasetAction={}),
        step(2, "Cut1", {"columnList": "c4,c1,c2,c3", "delimiter": "T"}, "input", **cut_actions),
        step(3, "cat1", {}, "input1", RenameDatasetAction={"newname": "Result"}, DeleteIntermediatesAction={}),
    ]
    steps[3]["workflow_outputs"] = [{"output_name": "out_file1", "label": "result"}]
    content = {"a_galaxy_workflow": "true", "format-version": "0.1", "name": "Cut", "annotation": ""}
    stored = site.api("POST", "workflows", {"workflow": {**content, "steps": dict(enumerate(steps))}})
    request = {"history_id": site.history_id, "inputs": {"0": site.inputs["bed"]}, "inputs_by": "step_index"}
    # Galaxy deletes no intermediate dataset while it is still scheduling the workflow.
    with site.holding():
        invocation = site.api("POST", f"workflows/{stored['id']}/invocations", request)
        wait_for(
            lambda: site.api("GET", f"invocations/{invocation['id']}")["state"] == "scheduled", "the workflow's jobs"
        )
    site.wait()


# Each is green on Galaxy alone, and could be taken for a shortage or be changed by a trap.
COMMANDS = {
    "a word with Killed in it": r"printf 'HeatKilled\t9\n' | tee $OUT",
    "a fallback after a MemoryError": "sh -c 'echo MemoryError >&2; exit 1' || echo slowly > $OUT",
    "a log that ends with a heap error": (
        "echo 'java.lang.OutOfMemoryError: Java heap space' > in.log; grep WARN in.log | wc -l > $OUT; cat in.log"
    ),
    "a server that the tool kills": (
        "redis-server --port 0 --unixsocket socket --save '' > /dev/null & "
        "until redis-cli -s socket ping 2> /dev/null | grep -q PONG; do sleep .2; done; "
        "redis-cli -s socket incr count > $OUT; kill -9 $!"
    ),
    "a server that flushes on SIGTERM": (
        "(seq 3 | sort > conf && "
        """perl -e '$SIG{TERM} = sub { print "flushed"; exit }; open F, ">up"; sleep 20') > $OUT & """
        "until [ -e up ]; do sleep .1; done; kill $!; wait $!"
    ),
    "a process substitution": "for f in <(seq 2); do cat $f; done > $OUT",
    "a RETURN trap": "log(){ :; }; f(){ trap 'rm -f a' RETURN; seq 3 >a; log; seq 4 6 >>a; cat a; }; f > $OUT",
    "no room to write": "seq 2 > $OUT; ulimit -f 0; false | true",
    "a read-only variable": "readonly child=x; false | echo $child > $OUT",
    "a trace in a file": "exec 5> $OUT; BASH_XTRACEFD=5; set -x; x=1; false || :",
}


def command_case(name, script):
    def case(site):
        site.run("command", script=script.encode().hex())

    case.__name__ = name
    return case


QUICK = [
    appending,
    failing_on_stderr,
    discovered_outputs,
    extra_files,
    purged_while_running,
    cancelled_while_running,
    upload_from_a_browser,
    workflow,
]
TOOLS_AND_CONVERTERS = [
    shell_tools,
    pipes,
    perl_tools,
    python_tools,
    failing_by_exit_code,
    code_file,
    maf_index,
    indexed_bam,
    from_work_dir,
    named_config_file,
    converters,
    implicit_conversion,
    mapped_over_a_collection,
    expression_tool,
]
SHELL_COMMANDS = [command_case(*each) for each in COMMANDS.items()]
UPLOADS = [uploads, uploaded_collection, composite_datasets, metadata_detected_again]
EXPORTS = [dataset_export, history_export_and_import]
SINGLE_USE = [old_upload, history_export]
ON_METADATA = [failing_on_stderr, discovered_outputs, indexed_bam, extra_files]
