"""Ladders under the kinds of rules that large sites write."""

import random
import re
from itertools import pairwise

import pytest
from support.tpv_site import climb, rule, sizes, tpv_config

THREE = "memory_limit_reached and attempt <= 3"


def site(params=None, default=None, env=None, limits=None, **keys):
    destination = {"params": params or {}, "env": env or {}, **(limits or {})}
    rules = {"more": rule(**{"condition": THREE, **keys})}
    return tpv_config({"resubmit": rules, **(default or {})}, destinations={"nodes": destination})


def slurm(template):
    return {"native_specification": template}


def values(ladder, name):
    return [step.params[name] for step in ladder.attempts]


def test_a_request_that_ignores_mem_is_sent_once_and_told_as_it_is():
    ladder = climb(site(slurm("--mem=28672")))
    assert (sizes(ladder), ladder.stop, ladder.flags) == ([28], "ceiling", ["repeated-request"])
    assert ladder.reason.startswith("Ran out of memory after 1 attempt (28 GB). That is the most")
    assert "nodes would give it 28 GB" in ladder.reason


def test_a_job_leaves_a_fixed_slice_for_the_first_size_that_is_larger():
    destinations = {
        "slice": {"params": slurm("--mem=28G"), "scheduling": {"prefer": ["near"]}},
        "shared": {"params": slurm("--mem={mem}G"), "max_accepted_mem": 100},
    }
    ladder = climb(tpv_config({"scheduling": {"prefer": ["near"]}}, destinations=destinations))
    assert sizes(ladder) == [28, 40, 80, 100]


def test_steps_that_a_request_rounds_away_are_skipped():
    assert sizes(climb(site(slurm("--mem={int(mem)}G"), {"mem": 1}, scale_mem=1.25))) == [1, 2, 3, 4]
    assert sizes(climb(site(slurm("--mem={64 if mem <= 64 else 512}G")))) == [64, 512]


def test_a_margin_in_the_request_is_told_and_does_not_grow():
    assert sizes(climb(site(slurm("--mem={mem + 1}G")))) == [6, 11, 21, 41]


@pytest.mark.parametrize("params", [slurm("--mem={mem}G"), {}])
def test_a_rule_that_scales_nothing_does_not_repeat_a_size_that_ran_out(params):
    config = site(params, condition="(memory_limit_reached or walltime_reached) and attempt <= 3", scale_mem=None)
    assert (sizes(climb(config)), climb(config).stop) == ([5], "no_more_memory")
    assert sizes(climb(config, failures=("walltime", "walltime"))) == [5, 5, 5]


@pytest.mark.parametrize("condition", ["any_failure and attempt <= 2", "attempt <= 2"])
def test_a_rule_for_any_failure_needs_no_more_memory(condition):
    assert sizes(climb(site(slurm("--mem={mem}G"), condition=condition, scale_mem=None))) == [5, 5, 5]


@pytest.mark.parametrize(
    ("template", "ceiling", "expected"),
    [
        ("{int(mem * 1024) * retry.attempt}", 64, [8, 32, 64]),
        ("{mem * retry.attempt}G", 64, [8, 32, 63]),
        ("{mem + 2}G", 40, [10, 18, 34, 40]),
        ("{int(mem * 1.25 * 1024)}", 50, [10, 20, 40, 50]),
        ("{(mem // 16 + 1) * 16}G", 40, [16, 32]),
        ("{8 if mem <= 8 else 128}G", 64, [8]),
    ],
)
@pytest.mark.parametrize("holder", ["rule", "tool"])
def test_the_ceiling_bounds_the_request(template, ceiling, expected, holder):
    on_the_rule, on_the_tool = ({"max_mem": ceiling} if holder == each else {} for each in ("rule", "tool"))
    config = site(slurm(f"--mem={template}"), {"mem": 8, **on_the_tool}, condition="attempt < 9", **on_the_rule)
    ladder = climb(config)
    assert (sizes(ladder), ladder.stop) == (pytest.approx(expected, abs=0.01), "ceiling")
    assert max(sizes(ladder)) <= ceiling


