"""What `tpv-oom check` finds in TPV files alone."""

import json
import random
from itertools import product
from pathlib import Path

import pytest
from galaxy.jobs.runners.state_handlers._safe_eval import safe_eval
from support.tpv_site import RECIPE, climb, rule, run_json, sizes, tpv_config, write

from tpv_oom.cli import main
from tpv_oom.plugin.checks.rule_checks import Situations
from tpv_oom.plugin.core.record import Cause
from tpv_oom.plugin.core.resubmit_rules import Facts, variables

HEAD = "global:\n  default_inherits: default\ntools:\n  default:\n    mem: 5\n"
SAMPLES = sorted((Path(__file__).parents[2] / "sample_configs").glob("*.yml"))


@pytest.fixture
def check(tmp_path, capsys):
    def run(*configs):
        paths = [write(tmp_path / f"tpv{number}.yml", config) for number, config in enumerate(configs)]
        status, report = run_json(capsys, "check", "--ignore=no-request", *paths)
        assert status == any(each["severity"] == "error" for each in report["findings"])
        assert all(each["file"] and each["line"] and each["message"] and each["fix"] for each in report["findings"])
        return report["findings"]

    return run


def kinds(findings):
    return [f"{each['severity']} {each['code']}" for each in findings]


def with_rule(default=None, **keys):
    return tpv_config({"resubmit": {"more": rule(**keys)}, **(default or {})})


def with_rules(*rules, **parts):
    return tpv_config({"resubmit": {f"rule{number}": each for number, each in enumerate(rules)}}, **parts)


def test_a_finding_shows_the_place_what_will_happen_and_the_fix(tmp_path, capsys):
    text = HEAD + "    resubmit:\n      more:\n        scale_mem: 2\n        condition: memory_limit_reach\n"
    path = write(tmp_path / "tpv.yml", text)
    assert main(["check", path]) == 1
    assert capsys.readouterr().out.splitlines()[:4] == [
        f"{path}:9: error: A condition has no name `memory_limit_reach`, so the rule is skipped. [unknown-name]",
        "    fix: Did you mean memory_limit_reached?",
        "",
        "1 error, 0 warnings",
    ]


@pytest.mark.parametrize(
    ("rest", "code", "line"),
    [
        ("  resubmit:\n    more:\n      condition: any_failure\n", "wrong-level", 6),
        ("  resubmit:\n      more:\n        scale_mem: 2\n", "wrong-level", 6),
        ("  resubmit:\n  - condition: any_failure\n", "wrong-level", 6),
        ("resubmit:\n  more:\n    condition: any_failure\n", "wrong-level", 6),
        ("    params:\n      resubmit:\n        more: {condition: any_failure}\n", "wrong-level", 7),
        ("    scheduling:\n      resubmit:\n        more: {condition: any_failure}\n", "wrong-level", 7),
        ("destinations:\n  resubmit:\n    more: {condition: any_failure}\n", "wrong-level", 7),
        ("    scale_mem: 2\n", "wrong-level", 6),
        ("    resubmit: {}\n    more:\n      condition: any_failure\n", "wrong-level", 7),
        ("    resubmit:\n    - condition: any_failure\n", "wrong-shape", 6),
        ("    resubmit:\n      condition: any_failure\n", "wrong-shape", 6),
        ("    resumbit:\n      more: {condition: any_failure}\n", "unknown-key", 6),
        ("    rules:\n    - if: true\n      resubmit:\n      - condition: any_failure\n", "wrong-shape", 8),
        ("    resubmit:\n", "tpv-refuses", 6),
        ("    resubmit: yes\n", "tpv-refuses", 6),
        ("    resubmit:\n      more:\n        condition: attempt < 2\n        delay: [1]\n", "tpv-refuses", 9),
        ("  other:\n    cores: 2\n    mem: 16G\n", "tpv-refuses", 8),
        ("  other:\n    env:\n      GOOD: a\n      BAD: '{'\n", "tpv-refuses", 9),
        ("  other:\n    rules:\n    - if: true\n    - mem: 3\n", "tpv-refuses", 9),
        ("  other:\n    rules:\n    - if: true\n      mem: [3]\n", "tpv-refuses", 9),
        ("  other:\n    inherits: defualt\n", "tpv-refuses", 7),
        ("  other:\n    inherits: other\n", "tpv-refuses", 7),
        ("  '*other':\n    mem: 3\n", "tpv-refuses", 6),
        ("users:\n", "tpv-refuses", 6),
        ("pools:\n  all: {max_concurrent_mem: 3}\n", "tpv-refuses", 6),
    ],
)
def test_a_mistake_in_the_layout_is_one_error_at_its_line(check, rest, code, line):
    assert [(each["severity"], each["code"], each["line"]) for each in check(HEAD + rest)] == [("error", code, line)]


