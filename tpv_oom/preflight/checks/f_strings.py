"""TPV evaluates each text in `resubmit`, `params` and `env` as a Python f-string. This reads them without that."""

from __future__ import annotations

import ast
from dataclasses import dataclass


@dataclass(frozen=True)
class FString:
    text: str
    """What TPV makes of it, with each field replaced by the number 3."""
    fields: tuple[ast.expr, ...] = ()


def read_f_string(written: str) -> FString:
    """Raises SyntaxError where TPV would."""
    parts = parse_f_string(written)
    text = "".join(part if isinstance(part, str) else "3" for part in parts)
    return FString(text, tuple(part for part in parts if not isinstance(part, str)))


def parse_f_string(written: str) -> list[str | ast.expr]:
    """Its plain text and its fields' expressions, in order."""
    try:
        tree = ast.parse(f"f'''{written}'''", mode="eval").body
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error)) from error
    parts = tree.values if isinstance(tree, ast.JoinedStr) else [tree]
    return [str(part.value) if isinstance(part, ast.Constant) else getattr(part, "value", part) for part in parts]