def test_a_pod_reserves_more_up_to_its_fixed_limit():
    ladder = climb(site({"requests_memory": "{mem}Gi", "limits_memory": "16Gi"}), exit_code=1)
    assert values(ladder, "requests_memory") == ["5Gi", "10Gi", "16Gi"]


def test_another_queue_may_be_what_brings_more_memory():
    assert len(climb(site(slurm("--partition=size{retry.attempt}"), scale_mem=None)).attempts) == 4


def test_rules_see_a_resubmitted_job():
    seen = (
        "{job.state} {job.destination_id} {job.job_runner_name} {job_wrapper.get_job().state} "
        "{sum(each.state == 'resubmitted' for each in job.state_history)}"
    )
    assert values(climb(site({"seen": seen}), need_gb=20), "seen") == [
        "new None None new 0",
        "resubmitted tpv_dispatcher dynamic resubmitted 1",
        "resubmitted tpv_dispatcher dynamic resubmitted 2",
    ]


def test_a_site_that_doubles_a_resubmitted_job_once_stops_there():
    doubling = {"rules": [{"if": "job.state == 'resubmitted'", "execute": "entity.mem = f'({entity.mem}) * 2'"}]}
    ladder = climb(site({"request_memory": "{mem}G"}, doubling, scale_mem=None))
    assert (sizes(ladder), ladder.stop) == ([5, 10], "no_more_memory")


def test_the_stand_ins_are_galaxys_own_classes():
    seen = (
        "{tool.is_datatype_converter} {bool(tool.requires_galaxy_python_environment)} {user.extra_preferences['a']} "
        "{app.model.context.query(app.model.Job.id).count()} {app.config.is_admin_user(user)} "
        "{app.config.enable_quotas}"
    )
    ladder = climb(site({"seen": seen}), "CONVERTER_a_to_b", need_gb=1, user_email="ann@example.org")
    assert values(ladder, "seen") == ["True False None 0 False False"]


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({"scale_mem": 3}, [5, 15, 45, 135]),
        ({"max_mem": 12}, [5, 10, 12]),
        ({"delay": 900}, [5, 10, 20, 40]),
        ({"condition": "attempt <= 1", "scale_mem": 4}, [5, 20]),
    ],
)
@pytest.mark.parametrize("holder", ["default", "parent", "pattern", "destination"])
def test_a_tools_rule_changes_only_the_keys_that_it_gives(own, expected, holder):
    config = site(default={"resubmit": {}})
    general = {"resubmit": {"more": rule(condition=THREE)}}
    config["tools"].update(parent={"abstract": True}, **{"to.*": {}})
    config["tools"]["tool"] = {"inherits": "parent", "resubmit": {"more": own}}
    if holder == "destination":
        config["destinations"]["nodes"].update(general)
        expected = [5, 10, 20, 40] if "condition" in own else expected  # TPV lets a destination's rule win.
    else:
        config["tools"]["to.*" if holder == "pattern" else holder].update(general)
    assert sizes(climb(config)) == expected
    if "condition" not in own:
        assert sizes(climb(config, failures=("other",))) == [5]


def test_a_tool_with_side_effects_can_refine_the_default_rule_into_its_own():
    config = site()
    config["tools"]["upload1"] = {"resubmit": {"more": {"max_mem": 10}}}
    assert sizes(climb(config, "upload1")) == [5, 10]


@pytest.mark.parametrize(
    ("template", "first", "keys", "expected"),
    [
        ("-Xmx{mem}G", 5, {"scale_mem": 1.5}, ["-Xmx5G", "-Xmx8G", "-Xmx12G", "-Xmx18G"]),
        ("{mem * 1024}", 5, {"scale_mem": 1.5}, ["5120", "8192", "12288", "18432"]),
        ("{int(mem * 1024)}", 5, {"scale_mem": 1.5}, ["5120", "7680", "11520", "17280"]),
        ("{mem}G", 5, {"max_mem": 12.5}, ["5G", "10G", "12G"]),
        ("{mem}G", 3.8, {"scale_mem": 3}, ["3.8G", "11.4G", "34.2G", "102.6G"]),
        ("{mem * 0.7}G", 1, {"scale_mem": 3, "max_mem": 3}, ["0.7G", "2.1G"]),
        ("{mem}G", "2 * 2.5", {"scale_mem": 1.5, "max_mem": 9}, ["5.0G", "7.5G", "9G"]),
        ("python:3.10 {mem}", 5, {"max_mem": 10}, ["python:3.10 5", "python:3.10 10"]),
    ],
)
def test_a_number_keeps_the_form_that_worked(template, first, keys, expected):
    assert values(climb(site({"size": template}, {"mem": first}, **keys)), "size") == expected


