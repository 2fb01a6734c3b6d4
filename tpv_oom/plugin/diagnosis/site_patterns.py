"""A site's own regular expressions. They run on users' output, so each search has a time limit."""

from __future__ import annotations

import logging
import re
import reprlib
from dataclasses import dataclass, field

import regex

from tpv_oom.plugin.core.errors import InputError

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 0.25
MAX_CHARACTERS = 10_000
MAX_PARTS = 50_000

_FLAGS = regex.IGNORECASE | regex.MULTILINE
# A repeat's least count. Verbose mode allows spaces and comments in it, and between it and its group.
_REPEAT = re.compile(r"(?P<of_group>(?<=[)\s]))?\{(?P<count>(?:[\d\s]|#.*\n)+)|(?<=[)\s])\+")
# Under (?f) or (?V1), a set is compiled with a branch for each letter that folds to several, as ß does to ss.
_FULL_CASE_FOLDING = re.compile(r"\(\?(?:[\w\s]|#.*\n)*[fV]")
_FOLDED_SET_PARTS = 100


@dataclass(frozen=True)
class MemoryPattern:
    """A site's compiled pattern. It ignores case, as Galaxy's own stdio rules do; `^` and `$` match at each line."""

    pattern: str
    parts: float
    """At least its size with its repeats written out."""
    _compiled: regex.Pattern[str] = field(repr=False, compare=False)

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Return where the pattern matches: nowhere if it takes too long, which does not disable it for later jobs."""
        try:
            # The limit counts the whole process's time, so keep other threads from spending it.
            matches = self._compiled.finditer(text, timeout=TIMEOUT_SECONDS, concurrent=False)
            return [match.span() for match in matches if match[0]]
        except (TimeoutError, MemoryError):
            log.warning(
                "The pattern %r took over %s s and is left out of this diagnosis. Remove its nested repetition.",
                self.pattern,
                TIMEOUT_SECONDS,
            )
            return []


def compile_memory_regex(pattern: str) -> MemoryPattern:
    """Return a rule's compiled `memory_regex`. Raises InputError if it is invalid or past a limit."""
    return compile_site_pattern(pattern, place="memory_regex")


def compile_site_pattern(pattern: object, place: str) -> MemoryPattern:
    """Return a compiled pattern. Raises InputError, naming `place`, if it is invalid or past a limit."""
    if not isinstance(pattern, str):
        raise InputError(f"{place}: {pattern!r} is not text.", "Put the pattern in single quotes.")
    if len(pattern) > MAX_CHARACTERS:
        raise InputError(
            f"{place}: {reprlib.repr(pattern)} is longer than the limit of {MAX_CHARACTERS:,} characters.",
            "Shorten it.",
        )
    parts = _written_out_parts(pattern)
    if parts > MAX_PARTS:
        raise InputError(
            f"{place}: the repeats in {reprlib.repr(pattern)} take it past the limit of {MAX_PARTS:,} parts.",
            "Use smaller counts and fewer repeated groups, or split it into several patterns.",
        )
    try:
        compiled = regex.compile(pattern, _FLAGS)
        matches_empty_output = compiled.search("", timeout=TIMEOUT_SECONDS)
    except (RecursionError, TimeoutError, MemoryError) as error:
        raise InputError(
            f"{place}: {reprlib.repr(pattern)} is past the limit on nesting, or takes over {TIMEOUT_SECONDS} s on "
            "empty output.",
            "Use fewer groups within groups.",
        ) from error
    except (regex.error, ValueError, KeyError, OverflowError) as error:
        raise InputError(
            f"{place}: {pattern!r} is not a regular expression: {error}.",
            "Put a backslash before a literal ( [ * + or ?.",
        ) from error
    if matches_empty_output:
        raise InputError(
            f"{place}: {pattern!r} matches empty output, and so any failure.", "Give words of the message."
        )
    return MemoryPattern(pattern, parts, compiled)


def _written_out_parts(pattern: str) -> float:
    """Return a bound on the compiled size, as if all repeated groups were nested. `regex` writes each repeat out."""
    parts, copies = float(len(pattern)), 1.0
    for repeat in _REPEAT.finditer(pattern):
        count = float(re.sub(r"\D", "", repeat["count"] or "1") or 0)
        if repeat["count"] and repeat["of_group"] is None:
            parts += count * repeat.start()  # It may repeat a set of that length.
        else:
            copies *= count + 1
    return parts * copies * (_FOLDED_SET_PARTS if _FULL_CASE_FOLDING.search(pattern) else 1)
