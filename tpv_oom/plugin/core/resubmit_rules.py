"""A `resubmit` rule's keys, and the names that its `condition` and `delay`, or a TPV expression, can read."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.core.record import Cause, RawRule, Record
from tpv_oom.plugin.core.sizes import Ceiling, as_number, int_if_whole, parse_ceiling

Rules = Mapping[str, Mapping[str, Any]]
Variables = Mapping[str, bool | float | None]
Evaluate = Callable[[str, dict[str, bool | float | None]], object]
"""Galaxy's `safe_eval`, passed in so that conditions have Galaxy's syntax and the core imports none of Galaxy."""

COUNT_NAMES = {cause: f"{cause.value}_failures" for cause in Cause}
OUR_NAMES = frozenset({"gpu_memory_limit_reached", "exit_code", *COUNT_NAMES.values()})

NEVER_MEMORY = {
    "tool_timelimit_reached": "Galaxy stopped the job at the tool's own time limit",
    "node_failure": "the job's node failed",
    "preempted": "the job was preempted",
}
"""The runner states that are never a shortage, with their evidence. Each is a name for conditions."""

# Past this, a delay is a mistake in its expression, and the job would in effect be lost.
LONGEST_DELAY_SECONDS = 30 * 24 * 3600
HIGHEST_BOUND = 100
"""A condition that still holds after this attempt counts as having no bound. No job is retried more often."""


@dataclass(frozen=True)
class Facts:
    """What Galaxy itself knows of a failure."""

    attempt: int
    tool_detected_failure: bool = False
    unknown_error: bool = False
    tool_timelimit_reached: bool = False
    node_failure: bool = False
    preempted: bool = False
    seconds_running: float = 0
    seconds_since_queued: float = 0
    exit_code: int | None = None


def variables(facts: Facts, causes: Sequence[Cause]) -> Variables:
    """Return the value of each name. `causes` has one entry per failed attempt, and ends with this failure."""
    return {
        **vars(facts),
        "any_failure": True,
        "any_potential_job_failure": True,
        "memory_limit_reached": causes[-1] is Cause.MEMORY,
        "gpu_memory_limit_reached": causes[-1] is Cause.GPU_MEMORY,
        "walltime_reached": causes[-1] is Cause.WALLTIME,
        **{name: causes.count(cause) for cause, name in COUNT_NAMES.items()},
    }


def is_unbounded(condition: str | None, now: Variables, evaluate: Evaluate) -> bool:
    """Return whether a condition that holds now would still hold after many more failures of the same kind."""
    counts = ["attempt", *(name for name in COUNT_NAMES.values() if now[name])]
    return would_hold(condition, {**now, **dict.fromkeys(counts, HIGHEST_BOUND + 1)}, evaluate, if_it_raises=True)


def would_hold(condition: str | None, supposed: Variables, evaluate: Evaluate, if_it_raises: bool) -> bool:
    with suppress(Exception):
        return holds(condition, supposed, evaluate)
    return if_it_raises


def holds(condition: str | None, now: Variables, evaluate: Evaluate) -> bool:
    return condition is None or bool(value_of(condition, now, evaluate))


def value_of(expression: str, now: Variables, evaluate: Evaluate) -> object:
    """Evaluate a condition or a delay. A comparison that orders an unknown exit code is false."""
    try:
        return evaluate(expression, dict(now))
    except TypeError:
        if now["exit_code"] is not None:
            raise
    tree = _WithoutUnknownExitCode(now, evaluate).visit(ast.parse(expression))
    return evaluate(ast.unparse(tree), dict(now))


@dataclass
class _WithoutUnknownExitCode(ast.NodeTransformer):
    """Replaces each comparison that cannot be made without the exit code by False."""

    now: Variables
    evaluate: Evaluate

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        text = ast.unparse(self.generic_visit(node))
        try:
            self.evaluate(text, dict(self.now))
        except TypeError as error:
            if "exit_code" in names_in(text) and "NoneType" in str(error):
                return ast.Constant(False)
        except ArithmeticError:
            pass  # It counts only if the whole expression reaches it.
        return node


def names_in(expression: str) -> set[str]:
    return set(re.findall(r"[A-Za-z_]\w*", expression))


@dataclass(frozen=True)
class Retry:
    """Fields can also be read as `retry["attempt"]`, so that a plain mapping in `global.context` can stand in."""

    attempt: int = 1
    factor: float = 1
    time_factor: float = 1
    causes: tuple[str, ...] = ()
    memory_failures: int = 0
    gpu_memory_failures: int = 0
    walltime_failures: int = 0
    other_failures: int = 0

    def __getitem__(self, name: str) -> object:
        return vars(self)[name]


FIRST_ATTEMPT = Retry()


def retry_of(record: Record | None, mem_gb: float | None = None) -> Retry:
    """Return `retry` for the attempt being mapped, which gets `mem_gb` or else what its plan asks for."""
    if record is None or record.plan is None:
        return FIRST_ATTEMPT
    causes = record.causes
    return Retry(
        len(causes) + 1,
        memory_factor(record, mem_gb or record.plan.mem_gb),
        record.plan.time_factor,
        tuple(cause.value for cause in causes),
        **{name: causes.count(cause) for cause, name in COUNT_NAMES.items()},
    )


def memory_factor(record: Record | None, mem_gb: float | None) -> float:
    """Return `mem_gb` over the first attempt's memory."""
    if record is None or not mem_gb or not record.base_sizes_gb:
        return 1
    return int_if_whole(round(mem_gb / record.base_sizes_gb[0], 9))


