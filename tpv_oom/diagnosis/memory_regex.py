"""A site's own regular expressions. They run on users' output, so each search has a time limit."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field

import regex

from tpv_oom.core.errors import InputError

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 0.25


@dataclass(frozen=True)
class MemoryPattern:
    """Ignores case, as Galaxy's own stdio rules do; `^` and `$` match at each line."""

    pattern: str
    _compiled: regex.Pattern[str] = field(repr=False, compare=False)

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Where the pattern matches. Nowhere if it takes too long; one job's output never disables it for the next."""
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
    return compile_site_pattern(pattern, place="memory_regex")


def compile_site_pattern(pattern: object, place: str) -> MemoryPattern:
    if not isinstance(pattern, str):
        raise InputError(f"{place}: {pattern!r} is not text. Put the pattern in single quotes.")
    try:
        compiled = regex.compile(pattern, regex.IGNORECASE | regex.MULTILINE)
        matches_nothing_at_all = compiled.search("", timeout=TIMEOUT_SECONDS)
    except (regex.error, ValueError, KeyError, OverflowError, RecursionError, TimeoutError, MemoryError) as error:
        raise InputError(
            f"{place}: {pattern!r} is not a regular expression: {error}. Put a backslash before a literal ( [ * + or ?."
        ) from error
    if matches_nothing_at_all:
        raise InputError(f"{place}: {pattern!r} matches empty output, and so any failure. Give words of the message.")
    return MemoryPattern(pattern, compiled)
