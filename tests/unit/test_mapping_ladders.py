"""The sizes and destinations that a job's attempts get."""

import pytest
from support.tpv_site import RECIPE, climb, rule, sizes, tpv_config, write
from tpv.commands.dryrunner import TPVDryRunner
from tpv.rules import gateway

UNLIMITED = {"any": {}}


def with_rule(default=None, destinations=None, **keys):
    return tpv_config({"resubmit": {"more": rule(**keys)}, **(default or {})}, destinations=destinations)


def values(ladder, name):
    return [step.params[name] for step in ladder.attempts]


def test_the_recipe_doubles_and_keeps_its_own_factor():
    ladder = climb(tpv_config({**RECIPE, "env": {"GALAXY_MEMORY_MB": "{mem * 1024}"}}))
    assert sizes(ladder) == [5, 10, 20, 40]
    assert values(ladder, "SCALING_FACTOR") == ["2", "4", "8", "16"]
    assert ladder.reason.startswith("Ran out of memory after 4 attempts (5, 10, 20, 40 GB).")


def test_the_recipe_cannot_be_clamped_and_fails_cleanly():
    ladder = climb(tpv_config({**RECIPE, "resubmit": {"more": rule(scale_mem=None)}}))
    assert (sizes(ladder), ladder.stop, ladder.errors) == ([5, 10, 20, 40], "unmappable", [])


def test_a_tools_own_mem_scales_with_all_that_is_derived_from_it():
    own = {"mem": 8, "env": {"HEAP": "-Xmx{mem}G"}, "params": {"request": "{mem * 1024}"}}
    ladder = climb(tpv_config(tools={"tool": own}), need_gb=30)
    assert sizes(ladder) == [8, 16, 32]
    assert [step.env[0]["value"] for step in ladder.attempts] == ["-Xmx8G", "-Xmx16G", "-Xmx32G"]
    assert values(ladder, "request") == ["8192", "16384", "32768"]
    assert values(ladder, "SCALING_FACTOR") == ["1", "2", "4"]
    assert [step.destination for step in ladder.attempts] == ["small", "small", "large"]


@pytest.mark.parametrize(
    ("config", "scenario"),
    [
        (tpv_config({"cores": 2, "mem": "cores * 3"}), {}),
        (tpv_config({"mem": "input_size * 2"}), {"input_gb": 3}),
        (tpv_config({"rules": [{"if": "input_size > 1", "mem": 6}]}), {"input_gb": 3}),
        (tpv_config({"rules": [{"if": True, "execute": "entity.mem = 6"}], "mem": 6}), {}),
        (tpv_config({"mem": "base", "context": {"base": 6}}), {}),
        (tpv_config({"min_mem": 6}), {}),
        (tpv_config(users={"ann@example.org": {"mem": 6}}), {"user_email": "ann@example.org"}),
        (tpv_config(roles={"training": {"mem": 6}}), {"roles": ("training",)}),
        (tpv_config(destinations={"any": {"min_mem": 6}}), {}),
    ],
)
def test_the_failed_size_is_multiplied_whoever_set_it(config, scenario):
    assert sizes(climb(config, need_gb=20, **scenario)) == [6, 12, 24]


@pytest.mark.parametrize("holder", ["tools", "destinations"])
def test_an_admins_scaling_factor_is_never_overwritten(holder):
    config = tpv_config(destinations=UNLIMITED)
    next(iter(config[holder].values()))["params"] = {"SCALING_FACTOR": "mine"}
    assert values(climb(config, need_gb=20), "SCALING_FACTOR") == ["mine"] * 3


def test_the_factor_is_that_of_the_size_given():
    assert values(climb(tpv_config()), "SCALING_FACTOR") == ["1", "2", "4", "8", "12.8"]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (tpv_config(), [5, 10, 20, 40, 64]),
        (with_rule(max_mem=30), [5, 10, 20, 30]),
        (with_rule(max_mem=20), [5, 10, 20]),
        (with_rule(max_mem=4), [5]),
        (with_rule(max_mem="12288MB"), [5, 10, 12]),
        (with_rule(max_mem="1.5TB"), [5, 10, 20, 40, 64]),
        (with_rule(max_mem="50%"), [5, 10, 20, 32]),
        (with_rule(max_mem="{cores * 12}"), [5, 10, 12]),
        (tpv_config({"max_mem": 24}), [5, 10, 20, 24]),
        (tpv_config({"max_mem": "2 * 12"}), [5, 10, 20, 24]),
        (tpv_config(destinations={"clamps": {"max_mem": 24}}), [5, 10, 20, 24]),
        (tpv_config(destinations={"default": {"abstract": True, "max_accepted_mem": 24}, "any": {}}), [5, 10, 20, 24]),
        (tpv_config(destinations={"clamps": {"max_mem": 12}, "large": {"max_accepted_mem": 48}}), [5, 10, 20, 40, 48]),
        (tpv_config(destinations={"fixed": {"mem": 7}}), [7]),
    ],
)
def test_one_last_attempt_runs_at_the_ceiling(config, expected):
    ladder = climb(config)
    assert (sizes(ladder), ladder.stop, ladder.errors) == (expected, "ceiling", [])