def test_a_time_limit_stays_whole():
    config = site({"time": "{45 * retry.time_factor}"}, condition="attempt <= 2", scale_mem=None, scale_time=1.5)
    assert values(climb(config, failures=("walltime",) * 2), "time") == ["45", "68", "102"]


@pytest.mark.parametrize("seed", range(25))
def test_on_any_site_requests_grow_and_whole_numbers_stay_whole(seed):
    draw = random.Random(seed)
    templates = [
        "--mem={mem}G",
        "--mem={int(mem)}G",
        "--mem={mem * 1024}",
        "--mem=16G",
        "-c 4 --mem-per-cpu={mem // 4 + 1}G",
    ]
    destinations = {
        f"d{number}": {
            "params": slurm(draw.choice(templates)),
            "env": {"HEAP": "-Xmx{mem}G"},
            draw.choice(["max_accepted_mem", "max_mem"]): draw.choice([7.5, 16, 40.5, 200]),
        }
        for number in range(draw.randint(1, 3))
    }
    more = rule(condition="attempt <= 30", scale_mem=draw.choice([1.1, 1.5, 2, 2.7]))
    ladder = climb(tpv_config({"mem": draw.randint(1, 7), "resubmit": {"more": more}}, destinations=destinations))
    assert ladder.errors == []
    assert all(before < after for before, after in pairwise(sizes(ladder)))
    assert not any(re.search(r"\d\.\d", f"{step.request} {step.env}") for step in ladder.attempts)


@pytest.mark.parametrize("seed", range(30))
def test_no_retry_asks_for_more_than_the_ceiling_and_the_last_comes_near_it(seed):
    draw = random.Random(seed)
    size = f"(mem * {draw.choice([0.9, 1, 1.1, 2, 'retry.attempt'])} + {draw.choice([0, 0.5, 3])})"
    template, ceiling = draw.choice(["{int(%s * 1024)}", "{int(%s) + 1}G"]) % size, draw.choice([30, 64, 100.5])
    keys = {"condition": "attempt <= 30", "scale_mem": draw.choice([1.5, 2, 3]), "max_mem": ceiling}
    ladder = climb(site(slurm(f"--mem={template}"), {"mem": draw.choice([2, 3.8])}, **keys))
    assert (ladder.stop, ladder.errors) == ("ceiling", [])
    assert all(before < after for before, after in pairwise(sizes(ladder)))
    assert 0.75 * ceiling < sizes(ladder)[-1] <= ceiling


@pytest.mark.parametrize(
    ("first", "min_step", "expected", "flags"),
    [
        (500, 1, [500, 512], ["small-step"]),
        (500, None, [500], ["starts-at-ceiling"]),
        (465, None, [465, 512], ["small-step"]),
        (500, 1.25, [500], ["starts-at-ceiling"]),
        (400, 1.25, [400, 512], []),
        (961, None, [961], ["starts-at-ceiling"]),
    ],
)
def test_min_step_spares_a_last_attempt_with_too_little_more(first, min_step, expected, flags):
    ladder = climb(site(default={"mem": first}, max_mem=512, min_step=min_step))
    assert (sizes(ladder), ladder.stop, ladder.flags) == (expected, "ceiling", flags)


@pytest.mark.parametrize(("exit_code", "attempts"), [(139, 3), (1, 1), (None, 1)])
@pytest.mark.parametrize("test", ["exit_code == 139", "exit_code > 128"])
def test_a_rule_can_grow_memory_on_an_exit_code(test, exit_code, attempts):
    ladder = climb(site(condition=f"{test} and attempt <= 3"), failures=("other",) * 2, exit_code=exit_code)
    assert (sizes(ladder), ladder.errors) == ([5, 10, 20][:attempts], [])


