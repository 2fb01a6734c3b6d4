"""Whether Galaxy's `safe_eval` can evaluate a rule's `condition` or `delay`."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from galaxy.jobs.runners.state_handlers._safe_eval import safe_eval

from tpv_oom.config_files.entries import Entry, did_you_mean
from tpv_oom.preflight.checks.findings import Finding, error
from tpv_oom.preflight.checks.situations import FIRST_MEMORY_FAILURE

_LONGEST = 2000
_HIGHEST_EXPONENT = 100
_WAYS = {
    "condition": ("the rule is skipped", "memory_limit_reached and attempt <= 3"),
    "delay": ("the retry starts at once", "60 or attempt * 30, in seconds"),
}


def check_expression(entry: Entry, text: str) -> Iterator[Finding]:
    effect, example = _WAYS[entry.key]

    def refusal(reason: str) -> Finding:
        message = f"The {entry.key} {str(entry.value).strip()[:120]!r} {reason}, so {effect}."
        return error(f"bad-{entry.key}", entry, message, f"Write it as in {example}.")

    try:
        if len(text) > _LONGEST:
            raise SyntaxError(f"it has over {_LONGEST} characters")
        tree = ast.parse(text, mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as problem:
        yield refusal(f"does not parse ({getattr(problem, 'msg', problem)})")
        return
    called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    used = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in called]
    unknown = [name for name in dict.fromkeys(used) if name not in FIRST_MEMORY_FAILURE]
    for name in unknown:
        fix = did_you_mean(name, [*FIRST_MEMORY_FAILURE, "True", "False"], cutoff=0.5)
        yield error("unknown-name", entry, f"A {entry.key} has no name `{name}`, so {effect}.", fix)
    if unknown:
        return
    if any(map(_is_costly, ast.walk(tree))):
        yield refusal("could take very long to calculate")
        return
    try:
        safe_eval(text, dict(FIRST_MEMORY_FAILURE))
    except ZeroDivisionError:
        pass  # A real job has run for more than 0 seconds.
    except Exception as problem:
        is_syntax = type(problem) is Exception
        yield refusal("has syntax that Galaxy refuses, such as (1, 2) or -1" if is_syntax else f"raises {problem!r}")


def _is_costly(node: ast.AST) -> bool:
    if not isinstance(node, ast.BinOp) or not isinstance(node.op, (ast.Pow, ast.LShift)):
        return False
    return any(
        (isinstance(part, ast.Constant) and isinstance(part.value, int) and part.value > _HIGHEST_EXPONENT)
        or isinstance(part, (ast.Pow, ast.LShift))
        or (isinstance(part, ast.Name) and part.id.startswith("seconds"))
        for part in ast.walk(node.right)
    )
