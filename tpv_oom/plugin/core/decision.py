"""After a failure: retry, and how, or stop, and why. The handler and `tpv-oom simulate` both call `decide`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from tpv_oom.plugin.core.record import Attempt, Cause, Ending, FailedAttempt, Plan, Record, Stop
from tpv_oom.plugin.core.request import as_it_will_run, has_a_larger_heap, ignored_its_heap
from tpv_oom.plugin.core.resubmit_rules import Evaluate, Facts, Matcher, Rule
from tpv_oom.plugin.core.settings import Settings
from tpv_oom.plugin.core.sizes import denoised, exceeds, format_gb

_JUST_BELOW = 1 - 1e-6
THE_MOST = "That is the most that this server allows for this job."
NEARLY_THE_MOST = "That is nearly the most that this server allows for this job."


@dataclass(frozen=True)
class Advice:
    """A size that history suggests for an attempt."""

    mem_gb: float
    reason: str
    is_too_small: bool = False
    """The same job was lost with `mem_gb`, so it should start one step of `scale_mem` higher."""


class CannotRetry(Exception):
    """The retry has nowhere to go."""

    def __init__(self, stop: Stop, detail: str) -> None:
        super().__init__(detail)
        self.ending = Ending(stop, detail)


TryMapping = Callable[[Record], Attempt | None]
"""What a record's plan would be given, or None if it would have to wait. Raises CannotRetry."""


@dataclass(frozen=True)
class Decision:
    record: Record
    """With the failure added, and either waiting or ended."""
    rule: Rule | None = None
    expected: Attempt | None = None
    problems: tuple[str, ...] = ()
    """Faults in the rules, for the admin."""
    had_room: bool = False
    """Only the number of attempts kept the job from a step of `scale_mem`."""

    def stopped(self, stop: Stop, detail: str = "", *, would_retry: bool = False) -> Decision:
        return self.ended(Ending(stop, detail, would_retry))

    def ended(self, ending: Ending) -> Decision:
        return replace(self, record=replace(self.record, plan=None, ending=ending))


def decide(
    record: Record,
    failure: FailedAttempt,
    facts: Facts,
    failed_params: Mapping[str, Any],
    settings: Settings,
    evaluate: Evaluate,
    try_mapping: TryMapping,
    *,
    advice: Advice | None = None,
) -> Decision:
    """Return what follows the failure. With `advice`, a step of `scale_mem` passes over the sizes below it."""
    record = replace(record, failures=(*record.failures, failure), current=None, ending=None)
    facts = replace(facts, exit_code=failure.exit_code)
    matcher = Matcher(record, facts, evaluate)

    def follow(rule: Rule, is_for_memory: bool) -> Decision:
        if (is_for_memory or rule.scale_mem) and ignored_its_heap(failure):
            return Decision(record, rule).ended(_at_the_tools_limit(failure))
        not_before = failure.ended_at + matcher.delay_seconds(rule)
        limit = matcher.most_attempts(rule, if_unbounded=settings.max_attempts)
        if max(facts.attempt, len(record.failures)) >= limit:
            return Decision(record, rule).stopped(Stop.MAX_ATTEMPTS, f"This server stops after {limit} attempts.")
        plan = following_advice(record, _plan(record, rule, settings), advice, settings)
        plan = replace(plan, not_before=not_before, failed_params=failed_params, is_for_memory=is_for_memory)
        return _tried(Decision(replace(record, plan=plan), rule), plan, try_mapping)

    matches = matcher.matching()
    first = next(matches, None)
    decision = follow(*first) if first else Decision(record).stopped(Stop.NO_RULE)
    # Where only our diagnosis says memory, Galaxy alone would have taken the first rule that holds for any failure.
    if decision.record.ending and first and first[1] and (facts.tool_detected_failure or facts.unknown_error):
        others = (follow(rule, False) for rule, is_for_memory in matches if not is_for_memory)
        if (other := next(others, None)) and not other.record.ending:
            decision = other
    ending = decision.record.ending
    if ending and ending.stop in (Stop.NO_RULE, Stop.MAX_ATTEMPTS) and failure.cause is Cause.MEMORY:
        # The rule that would apply to a first failure shows how much the job could have had.
        as_first = Matcher(replace(record, failures=(failure,)), replace(facts, attempt=1), evaluate).matching()
        if rule := next((rule for rule, _ in as_first if rule.scale_mem), None):
            plan = replace(_plan(record, rule, settings), failed_params=failed_params, not_before=failure.ended_at)
            decision = _out_of_attempts(decision, plan, try_mapping)
    return replace(decision, problems=tuple(matcher.problems))


