"""The ladders that cannot climb: `check` and `simulate` find the same ones, and say where and what to change."""

import random
import re
from pathlib import Path

import pytest
import yaml
from support.tpv_site import job_config, refusal, rule, run_json, tpv_config, write

from tpv_oom.cli import main
from tpv_oom.plugin.checks.findings import CODES

THREE = "memory_limit_reached and attempt <= 3"
JUDGED = {"no-request", "fixed-request", "destination-cap", "fixed-heap", "whole-heap", "lost-heap", "scales-twice"}
RUNNERS = {
    name: {"load": f"galaxy.jobs.runners.{name}:Runner"}
    for name in ("slurm", "drmaa", "condor", "kubernetes", "pulsar", "cli", "pbs")
} | {"ours": {"load": "our_site.runner:Runner"}}
MB = "{int(mem * 1024)}"
COUNT = "(int((job.destination_params or dict()).get('TRY', 0)) + 1)"


def native(text, runner="slurm", **keys):
    return {"runner": runner, "params": {"native_specification": text}, **keys}


def slurm(**keys):
    return native(f"--mem={MB}", **keys)


def site(destination=None, tool=None, mem=8, destinations=None, **keys):
    default = {"cores": 2, "mem": mem, "resubmit": {"more": rule(**{"condition": THREE, **keys})}}
    destinations = destinations or {"nodes": slurm() if destination is None else destination}
    return tpv_config(default, {"tool": tool or {}}, destinations)


def text_at(place):
    return Path(place["file"]).read_text().splitlines()[place["line"] - 1].strip()


@pytest.fixture
def files(tmp_path):
    def write_site(*configs, **jobs):
        paths = [write(tmp_path / f"tpv{number}.yml", config) for number, config in enumerate(configs)]
        return write(tmp_path / "job_conf.yml", job_config({"tpv_config_files": paths}, runners=RUNNERS, **jobs))

    return write_site


@pytest.fixture
def check(files, capsys):
    return lambda *configs, **jobs: run_json(capsys, "check", files(*configs, **jobs))[1]["findings"]


@pytest.fixture
def simulate(files, capsys):
    def run(*configs, tool="tool", options=""):
        return run_json(capsys, "simulate", "--tool", tool, *options.split(), files(*configs))[1]

    return run


@pytest.fixture
def both(files, capsys):
    """The judge's findings, once it is shown that the two commands have the same ones."""

    def run(*configs, **jobs):
        path = files(*configs, **jobs)
        checked = [each for each in run_json(capsys, "check", path)[1]["findings"] if each["code"] in JUDGED]
        ladders = run_json(capsys, "simulate", "--all", path)[1]["tools"]
        simulated = [each for ladder in ladders for each in ladder["findings"]]
        assert len({frozenset((each["code"], each["file"]) for each in found) for found in (checked, simulated)}) == 1
        places = [
            {(each["code"], each["line"]) for each in found if each["code"] != "whole-heap"}
            for found in (checked, simulated)
        ]
        assert places[0] == places[1]
        return checked

    return run


def codes(findings):
    return [each["code"] for each in findings]


@pytest.mark.parametrize(
    ("destination", "fix"),
    [
        (native("--nodes=1 --ntasks={cores}"), "--mem="),
        (native("--mem=0"), "--mem="),
        (native("-pe smp {cores}", "drmaa"), "your scheduler's form"),
        ({"runner": "slurm", "params": {"request_memory": MB}}, "--mem="),
        ({"runner": "slurm", "params": {"native_spec": f"--mem={MB}"}}, "--mem="),
        (native(f"--mem={MB}", "condor"), "request_memory"),
        ({"runner": "kubernetes", "params": {"requests_cpu": "{cores}"}, "max_accepted_mem": 99}, "limits_memory"),
        (native(f"--mem={MB}", "pulsar"), "submit_native_specification"),
        ({"runner": "cli", "params": {"job_time": "1:00:00"}}, "job_mem"),
        ({"runner": "ours"}, "its runner reads"),
    ],
)
def test_a_destination_that_hands_mem_to_nobody_is_named(check, destination, fix):
    [finding] = check(site(destination))
    assert (finding["code"], text_at(finding)) == ("no-request", "nodes:")
    assert fix in finding["fix"]