def whole_nodes(*thresholds, env=None, **default):
    """A site with no request, whose partition is `p0`, or from each of these sizes the next."""
    rules = [{"if": f"mem >= {size}", "params": slurm(f"-p p{number}")} for number, size in enumerate(thresholds, 1)]
    params = {**slurm("-p p0"), "tpv_mem": "{mem}"}
    return site(params, default, env, {"rules": rules}, condition="memory_limit_reached and attempt <= 5", max_mem=512)


def partitions(ladder):
    return [each.removeprefix("-p ") for each in values(ladder, "native_specification")]


@pytest.mark.parametrize("env", [{}, {"GALAXY_MEMORY_MB": "194560"}, {"_JAVA_OPTIONS": "-Xmx{mem}G"}])
@pytest.mark.parametrize(
    ("thresholds", "first", "expected"),
    [
        ([32], 3.7, ["p0", "p1"]),
        ([32, 200], 3.7, ["p0", "p1", "p2"]),
        ([500], 60, ["p0", "p1"]),
        ([32, 600], 8, ["p0", "p1"]),
        ([32], 40, ["p1"]),
    ],
)
def test_whole_nodes_are_tried_once_each_up_to_the_largest(thresholds, first, expected, env):
    ladder = climb(whole_nodes(*thresholds, env=env, mem=first))
    assert (partitions(ladder), ladder.stop, ladder.errors) == (expected, "ceiling", [])
    assert "(190, 190" not in ladder.reason


def test_whole_nodes_may_be_destinations_of_their_own():
    destinations = {"little": {"params": slurm("-p p0"), "max_accepted_mem": 28}, "large": {"params": slurm("-p p1")}}
    assert partitions(climb(tpv_config(destinations=destinations))) == ["p0", "p1"]


@pytest.mark.parametrize("thresholds", [[], [600]])
def test_where_no_size_changes_anything_the_rule_repeats_the_job(thresholds):
    assert sizes(climb(whole_nodes(*thresholds))) == [5, 10, 20, 40, 80, 160]


@pytest.mark.parametrize("runner", ["slurm", "local"])
def test_a_constant_galaxy_memory_mb_does_not_forbid_that(runner):
    config = whole_nodes(env={"GALAXY_MEMORY_MB": "194560"})
    config["destinations"]["nodes"]["runner"] = runner
    ladder = climb(config)
    assert (len(ladder.attempts), ladder.stop) == (6, "no_rule")
    assert " GB" not in ladder.reason


def test_a_limit_that_cannot_be_read_still_counts_as_growth():
    config = whole_nodes(32, env=[{"execute": "ulimit -v {mem * 1024**2}"}])
    assert sizes(climb(config)) == [5, 10, 20, 40, 80, 160]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("-c {cores} --mem={mem}G", [20, 10, 5, 2]),
        ("-c {cores} --mem-per-cpu={int(mem * 1024 / cores)}", [20, 10, 5, 2]),
        ("-c {cores} --mem-per-cpu=4G", [20]),
    ],
)
@pytest.mark.parametrize("limit", [90, 91])
def test_at_the_ceiling_fewer_cores_may_share_the_same_memory(template, expected, limit):
    default = {"mem": 90, "cores": "20 // 2 ** retry.memory_failures"}
    ladder = climb(site(slurm(f"{template}"), default, limits={"max_accepted_mem": limit}))
    assert ([each.cores for each in ladder.attempts], ladder.stop) == (expected, "ceiling")


@pytest.mark.parametrize(
    ("limits", "stop"),
    [
        ({"max_accepted_mem": 40}, "ceiling"),
        ({"max_accepted_mem": 41}, "ceiling"),
        ({"rules": [{"if": "mem > 40", "mem": 40}]}, "ceiling"),
        ({"max_accepted_mem": 64}, "no_rule"),
    ],
)
def test_a_rule_that_ends_at_the_ceiling_is_stopped_by_the_ceiling(limits, stop):
    ladder = climb(site(slurm("--mem={mem}G"), limits=limits))
    assert (sizes(ladder), ladder.stop) == ([5, 10, 20, 40], stop)
    assert ("the most that this server allows" in ladder.reason) is (stop == "ceiling")
