"""Try conditions on every kind of failure that could tell them apart."""

from __future__ import annotations

import ast
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from types import CodeType

from tpv_oom.core.causes import Cause
from tpv_oom.core.conditions import COUNT_NAMES, HIGHEST_BOUND, NEVER_MEMORY, Facts, Variables, variables

FIRST_MEMORY_FAILURE = variables(Facts(attempt=1, exit_code=137), [Cause.MEMORY])

_MOST_SITUATIONS = 50_000
_RUNNER_STATES = ("tool_detected_failure", "unknown_error", *NEVER_MEMORY)
_DURATIONS = ("seconds_running", "seconds_since_queued")


class Situations:
    """Failures that can really happen, with each number at and around the values that the conditions compare it to."""

    def __init__(self, *conditions: str | None) -> None:
        trees = [ast.parse(condition, mode="eval") for condition in conditions if condition]
        names = {name for tree in trees for name in names_of(tree)}
        self.all = list(itertools.islice(_failures(names, _compared_values(trees)), _MOST_SITUATIONS))
        self.is_complete = len(self.all) < _MOST_SITUATIONS and not any(map(_calculates, trees))
        """Whether a condition that holds in none of them can never hold."""
        self._where: dict[str | None, list[Variables]] = {}

    def where(self, condition: str | None) -> list[Variables]:
        if condition not in self._where:
            self._where[condition] = [situation for situation in self.all if holds(condition, situation)]
        return self._where[condition]


situations_for = lru_cache(maxsize=64)(Situations)


def holds(condition: str | None, situation: Variables) -> bool:
    """Evaluate a condition that Galaxy's `safe_eval` has accepted, which would check the syntax again each time."""
    try:
        return not condition or bool(eval(_compiled(condition), {}, situation))
    except Exception:
        return False  # The handler skips a rule that raises.


def names_of(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


@lru_cache(maxsize=256)
def _compiled(condition: str) -> CodeType:
    return compile(condition, "condition", "eval")


def _failures(names: set[str], compared: dict[str, set[float]]) -> Iterator[Variables]:
    def whole_numbers(name: str, always: Sequence[int]) -> list[int]:
        near = {math.floor(value) + step for value in compared[name] for step in (-1, 0, 1)}
        return sorted(each for each in near.union(always) if name == "exit_code" or always[0] <= each <= HIGHEST_BOUND)

    def durations(name: str) -> list[float]:
        near = {value + step for value in compared[name] for step in (-0.001, 0, 0.001)}
        return sorted(seconds for seconds in {0, 1e9, *near} if seconds >= 0) if name in names else [0]

    attempts = whole_numbers("attempt", (1, 2, 3, 4, HIGHEST_BOUND - 1))
    exit_codes = [None, *(whole_numbers("exit_code", (0, 1)) if "exit_code" in names else ())]
    states = [None, *(state for state in _RUNNER_STATES if state in names)]
    counted = [name for name in COUNT_NAMES.values() if name in names]
    all_counts = list(itertools.product(*(whole_numbers(name, (0, 1, 2, 3)) for name in counted)))
    for attempt, cause, state in itertools.product(attempts, Cause, states):
        if state in NEVER_MEMORY and cause is not Cause.OTHER:
            continue
        known = {**variables(Facts(attempt), [cause]), **({state: True} if state else {})}
        for numbers in all_counts:
            failure = {**known, **dict(zip(counted, numbers, strict=True))}
            if failure[COUNT_NAMES[cause]] and sum(failure[name] or 0 for name in COUNT_NAMES.values()) <= attempt:
                for exit_code, *seconds in itertools.product(exit_codes, *map(durations, _DURATIONS)):
                    yield {**failure, "exit_code": exit_code, **dict(zip(_DURATIONS, seconds, strict=True))}


def _compared_values(trees: Sequence[ast.AST]) -> dict[str, set[float]]:
    values: dict[str, set[float]] = defaultdict(set)
    for comparison in (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Compare)):
        for name in names_of(comparison):
            values[name].update(_constants(comparison))
    return values


def _constants(tree: ast.AST) -> Iterator[float]:
    """Yield the numbers in an expression, also those written as a sum or product, such as 2 * 3600."""
    for node in ast.walk(tree):
        if isinstance(node, (ast.Constant, ast.BinOp)) and not names_of(node):
            with suppress(Exception):
                if math.isfinite(value := eval(compile(ast.Expression(node), "condition", "eval"), {})):
                    yield value


def _calculates(tree: ast.AST) -> bool:
    """Return whether it calculates with a variable or compares two, so that any value could matter."""
    return any(
        len(names_of(node)) > (1 if isinstance(node, ast.Compare) else 0)
        for node in ast.walk(tree)
        if isinstance(node, (ast.BinOp, ast.Call, ast.Subscript, ast.Compare))
    )