@pytest.mark.parametrize(
    ("keys", "kind", "words"),
    [
        ({"scale_mem": None, "scale_memory": 2}, "error unknown-key", "Did you mean scale_mem?"),
        ({"destination": None, "destinaton": "x"}, "error unknown-key", "Did you mean destination?"),
        ({"owner": "ann"}, "warning unknown-key", "Use one of"),
        ({"condition": "walltime_reach and attempts < 3"}, "error unknown-name", "Did you mean"),
        ({"condition": "memory_limit_reached and attempt <= {tries} and oom"}, "error unknown-name", "`oom`"),
        ({"condition": "memory_limit_reached && attempt < 3"}, "error bad-condition", "does not parse"),
        ({"condition": "memory_limit_reached and attempt = 3"}, "error bad-condition", "does not parse"),
        ({"condition": "attempt in (1, 2)"}, "error bad-condition", "Galaxy refuses"),
        ({"condition": "'3' > attempt"}, "error bad-condition", "TypeError"),
        ({"condition": "attempt < 9 ** 9 ** 9"}, "error bad-condition", "very long"),
        ({"condition": "memory_limit_reached and walltime_reached"}, "error never-true", "never"),
        ({"condition": "memory_limit_reached and attempt < 1"}, "error never-true", "never"),
        ({"condition": "attempt > 3 and attempt < 2"}, "error never-true", "never"),
        ({"condition": "memory_limit_reached and memory_failures == 0"}, "error never-true", "never"),
        ({"condition": "attempt <= 2 and memory_failures >= 3"}, "error never-true", "never"),
        ({"condition": False}, "error never-true", "never"),
        ({"condition": "attempt == 2"}, "warning never-true", "first failure"),
        ({"condition": "memory_limit_reached"}, "warning unbounded", "10 times"),
        ({"condition": "memory_limit_reached or attempt <= 3"}, "warning unbounded", "10 times"),
        ({"condition": "memory_limit_reached and walltime_failures < 3"}, "warning unbounded", "10 times"),
        ({"condition": "memory_failures <= 3"}, "warning other-causes", "Name the cause"),
        ({"min_step": 0.5}, "error bad-value", "1 or more"),
        ({"condition": None}, "warning unbounded", "10 times"),
        ({"scale_mem": 1}, "error bad-value", "above 1"),
        ({"scale_mem": 0.5}, "error bad-value", "above 1"),
        ({"scale_mem": 0}, "error bad-value", "above 1"),
        ({"scale_mem": "2x"}, "error bad-value", "above 1"),
        ({"max_mem": "lots"}, "error bad-value", "not a size"),
        ({"max_mem": "150%"}, "error bad-value", "100% or less"),
        ({"scale_time": 2}, "warning no-effect", "retry.time_factor"),
        ({"condition": "attempt < 3", "scale_mem": None, "max_mem": 8}, "error no-effect", "scale_mem"),
        ({"delay": "30s"}, "error bad-delay", "at once"),
        ({"delay": -5}, "warning bad-delay", "counts as 0"),
        ({"memory_regex": "out of (memory"}, "error bad-regex", "not a regular expression"),
        ({"memory_regex": ".*"}, "error bad-regex", "empty output"),
        ({"memory_regex": "code [0-9]{2,3}"}, "error bad-regex", "Double them"),
        ({"memory_regex": r"\bOOM\b"}, "error bad-regex", "control character"),
        ({"message": "a { brace"}, "error bad-f-string", "{{"),
    ],
)
def test_a_mistake_in_a_rule_is_found_and_nothing_else(check, keys, kind, words):
    findings = check(with_rule(**keys))
    assert set(kinds(findings)) == {kind}
    assert words in f"{findings[0]['message']} {findings[0]['fix']}"


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"scale_mem": "2"},
        {"scale_mem": "{factor}", "condition": "memory_limit_reached and attempt <= {tries}"},
        *({"max_mem": size} for size in (512, "16G", "16 GB", "16Gi", "1.5TB", "50%")),
        {"destination": None},
        {"min_step": 1.25},
        {"condition": "memory_limit_reached and attempt <= 100"},
        {"condition": "(exit_code == 139 or exit_code > 200) and attempt <= 3"},
        {"condition": "memory_limit_reached and memory_failures <= 3\n"},
        {"condition": "attempt in [1, 2] and 7200 < seconds_running < 2 * 3600 + 1"},
        {"condition": "attempt < 3 and seconds_running / 60 > 77"},
        {"condition": "max(attempt, 2) < 4", "delay": "2 ** attempt * 30"},
        {"memory_regex": r"code [0-9]{{2,3}}\\b|{word}"},
    ],
)
def test_a_sound_rule_has_no_finding(check, keys):
    assert check(with_rule({"context": {"factor": 2, "tries": 3, "word": "OOM"}}, **keys)) == []