@pytest.mark.parametrize(
    "config",
    [
        site(),
        site(native("-l ram={mem}G", "drmaa")),
        site(native("--ntasks={int(mem / 4)}")),
        site(native("--mem={mem:.0f}G")),
        site(native("--mem={64 if mem <= 16 else 512}G"), condition="memory_limit_reached and attempt <= 1"),
        site({"runner": "local"}),
        site(tool={"env": {"_JAVA_OPTIONS": "-Xmx2g"}}),
        site(native("-p {'large' if mem > 30 else 'small'}", env={"GALAXY_MEMORY_MB": 20000})),
        site(native("-p {'large' if mem > 30 else 'small'}", env=[{"execute": "export GALAXY_MEMORY_MB=9000"}])),
        site(native("--mem=64G", max_accepted_mem=64)),
        site(native("-l h_vmem={mem / cores}G,mem_free=1G -pe smp {cores}", "drmaa")),
        site(native("-l mem={mem}gb,vmem=512gb", "drmaa")),
        site(native(f"--mem={MB} --time={{60 * retry.attempt}}")),
        site({"runner": "ours", "params": {"size": "{mem}"}}),
        site({"runner": "local", "env": {"GALAXY_MEMORY_MB": MB}}),
        site({"runner": "local", "env": [{"execute": "ulimit -v {mem * 1024**2}"}]}),
        site({"runner": "slurm", "rules": [{"if": "entity.mem > 0", **slurm()}]}),
        site(slurm(max_mem=64, max_accepted_mem=256)),
        site(slurm(max_mem=32, max_accepted_mem=32)),
        site(slurm(max_mem=30, max_accepted_mem=32)),
        site(slurm(max_mem=32), {"mem": 100}),
        site(slurm(mem="mem * 1.1")),
        site(tool={"env": {"JAVA": "-Xmx{min(int(mem * 0.8), 16)}G"}}, mem=2),
        site(tool={"env": {"JAVA": "-Xmx${{GALAXY_MEMORY_MB}}m -Xms1G -Xss4m"}}),
        site(tool={"env": {"JAVA": "-Xmx1g -Xmx{mem - 1}g"}}),
        site(tool={"env": {"JAVA": "-Xmx4g"}, "resubmit": {"more": {"condition": "walltime_reached and attempt < 2"}}}),
        site(destinations={"small": native("--mem=8G", max_accepted_mem=8), "large": slurm()}),
        site(destinations={"nodes": slurm(), "unused": {"runner": "local", "scheduling": {"require": ["never"]}}}),
    ],
)
def test_a_ladder_that_climbs_has_no_finding(both, config):
    assert both(config) == []


def test_a_ladder_that_cannot_be_simulated_is_counted_and_named(files, capsys):
    by_param = {"mem": "job.get_param_values(app)['size']"}
    tools = {"a": by_param, "b": by_param, "huge": {"mem": 99}, "c": {"env": {"X": "{helpers.absent()}"}}}
    path = files(site(slurm(max_accepted_mem=64)), {"tools": tools})
    status, report = run_json(capsys, "check", path)
    reasons = {each["name"]: each["reason"] for each in report["not_simulated"]}
    assert (status, report["simulated"], list(reasons)) == (0, 2, ["a", "b", "huge", "c"])
    assert "--param" in reasons["a"]
    assert reasons["b"] == "It is sized like a."
    assert "99 GB, and the limit is 64 GB" in reasons["huge"]
    main(["check", path])
    assert "4 of 6 ladders could not be simulated:" in capsys.readouterr().out


