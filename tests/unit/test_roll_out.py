"""The roll-out page's files, on the shared TPV database."""

import re
from pathlib import Path

import pytest
import yaml
from support.tpv_site import run_json, write

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "sample_configs" / "roll-out"
RECIPES = ("time.yml", "highmem.yml")
REQUEST = (
    "--nodes=1 --ntasks={cores} --mem={int(mem * 1024)} --partition={slurm_partition} "
    "{f'--gres=gres:gpu:{gpus}' * gpus} {slurm_account and f'--account={slurm_account}'}"
)
SMALL_DATABASE = {
    "global": {"default_inherits": "default"},
    "tools": {
        "default": {"abstract": True, "cores": 1, "mem": 4, "gpus": 0},
        "shed.example.org/repos/owner/bwa/bwa_mem/.*": {"mem": 30},
        "shed.example.org/repos/owner/canu/canu/.*": {"mem": 92},
        "shed.example.org/repos/owner/picard/.*": {"mem": 10, "env": {"_JAVA_OPTIONS": "-Xmx{mem}G -Xms1G"}},
    },
    "destinations": {
        "tpvdb_slurm": {
            "abstract": True,
            "context": {"slurm_account": ""},
            "params": {"native_specification": REQUEST},
        },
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


def settings(ladder):
    """Each attempt's settings, with the words of its request as a set."""
    return [
        ({**each["params"], "native_specification": set(each["params"]["native_specification"].split())}, each["env"])
        for each in ladder["attempts"]
    ]


def test_the_one_rule_makes_requests_grow(run):
    ladder = run("simulate", "--tool", "bwa_mem", recipes=())
    assert requested(ladder, "--mem") == [str(gb * 1024) for gb in (30, 60, 120, 240)]


def test_only_the_databases_heaps_are_found_and_their_fixes_change_nothing_else(run, tmp_path):
    findings = run("check")["findings"]
    assert {each["code"] for each in findings} - {"fixed-heap"} == {"whole-heap"}
    overrides = [yaml.safe_load(each["fix"].split("`")[3])["tools"][".*"]["rules"][0] for each in findings]
    mended = (*RECIPES, write(tmp_path / "heaps.yml", {"tools": {".*": {"rules": overrides}}}))
    assert run("check", recipes=mended)["findings"] == []
    attempts = run("simulate", "--tool", "picard_SortSam", "--need", 20, recipes=mended)["attempts"]
    heaps = [each["value"] for attempt in attempts for each in attempt["env"] if each["name"] == "_JAVA_OPTIONS"]
    assert heaps == ["-Xmx9216M -Xms1G", "-Xmx18432M -Xms1G"]
    assert settings(run("simulate", "--tool", "canu", recipes=mended)) == settings(run("simulate", "--tool", "canu"))


@pytest.mark.parametrize("tool", ["bwa_mem", "picard_SortSam", "trainer"])
def test_the_recipes_add_a_time_limit_and_change_nothing_else(run, tmp_path, tool):
    own = {"tools": {"trainer": {"gpus": 1}}, "destinations": {"slurm": {"context": {"slurm_account": "lab"}}}}
    own = write(tmp_path / "own.yml", own)
    expected = settings(run("simulate", "--tool", tool, recipes=[own]))
    for params, _ in expected:
        params["native_specification"].add("--time=24:00:00")
    assert settings(run("simulate", "--tool", tool, recipes=[own, *RECIPES])) == expected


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
