"""Read the Python in TPV files, and calculate the parts of it that can have no effects."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from functools import lru_cache
from types import CodeType
from typing import Any

UNKNOWN = "\N{REPLACEMENT CHARACTER}"
"""Stands in a text for a {field} that only the site's own code could fill."""

_FUNCTIONS = {each.__name__: each for each in (int, float, str, bool, dict, round, min, max, abs, len, sum)}
_NOT_PLAIN = (ast.Lambda, ast.comprehension, ast.NamedExpr)
_HIGHEST_EXPONENT = 100
_ANY_NUMBER = 4


class NotCalculable(Exception):
    """The code is more than a calculation with the values at hand."""


def read_f_string(written: str) -> tuple[str, list[ast.expr]]:
    """Return the text, with a number for each {field}, and the fields. Raises SyntaxError where TPV would."""
    parts = _parts(written)
    text = "".join(part if isinstance(part, str) else str(_ANY_NUMBER) for part in parts)
    return text, [getattr(part, "value", part) for part in parts if not isinstance(part, str)]


def calculate(code: str, values: Mapping[str, object]) -> Any:
    """Return the value of one expression that needs only `values` and a few built-ins, or raise NotCalculable."""
    try:
        return eval(_compiled(code.strip()), {**values, "__builtins__": _FUNCTIONS})
    except Exception as error:
        raise NotCalculable from error


def fill(template: str, values: Mapping[str, object]) -> str:
    """Return what TPV makes of a text. A field that cannot be calculated becomes UNKNOWN and its names."""

    def filled(field: ast.expr) -> str:
        try:
            return str(calculate(_source(field), values))
        except NotCalculable:
            return UNKNOWN + "_".join(sorted(names_of(field)))

    return "".join(part if isinstance(part, str) else filled(part) for part in _parts(template))


def names_of(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def is_costly(node: ast.AST) -> bool:
    """Return whether this is a power or a shift that could take very long to calculate."""
    if not isinstance(node, ast.BinOp) or not isinstance(node.op, (ast.Pow, ast.LShift)):
        return False
    return any(
        (isinstance(part, ast.Constant) and isinstance(part.value, int) and part.value > _HIGHEST_EXPONENT)
        or isinstance(part, (ast.Pow, ast.LShift))
        or (isinstance(part, ast.Name) and part.id.startswith("seconds"))
        for part in ast.walk(node.right)
    )


@lru_cache(maxsize=1024)
def _parts(written: str) -> list[str | ast.expr]:
    try:
        tree = ast.parse(f"f'''{written}'''", mode="eval").body
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error)) from error
    parts = tree.values if isinstance(tree, ast.JoinedStr) else [tree]
    return [str(part.value) if isinstance(part, ast.Constant) else part for part in parts]


@lru_cache(maxsize=1024)
def _source(field: ast.expr) -> str:
    return ast.unparse(ast.JoinedStr([field]) if isinstance(field, ast.FormattedValue) else field)


@lru_cache(maxsize=1024)
def _compiled(code: str) -> CodeType:
    tree = ast.parse(code, mode="eval")
    for node in ast.walk(tree):
        if isinstance(node, _NOT_PLAIN) or is_costly(node) or getattr(node, "attr", "").startswith("_"):
            raise NotCalculable
    return compile(tree, "expression", "eval")