def test_a_mem_that_comes_out_as_zero_is_named_and_is_no_finding(files, capsys):
    _, report = run_json(capsys, "check", files(site(tool={"mem": "len(job.parameters) * 4"})))
    assert (report["findings"], [each["name"] for each in report["not_simulated"]]) == ([], ["tool"])


def test_a_limit_that_is_calculated_hides_no_finding(both):
    tool = {"max_mem": "import math\nmath.pow(2, 9)", "env": {"MONO": "max-heap-size=6g"}}
    assert codes(both(site(tool=tool))) == ["fixed-heap"]


@pytest.mark.parametrize("env", [{}, {"GALAXY_MEMORY_MB": MB}])
def test_a_ladder_that_never_leaves_the_galaxy_host_is_sent_on_by_a_ceiling(check, simulate, env):
    config = site(destinations={"host": {"runner": "local", "env": env}, "nodes": slurm(max_accepted_mem=99)})
    [finding] = check(config)
    assert (finding["code"], finding["key"]) == ("no-ceiling", "destinations.host")
    key, size = re.search(r"Set (\w+) on host .* such as (\d+)", finding["fix"]).groups()
    before = simulate(config)["attempts"]
    config["destinations"]["host"][key] = int(size)
    after = simulate(config)["attempts"]
    assert (check(config), after[0]) == ([], before[0])
    assert [each["destination"] for each in after] == ["host", "nodes", "nodes", "nodes"]


def test_a_retry_that_loses_its_heap_is_found_and_the_end_of_a_chain_is_named(check, files, capsys):
    onward = [{"condition": "memory_limit_reached", "environment": "large"}]
    small = {"runner": "condor", "request_memory": "16G", "resubmit": onward}
    large = {"runner": "condor", "request_memory": "32G"}
    environments = {"small": {**small, "env": [{"name": "_JAVA_OPTIONS", "value": "-Xmx14G"}]}, "large": large}
    [finding] = check(site(), environments=environments)
    assert (finding["code"], text_at(finding)) == ("lost-heap", "large:")
    large["env"] = [{"name": "_JAVA_OPTIONS", "value": finding["fix"].split("`")[1]}]
    assert check(site(), environments=environments) == []
    path = files(site(), environments=environments)
    ladder = run_json(capsys, "simulate", "--tool", "t", "--environment", "small", path)[1]
    assert ladder["reason"].endswith("Its last environment, large, has no resubmit rules.")


def test_on_whole_nodes_the_partitions_are_shown_and_no_limit_is_blamed(simulate):
    ladder = simulate(site(native("-p {'large' if mem > 30 else 'small'}"), max_mem=512))
    assert (len(ladder["attempts"]), ladder["limit"]) == (2, None)
    assert ladder["notes"] == [
        "Attempt 2 has native_specification=-p large",
        "No mem up to 512 GB sends the job to another partition.",
    ]


