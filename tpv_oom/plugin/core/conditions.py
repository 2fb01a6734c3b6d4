"""The names that a rule's `condition` and `delay` can use."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tpv_oom.plugin.core.causes import Cause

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
    try:
        return holds(condition, {**now, **dict.fromkeys(counts, HIGHEST_BOUND + 1)}, evaluate)
    except Exception:
        return True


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