def test_a_full_stop_in_a_value_does_not_end_up_in_the_fix(check):
    [finding] = check(with_rule(scale_mem="twice. Or more"))
    assert finding["fix"] == "Write a number above 1, such as 2."


def test_a_destination_with_no_keys_is_checked_too(check):
    config = tpv_config()
    config["destinations"]["bare"] = {}
    assert check(config) == []


def test_rules_are_checked_wherever_tpv_takes_them(check):
    bad = {"resubmit": {"own": rule(scale_mem=1)}}
    config = tpv_config({"rules": [{"if": True, **bad}]}, destinations={"any": bad}, users={"a": bad}, roles={"b": bad})
    config["tools"]["default"]["resubmit"] = {}
    assert [each["key"].partition(".")[0] for each in check(json.dumps(config, indent=1))] == [
        "tools",
        "destinations",
        "users",
        "roles",
    ]


@pytest.mark.parametrize("seed", range(40))
def test_never_true_agrees_with_trying_every_short_history(seed):
    draw = random.Random(seed)

    def clause():
        if draw.random() < 0.4:
            return draw.choice(["", "not "]) + draw.choice(["memory_limit_reached", "walltime_reached"])
        name = draw.choice(["attempt", "memory_failures", "walltime_failures"])
        return f"{name} {draw.choice(['<', '<=', '==', '>'])} {draw.randint(0, 3)}"

    condition = " and ".join(clause() for _ in range(3))
    histories = (
        [Cause.MEMORY] * memory + [Cause.WALLTIME] * time + [Cause.OTHER] * other + [last]
        for memory, time, other, last in product(range(5), range(5), (0, 1, 2, 3), Cause)
    )
    can_hold = any(safe_eval(condition, variables(Facts(len(causes)), causes)) for causes in histories)
    assert bool(Situations(condition).where(condition)) == can_hold


def test_the_tools_that_the_recipe_cannot_scale_are_counted(check):
    tools = {"a": {"mem": 8}, "b": {"inherits": "a"}, "c": {"cores": 4}, "d": {"mem": 8, "abstract": True}}
    config = tpv_config(RECIPE, tools)
    [finding] = check(config)
    assert kinds([finding]) == ["error same-memory"]
    assert "2 tools (such as a)" in finding["message"]
    assert [len(set(sizes(climb(config, tool)))) for tool in "abc"] == [1, 1, 4]


def test_a_memory_rule_with_nothing_to_raise_memory_affects_all_tools(check):
    [finding] = check(with_rule(scale_mem=None))
    assert "every tool that has no entry with the same memory" in finding["message"]


def test_a_wide_pattern_gives_its_rule_to_the_tools_that_it_matches(check):
    tools = {"shed/.*": {"resubmit": {"own": rule(scale_mem=None)}}, "shed/a/.*": {"mem": 8}, "b": {"mem": 8}}
    [finding] = check(tpv_config({"resubmit": {}}, tools))
    assert "2 tools" in finding["message"]