@pytest.mark.parametrize(
    ("destination", "code", "line"),
    [
        (slurm(max_mem=8, max_accepted_mem=256), "destination-cap", "max_mem: 8"),
        (slurm(max_mem=20, max_accepted_mem=256), "destination-cap", "max_mem: 20"),
        (slurm(max_mem="cores * 4"), "destination-cap", "max_mem: cores"),
        (slurm(mem=8, max_accepted_mem=64), "destination-cap", "mem: 8"),
        (slurm(mem="min(mem, 12)"), "destination-cap", "mem: min"),
        (slurm(rules=[{"if": "cores < 4", "max_mem": 8}]), "destination-cap", "max_mem: 8"),
        (
            {"runner": "kubernetes", "params": {"requests_memory": "{mem}Gi", "limits_memory": "8Gi"}}
            | {"max_accepted_mem": 99},
            "fixed-request",
            "limits_memory",
        ),
        (native("--mem=28672"), "fixed-request", "native_spec"),
        (native("--mem={min(mem, 16)}G", max_accepted_mem=100), "fixed-request", "native_spec"),
        (native("-l mem={mem}gb,pvmem=4gb", "drmaa"), "fixed-request", "native_spec"),
        (native("-l mem_free={mem}G -l h_vmem=8G", "drmaa"), "fixed-request", "native_spec"),
        (native("-l h_vmem={mem}G,h_rss=4G", "drmaa"), "fixed-request", "native_spec"),
        (native("-M 8192 -R rusage[mem={mem * 1024}]", "drmaa"), "fixed-request", "native_spec"),
        ({"runner": "pbs", "params": {"Resource_List": "mem={mem}gb,vmem=8192mb"}}, "fixed-request", "Resource_List"),
        (slurm(env={"GALAXY_MEMORY_MB": 4096}), "fixed-request", "GALAXY_MEMORY_MB"),
        (slurm(env=[{"execute": "ulimit -Sv 8000000"}, {"execute": "umask 2"}]), "fixed-request", "- execute: ulimit"),
        (
            {"runner": "condor", "params": {"request_memory": MB, "periodic_remove": "MemoryUsage > 8192"}},
            "fixed-request",
            "periodic_remove",
        ),
        (
            {
                "runner": "condor",
                "params": {"request_memory": MB, "docker_enabled": True, "docker_run_extra_arguments": "-m 8G"},
            },
            "fixed-request",
            "docker_run_extra_arguments",
        ),
        (
            {"runner": "condor", "params": {"request_memory": MB, "singularity_run_extra_arguments": "--memory 8G"}},
            "fixed-request",
            "singularity_run",
        ),
        (native("--mem={int(mem * retry.factor)}G"), "scales-twice", "native_spec"),
        (native("--mem={mem * 2 ** retry['memory_failures']}G"), "scales-twice", "native_spec"),
        (
            {"runner": "condor", "params": {"TRY": f"{{{COUNT}}}", "request_memory": f"{{mem * {COUNT}}}G"}},
            "scales-twice",
            "request_memory",
        ),
    ],
)
@pytest.mark.parametrize("is_inherited", [False, True])
def test_what_holds_a_ladder_back_is_found_where_it_is_written(both, destination, code, line, is_inherited):
    parent = {"destinations": {"base": {"abstract": True, **destination}}}
    child = site({"inherits": "base", "runner": destination["runner"]})
    [finding] = both(parent, child) if is_inherited else both(site(destination))
    assert (finding["code"], Path(finding["file"]).name) == (code, "tpv0.yml")
    assert text_at(finding).startswith(line)


HEAPS = [
    ("MONO_GC_PARAMS", "max-heap-size={min(int(mem*0.8),16)}G"),
    ("MONO_GC_PARAMS", "major=marksweep,max-heap-size=2g"),
    ("NODE_OPTIONS", "--max_old_space_size=4096"),
    ("SINGULARITYENV_NODE_OPTIONS", "--max-old-space-size=4096"),
    ("GOMEMLIMIT", "4GiB"),
    ("DOTNET_GCHeapHardLimit", "0xC800000"),
    ("R_MAX_VSIZE", "8Gb"),
    ("JULIA_HEAP_SIZE_HINT", "4G"),
    ("GHCRTS", "-N2 -M4g"),
    ("PYSPARK_SUBMIT_ARGS", "--driver-memory 4g pyspark-shell"),
]


@pytest.mark.parametrize(("name", "value"), HEAPS)
def test_any_runtimes_fixed_heap_is_found_and_the_fix_for_a_later_file_works(both, name, value):
    shared = site(tool={"env": [{"name": name, "value": value}]})
    [finding] = both(shared, {})
    assert (finding["code"], text_at(finding)[:6]) == ("fixed-heap", "value:")
    assert "tpv1.yml" in finding["fix"]
    assert both(shared, re.findall("`(.*?)`", finding["fix"])[-1]) == []