def test_only_destinations_that_take_the_job_count_for_the_ceiling():
    destinations = {
        "plain": {"max_accepted_mem": 48},
        "reserved": {"max_accepted_mem": 1000, "scheduling": {"require": ["reserved"]}},
        "one_core": {"max_accepted_mem": 1000, "max_accepted_cores": 1},
    }
    assert sizes(climb(with_rule({"cores": 2}, destinations))) == [5, 10, 20, 40, 48]
    assert sizes(climb(with_rule({"cores": 2}, destinations, max_mem="50%"))) == [5, 10, 20, 24]


def test_a_users_limit_and_a_pools_are_ceilings():
    users = {"ann@example.org": {"max_mem": 12}}
    assert sizes(climb(tpv_config(users=users), user_email="ann@example.org")) == [5, 10, 12]
    pooled = tpv_config(pools={"everyone": {"max_concurrent_mem": 30}})
    pooled["global"]["resource_pool_store"] = {"class": "a.store.that.must.never.Load"}
    assert sizes(climb(pooled, user_email="bob@example.org")) == [5, 10, 20, 30]
    assert sizes(climb(pooled)) == [5, 10, 20, 40, 64]


def test_the_condition_has_the_last_word():
    ladder = climb(with_rule(condition="memory_limit_reached and attempt <= 3"))
    assert (sizes(ladder), ladder.stop) == ([5, 10, 20, 40], "no_rule")


def test_a_percentage_of_no_limit_is_a_clear_error():
    ladder = climb(with_rule(destinations=UNLIMITED, max_mem="50%"))
    assert sizes(ladder) == [5]
    assert "none of this job's destinations has a memory limit" in ladder.errors[0]


def test_destinations_with_their_own_mem_are_each_tried_once():
    tiers = {f"gb{size}": {"max_accepted_mem": size, "mem": size} for size in (8, 32, 48)}
    assert sizes(climb(tpv_config(destinations=tiers))) == [8, 32, 48]


def test_a_gap_between_destinations_is_jumped():
    destinations = {"small": {"max_accepted_mem": 8}, "large": {"min_accepted_mem": 32, "max_accepted_mem": 64}}
    assert sizes(climb(tpv_config(destinations=destinations))) == [5, 32, 64]
    assert sizes(climb(with_rule(destinations=destinations, max_mem=20))) == [5, 8]


@pytest.mark.parametrize(("margin", "expected"), [("mem * 1.2", [6, 12, 24, 30]), ("mem + 2", [7, 14, 28])])
def test_a_destinations_margin_is_not_added_again_at_each_step(margin, expected):
    assert sizes(climb(with_rule(destinations={"any": {"mem": margin}}, max_mem=30))) == pytest.approx(expected)


def test_a_destinations_rules_apply_to_each_attempt():
    rules = [{"if": "mem > 8", "params": {"queue": "big"}}, {"if": "mem > 15", "mem": 15}]
    ladder = climb(tpv_config(destinations={"any": {"params": {"queue": "usual", "size": "{mem}"}, "rules": rules}}))
    assert (sizes(ladder), values(ladder, "queue")) == ([5, 10, 15], ["usual", "big", "big"])


def test_a_destination_that_refuses_is_passed_over_or_quoted():
    picky = {"rules": [{"if": "mem > 12", "fail": "Ask for access first."}]}
    assert sizes(climb(tpv_config(destinations={"picky": picky, "large": {"max_accepted_mem": 30}}))) == [5, 10, 20, 30]
    assert "2 attempts. Ask for access first." in climb(tpv_config(destinations={"picky": picky})).reason


def test_a_busy_destination_is_waited_for():
    wait = "from tpv.core.entities import TryNextDestinationOrWait\nraise TryNextDestinationOrWait()"
    destinations = {"small": {"max_accepted_mem": 8}, "busy": {"rules": [{"if": True, "execute": wait}]}}
    ladder = climb(tpv_config(destinations=destinations))
    assert (sizes(ladder), ladder.stop) == ([5], "not_ready")


def test_a_rule_on_a_destination_scales_too():
    config = tpv_config({"resubmit": {}}, destinations={"any": {"max_accepted_mem": 12, "resubmit": {"more": rule()}}})
    assert sizes(climb(config)) == [5, 10, 12]


def test_scale_mem_with_no_mem_is_an_error_and_no_repeat():
    ladder = climb(tpv_config({"mem": None}))
    assert sizes(ladder) == [None]
    assert "needs a mem: value" in ladder.errors[0]


