"""A site's own regular expressions. They run on users' output, so each search has a time limit."""

from __future__ import annotations

import logging
import reprlib
from dataclasses import dataclass, field

import regex

from tpv_oom.core.errors import InputError
from tpv_oom.diagnosis.pattern_size import written_out_parts

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 0.25
MAX_CHARACTERS = 10_000
MAX_PARTS = 50_000

_FLAGS = regex.IGNORECASE | regex.MULTILINE


@dataclass(frozen=True)
class MemoryPattern:
    """A site's compiled pattern. It ignores case, as Galaxy's own stdio rules do; `^` and `$` match at each line."""

    pattern: str
    parts: int
    """Its size with its repeats written out."""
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
    try:
        parts = written_out_parts(pattern, _FLAGS)
        if parts > MAX_PARTS:
            raise InputError(
                f"{place}: with its repeats written out, {reprlib.repr(pattern)} is past the limit of {MAX_PARTS:,} "
                "parts.",
                "Use smaller counts, and fewer repeats within repeats.",
            )
        compiled = regex.compile(pattern, _FLAGS)
        matches_nothing_at_all = compiled.search("", timeout=TIMEOUT_SECONDS)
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
    if matches_nothing_at_all:
        raise InputError(
            f"{place}: {pattern!r} matches empty output, and so any failure.", "Give words of the message."
        )
    return MemoryPattern(pattern, parts, compiled)