def test_the_fix_for_an_inherited_heap_is_written_for_the_entry_that_jobs_match(both):
    shared = site(tool={"inherits": "java"})
    shared["tools"]["java"] = {"abstract": True, "env": {"MONO": "max-heap-size=6g"}}
    [finding] = both(shared, {})
    assert finding["key"] == "tools.java.env.MONO"
    assert both(shared, re.findall("`(.*?)`", finding["fix"])[-1]) == []


def test_any_finding_in_the_shared_database_names_the_admins_own_file(check):
    shared = site(tool={"rules": [{"if": "user", "execute": "import tpv.gone"}]})
    shared["destinations"]["tpvdb_slurm"] = {"abstract": True}
    [finding] = check(shared, {})
    assert re.search(r"write tools.tool.rules.0.execute anew in \S+tpv1.yml", finding["fix"])


def test_a_heap_that_only_some_jobs_get_is_found_and_can_be_overridden(check, simulate):
    large = {"if": "input_size > 10", "env": {"MONO": "max-heap-size=6g"}}
    shared = site(tool={"rules": [large]})
    [finding] = check(shared, {})
    assert [finding] == simulate(shared, {}, options="--input-size 11")["findings"]
    assert check(shared, re.findall("`(.*?)`", finding["fix"])[-1]) == []
    for section in ("users", "roles"):
        assert codes(check({**site(), section: {"ann.*": {"env": large["env"]}}})) == ["fixed-heap"]


def test_a_destination_that_only_a_tag_or_the_sites_code_leads_to_is_judged(check):
    destinations = {"nodes": slurm(), "far": {"runner": "pulsar", "scheduling": {"require": ["far"]}}}
    for way in ({"scheduling": {"require": ["far"]}}, {"execute": "send_far(entity)"}):
        [finding] = check(site(tool={"rules": [{"if": "user", **way}]}, destinations=destinations))
        assert (finding["code"], finding["key"]) == ("no-request", "destinations.far")


def test_a_static_environments_heap_gets_a_plain_size_and_a_chain_must_grow(check):
    def environments(large_mb):
        onward = [{"condition": "memory_limit_reached", "environment": "large"}]
        common = {"runner": "slurm", "env": [{"name": "MONO", "value": "max-heap-size=3G"}]}
        return {
            "small": {**common, "native_specification": "--mem=4096", "resubmit": onward},
            "large": {**common, "native_specification": f"--mem={large_mb}"},
        }

    [finding] = check(site(), environments=environments(10240))
    assert (finding["code"], finding["fix"]) == ("fixed-heap", "Write `max-heap-size=9216m`.")
    [finding] = check(site(), environments=environments(2048))
    assert (finding["code"], text_at(finding)) == ("fixed-request", "native_specification: --mem=2048")


def test_a_files_many_whole_heaps_are_one_finding_with_one_fix(check):
    shared = site()
    shared["tools"].update({name: {"env": {"_JAVA_OPTIONS": "-Xmx{int(mem)}G"}} for name in "abc"})
    [finding] = check(shared, {})
    assert (finding["code"], "has 2 more" in finding["message"]) == ("whole-heap", True)
    assert check(shared, re.findall("`(.*?)`", finding["fix"])[-1]) == []