TWO_LADDERS = {
    "params": {"minutes": "{60 * retry.time_factor}", "seen": "{retry.attempt} {retry.factor} {list(retry.causes)}"},
    "resubmit": {
        "memory": rule(condition="memory_limit_reached and memory_failures <= 2"),
        "time": rule(condition="walltime_reached and walltime_failures <= 1", scale_mem=None, scale_time=2),
    },
}


def test_each_cause_climbs_its_own_ladder():
    ladder = climb(tpv_config(TWO_LADDERS), failures=("memory", "walltime", "memory"))
    assert (sizes(ladder), ladder.outcome) == ([5, 10, 10, 20], "ok")
    assert values(ladder, "minutes") == ["60", "60", "120", "120"]
    assert values(ladder, "seen") == [
        "1 1 []",
        "2 2 ['memory']",
        "3 2 ['memory', 'walltime']",
        "4 4 ['memory', 'walltime', 'memory']",
    ]


def test_each_cause_has_its_own_bound():
    ladder = climb(tpv_config(TWO_LADDERS), failures=("walltime", "memory", "walltime"))
    assert (sizes(ladder), ladder.stop) == ([5, 5, 10], "no_rule")


def test_one_rule_can_serve_both_ladders():
    both = rule(condition="(memory_limit_reached or walltime_reached) and attempt <= 5", scale_time=3)
    ladder = climb(tpv_config({"resubmit": {"both": both}}), failures=("memory", "walltime", "memory"))
    assert [(step.mem, step.time_factor) for step in ladder.attempts] == [(5, 1), (10, 1), (10, 3), (20, 3)]


@pytest.mark.parametrize(
    ("reported_gb", "destinations", "second_gb"),
    [(1, UNLIMITED, 10), (15.9, UNLIMITED, 20), (35, UNLIMITED, 40), (5000, UNLIMITED, 80), (128, None, 64)],
)
def test_evidence_skips_steps_within_the_largest_jump_and_the_ceiling(reported_gb, destinations, second_gb):
    ladder = climb(tpv_config(destinations=destinations), failures=("memory",), reported_gb=reported_gb)
    assert sizes(ladder) == [5, second_gb]


@pytest.mark.parametrize(
    ("config", "ceiling"),
    [
        (tpv_config(), 64),
        (with_rule(destinations=UNLIMITED, max_mem=256), 256),
        (tpv_config({"max_mem": 24}), 24),
        (tpv_config({"max_mem": 5}), 5),
        (tpv_config(destinations={"any": {"max_accepted_mem": 64, "params": {"request_memory": "{mem * 2}G"}}}), 128),
    ],
)
def test_no_attempt_is_spent_on_a_job_that_asked_for_more_than_twice_the_ceiling(config, ceiling):
    ladder = climb(config, reported_gb=900)
    assert (len(ladder.attempts), ladder.stop) == (1, "ceiling")
    assert f"It asked for 900 GB, and this server allows it {ceiling} GB at most." in ladder.reason
    assert sizes(climb(config, reported_gb=2 * ceiling))[-1] == ceiling


def test_a_config_that_reads_retry_also_loads_in_tpv_dry_run(tmp_path, monkeypatch):
    default = {"cores": "2 if retry['attempt'] > 1 else 1", "params": {"cores": "{cores}"}}
    config = tpv_config(default, context={"retry": {"attempt": 1}})
    assert values(climb(config, need_gb=10), "cores") == ["1", "2"]

    monkeypatch.setattr(gateway, "ACTIVE_DESTINATION_MAPPERS", {})  # The dry run replaces it.
    runner = TPVDryRunner.from_params(None, tool_id="tool", tpv_confs=[write(tmp_path / "tpv.yml", config)])
    destination, _ = runner.run()
    assert destination.params == {"cores": "1"}


def test_a_sites_own_variable_named_retry_is_left_alone():
    ladder = climb(tpv_config({"params": {"tries": "{retry}"}}, context={"retry": 3}), need_gb=10)
    assert values(ladder, "tries") == ["3", "3"]


@pytest.mark.parametrize(
    ("tool", "tool_type"), [("upload1", "default"), ("jupyter", "interactive"), ("index", "manage_data")]
)
def test_tools_with_side_effects_get_only_rules_written_for_them(tool, tool_type):
    for inherited in ({}, {tool: {"inherits": "default"}}, {".*": {"resubmit": {"all": rule()}}}):
        assert sizes(climb(tpv_config(tools=inherited), tool, tool_type=tool_type)) == [5]
    own = {tool: {"resubmit": {"own": rule(scale_mem=3, max_mem=20)}}}
    assert sizes(climb(tpv_config(tools=own), tool, tool_type=tool_type)) == [5, 15, 20]


def test_a_default_rule_that_galaxy_alone_applies_to_an_upload_still_does():
    config = with_rule(condition="any_failure and attempt <= 1", scale_mem=None)
    assert climb(config, "upload1", failures=("other",)).outcome == "ok"
