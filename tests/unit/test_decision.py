"""What happens after a failure, with no Galaxy server."""

import random
from dataclasses import replace

import pytest
from galaxy.jobs.runners.state_handlers._safe_eval import safe_eval

from tpv_oom.plugin.core import messages
from tpv_oom.plugin.core.decision import (
    Advice,
    CannotRetry,
    decide,
    following_advice,
    next_size_gb,
)
from tpv_oom.plugin.core.record import Attempt, Cause, FailedAttempt, Record, Stop
from tpv_oom.plugin.core.resubmit_rules import HIGHEST_BOUND, LONGEST_DELAY_SECONDS, Facts
from tpv_oom.plugin.core.settings import Settings

DOUBLE = {"condition": "memory_limit_reached and attempt <= 3", "environment": "tpv", "scale_mem": "2"}


def give_what_is_asked(record):
    mem_gb = record.plan.mem_gb or 5
    return Attempt("nodes", mem_gb, sized_by=record.plan.mem_gb and "scale_mem", fingerprint=str(mem_gb))


def fail(record, cause=Cause.MEMORY, mapping=give_what_is_asked, settings=None, advice=None, **failure):
    failed = FailedAttempt(record.current, cause, ended_at=1000, **failure)
    facts = Facts(attempt=len(record.failures) + 1)
    return decide(record, failed, facts, {"a": 1}, settings or Settings(), safe_eval, mapping, advice=advice)


def started(*rules):
    return Record(current=Attempt("nodes", 5, fingerprint="5"), rules=rules)


def climb(record, causes, **options):
    for cause in causes:
        decision = fail(record, cause, **options)
        if decision.record.ending:
            return decision.record
        record = replace(decision.record, current=decision.expected)
    return record


def sizes(record):
    return [attempt.mem_gb for attempt in record.attempts]


def test_the_condition_has_the_last_word():
    record = climb(started(DOUBLE), [Cause.MEMORY] * 9)
    assert (sizes(record), record.ending.stop) == ([5, 10, 20, 40], Stop.NO_RULE)
    assert messages.after_last_failure(record).startswith("Ran out of memory after 4 attempts (5, 10, 20, 40 GB).")


@pytest.mark.parametrize(("least_gb", "expected_gb"), [(2, 10), (10, 10), (20.001, 40), (40, 40), (5000, 80)])
def test_advice_skips_whole_steps_within_max_jump(least_gb, expected_gb):
    assert fail(started(DOUBLE), advice=Advice(least_gb, "others failed")).record.plan.mem_gb == expected_gb


@pytest.mark.parametrize(("least_gb", "expected_gb"), [(2, 20), (20.001, 40), (5000, 80)])
def test_later_advice_only_raises_a_plan_and_never_past_max_jump(least_gb, expected_gb):
    record = fail(started(DOUBLE), needed_gb=12).record
    plan = record.plan
    for _ in range(3):
        plan = following_advice(record, plan, Advice(least_gb, "others failed"), Settings())
    assert plan == replace(record.plan, mem_gb=expected_gb, follows_advice=expected_gb > 20)


def test_advice_neither_retries_nor_raises_a_job_that_the_rules_would_not():
    assert fail(started(), advice=Advice(40, "")).record.ending.stop is Stop.NO_RULE
    assert fail(started({"condition": "memory_limit_reached"}), advice=Advice(40, "")).record.plan is None


def test_the_first_rule_that_matches_applies():
    decision = fail(started({"condition": "walltime_reached"}, DOUBLE, {**DOUBLE, "scale_mem": 10}))
    assert (decision.record.plan.mem_gb, decision.record.plan.target) == (10, "tpv")


def test_a_full_gpu_is_not_a_lack_of_memory():
    assert fail(started(DOUBLE), Cause.GPU_MEMORY).record.ending.stop is Stop.NO_RULE
    assert fail(started({"condition": "gpu_memory_limit_reached"}), Cause.GPU_MEMORY).record.is_waiting


def test_one_rule_with_both_factors_serves_two_ladders():
    rule = {"condition": "attempt < 9", "scale_mem": 2, "scale_time": 3}
    record = climb(started(rule), [Cause.MEMORY, Cause.WALLTIME, Cause.MEMORY])
    assert (sizes(record), record.plan.time_factor) == ([5, 10, 10, 20], 3)


@pytest.mark.parametrize(
    ("condition", "attempts"),
    [(None, 10), ("any_failure", 10), ("attempt > 0", 10), ("memory_failures < 3", 10), ("attempt <= 100", 101)],
)
def test_only_a_rule_with_no_bound_stops_at_the_sites_limit(condition, attempts):
    assert len(climb(started({"condition": condition}), [Cause.OTHER] * 200).failures) == attempts


@pytest.mark.parametrize(
    "broken", [{"condition": "1 / 0"}, {"condition": "memory_limit"}, {"scale_mem": 1}, {"max_mem": "lots"}]
)
def test_a_broken_rule_is_reported_and_the_next_applies(broken):
    decision = fail(started(broken, DOUBLE))
    assert (decision.record.plan.mem_gb, len(decision.problems)) == (10, 1)