@pytest.mark.parametrize("seed", range(40))
def test_check_and_simulate_never_disagree(both, seed):
    draw = random.Random(seed)
    requests = [f"--mem={MB}"] * 4 + ["--mem=16G", "--mem={min(mem, 24)}G", "-n 2", "--mem={mem * retry.attempt}G"]
    heaps = ["-Xmx4g", "-Xmx{min(int(mem*0.8),16)}G", "-Xmx{int(mem)}G", "-Xmx{int(mem * 900)}M", "max-heap-size=2g"]

    def some(chance, **choices):
        return {key: draw.choice(values) for key, values in choices.items() if draw.random() < chance}

    def sized():
        limits = some(0.3, env=[{"HEAP": each} for each in heaps], max_mem=[12, 40])
        return {**some(0.7, mem=[1, 2, 6, 30, "cores * 3.8"], cores=[1, 4]), **limits}

    destinations = {
        f"place{number}": native(draw.choice(requests), **some(0.4, max_accepted_mem=[16, 64, 300], max_mem=[8, 32]))
        for number in range(draw.randint(1, 3))
    }
    for destination in list(destinations.values())[1:]:
        destination.update(some(0.4, scheduling=[{"require": ["big"]}, {"accept": ["big"]}]))
    keys = some(0.5, scale_mem=[1.5, 3], max_mem=[20, 100], condition=["memory_limit_reached and attempt <= 1"])
    on_a_retry = [[{"if": "retry.attempt > 2", "scheduling": {"accept": ["big"]}}]]
    first = site(tool=sized(), mem=draw.choice([2, 8]), destinations=destinations, **keys)
    later = {
        f"t{number}": {
            **sized(),
            **some(0.3, inherits=["tool"], scheduling=[{"prefer": ["big"]}], rules=on_a_retry),
            **some(0.3, resubmit=[{"more": {"scale_mem": 4}}, {"more": {"max_mem": 10}}]),
        }
        for number in range(3)
    }
    both(first, {"tools": later})


@pytest.mark.parametrize(
    ("config", "key", "mem", "line"),
    [
        (site(max_mem=20), "max_mem", 20, "max_mem: 20"),
        (site(max_mem=50), "max_mem", 50, "max_mem: 50"),
        (site(slurm(max_accepted_mem=60), max_mem="50%"), "max_mem", 30, "max_mem: 50%"),
        (site(tool={"resubmit": {"more": {"max_mem": "12G"}}}, max_mem=20), "max_mem", 12, "max_mem: 12G"),
        (site(tool={"max_mem": 12}, max_mem=20), "max_mem", 12, "max_mem: 12"),
        (site(tool={"rules": [{"if": True, "max_mem": 14}], "max_mem": 12}), "max_mem", 14, "max_mem: 14"),
        (site(max_mem=9, min_step=1.5), "max_mem", 9, "max_mem: 9"),
        (site(slurm(max_mem=8, max_accepted_mem=256), max_mem=512), "max_mem", 8, "max_mem: 8"),
        (site(slurm(max_accepted_mem=24), max_mem=512), "max_accepted_mem", 24, "max_accepted_mem: 24"),
        (
            site(
                destinations={"a": slurm(max_accepted_mem=10), "b": slurm(max_accepted_mem=30), "c": slurm(max_mem=9)}
            ),
            "max_accepted_mem",
            30,
            "max_accepted_mem: 30",
        ),
        (site(native("--mem=10G")), "native_specification", 10, "native_specification: --mem=10G"),
        (site(slurm(rules=[{"if": "mem > 16", "fail": "Too large"}])), "fail", 16, "fail: Too large"),
    ],
)
def test_the_limit_that_ends_a_ladder_is_named_with_its_line(simulate, config, key, mem, line):
    ladder = simulate(config)
    assert (ladder["limit"]["key"], ladder["limit"]["mem"], text_at(ladder["limit"])) == (key, mem, line)
    assert f"tpv0.yml:{ladder['limit']['line']}" in ladder["notes"][0]


def test_a_pools_budget_is_a_limit(simulate):
    config = {**site(), "pools": {"all": {"max_concurrent_mem": 20}}}
    config["global"]["resource_pool_store"] = yaml.safe_load(
        (Path(__file__).parents[1] / "integration" / "rules" / "pools.yml").read_text()
    )["global"]["resource_pool_store"]
    assert text_at(simulate(config, options="--user ann@example.org")["limit"]) == "max_concurrent_mem: 20"


def test_no_limit_is_named_where_the_job_succeeds_or_the_attempts_run_out(simulate):
    assert simulate(site(max_mem=20), options="--need 20")["limit"] is None
    ladder = simulate(site(max_mem=512))
    assert (ladder["limit"], "widen the condition at" in ladder["notes"][0]) == (None, True)


