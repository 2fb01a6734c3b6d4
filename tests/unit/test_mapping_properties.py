"""What holds on any site, tried on seeded random ones."""

import random
from itertools import pairwise

import pytest
from galaxy.jobs.mapper import JobMappingException
from support.tpv_site import climb, rule, sizes, tpv_config

from tpv_oom.admin.simulation.offline_site import OfflineApp, rule_arguments
from tpv_oom.admin.simulation.scenario import Scenario
from tpv_oom.admin.simulation.traced_rules import load_mapper
from tpv_oom.plugin.config_files import Entry
from tpv_oom.plugin.core.record import Attempt, Cause, FailedAttempt, Plan, Record
from tpv_oom.plugin.mapping.attempts import sizes_of
from tpv_oom.plugin.mapping.mapper import map_job

SEEDS = range(20)
BOUND = "attempt <= 30"


def awkward_destination(draw):
    limit = draw.choice([6, 12.5, 16, 48, 100])
    return draw.choice(
        [
            {"max_accepted_mem": limit},
            {"max_mem": limit},
            {"max_accepted_mem": limit, "mem": limit},
            {"max_accepted_mem": limit, "min_mem": limit / 2},
            {"max_accepted_mem": limit, "min_accepted_mem": limit / 2},
            {"max_accepted_mem": limit, "mem": "mem * 1.25"},
            {"max_accepted_mem": limit * 2, "rules": [{"if": f"mem > {limit}", "mem": limit / 2}]},
            {"max_accepted_mem": limit, "scheduling": {"prefer": ["fast"]}},
        ]
    )


def awkward_site(draw, max_mem):
    destinations = {f"d{number}": awkward_destination(draw) for number in range(draw.randint(1, 4))}
    default = {
        "mem": draw.choice([1, 2.5, "cores * 3.8"]),
        "params": {"given": "{mem}"},
        "env": {"HEAP": "{int(mem * 1024)}"},
        "scheduling": {"prefer": draw.choice([[], ["fast"]])},
        "resubmit": {
            "memory": rule(
                condition=f"memory_limit_reached and {BOUND}", scale_mem=draw.choice([1.5, 2, 3]), max_mem=max_mem
            ),
            "other": rule(condition=BOUND, scale_mem=None),
        },
    }
    return tpv_config(default, destinations={**destinations, "tiny": {"max_accepted_mem": 4}})


def arguments(scenario):
    return rule_arguments(OfflineApp(), scenario)


@pytest.mark.parametrize("seed", SEEDS)
def test_on_plain_destinations_the_ladder_is_geometric_up_to_the_lowest_ceiling(seed):
    draw = random.Random(seed)
    first, factor = draw.choice([0.5, 3.8, 5, 8]), draw.choice([1.5, 2, 2.5, 4])
    limits = [draw.randint(8, 200) for _ in range(draw.randint(1, 4))]
    max_mem, tool_limit = (draw.choice([None, draw.randint(8, 200)]) for _ in range(2))
    more = rule(condition=BOUND, scale_mem=factor, max_mem=max_mem, min_step=1)
    destinations = {f"d{number}": {"max_accepted_mem": limit} for number, limit in enumerate(limits)}
    config = tpv_config({"mem": first, "max_mem": tool_limit, "resubmit": {"more": more}}, destinations=destinations)

    ceiling = min(filter(None, [max(limits), max_mem, tool_limit]))
    expected = [first]
    while expected[-1] < ceiling:
        expected.append(min(expected[-1] * factor, ceiling))
    assert sizes(climb(config)) == pytest.approx(expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_size_that_ran_out_is_given_again_and_no_retry_passes_max_mem(seed):
    draw = random.Random(seed)
    max_mem = draw.choice([None, 20, 70])
    failures = tuple(draw.choice(["memory", "memory", "other"]) for _ in range(4))
    ladder = climb(awkward_site(draw, max_mem), failures=failures, need_gb=10_000)

    assert (ladder.stop, ladder.errors) == ("ceiling", [])
    highest = max(max_mem or 10_000, ladder.attempts[0].mem)
    for before, after in pairwise(ladder.attempts):
        assert after.mem > before.mem if before.result == "memory" else after.mem >= before.mem * (1 - 1e-9)
        assert after.mem <= highest * (1 + 1e-9)
        assert float(after.params["given"]) == after.mem


@pytest.mark.parametrize("seed", SEEDS)
def test_first_attempts_equal_stock_tpvs(seed):
    stock = load_mapper([Entry("tpv.yml", awkward_site(random.Random(seed), max_mem=20))])
    theirs = stock.map_to_destination(**arguments(Scenario("tool")))
    ours = map_job(stock, None, None, **arguments(Scenario("tool"))).destination
    assert ours.params.pop("SCALING_FACTOR") == "1"
    for part in ("id", "runner", "params", "env", "tags", "resubmit"):
        assert getattr(ours, part) == getattr(theirs, part)


def test_mapping_a_retry_again_gives_the_same_and_leaves_the_rules_as_they_were():
    stock = load_mapper([Entry("tpv.yml", tpv_config())])
    before = stock.config.model_dump()
    record = Record((FailedAttempt(Attempt("small", 5), Cause.MEMORY),), plan=Plan(mem_gb=10, must_grow=True))
    given = [sizes_of(map_job(stock, each, None, **arguments(Scenario("tool")))) for each in (record, record, None)]
    assert [each.mem_gb for each in given] == [10, 10, 5]
    assert stock.config.model_dump() == before


def test_a_job_with_no_scaling_rule_gets_no_parameter_of_ours():
    stock = load_mapper([Entry("tpv.yml", tpv_config({"resubmit": {}}))])
    assert map_job(stock, None, None, **arguments(Scenario("tool"))).destination.params == {}


def test_a_first_attempt_that_fits_nowhere_fails_as_in_stock_tpv():
    stock = load_mapper([Entry("tpv.yml", tpv_config({"mem": 500}))])
    with pytest.raises(JobMappingException, match="No destinations are available"):
        map_job(stock, None, None, **arguments(Scenario("tool")))
