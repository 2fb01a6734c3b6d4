"""TPV names tools by regular expressions. Find an id that one matches, and the ones that match an id."""

from __future__ import annotations

import re
import string
from collections import defaultdict
from collections.abc import Iterable

# What an open end stands for. The longer ones complete a Tool Shed id: host/repos/owner/repository/id/version.
_ENDINGS = ("1.0", "tool/1.0", "repository/tool/1.0", "owner/repository/tool/1.0", "x")
_SHED_SLASHES = 5
_BRACKET = r"\(\?(?:[aiLmsux]+\)|:|P<\w+>|<?[=!])"
_CLASS = r"\[\^?\]?(?:\\.|[^\]])*\]"
_ESCAPE = r"\\(?:x\w{2}|u\w{4}|U\w{8}|N\{[^}]*\}|.)"
_TOKEN = re.compile(rf"({_BRACKET}|{_CLASS}|{_ESCAPE}|.)(?:([*+?]|\{{\d*,?\d*\}})[?+]?)?", re.DOTALL)
"""One character, class or bracket of a pattern, and how often it repeats."""


def example_id(pattern: str) -> str | None:
    """Return an id that the pattern matches, or None if it asks for more than can be told from its parts."""
    tokens = _TOKEN.findall(pattern)
    first = None
    for text in filter(re.compile(pattern).match, (_example(tokens, ending) for ending in _ENDINGS)):
        if "/repos/" not in text or text.count("/") == _SHED_SLASHES:
            return text or None
        first = first or text
    return first


class PatternIndex:
    """Finds the patterns that match an id without trying each, by a /word/ that every match must have."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._by_word: dict[str | None, list[tuple[int, re.Pattern[str]]]] = defaultdict(list)
        for number, pattern in enumerate(patterns):
            words = [] if re.search(r"[|(\[]", pattern) else re.findall(r"(?<=/)[\w-]+(?=/(?![*?{]))", pattern)
            self._by_word[words[-1] if words else None].append((number, re.compile(pattern)))

    def matching(self, tool_id: str) -> list[str]:
        """Return the patterns that match, in the order in which they were given."""
        likely = (each for word in {None, *tool_id.split("/")} for each in self._by_word.get(word, ()))
        return [pattern.pattern for _, pattern in sorted(likely) if pattern.match(tool_id)]


def _example(tokens: list[tuple[str, str]], ending: str) -> str:
    """Return the text of each part's fewest repeats, and of each group's first alternative."""
    groups: list[list[str]] = [[""]]  # For each open group, its alternatives so far.
    for number, (part, repeat) in enumerate(tokens, 1):
        if part.startswith("(") and not part.endswith(")"):
            groups.append([""] if part[-1] not in "=!" else ["", ""])  # A look-around adds no text.
        elif part == "|":
            groups[-1].append("")
        elif part == "." and repeat in ("*", "+"):
            groups[-1][-1] += _filling(groups[0][0], ending, is_last=number == len(tokens))
        else:
            text = groups.pop()[0] if part == ")" and len(groups) > 1 else _character(part)
            least = 1 if repeat in ("", "+") else int(re.sub(r"\D.*", "", repeat[1:]) or 0)
            groups[-1][-1] += text * min(least, 200)
    return groups[0][0]


def _character(part: str) -> str:
    """Return a character that this part of a pattern matches, or nothing for an anchor or a flag."""
    if len(part) == 1 or part[0] == "(":
        return "" if part[0] in "^$(" else part
    if re.match(r"\\[xuUN]", part):
        return part.encode().decode("unicode_escape")
    candidates = "x1" + string.printable + part
    return "" if re.match(r"\\\d", part) else next(filter(re.compile(part).fullmatch, candidates), "")


def _filling(before: str, ending: str, is_last: bool) -> str:
    """Return what `.*` stands for after this text."""
    if not is_last or "/" not in before:
        return "x"
    return ending if before.endswith("/") or ending == "x" or before.count("/") == _SHED_SLASHES else f"/{ending}"
