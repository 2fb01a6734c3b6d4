"""TPV names tools by regular expressions. Find an id that one matches, and the ones that match an id."""

from __future__ import annotations

import re
import string
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import sre_compile
    import sre_parse

# What an open end stands for. The longer ones complete a Tool Shed id: host/repos/owner/repository/id/version.
_ENDINGS = ("1.0", "tool/1.0", "repository/tool/1.0", "owner/repository/tool/1.0", "x")
_SHED_SLASHES = 5
_ANY = ""


def example_id(pattern: str) -> str | None:
    """Return an id that the pattern matches, or None if it asks for more than can be told from its parts."""
    parts = sre_parse.parse(pattern).data
    examples = [text for ending in _ENDINGS if re.match(pattern, text := _example(parts, ending))]
    whole = (text for text in examples if "/repos/" not in text or text.count("/") == _SHED_SLASHES)
    return next(whole, examples[0] if examples else None) or None


class PatternIndex:
    """Finds the patterns that match an id without trying each, by a tree of the characters that they start with."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._root: dict[str | None, Any] = {}
        for number, pattern in enumerate(patterns):
            node = self._root
            for character in _start_of(pattern):
                node = node.setdefault(character, {})
            node.setdefault(None, []).append((number, re.compile(pattern)))

    def matching(self, tool_id: str) -> list[str]:
        """Return the patterns that match, in the order in which they were given."""
        nodes, found = [self._root], list(self._root.get(None, ()))
        for character in tool_id:
            nodes = [node[key] for node in nodes for key in (character, _ANY) if key in node]
            found += (each for node in nodes for each in node.get(None, ()))
        return [pattern.pattern for _, pattern in sorted(found) if pattern.match(tool_id)]


def _start_of(pattern: str) -> Iterator[str]:
    parsed = sre_parse.parse(pattern)
    for kind, value in () if parsed.state.flags & re.IGNORECASE else parsed.data:
        if kind.name not in ("LITERAL", "ANY", "AT"):
            return
        if kind.name != "AT":
            yield chr(value) if isinstance(value, int) else _ANY


def _example(parts: Iterable[tuple[Any, Any]], ending: str) -> str:
    text, parts = "", list(parts)
    for number, (kind, value) in enumerate(parts, 1):
        if kind.name == "LITERAL":
            text += chr(value)
        elif kind.name == "ANY":
            text += "."
        elif kind.name in ("IN", "NOT_LITERAL"):
            single = sre_compile.compile(sre_parse.SubPattern(sre_parse.State(), [(kind, value)]))
            text += next(filter(single.match, "x1" + string.printable), "")
        elif kind.name == "BRANCH":
            text += _example(value[1][0], ending)
        elif kind.name == "SUBPATTERN":
            text += _example(value[-1], ending)
        elif kind.name.endswith("_REPEAT"):
            least, most, repeated = value
            if most == sre_parse.MAXREPEAT and [each.name for each, _ in repeated] == ["ANY"]:
                text += _filling(text, ending, is_last=number == len(parts))
            else:
                text += _example(repeated, ending) * min(least, 200)
    return text


def _filling(before: str, ending: str, is_last: bool) -> str:
    """Return what `.*` stands for after this text."""
    if not is_last or "/" not in before:
        return "x"
    return ending if before.endswith("/") or ending == "x" or before.count("/") == _SHED_SLASHES else f"/{ending}"