def require_growth(record: Record, attempt: Attempt) -> None:
    """Raise CannotRetry for a retry that needs more memory and would not get it."""
    last, plan, attempt = record.failures[-1], record.plan or Plan(), as_it_will_run(record, attempt)
    if helps_at_the_same_size(record, attempt):
        return
    is_unchanged = attempt.fingerprint == last.given.fingerprint
    if plan.must_grow and is_unchanged:  # Its target ignored the step, as `tpv.rules` and static environments do.
        raise CannotRetry(
            Stop.UNMAPPABLE,
            "The retry would get no more memory: scale_mem needs a mem: value and rules_module: tpv_oom.rules.",
        )
    if not (plan.must_grow or plan.is_for_memory) or not attempt.mem_gb:
        return
    if attempt.is_in_a_chain and all(attempt.destination != each.given.destination for each in record.failures):
        return  # A later step of the chain may be the larger one.
    # Without a request to read, any change could be what brings more memory: another queue, for one.
    if (is_unchanged or (attempt.request and last.given.request)) and not asks_for_more(record, attempt):
        raise CannotRetry(Stop.NO_MORE_MEMORY, "A retry would get no more memory.")


def asks_for_more(record: Record, attempt: Attempt) -> bool:
    """Return whether `attempt` has more memory than the last attempt, and than any that ran out of it."""
    return all(_has_more(attempt, failure) for failure in _too_small(record))


def helps_at_the_same_size(record: Record, attempt: Attempt) -> bool:
    """Return whether a retry keeps the memory that ran out, and has fewer cores to share it or a larger heap in it."""
    last = record.failures[-1]
    has_fewer_cores = 0 < (attempt.cores or 0) < (last.given.cores or 0)
    # A request for each core loses a little to rounding.
    keeps_its_size = 0 < (last.given.mem_gb or 0) * 0.99 <= (attempt.mem_gb or 0)
    return last.cause is Cause.MEMORY and keeps_its_size and (has_fewer_cores or has_a_larger_heap(attempt, last))


def next_size_gb(failed_gb: float, factor: float, needed_gb: float | None, max_jump: float) -> float:
    """Return one step up, or as many as it takes to pass `needed_gb`, within `max_jump` times the failed size."""
    size_gb = failed_gb * factor
    while needed_gb and size_gb <= needed_gb and not exceeds(size_gb * factor, failed_gb * max_jump):
        size_gb *= factor
    return denoised(size_gb)


def _tried(decision: Decision, plan: Plan, try_mapping: TryMapping) -> Decision:
    """Return the decision with what a trial mapping gives its plan, or stopped if that has nowhere to go."""
    try:
        if not (expected := try_mapping(decision.record)):
            return decision
        require_growth(decision.record, expected)
    except CannotRetry as refusal:
        return decision.ended(refusal.ending)
    expected = as_it_will_run(decision.record, expected)
    record = replace(decision.record, plan=replace(plan, expected_gb=expected.requested_gb))
    return replace(decision, record=record, expected=expected)