@pytest.mark.parametrize(
    ("default", "keys"),
    [
        ({"mem": "5 * retry.attempt"}, {}),
        ({"cores": "retry['attempt']", "mem": "cores * 4"}, {}),
        ({"rules": [{"if": "retry.memory_failures", "scheduling": {"require": ["highmem"]}}]}, {}),
        ({"rules": [{"if": "job.state == 'resubmitted'", "mem": 50}]}, {}),
        ({"params": {"native": "--mem={5 * retry.attempt}"}}, {}),
        ({}, {"destination": "bigger_environment"}),
        ({}, {"condition": "not memory_limit_reached and attempt <= 2"}),
    ],
)
def test_other_ways_of_raising_memory_are_no_error(check, default, keys):
    assert check(with_rule(default, scale_mem=None, **keys)) == []


def test_a_longer_time_limit_is_not_more_memory(check):
    default = {"params": {"native": "--mem={mem} --time={retry.time_factor}"}}
    assert kinds(check(with_rule(default, scale_mem=None))) == ["error same-memory"]


def test_the_recipe_with_scale_mem_is_an_error_also_across_files(check):
    later = {"tools": {"default": {"resubmit": {"with_more_mem": rule()}}}}
    [finding] = check(tpv_config(RECIPE), later)
    assert (finding["code"], Path(finding["file"]).name) == ("scales-twice", "tpv1.yml")


def test_a_later_file_can_mend_an_earlier_ones_ladder(check):
    assert check(with_rule(scale_mem=None), {"tools": {"default": {"resubmit": {"more": rule()}}}}) == []


def test_a_rule_behind_an_inherited_one_never_applies_unless_it_replaces_it(check):
    [finding] = check(tpv_config(tools={"big": {"resubmit": {"faster": rule(scale_mem=4)}}}))
    assert (finding["code"], finding["key"]) == ("hidden-rule", "tools.big.resubmit.faster")
    assert check(tpv_config(tools={"big": {"resubmit": {"more": rule(scale_mem=4)}}})) == []


def test_a_general_rule_before_the_scaling_one_is_a_risk(check):
    general = rule(condition="any_failure and attempt <= 2", scale_mem=None)
    assert kinds(check(with_rules(general, rule()))) == ["warning hidden-rule"]
    assert check(with_rules(rule(), general)) == []


def test_rules_that_no_job_inherits_are_a_risk(check):
    assert kinds(check({"tools": tpv_config()["tools"]})) == ["warning not-inherited"]
    unused = {"base": {"abstract": True, "resubmit": {"more": rule()}}}
    assert kinds(check(tpv_config(tools=unused))) == ["warning not-inherited"]
    assert check(tpv_config(tools={**unused, "child": {"inherits": "base"}})) == []


def test_a_percentage_needs_a_destination_with_a_limit(check):
    assert kinds(check(with_rules(rule(max_mem="50%"), destinations={"any": {}}))) == ["error no-limit"]


@pytest.mark.parametrize(
    ("option", "codes"),
    [
        ("-Xmx8G -Xms1G", []),
        ("max-heap-size={cores * 4}g", ["fixed-heap"]),
        ("max-heap-size={size - 3}g", ["fixed-heap"]),
        ("-Xmx{int(mem)}G -Xms1G", ["whole-heap"]),
        ("-Xmx{round(mem * 1024)}m", ["whole-heap"]),
        ("-Xmx{int(mem * 1024 * 0.9)}M", []),
        ("-Xmx{mem - 1}G", []),
        ("-Xmx{heap}G", []),
    ],
)
def test_a_heap_that_is_fixed_or_fills_the_request_is_a_risk(check, option, codes):
    for place in ({"env": {"JAVA": option}}, {"env": [{"name": "JAVA", "value": option}]}, {"params": {"a": option}}):
        findings = check(tpv_config(tools={"java": place}, context={"size": 12}))
        assert kinds(findings) == [f"warning {code}" for code in codes]


@pytest.mark.parametrize(
    ("destination", "codes"),
    [
        ({"params": {"native_specification": "--mem=28672"}, "max_accepted_mem": 125}, ["fixed-request"]),
        ({"params": {"request_memory": "{slice * 2}G"}, "context": {"slice": 14}}, ["fixed-request"]),
        ({"params": {"native_specification": "--mem=16G"}, "max_accepted_mem": 16}, []),
        ({"params": {"native_specification": "--mem={helpers.size(mem)}G"}}, []),
        ({"params": {"limits_memory": "{mem}Gi"}}, ["no-ceiling"]),
        ({"params": {"limits_memory": "{mem}Gi"}, "max_accepted_mem": 60}, []),
        ({"params": {"request_memory": "{mem * 1.25}G"}, "env": {"JAVA": "-Xmx{mem}G"}}, []),
    ],
)
def test_a_destination_whose_request_cannot_follow_the_ladder_is_named(check, destination, codes):
    findings = check(tpv_config(destinations={"pool": destination}))
    assert [(each["code"], each["key"].split(".")[1]) for each in findings] == [(code, "pool") for code in codes]


