"""Work out what a template would print for a given `mem`, without running a site's code."""

from __future__ import annotations

import ast
import math
from collections.abc import Mapping
from functools import lru_cache

from tpv_oom.preflight.checks.f_strings import parse_f_string

_FUNCTIONS = {"int": int, "round": round, "float": float, "min": min, "max": max}
_NODES = (ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Call, ast.Name, ast.Load)
_ANY_NUMBER = 4
UNKNOWN = "?"


def printed(template: str, mem_gb: float, constants: Mapping[str, object]) -> str:
    """The template with each field's value, or UNKNOWN for a field that is more than arithmetic on known names.

    `constants` are the site's context variables. Like `cores`, they count as fixed, whatever their value.
    """
    return "".join(
        part if isinstance(part, str) else _value(part, {"cores": _ANY_NUMBER, **constants, "mem": mem_gb})
        for part in _parts(template)
    )


@lru_cache(maxsize=1024)
def _parts(template: str) -> list[str | ast.expr]:
    try:
        return parse_f_string(template)
    except SyntaxError:
        return [UNKNOWN]


def _value(field: ast.expr, variables: Mapping[str, object]) -> str:
    nodes = list(ast.walk(field))
    names = {node.id for node in nodes if isinstance(node, ast.Name)} - _FUNCTIONS.keys()
    is_plain = all(isinstance(node, _NODES) or _is_number(getattr(node, "value", None)) for node in nodes)
    if not is_plain or not names <= variables.keys():
        return UNKNOWN
    numbers = {name: variables[name] if _is_number(variables[name]) else _ANY_NUMBER for name in names}
    try:
        value = eval(compile(ast.Expression(field), "field", "eval"), {"__builtins__": _FUNCTIONS}, numbers)
        return str(value) if math.isfinite(value) else UNKNOWN
    except (ArithmeticError, TypeError, ValueError):
        return UNKNOWN


def _is_number(value: object) -> bool:
    return isinstance(value, (int, float))
