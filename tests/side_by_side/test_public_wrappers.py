"""Wrappers of the IUC run their own test cases, through Galaxy's tool tester, with and without tpv-oom.

TPV_OOM_TOOLS_IUC names a checkout of galaxyproject/tools-iuc. The wrappers' programs must be on the PATH.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import pytest
from galaxy.tool_util.loader import load_tool
from galaxy.tool_util.verify import interactor
from side_by_side import work
from side_by_side.results import OUR_ERRORS, Results, assert_equal
from side_by_side.server import baseline, hda, running_site

CHECKOUT = os.environ.get("TPV_OOM_TOOLS_IUC")
SAMTOOLS = ("bedcov", "depth", "fixmate", "flagstat", "idxstats", "markdup", "merge", "sort", "view")
WRAPPERS = {
    "cd-hit": ["tools/cdhit/cd_hit.xml"],
    "samtools": [f"tool_collections/samtools/samtools_{name}/samtools_{name}.xml" for name in SAMTOOLS],
    "bcftools": [f"tools/bcftools/bcftools_{name}.xml" for name in ("concat", "filter", "query", "stats", "view")],
    "bedtools": [f"tools/bedtools/{name}Bed.xml" for name in ("coverage", "intersect", "merge", "sort")],
    "datamash": [f"tools/datamash/datamash-{name}.xml" for name in ("ops", "transpose")],
    "seqtk": [f"tools/seqtk/seqtk_{name}.xml" for name in ("comp", "seq", "trimfq")],
}
CASES_EACH = 2
# cd-hit discards the second sequence, and names it in a warning.
HEAT_KILLED = ">s1\nMKVLAAGIVGLLLAQWERTYHHKLMN\n>s2_HeatKilled\nMKVLAAG1VG-LLLAQWERTYHHKLMN\n"
# Compressed files hold the time and the server's paths, so only their content is the same.
SIZES = ("file_size", "total_size", "misc_blurb", "peek")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHECKOUT, reason="TPV_OOM_TOOLS_IUC does not name a checkout of tools-iuc"),
    pytest.mark.skipif(not all(map(shutil.which, WRAPPERS)), reason=f"it needs the programs {', '.join(WRAPPERS)}"),
]


def galaxys_tester(site):
    url, key = site.galaxy._processes[0].url, site.galaxy._key_and_history("admin@example.org")[0]
    return interactor.GalaxyInteractorApi(galaxy_url=url, master_api_key=key, api_key=key)


def cases_of(tester, files):
    """Yield the first cases of each wrapper that need no reference data, with their input files."""
    for file in files:
        tool_id = load_tool(str(file)).getroot().get("id")
        tests = [(index, test) for index, test in enumerate(tester.get_tool_tests(tool_id)) if not test["error"]]
        for index, test in [each for each in tests if not each[1]["required_loc_files"]][:CASES_EACH]:
            yield tool_id, index, list(interactor.ToolTestDescription(test).test_data())


def upload_inputs(site, tester, cases):
    """Upload all inputs in one job, where the tester would take one for each. Return each case's datasets by name."""
    places, elements = {}, []
    for tool_id, index, inputs in cases:
        for each in inputs:
            path = tester.test_data_path(tool_id, each["fname"])
            element = {"src": "path", "path": path, "ext": each["ftype"], "dbkey": each["dbkey"]}
            if element not in elements:
                elements.append(element)
            places[tool_id, index, each["fname"]] = elements.index(element)
    outputs = site.fetch(destination={"type": "hdas"}, elements=elements, auto_decompress=True)["outputs"]
    return {key: hda(outputs[place]) for key, place in places.items()}


def do_the_work(with_us):
    files = [Path(CHECKOUT, name) for names in WRAPPERS.values() for name in names]
    tables = {"tool_data_table_config_path": f"{CHECKOUT}/tool_collections/samtools/tool_data_table_conf.xml.test"}
    with running_site(files, with_us, **tables) as site, patch.object(interactor, "stage_data_in_history"):
        site.new_history("inputs")
        tester, verdicts = galaxys_tester(site), {}
        cases = list(cases_of(tester, files))
        uploads = upload_inputs(site, tester, cases)
        for tool_id, index, inputs in cases:
            site.new_history(name := f"{tool_id} {index}")
            tester.uploads = {each["fname"]: uploads[tool_id, index, each["fname"]] for each in inputs}
            options = {"test_index": index, "test_history": site.history_id, "use_legacy_api": "always", "quiet": True}
            reports = []
            with suppress(Exception):  # The report has it. Another version of a program may fail a case both ways.
                interactor.verify_tool(tool_id, tester, register_job_data=reports.append, **options)
            verdicts[name] = reports[0]["status"]
        site.new_history("heat")
        [fasta] = site.fetch(destination={"type": "hdas"}, elements=[work.pasted("in", HEAT_KILLED, "fasta")])[
            "outputs"
        ]
        site.run("cd_hit", fasta_in=hda(fasta))
        results = Results(site)
        found = results.as_dict()
        return {
            "verdicts": verdicts,
            "jobs": found["jobs"],
            "runs": results.runs(),
            "datasets": {
                name: {key: value for key, value in dataset.items() if key not in SIZES}
                for name, dataset in found["datasets"].items()
            },
            "contents": {name: each for name, each in found["object store"].items() if "_metadata_files" not in name},
            "our errors": OUR_ERRORS.findall(site.galaxy.log),
        }


@pytest.fixture(scope="module")
def alone():
    return baseline("public_wrappers", do_the_work)


def test_at_least_twenty_wrappers_run_well_on_galaxy_alone(alone):
    green = {job["tool_id"] for job in alone["jobs"].values() if job["state"] == "ok"} - {"__DATA_FETCH__"}
    assert len(green) >= 20
    assert {"cd_hit", "samtools_sort"} <= green
    assert alone["jobs"]["heat: cd_hit"]["state"] == "ok"
    assert "s2_HeatKilled" in alone["jobs"]["heat: cd_hit"]["tool_stdout"]


def test_they_give_the_same_results_with_us(alone):
    assert_equal(alone, do_the_work(with_us=True))
