"""Measure a pattern before it is compiled. The `regex` package compiles a repeat by writing it out, with no limit."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import regex

_parser: Any = import_module("regex._regex_core")
# Under (?f) or (?V1), a set is compiled with a branch for each letter that folds to several, as ß does to ss.
_FOLDED_SET_PARTS = 100


def written_out_parts(pattern: str, flags: int) -> int:
    """Return how many characters, sets and groups the pattern holds once its repeats are written out.

    This uses the package's private parser, as only that reads comments, sets and verbose mode as the compiler will.
    """
    while True:
        source = _parser.Source(pattern)
        info = _parser.Info(flags, source.char_type, {})
        info.guess_encoding = regex.UNICODE
        source.ignore_space = bool(info.flags & regex.VERBOSE)
        try:
            return _parts(_parser._parse_pattern(source, info))
        except _parser._UnscopedFlagSet:  # The pattern has set a flag that applies from its start.
            flags = info.global_flags


def _parts(node: Any) -> int:
    if isinstance(node, (list, tuple)):
        return sum(map(_parts, node))
    if not isinstance(node, _parser.RegexBase):
        return 0
    is_set = isinstance(node, (_parser.SetBase, _parser.Range))
    own = _FOLDED_SET_PARTS if is_set and node.case_flags & regex.FULLCASE else 1
    # One copy for each repetition that is required, and one for the rest.
    copies: int = getattr(node, "min_count", 0) + 1
    return own + copies * _parts(list(vars(node).values()))
