"""Find plain text that a pattern cannot match without. Looking for that first is far cheaper than the pattern."""

from __future__ import annotations

import re
from collections.abc import Iterator

_TOKEN = re.compile(r"\\.|\[\^?(?:\\.|[^\]])+\]|\{[\d,]+\}|\(\?(?:<?[=!]|-?i?:)|.")
_LOOK_AROUND = ("(?=", "(?!", "(?<=", "(?<!")


def required_literals(pattern: str) -> tuple[str, ...]:
    """Return lower-case texts of which every match holds one, or ("",). Knows only the bundled table's syntax."""
    return _group(iter(_TOKEN.findall(pattern.lower())))


def _group(tokens: Iterator[str]) -> tuple[str, ...]:
    """Read the tokens up to a group's end, and return the rarest requirement of each of its branches."""
    branches: list[list[tuple[str, ...]]] = [[]]
    run = ""
    for token in tokens:
        required = branches[-1]
        if token == ")":
            break
        if token[0] in "?*{":  # What came just before may be absent.
            required[-1:] = [*required[-1:], (run[:-1],)] if run else [("",)]
        elif token == "|" or token[0] in ".^$+[(" or (token[0] == "\\" and token[1].isalnum()):
            inner = _group(tokens) if token[0] == "(" else ("",)
            required += [(run,), ("",) if token in _LOOK_AROUND else inner]
            if token == "|":
                branches.append([])
        else:
            run += token[-1]
            continue
        run = ""
    branches[-1].append((run,))
    return tuple(dict.fromkeys(text for required in branches for text in max(required, key=_rarity)))


def _rarity(texts: tuple[str, ...]) -> tuple[int, int]:
    return min(map(len, texts)), -len(texts)
