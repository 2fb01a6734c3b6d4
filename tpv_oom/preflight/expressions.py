"""Read the f-strings that TPV makes of each text in `resubmit`, `params` and `env`, without running a site's code."""

from __future__ import annotations

import ast
import math
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

_FUNCTIONS = {"int": int, "round": round, "float": float, "min": min, "max": max}
_ARITHMETIC = (ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Call, ast.Name, ast.Load)
_ANY_NUMBER = 4


def read_f_string(written: str) -> tuple[str, list[ast.expr]]:
    """Return the text, with a number for each {field}, and the fields. Raises SyntaxError where TPV would."""
    parts = _parts(written)
    text = "".join(part if isinstance(part, str) else str(_ANY_NUMBER) for part in parts)
    return text, [part for part in parts if not isinstance(part, str)]


def printed(template: str, mem_gb: float, context: Mapping[str, object]) -> str:
    """Return what TPV would print for this `mem`, with ? for each field that is more than arithmetic on known names.

    The site's `context` variables and `cores` count as fixed, whatever their value.
    """
    variables = {"cores": _ANY_NUMBER, **context, "mem": mem_gb}
    with suppress(SyntaxError):
        return "".join(part if isinstance(part, str) else _value(part, variables) for part in _parts(template))
    return "?"


def names_of(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


@lru_cache(maxsize=1024)
def _parts(written: str) -> list[str | ast.expr]:
    try:
        tree = ast.parse(f"f'''{written}'''", mode="eval").body
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error)) from error
    parts = tree.values if isinstance(tree, ast.JoinedStr) else [tree]
    return [str(part.value) if isinstance(part, ast.Constant) else getattr(part, "value", part) for part in parts]


def _value(field: ast.expr, variables: Mapping[str, object]) -> str:
    names = names_of(field) & variables.keys()
    numbers = {name: variables[name] if isinstance(variables[name], int | float) else _ANY_NUMBER for name in names}
    others = (node for node in ast.walk(field) if not isinstance(node, _ARITHMETIC))
    if all(isinstance(getattr(node, "value", None), int | float) for node in others):
        with suppress(ArithmeticError, NameError, TypeError, ValueError):
            value = eval(compile(ast.Expression(field), "field", "eval"), {"__builtins__": _FUNCTIONS}, numbers)
            return str(value) if math.isfinite(value) else "?"
    return "?"