def _out_of_attempts(decision: Decision, next_step: Plan, try_mapping: TryMapping) -> Decision:
    """Return the decision for a job whose rule has ended, naming any limit that would have stopped it anyway."""
    record, last = replace(decision.record, plan=next_step, ending=None), decision.record.failures[-1]
    if ignored_its_heap(last):
        return decision.ended(_at_the_tools_limit(last))
    if last.given.is_at_ceiling:
        return decision.stopped(Stop.CEILING, THE_MOST)
    with suppress(Exception):  # The site's rules need not work for an attempt that they never allow.
        ending = _tried(Decision(record), next_step, try_mapping).record.ending
        if ending and ending.stop is Stop.CEILING:
            return decision.ended(ending)
        return replace(decision, had_room=not ending)
    return decision


def _at_the_tools_limit(failure: FailedAttempt) -> Ending:
    heap, need = format_gb((failure.given.heap_mb or 0) / 1024), format_gb((failure.need_bytes or 0) / 1024**3)
    return Ending(Stop.TOOL_LIMIT, f"It was offered a heap of {heap}, and used only {need}.")


def _has_more(attempt: Attempt, failure: FailedAttempt) -> bool:
    size_gb, given = attempt.mem_gb or 0, failure.given
    if given.is_only_told and not attempt.request:
        return exceeds(size_gb, given.base_gb or 0)
    if exceeds(size_gb, given.mem_gb or 0) and not (attempt.request and attempt.request == given.request):
        return True
    # Under the same limit, a pod that reserves more is safer from eviction, and Galaxy tells its tool of more.
    reserves_more = exceeds(attempt.reserved_gb or 0, given.reserved_gb or size_gb)
    return reserves_more and not failure.killed_at_limit and not exceeds(given.mem_gb or 0, size_gb)


def _plan(record: Record, rule: Rule, settings: Settings) -> Plan:
    failure, earlier = record.failures[-1], record.plan or Plan()
    # A rule with both factors serves two ladders, and each cause climbs its own.
    scale_mem = None if rule.scale_time and failure.cause is Cause.WALLTIME else rule.scale_mem
    scale_time = None if rule.scale_mem and failure.cause is Cause.MEMORY else rule.scale_time
    plan = Plan(
        target=rule.target or failure.given.same_place,
        must_grow=scale_mem is not None,
        time_factor=denoised(earlier.time_factor * (scale_time or 1)),
        message=rule.message or earlier.message,
    )
    if not record.base_sizes_gb:
        return plan
    last_gb = record.base_sizes_gb[-1]
    if scale_mem is None:
        was_sized = any(attempt.sized_by for attempt in record.attempts)
        return replace(plan, mem_gb=denoised(last_gb) if was_sized else None)
    size_gb = next_size_gb(too_small_gb(record), scale_mem, failure.needed_gb, settings.max_jump)
    # If history lowered the request, its mistake costs one attempt and no more.
    size_gb = max(size_gb, denoised(failure.given.configured_mem_gb or 0))
    return replace(plan, mem_gb=size_gb, max_mem=rule.max_mem, scale_mem=scale_mem, min_step=rule.min_step)


def following_advice(record: Record, plan: Plan, advice: Advice | None, settings: Settings) -> Plan:
    """Return the plan with its step of `scale_mem` past the sizes below `advice`. Doing it twice changes nothing."""
    if not (advice and plan.must_grow and plan.mem_gb):
        return plan
    size_gb = next_size_gb(too_small_gb(record), plan.scale_mem, advice.mem_gb * _JUST_BELOW, settings.max_jump)
    return replace(plan, mem_gb=size_gb, follows_advice=True) if size_gb > plan.mem_gb else plan


def too_small_gb(record: Record) -> float:
    """Return the value of TPV's `mem` that a step of `scale_mem` must exceed."""
    return max([0, *(each.given.base_gb or 0 for each in _too_small(record)), *record.base_sizes_gb[-1:]])


def _too_small(record: Record) -> list[FailedAttempt]:
    return [each for each in record.failures if each.cause is Cause.MEMORY or each is record.failures[-1]]
