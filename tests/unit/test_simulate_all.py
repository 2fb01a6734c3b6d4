"""`tpv-oom simulate --all`, and the ids that stand for patterns."""

import random
import re

import pytest
from support.tpv_site import job_config, run_json, tpv_config, write

from tpv_oom.admin.simulation.whole_site import PatternIndex, example_id
from tpv_oom.cli import main

SHED = "toolshed.example.org/repos"
TOOLS = {
    "base": {"abstract": True},
    "java": {"env": {"MONO_GC_PARAMS": "max-heap-size=4g"}},
    "broken": {"mem": "1 / 0"},
    f"{SHED}/iuc/bwa/.*": {"mem": 64},
}


def test_every_named_tool_is_tried_and_a_broken_one_does_not_stop_the_run(tmp_path, capsys):
    write(tmp_path / "tpv.yml", tpv_config(tools=TOOLS))
    path = write(tmp_path / "job_conf.yml", job_config(tools=[{"id": "routed", "environment": "tpv_dispatcher"}]))
    status, report = run_json(capsys, "simulate", "--all", path)
    assert status == 1
    assert {each["tool"]: (len(each["attempts"]), each["flags"]) for each in report["tools"]} == {
        "default": (5, []),
        "java": (5, ["fixed-heap"]),
        "broken": (0, []),
        f"{SHED}/iuc/bwa/tool/1.0": (1, ["starts-at-ceiling"]),
        "routed": (5, []),
    }
    _, java, broken, *_ = report["tools"]
    assert "ZeroDivisionError" in broken["reason"]
    assert java == {**run_json(capsys, "simulate", "--tool", "java", path)[1], "flags": ["fixed-heap"]}


def test_one_tools_rules_leave_nothing_behind_for_the_next(tmp_path, capsys):
    marking = [{"if": "retry.attempt == 2", "execute": "entity.params['marks'] += tool.id"}]
    tools = {"a": {"rules": marking}, "b": {"mem": 9}, "c": {"rules": marking, "scheduling": {"require": ["far"]}}}
    destinations = {"near": {"rules": marking}, "far": {"scheduling": {"accept": ["far"]}}}
    path = write(tmp_path / "tpv.yml", tpv_config({"params": {"marks": "x"}}, tools, destinations))
    for entry in run_json(capsys, "simulate", "--all", "--need", "30", path)[1]["tools"]:
        _, alone = run_json(capsys, "simulate", "--tool", entry["tool"], "--need", "30", path)
        assert (entry["outcome"], entry["attempts"]) == ("ok", alone["attempts"])


def test_a_tool_with_resource_fields_needs_no_file_of_the_servers(tmp_path, capsys):
    write(tmp_path / "tpv.yml", tpv_config())
    jobs = job_config(resources={"groups": {"gpu": ["gpus"]}}, tools=[{"id": "trainer", "resources": "gpu"}])
    status, report = run_json(capsys, "simulate", "--all", write(tmp_path / "job_conf.yml", jobs))
    assert (status, [len(each["attempts"]) for each in report["tools"]]) == (0, [5, 5])


def test_a_tool_that_galaxy_cannot_make_does_not_stop_the_run(tmp_path, capsys):
    path = write(tmp_path / "tpv.yml", tpv_config(tools={"no\\x01xml": {}, "last": {}}))
    _, report = run_json(capsys, "simulate", "--all", path)
    assert [len(each["attempts"]) for each in report["tools"]] == [5, 0, 5]


def test_only_the_tools_that_need_attention_are_listed_each_with_its_cause(tmp_path, capsys):
    tools = {
        "fine": {"mem": 20},
        "huge": {"mem": 300},
        "wide": {"cores": 64},
        "tagged": {"scheduling": {"require": ["gpu"]}},
        "by_input": {"mem": "input_size * 15"},
        "by_param": {"mem": "job.get_param_values(app)['size']"},
    }
    nodes = {"max_accepted_mem": 23, "max_accepted_cores": 8, "params": {"request_memory": "{mem}G"}}
    path = write(tmp_path / "tpv.yml", tpv_config(tools=tools, destinations={"nodes": nodes}))
    assert main(["simulate", "--all", path]) == 1
    output = " ".join(re.sub(r"\S*tpv.yml:\d+", "FILE", capsys.readouterr().out).split())
    assert output.startswith(
        "Fit nowhere (3 tools): It asks for 300 GB, and the limit is 23 GB (max_accepted_mem of nodes, at FILE huge "
        "It asks for 64 cores, and the limit is 8 cores (max_accepted_cores of nodes, at FILE wide".replace(
            "FILE", "FILE)."
        )
    )
    assert re.search(r"tags, which are gpu.* tagged Need --input-size \(1 tool\): .* by_input Need --param ", output)
    assert "by_param 2 of 7 tools can be mapped." in output
    assert "small-step, 2 tools: " in output
    assert "fine" not in output
    _, report = run_json(capsys, "simulate", "--all", "--input-size", "1", "--param", "size=3", path)
    assert [len(each["attempts"]) for each in report["tools"]] == [4, 2, 0, 0, 0, 2, 4]


def test_a_large_site_comes_back_in_order(tmp_path, capsys):
    tools = {f"tool{number}$": {"mem": number} for number in range(1, 121)}
    path = write(tmp_path / "tpv.yml", tpv_config({"abstract": True}, tools, {"any": {}}))
    _, report = run_json(capsys, "simulate", "--all", "--need", "0", path)
    assert [each["attempts"][0]["mem"] for each in report["tools"]] == list(range(1, 121))


@pytest.mark.parametrize(
    "pattern",
    [
        r"^a\.b$",
        ".*data_manager.*",
        "(bwa|star)_v[0-9]+",
        r"x{2,3}\d?[^x]",
        f"{SHED}/a/b/c/1.0+galaxy1",
        "(?i)AB.+",
        r"gr\U000000f6\u4e2d\x41e\Z",
        "(?!a)(?:b(c|d))+e",
    ],
)
def test_a_pattern_stands_for_an_id_that_it_matches(pattern):
    assert re.match(pattern, example_id(pattern))


@pytest.mark.parametrize("seed", range(20))
def test_the_index_finds_what_trying_every_pattern_finds(seed):
    draw = random.Random(seed)
    parts = ["a", "b", ".", ".*", "a?", "(a|b)", "[ab]", "^", "$", "|", r"\.", "/a/", "/b/", "/?"]
    patterns = list(dict.fromkeys("".join(draw.choices(parts, k=draw.randint(1, 4))) for _ in range(60)))
    index = PatternIndex(patterns)
    for text in ("".join(draw.choices(["a", "b", ".", "/a/", "/b"], k=draw.randint(0, 4))) for _ in range(40)):
        assert index.matching(text) == [pattern for pattern in patterns if re.match(pattern, text)]