def test_a_larger_destination_behind_a_tag_is_pointed_out_with_a_rule_that_reaches_it(simulate):
    destinations = {
        "nodes": slurm(max_accepted_mem=20),
        "huge": slurm(max_accepted_mem=512, scheduling={"require": ["highmem"]}),
        "one_core": slurm(max_accepted_mem=999, max_accepted_cores=1, scheduling={"require": ["other"]}),
    }
    [_, note] = simulate(site(destinations=destinations))["notes"]
    assert note.startswith("huge accepts 512 GB, but only for jobs with the tag highmem.")
    mended = site(tool={"rules": [yaml.safe_load(note.split("`")[1])]}, destinations=destinations)
    assert simulate(mended, options="--need 60")["outcome"] == "ok"


def test_the_entries_that_apply_are_listed_in_order_with_their_lines(simulate):
    first = site(tool={"mem": 3})
    later = {"tools": {"parent": {"abstract": True}, "to.*": {"inherits": "parent"}, "other": {}, "default": {}}}
    matched = simulate(first, later)["matched"]
    assert [(each["id"], Path(each["file"]).name) for each in matched] == [
        ("default", "tpv0.yml"),
        ("default", "tpv1.yml"),
        ("tool", "tpv0.yml"),
        ("parent", "tpv1.yml"),
        ("to.*", "tpv1.yml"),
    ]
    assert all(text_at(each).startswith(f"{each['id']}:") for each in matched)


SHED = "toolshed.g2.bx.psu.edu/repos"
NAMED = {
    "bwa": {"mem": 1},
    f"{SHED}/devteam/bwa/bwa_mem/.*": {"mem": 2},
    f"{SHED}/iuc/bwa_mem2/bwa_mem2/.*": {"mem": 3},
    f"{SHED}/devteam/picard/.*": {"mem": 4},
    rf"{re.escape(SHED)}/iuc/star/(star_a|star_b)/.+": {"mem": 5},
    ".*/kraken2/.*": {"mem": 6},
    f"{SHED}/iuc/old/old/0.9.*": {"mem": 7},
    f"{SHED}/a/twin/twin/.*": {},
    f"{SHED}/b/twin/twin/.*": {},
}


@pytest.mark.parametrize(
    ("name", "mem"),
    [
        *(("bwa", 1), ("bwa_mem", 2), ("bwa_mem2", 3), ("picard_SortSam", 4), ("star_b", 5), ("kraken2", 6)),
        *(("old", 7), ("unknown", 8), (f"{SHED}/devteam/bwa/bwa_mem", 2), (f"{SHED}/devteam/picard/Any", 4)),
    ],
)
def test_a_tool_can_be_named_as_report_names_it(simulate, name, mem):
    assert simulate(site(), {"tools": NAMED}, tool=name)["attempts"][0]["mem"] == mem


def test_a_name_that_no_entry_has_gets_the_default_with_a_note(simulate):
    note = simulate(site(), {"tools": NAMED}, tool="twins")["notes"][-1]
    assert note == "No entry names twins, so this is the default tool's ladder. Did you mean twin?"


def test_a_name_that_two_tools_have_is_refused_with_both_ids(files, capsys):
    message = refusal(capsys, "simulate", "--tool", "twin", files(site(), {"tools": NAMED}))
    assert f"{SHED}/a/twin/twin/1.0 or {SHED}/b/twin/twin/1.0" in message


CODE = "tools:\n  tool:\n    rules:\n      - if: true\n        execute: |\n          first = 1\n          {}\n"


