"""Mark the lines of one stream with the signs they show."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from tpv_oom.diagnosis import sizes
from tpv_oom.diagnosis.signs import SignKind, Signs
from tpv_oom.diagnosis.text import excerpt

# A longer line is read in overlapping pieces, which bounds the work of any one pattern.
_PIECE_CHARS = 1000
_OVERLAP_CHARS = 200
# Lines this close are taken as one message.
MESSAGE_LINES = 3
# A job that printed more than this after a warning went on working; one that crashed this close was killed for that.
ENDING_LINES = 10
# Only the last signs can decide, and a flood of them must cost no more than a few.
_MOST_HITS = 25

SHORTAGES = (SignKind.HOST_MEMORY, SignKind.GPU_MEMORY, SignKind.MEMORY)
_MODIFIERS = (SignKind.IGNORE, SignKind.ON_GPU, SignKind.WARNING, SignKind.RECOVERY, SignKind.USAGE, SignKind.PROGRESS)


@dataclass(frozen=True)
class Sighting:
    """A sign, seen on one line."""

    kind: SignKind
    line_number: int
    evidence: str
    tentative: bool = False
    """A warning or a guess: it decides only if nothing else explains the failure."""
    absurd: bool = False
    size_bytes: float | None = None
    at_the_end: bool = False
    """Little or nothing was printed after it."""
    stream: str | None = None


class MarkedStream:
    """A cleaned stream's lines, and the signs that they show."""

    def __init__(self, text: str, signs: Signs) -> None:
        self._signs = signs
        self.lines = [piece for line in text.split("\n") if line.strip() for piece in _pieces(line.strip())]
        self._starts = _starts(self.lines)
        # Lowering can lengthen a line, so the lowered text has its own offsets.
        lowered = [line.lower() for line in self.lines]
        self._lowered, self._lowered_starts = "\n".join(lowered), _starts(lowered)
        self._holding: dict[str, list[int]] = {}
        self._site_spans = {kind: self._search_site_patterns(kind) for kind in SignKind}

    def sightings(self) -> list[Sighting]:
        """Return the last sightings of each kind, in the order of their lines."""
        found: dict[int, Sighting] = {}
        ignored: dict[int, list[tuple[int, int]]] = {}
        for kind in SignKind:
            if kind in _MODIFIERS:
                continue
            hits = 0
            for number in sorted(self._candidates(kind) - found.keys(), reverse=True):
                for start, end in self._spans(kind, number):
                    if number not in ignored:
                        ignored[number] = list(self._spans(SignKind.IGNORE, number))
                    if kind is SignKind.ERROR or not any(left < end <= right for left, right in ignored[number]):
                        found[number] = self._sighting(kind, number, start)
                        hits += 1
                        break
                if hits == _MOST_HITS:
                    break
        return [found[number] for number in sorted(found)]

    def shows(self, kind: SignKind, number: int) -> bool:
        """Return whether a line fits a kind, whatever else it fits."""
        return any(self._spans(kind, number))

    def made_progress(self, after: int, before: int) -> bool:
        """Return whether the job was seen at work between two lines."""
        return any(after < number < before for number in self._progress)

    @cached_property
    def _progress(self) -> set[int]:
        return {number for number in self._candidates(SignKind.PROGRESS) if not self.shows(SignKind.ERROR, number)}

    def _sighting(self, kind: SignKind, number: int, position: int) -> Sighting:
        evidence = excerpt(self.lines[number], position)
        at_the_end = len(self.lines) - 1 - number <= ENDING_LINES
        if kind not in SHORTAGES:
            return Sighting(kind, number, evidence, at_the_end=at_the_end)
        if kind is SignKind.MEMORY and self._in_gpu_code(number):
            kind = SignKind.GPU_MEMORY
        following = range(number + 1, min(len(self.lines), number + MESSAGE_LINES + 1))
        preceding = reversed(range(max(0, number - MESSAGE_LINES), number))
        neighbours = [self.lines[near] for near in (*following, *preceding)]
        size = sizes.stated_bytes(self.lines[number], neighbours)
        tentative = self.shows(SignKind.WARNING, number) or any(
            self.shows(SignKind.RECOVERY, near) for near in (number, *following)
        )
        absurd = size is not None and sizes.is_absurd(size, on_gpu=kind is SignKind.GPU_MEMORY)
        return Sighting(kind, number, evidence, tentative, absurd, size, at_the_end)

    def _in_gpu_code(self, number: int) -> bool:
        """Return whether the message around a line comes from GPU code. A warning may precede a move to the host."""
        message = range(max(0, number - MESSAGE_LINES), min(len(self.lines), number + MESSAGE_LINES + 1))
        return any(
            self.shows(SignKind.ON_GPU, near) and (near == number or not self.shows(SignKind.WARNING, near))
            for near in message
        )

    def _candidates(self, kind: SignKind) -> set[int]:
        numbers = set(self._site_spans[kind])
        for pattern in self._signs.bundled[kind]:
            holding = set().union(*map(self._lines_holding, pattern.literals))
            numbers.update([number for number in holding - numbers if pattern.compiled.search(self.lines[number])])
        return numbers

    def _spans(self, kind: SignKind, number: int) -> Iterator[tuple[int, int]]:
        yield from self._site_spans[kind].get(number, ())
        line = self.lines[number]
        lowered = line.lower()
        for pattern in self._signs.bundled[kind]:
            if any(map(lowered.__contains__, pattern.literals)):
                yield from (match.span() for match in pattern.compiled.finditer(line))

    def _lines_holding(self, literal: str) -> list[int]:
        if literal not in self._holding:
            numbers = self._holding[literal] = []
            offset = 0
            while self.lines and (offset := self._lowered.find(literal, offset)) >= 0:
                numbers.append(bisect_right(self._lowered_starts, offset) - 1)
                offset = self._lowered_starts[numbers[-1] + 1]
        return self._holding[literal]

    def _search_site_patterns(self, kind: SignKind) -> dict[int, list[tuple[int, int]]]:
        """One search of the whole text per pattern, so that its time limit applies once."""
        by_line: dict[int, list[tuple[int, int]]] = {}
        for pattern in self._signs.site[kind]:
            for start, end in pattern.spans("\n".join(self.lines)):
                number = bisect_right(self._starts, start) - 1
                by_line.setdefault(number, []).append((start - self._starts[number], end - self._starts[number]))
        return by_line


def _starts(lines: list[str]) -> list[int]:
    return list(accumulate((len(line) + 1 for line in lines), initial=0))


def _pieces(line: str) -> list[str]:
    if len(line) <= _PIECE_CHARS:
        return [line]
    ends = range(len(line), _OVERLAP_CHARS, _OVERLAP_CHARS - _PIECE_CHARS)
    return [line[max(0, end - _PIECE_CHARS) : end] for end in reversed(ends)]
