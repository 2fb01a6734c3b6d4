"""Mark the lines of one stream with the signs they show, and drop those that their context explains away."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from tpv_oom.diagnosis import sizes
from tpv_oom.diagnosis.signs import Kind, Signs
from tpv_oom.diagnosis.text import excerpt

# A longer line is read in overlapping pieces, which bounds the work of any one pattern.
_PIECE_CHARS = 1000
_OVERLAP_CHARS = 200
# Lines this close are taken as one message.
_MESSAGE_LINES = 3
# A job that printed more than this after a warning went on working; one that crashed this close was killed for that.
_ENDING_LINES = 10
# Only the last signs can decide, and a flood of them must cost no more than a few.
_MOST_HITS = 25

_SHORTAGES = (Kind.HOST_MEMORY, Kind.GPU_MEMORY, Kind.MEMORY)
_MODIFIERS = (Kind.IGNORE, Kind.ON_GPU, Kind.WARNING, Kind.ERROR)


@dataclass(frozen=True)
class Finding:
    kind: Kind
    line_number: int
    evidence: str
    tentative: bool = False
    """A warning or a guess: it decides only if nothing else explains the failure."""
    absurd: bool = False
    size_bytes: float | None = None
    at_the_end: bool = False
    """Little or nothing was printed after it."""


def find(text: str, signs: Signs) -> list[Finding]:
    """What a cleaned stream shows, in the order of its lines."""
    stream = _Stream(text, signs)
    findings = stream.findings()
    return [finding for finding in findings if not _explained_away(finding, findings, stream)]


def _explained_away(finding: Finding, findings: list[Finding], stream: _Stream) -> bool:
    def seen(kind: Kind, lines_before: int, lines_after: int) -> bool:
        first, last = finding.line_number - lines_before, finding.line_number + lines_after
        return any(other.kind is kind and first <= other.line_number <= last for other in findings)

    to_the_end = len(stream.lines) - 1 - finding.line_number
    if finding.kind is Kind.SIGKILL:
        # Launchers kill the other workers once one has died of something else.
        return any(seen(kind, _ENDING_LINES, _ENDING_LINES) for kind in (Kind.LOOKALIKE, Kind.CRASH))
    if finding.kind not in _SHORTAGES:
        return False
    if seen(Kind.LOOKALIKE, _MESSAGE_LINES, to_the_end):
        return True
    if not finding.tentative:
        return False
    later_signs = {other.line_number for other in findings if other.kind in _SHORTAGES}
    return (
        not finding.at_the_end
        or any(seen(kind, _ENDING_LINES, to_the_end) for kind in (Kind.LOOKALIKE, Kind.CRASH))
        or any(
            number not in later_signs and stream.shows(Kind.ERROR, number)
            for number in range(finding.line_number + 1, len(stream.lines))
        )
    )


class _Stream:
    def __init__(self, text: str, signs: Signs) -> None:
        self._signs = signs
        self.lines = [piece for line in text.split("\n") if line.strip() for piece in _pieces(line.strip())]
        self._starts = _starts(self.lines)
        # Lowering can lengthen a line, so the lowered text has its own offsets.
        lowered = [line.lower() for line in self.lines]
        self._lowered, self._lowered_starts = "\n".join(lowered), _starts(lowered)
        self._holding: dict[str, list[int]] = {}
        self._site_spans = {kind: self._search_site_patterns(kind) for kind in Kind}

    def findings(self) -> list[Finding]:
        found: dict[int, Finding] = {}
        ignored: dict[int, list[tuple[int, int]]] = {}
        for kind in Kind:
            if kind in _MODIFIERS:
                continue
            hits = 0
            for number in sorted(self._candidates(kind) - found.keys(), reverse=True):
                for start, end in self._spans(kind, number):
                    if number not in ignored:
                        ignored[number] = list(self._spans(Kind.IGNORE, number))
                    if not any(left < end <= right for left, right in ignored[number]):
                        found[number] = self._finding(kind, number, start)
                        hits += 1
                        break
                if hits == _MOST_HITS:
                    break
        return [found[number] for number in sorted(found)]

    def shows(self, kind: Kind, number: int) -> bool:
        return any(self._spans(kind, number))

    def _finding(self, kind: Kind, number: int, position: int) -> Finding:
        evidence = excerpt(self.lines[number], position)
        at_the_end = len(self.lines) - 1 - number <= _ENDING_LINES
        if kind not in _SHORTAGES:
            return Finding(kind, number, evidence, at_the_end=at_the_end)
        if kind is Kind.MEMORY and self._in_gpu_code(number):
            kind = Kind.GPU_MEMORY
        size = sizes.requested_bytes(self.lines[number])
        if size is None:
            stated = map(sizes.required_bytes, self.lines[number : number + _MESSAGE_LINES])
            size = next(filter(None, stated), None)
        absurd = size is not None and sizes.is_absurd(size, on_gpu=kind is Kind.GPU_MEMORY)
        return Finding(kind, number, evidence, self.shows(Kind.WARNING, number), absurd, size, at_the_end)

    def _in_gpu_code(self, number: int) -> bool:
        """Whether the message around a line comes from GPU code. A mere warning may precede a fall back to the host."""
        message = range(max(0, number - _MESSAGE_LINES), min(len(self.lines), number + _MESSAGE_LINES + 1))
        return any(
            self.shows(Kind.ON_GPU, near) and (near == number or not self.shows(Kind.WARNING, near)) for near in message
        )

    def _candidates(self, kind: Kind) -> set[int]:
        numbers = set(self._site_spans[kind])
        for pattern in self._signs.bundled[kind]:
            search = None
            for number in self._lines_holding(pattern.literal):
                search = search or pattern.compiled.search
                if number not in numbers and search(self.lines[number]):
                    numbers.add(number)
        return numbers

    def _spans(self, kind: Kind, number: int) -> Iterator[tuple[int, int]]:
        yield from self._site_spans[kind].get(number, ())
        line = self.lines[number]
        lowered = line.lower()
        for pattern in self._signs.bundled[kind]:
            if pattern.literal in lowered:
                yield from (match.span() for match in pattern.compiled.finditer(line))

    def _lines_holding(self, literal: str) -> list[int]:
        if literal not in self._holding:
            numbers = self._holding[literal] = []
            offset = 0
            while self.lines and (offset := self._lowered.find(literal, offset)) >= 0:
                numbers.append(bisect_right(self._lowered_starts, offset) - 1)
                offset = self._lowered_starts[numbers[-1] + 1]
        return self._holding[literal]

    def _search_site_patterns(self, kind: Kind) -> dict[int, list[tuple[int, int]]]:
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
