"""The roll-out page's files, on the shared TPV database."""

import re
from pathlib import Path

import pytest
import yaml
from support.tpv_site import run_json, write

from tpv_oom.core.causes import Cause
from tpv_oom.diagnosis import Failure, diagnose, load_signs

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "sample_configs" / "roll-out"
RECIPES = ("heaps.yml", "time.yml", "highmem.yml")
SMALL_DATABASE = {
    "global": {"default_inherits": "default"},
    "tools": {
        "default": {"abstract": True, "cores": 1, "mem": 4},
        "shed.example.org/repos/owner/bwa/bwa_mem/.*": {"mem": 30},
        "shed.example.org/repos/owner/canu/canu/.*": {"mem": 92},
        "shed.example.org/repos/owner/picard/.*": {"mem": 10, "env": {"_JAVA_OPTIONS": "-Xmx{mem}G"}},
    },
    "destinations": {
        "tpvdb_slurm": {"abstract": True, "params": {"native_specification": "--mem={int(mem * 1024)}"}},
    },
}


@pytest.fixture(params=["a small database", "the shared database"])
def run(request, tmp_path, capsys):
    """Runs a command on the job config, with a local database in the place of its URL."""
    database = write(tmp_path / "tools.yml", SMALL_DATABASE)
    if request.param == "the shared database":
        database = request.getfixturevalue("reference_data") / "tpv-shared-database" / "tools.yml"

    def run_command(*arguments, recipes=RECIPES):
        own = [FOLDER / name for name in ("tpv.yml", *recipes)]
        return run_json(capsys, *arguments, FOLDER / "job_conf.yml", database, *own)[1]

    return run_command


def requested(ladder, option):
    return [re.search(rf"{option}=(\S+)", each["params"]["native_specification"])[1] for each in ladder["attempts"]]


def test_the_one_rule_makes_requests_grow_and_leaves_only_the_databases_heaps_to_mend(run):
    ladder = run("simulate", "--tool", "bwa_mem", recipes=())
    assert requested(ladder, "--mem") == [str(gb * 1024) for gb in (30, 60, 120, 240)]
    findings = run("check", recipes=())["findings"]
    assert {each["code"] for each in findings} - {"fixed-heap"} == {"whole-heap"}
    assert all("roll-out/tpv.yml" in each["fix"] for each in findings)


def test_with_the_recipes_nothing_is_found(run):
    assert run("check")["findings"] == []


def test_javas_heap_follows_mem_and_its_exit_is_known_as_a_shortage(run):
    attempts = run("simulate", "--tool", "picard_SortSam", "--need", 20)["attempts"]
    heaps = [each["value"] for attempt in attempts for each in attempt["env"] if each["name"] == "_JAVA_OPTIONS"]
    assert heaps == [f"-Xmx{size}M -XX:+ExitOnOutOfMemoryError" for size in (9216, 18432)]
    last_words = "Terminating due to java.lang.OutOfMemoryError: Java heap space"
    assert diagnose(Failure(exit_code=3, tool_streams=(last_words,)), load_signs()).cause is Cause.MEMORY


def test_time_grows_up_to_its_ceiling_and_no_attempt_repeats_it(run):
    ladder = run("simulate", "--tool", "bwa_mem", "--causes", ",".join(["walltime"] * 6))
    assert requested(ladder, "--time") == ["24:00:00", "48:00:00", "72:00:00"]


def test_only_a_retry_that_outgrows_the_main_partition_moves(run):
    ladder = run("simulate", "--tool", "canu")
    assert [each["mem"] for each in ladder["attempts"]] == [92, 184, 368, 736]
    assert requested(ladder, "--partition") == ["main", "main", "highmem", "highmem"]


def is_part_of(part, whole):
    return all(is_part_of(part[key], whole[key]) for key in part) if isinstance(part, dict) else part == whole


def test_the_page_quotes_the_files_as_they_are():
    blocks = re.findall(r"```yaml\n(# (\S+).*?)```", (ROOT / "docs" / "roll-out.md").read_text(), re.DOTALL)
    assert [name for _, name in blocks] == ["tpv.yml", *RECIPES]
    for text, name in blocks:
        assert is_part_of(yaml.safe_load(text), yaml.safe_load((FOLDER / name).read_text()))