@pytest.mark.parametrize(
    ("delay", "seconds", "problems"),
    [(30, 30, 0), ("attempt * 7", 7, 0), ("0", 0, 0), (-5, 0, 0), ("soon", 0, 1), (1e12, LONGEST_DELAY_SECONDS, 0)],
)
def test_a_delay_counts_from_the_failure(delay, seconds, problems):
    decision = fail(started({**DOUBLE, "delay": delay}))
    assert (decision.record.plan.not_before, len(decision.problems)) == (1000 + seconds, problems)


def test_a_retry_with_nowhere_to_go_ends_the_ladder():
    def refuse(record):
        raise CannotRetry(Stop.CEILING, "No more.")

    record = fail(started(DOUBLE), mapping=refuse).record
    assert (record.plan, record.ending.stop) == (None, Stop.CEILING)


def test_a_retry_that_is_not_ready_keeps_its_size():
    decision = fail(started(DOUBLE), mapping=lambda record: None)
    assert (decision.record.plan.mem_gb, decision.expected) == (10, None)


def test_a_step_that_changes_nothing_is_refused():
    record = started(DOUBLE)
    assert fail(record, mapping=lambda _: record.current).record.ending.stop is Stop.UNMAPPABLE


@pytest.mark.parametrize(("needed_gb", "size_gb"), [(None, 10), (1, 10), (10, 20), (15.9, 20), (79, 80), (5000, 80)])
def test_steps_that_cannot_be_enough_are_skipped_within_the_largest_jump(needed_gb, size_gb):
    assert next_size_gb(5, 2, needed_gb, max_jump=16) == size_gb


@pytest.mark.parametrize("seed", range(150))
def test_any_ladder_ends_and_never_shrinks(seed):
    chance = random.Random(seed)
    names = ["any_failure", "memory_limit_reached", "walltime_reached", "gpu_memory_limit_reached"]
    bounds = ["", " and attempt <= 5", " and memory_failures < 4", " and attempt != 100", " or attempt > 2"]
    rules = [
        {
            "condition": chance.choice(names) + chance.choice(bounds),
            "scale_mem": chance.choice([None, 1.1, 2]),
            "scale_time": chance.choice([None, 2]),
        }
        for _ in range(chance.randint(1, 4))
    ]
    record = climb(started(*rules), chance.choices(list(Cause), k=HIGHEST_BOUND + 2))
    assert record.ending
    assert len(record.failures) <= HIGHEST_BOUND + 1
    assert sizes(record) == sorted(sizes(record))


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("(exit_code > 128 or memory_limit_reached) and attempt <= 3", True),
        ("any([exit_code - 128 == 9, memory_limit_reached])", True),
        ("not 1 < exit_code <= 128", True),
        ("exit_code > 128 or exit_code is None", True),
        ("exit_code > 128 and memory_limit_reached", False),
        ("exit_code < 128 or exit_code == 137", False),
    ],
)
def test_only_the_comparison_with_an_unknown_exit_code_is_false(condition, holds):
    decision = fail(started({**DOUBLE, "condition": condition, "delay": "5 + 10 * (exit_code > 1)"}))
    assert (decision.record.is_waiting, decision.problems) == (holds, ())
    assert not holds or decision.record.plan.not_before == 1005


@pytest.mark.parametrize(("galaxy_says_memory", "target"), [(False, "elsewhere"), (True, None)])
def test_our_diagnosis_never_costs_a_job_the_rule_that_galaxy_would_take(galaxy_says_memory, target):
    def mapping(record):
        if record.plan.must_grow:
            raise CannotRetry(Stop.CEILING, "No more.")
        return record.failures[-1].given

    record = started(DOUBLE, {"condition": "any_failure and attempt <= 2", "environment": "elsewhere"})
    failure, facts = FailedAttempt(record.current, Cause.MEMORY), Facts(1, tool_detected_failure=not galaxy_says_memory)
    plan = decide(record, failure, facts, {}, Settings(), safe_eval, mapping).record.plan
    assert (plan and plan.target) == target


def test_a_chain_goes_on_past_a_smaller_step_but_not_round_in_a_circle():
    narrow, wide = (
        Attempt(name, gb, request=name, fingerprint=name, is_in_a_chain=True) for name, gb in [("n", 8), ("w", 4)]
    )
    record = Record(current=narrow, rules=({"condition": "memory_limit_reached"},))
    record = climb(record, [Cause.MEMORY] * 9, mapping=lambda each: wide if len(each.failures) % 2 else narrow)
    assert (sizes(record), record.ending.stop) == ([8, 4], Stop.NO_MORE_MEMORY)


@pytest.mark.parametrize("killed_at_limit", [True, False])
def test_reserving_more_under_the_same_limit_helps_unless_the_pod_was_killed_at_it(killed_at_limit):
    first, second = (
        Attempt("k8s", 8, request="limits_memory=8Gi", fingerprint=str(gb), reserved_gb=gb) for gb in (2, 4)
    )
    record = Record(current=first, rules=({"condition": "memory_limit_reached"},))
    assert fail(record, mapping=lambda _: second, killed_at_limit=killed_at_limit).record.is_waiting != killed_at_limit