def test_a_rule_that_refines_another_is_judged_as_merged(check):
    tools = {"a": {"resubmit": {"more": {"max_mem": 20}}}, "b": {"resubmit": {"more": {"scale_mem": 3}}}}
    assert check(tpv_config(tools=tools)) == []
    assert kinds(check(tpv_config({"resubmit": {"more": rule(condition="oom")}}, tools))) == ["error unknown-name"]
    [finding] = check(tpv_config(tools={"a": {"resubmit": {"more": {"scale_mem": 1}}}}))
    assert (finding["code"], finding["key"]) == ("bad-value", "tools.a.resubmit.more.scale_mem")
    assert kinds(check(tpv_config({"resubmit": {}}, {"b": tools["b"]}))) == ["warning unbounded"]
    unrelated = {"a": {"resubmit": {"more": rule()}}, "b": tools["b"]}
    assert kinds(check(tpv_config({"resubmit": {}}, unrelated, {"any": {}}))) == ["warning unbounded"]


def test_a_rule_under_default_is_sent_to_the_sites_own_default(check):
    site = {"global": {"default_inherits": "_base"}, "tools": {"_base": {"abstract": True, "mem": 4}}}
    [finding] = check(site, {"tools": {"default": {"resubmit": {"more": rule()}}}})
    assert finding["fix"] == "Put the rule under `_base`."


@pytest.mark.parametrize(
    "recipe",
    [
        {"mem": "4 * int(job.destination_params['TIMES']) if job.destination_params else 4"},
        {"rules": [{"if": "job.state == 'resubmitted'", "mem": "4 * int(job.destination_params['TIMES'])"}]},
        {"rules": [{"if": "job.state == 'resubmitted'", "execute": "entity.mem = 8"}]},
    ],
)
def test_a_recipe_is_known_under_any_name(check, recipe):
    assert kinds(check(tpv_config(recipe))) == ["error scales-twice"]


def test_a_recipes_counter_is_not_more_memory_whatever_its_name(check):
    counter = {"MEM_FACTOR": "{2 * int((job.destination_params or dict()).get('MEM_FACTOR', 1))}"}
    assert kinds(check(with_rule({"params": counter}, scale_mem=None))) == ["error same-memory"]


def test_a_recipe_that_starts_at_one_gigabyte_is_a_risk(check):
    slip = {**RECIPE, "mem": RECIPE["mem"].replace("else 5", "else 1")}
    assert kinds(check(tpv_config(slip))) == ["warning first-size"]


def test_mistakes_with_the_retry_object_are_errors(check):
    for field in ("{retry.atempt} retry.nonsense", '{retry["atempt"]}'):
        [finding] = check(tpv_config({"params": {"try": field}}))
        assert finding["fix"] == "Did you mean attempt?"
    assert kinds(check(tpv_config({"context": {"retry": {"attempt": 1}}}))) == ["error retry-object"]
    assert check(tpv_config({"params": {"try": "{retry.real}"}}, context={"retry": 3})) == []


def test_a_misspelt_key_of_tpvs_is_a_warning(check):
    [finding] = check(tpv_config(destinations={"any": {"max_acepted_mem": 8, "our_own_note": "x"}}))
    assert (finding["severity"], finding["fix"]) == ("warning", "Did you mean max_accepted_mem?")


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_the_samples_have_no_finding(capsys, sample):
    assert run_json(capsys, "check", sample)[1]["findings"] == []


def test_the_shared_database_is_sound_but_defeats_the_recipe(check, reference_data):
    database = (reference_data / "tpv-shared-database" / "tools.yml").read_text()
    findings = check(database, {"tools": {"default": RECIPE}, "destinations": {"any": {"runner": "slurm"}}})
    [finding] = [each for each in findings if each["severity"] == "error"]
    assert (finding["code"], Path(finding["file"]).name) == ("same-memory", "tpv1.yml")
    assert 850 < int(finding["message"].partition("retry ")[2].split()[0]) < 950