@dataclass(frozen=True)
class Rule:
    """A new key needs a field here and an entry in PARSERS. `check` then knows it too."""

    condition: str | None = None
    target: str | None = None
    handler: str | None = None
    delay: str | None = None
    scale_mem: float | None = None
    max_mem: Ceiling | None = None
    min_step: float = 1.1
    scale_time: float | None = None
    memory_regex: str | None = None
    message: str | None = None


def parse_factor(key: str, value: str) -> float:
    factor = as_number(value)
    if factor is None or factor <= 1:
        raise InputError(f"{key}: {value!r} would not give the job more.", "Write a number above 1, such as 2.")
    return factor


def parse_min_step(value: str) -> float:
    step = as_number(value)
    if step is None or step < 1:
        raise InputError(f"min_step: {value!r} is not a factor.", "Write a number of 1 or more, such as 1.25.")
    return step


PARSERS: dict[str, Callable[[str], Any]] = {
    "scale_mem": partial(parse_factor, "scale_mem"),
    "max_mem": parse_ceiling,
    "min_step": parse_min_step,
    "scale_time": partial(parse_factor, "scale_time"),
    "memory_regex": str,  # The diagnosis compiles it, and a bad one does not cost the job its rule.
    "message": str,
}
"""How to read each key that we add. A parser raises InputError."""
OUR_KEYS = tuple(PARSERS)
GALAXY_KEYS = ("condition", "destination", "environment", "handler", "delay")
_TARGET_KEYS = ("destination", "environment")


def parse_rule(raw: RawRule) -> Rule:
    """Read a rule, or raise InputError if it cannot do what it says."""
    return Rule(
        condition=_text(raw, "condition"),
        target=_text(raw, "environment") or _text(raw, "destination"),
        handler=_text(raw, "handler"),
        delay=_text(raw, "delay"),
        **{key: parse(text) for key, parse in PARSERS.items() if (text := _text(raw, key))},
    )


class Matcher:
    """Evaluates a record's rules for its last failure, and keeps their faults for the admin."""

    def __init__(self, record: Record, facts: Facts, evaluate: Evaluate) -> None:
        self._rules, self._evaluate, self._now = record.rules, evaluate, variables(facts, record.causes)
        self._if_not_memory = variables(facts, [*record.causes[:-1], Cause.OTHER])
        self.problems: list[str] = []

    def matching(self) -> Iterator[tuple[Rule, bool]]:
        """Yield each rule whose condition holds, and whether it holds only because memory ran out."""
        for raw in self._rules:
            try:
                if holds((rule := parse_rule(raw)).condition, self._now, self._evaluate):
                    is_memory = bool(self._now["memory_limit_reached"])
                    yield rule, is_memory and not would_hold(rule.condition, self._if_not_memory, self._evaluate, False)
            except Exception as error:
                reason = error if isinstance(error, InputError) else f"its condition raised {error!r}."
                self.problems.append(f"The rule with the condition {raw.get('condition')!r} is skipped: {reason}")

    def most_attempts(self, rule: Rule, if_unbounded: int) -> int:
        return if_unbounded if is_unbounded(rule.condition, self._now, self._evaluate) else HIGHEST_BOUND + 1

    def delay_seconds(self, rule: Rule) -> float:
        if rule.delay is None:
            return 0
        with suppress(Exception):
            seconds = as_number(rule.delay) or as_number(value_of(rule.delay, self._now, self._evaluate))
            if seconds is not None:
                return min(max(seconds, 0), LONGEST_DELAY_SECONDS)
        fix = "Write seconds, or an expression such as attempt * 30."
        self.problems.append(f"The delay {rule.delay!r} is ignored. {fix}")
        return 0


def galaxy_understands(raw: RawRule) -> bool:
    """Return whether Galaxy's own handler could apply this rule as it is meant."""
    names = names_in(_text(raw, "condition") or "") | names_in(_text(raw, "delay") or "")
    return not any(raw.get(key) is not None for key in OUR_KEYS) and names.isdisjoint(OUR_NAMES)


def merge_rules(inherited: Rules, own: Rules, own_is_a_destinations: bool = False) -> dict[str, dict[str, Any]]:
    """Merge rules by name. One with no condition changes only the keys that it gives; TPV alone replaces the rule.

    A destination's rule outranks a tool's, which can still refine it.
    """
    merged = {name: dict(rule) for name, rule in inherited.items()}
    for name, rule in own.items():
        earlier = merged.get(name, {})
        if "condition" not in rule:
            merged[name] = _refined(earlier, rule)
        elif own_is_a_destinations and "condition" not in earlier:
            merged[name] = _refined(rule, earlier)
        else:
            merged[name] = dict(rule)
    return merged


def _refined(rule: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    replaced = _TARGET_KEYS if any(key in changes for key in _TARGET_KEYS) else ()
    return {**{key: value for key, value in rule.items() if key not in replaced}, **changes}


def _text(raw: RawRule, key: str) -> str | None:
    value = raw.get(key)
    return None if value is None else str(value).strip() or None