@pytest.mark.parametrize(
    ("code", "options", "advice"),
    [
        ("user.email", "", "give --user"),
        ("user.email in app.config.admin_users", "--user a@example.org", "give galaxy.yml"),
        ("job.get_param_values(app)['mode']", "", "--param"),
        ("mem * 2", "", "write entity.mem"),
        ("size * 2", "", "define size"),
        ("import our_helpers", "", "PYTHONPATH"),
        ("from tpv.core.entities import TagSetManager", "", "rewrite the rule"),
        ("1 / 0", "--user a@example.org", "Mend the code"),
    ],
)
def test_an_error_in_a_rules_python_has_its_line_and_advice(simulate, code, options, advice):
    [error] = simulate(site(), CODE.format(code), options=options)["errors"]
    assert "tpv1.yml:7: " in error
    assert advice in error


@pytest.mark.parametrize(
    ("code", "is_refused"),
    [
        ("from tpv.core.entities import Tag, TagSetManager as Tags", True),
        ("import tpv.core.gone", True),
        ("from tpv.core import entities; entities.TagSetManager([])", True),
        ("from tpv.core.entities import Tag, TagType; Tag('scheduling', 'a', TagType.REQUIRE)", True),
        ("from tpv.core.entities import Tag, TagType; Tag('a', TagType.REQUIRE)", False),
        ("from tpv.core import helpers, util; helpers.input_size(job)", False),
        ("import our_tpv_helpers; our_tpv_helpers.anything()", False),
        ("try: from tpv.core.entities import TagSetManager\n          except ImportError: pass", False),
    ],
)
def test_code_for_another_tpv_is_refused_at_its_line(check, code, is_refused):
    findings = check(site(), CODE.format(code))
    assert [(each["code"], each["line"]) for each in findings] == [("tpv-refuses", 7)] * is_refused


def test_galaxy_yml_gives_a_rule_the_settings_that_it_reads(files, capsys, tmp_path):
    files(site(), CODE.format("user.email in app.config.admin_users"))
    path = write(tmp_path / "galaxy.yml", {"galaxy": {"admin_users": "a@example.org"}})
    assert run_json(capsys, "simulate", "--tool", "tool", "--user", "a@example.org", path)[1]["errors"] == []


def test_a_sites_own_rules_module_that_no_job_uses_is_not_imported(files, capsys):
    status, ladder = run_json(capsys, "simulate", "--tool", "t", files(site(), dynamic={"rules_module": "absent"}))
    assert (status, len(ladder["attempts"])) == (0, 4)


def test_the_table_claims_no_size_that_nothing_asks_for(files, capsys):
    assert main(["simulate", "--tool", "tool", files(site({"runner": "local"}))]) == 0
    output = capsys.readouterr().out
    assert " ".join(output.splitlines()[1].split()) == "1 (8 GB) 2 none nodes out of memory"
    assert "nothing may enforce it" in output


def test_ignored_codes_are_left_out_of_the_findings_and_the_status(files, capsys):
    path = files(site(native("--mem={mem * retry.attempt}G"), {"env": {"MONO": "max-heap-size=1g"}}))
    status, report = run_json(capsys, "check", "--ignore", "scales-twice", path)
    assert (status, codes(report["findings"]), report["errors"]) == (0, ["fixed-heap"], 0)
    assert (
        run_json(capsys, "check", "--ignore=fixed-heap,no-request", "--ignore=scales-twice", path)[1]["findings"] == []
    )
    assert "Did you mean fixed-heap?" in refusal(capsys, "check", "--ignore", "fixed-haep", path)


def test_each_code_that_is_reported_can_be_ignored_and_is_in_the_manual():
    root = Path(__file__).parents[2]
    sources = [
        each
        for part in ("plugin/checks/*", "admin/simulation/*", "admin/commands/check")
        for each in root.glob(f"tpv_oom/{part}.py")
    ]
    calls = r'\b(?:error|warning|finding|refused|report)\(\s*"([a-z-]+)"'
    assert {code for each in sources for code in re.findall(calls, each.read_text())} <= set(CODES)
    assert [code for code in CODES if f"`{code}`" not in (root / "docs" / "checking.md").read_text()] == []
