"""Find plain text that a pattern cannot match without. Looking for that first is far cheaper than the pattern."""

from __future__ import annotations

import re

_TOKEN = re.compile(r"\\.|\[\^?(?:\\.|[^\]])+\]|\{[\d,]+\}|.")


def required_literal(pattern: str) -> str:
    """Return the longest run of lower-case text outside any group, or "". Knows only the bundled table's syntax."""
    runs = [""]
    depth = 0
    for token in _TOKEN.findall(pattern):
        depth += (token == "(") - (token == ")")
        if depth:
            runs.append("")
        elif token == "|":
            return ""
        elif token[0] in "?*{":
            runs[-1:] = [runs[-1][:-1], ""]  # The character before it may be absent.
        elif token[0] in ".^$+[)" or (token[0] == "\\" and token[1].isalnum()):
            runs.append("")
        else:
            runs[-1] += token[-1]
    return max(runs, key=len).lower()
