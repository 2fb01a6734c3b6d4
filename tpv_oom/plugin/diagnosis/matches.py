"""Find the signs in one stream of output and the sizes that they state. Drop those that other lines explain away."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from tpv_oom.plugin.diagnosis.signs import SignKind, Signs
from tpv_oom.plugin.diagnosis.text import excerpt

# A longer line is read in overlapping pieces, which bounds the work of any one pattern.
_PIECE_CHARS = 1000
_OVERLAP_CHARS = 200
# Lines this close are taken as one message.
_MESSAGE_LINES = 3
# A job that printed more than this after a warning went on working; one that crashed this close was killed for that.
_ENDING_LINES = 10
# Only the last signs can decide, and a flood of them must cost no more than a few.
_MOST_HITS = 25
# A stack's frames, and the shell's notice of a background job that the command itself killed.
_NOT_LAST_WORDS = re.compile(
    r"\s+(?:at |\.\.\. |/|#?\d+:? )|goroutine \d|created by |[\w./*()]+\(.*\)$|\S*tool_script\.sh: "
)
# The names that programs give to errors, such as `java.lang.OutOfMemoryError` or `CUDA_ERROR_OUT_OF_MEMORY`.
_NAME_OF_AN_ERROR = re.compile(
    r"_?[A-Za-z]*(?:Error|Exception)[A-Za-z]*|(?i:err|error|status|e)_[A-Za-z_]+|[A-Z]+(?:_[A-Z]+){2,}|\w*(?i:alloc)\w*"
)
_WORD_START, _WORD_END = re.compile(r"\w*$"), re.compile(r"\w*")

SHORTAGES = (SignKind.HOST_MEMORY, SignKind.GPU_MEMORY, SignKind.MEMORY)
FAULTS = (SignKind.LOOKALIKE, SignKind.CRASH)
_KILLS = (SignKind.MEMORY_KILL, SignKind.SIGKILL)
_ERRORS = (SignKind.UNRELATED, SignKind.ERROR)
_MODIFIERS = (SignKind.IGNORE, SignKind.ON_GPU, SignKind.WARNING, SignKind.RECOVERY, SignKind.USAGE, SignKind.PROGRESS)
# Beyond nearly any single machine. Such requests come from an overflow, a corrupt file or a quadratic mistake.
ABSURD_BYTES = 16 * 1024**4
ABSURD_GPU_BYTES = 1024**4

_NUMBER = r"(?<![\w.,])(?P<number>-?(?:\d{1,3}(?:,\d{3}){1,8}(?!\d)|\d{1,30})(?:\.\d{0,12})?(?:e\+?\d{1,2})?)"
_SIZE = rf"{_NUMBER}[ -]?(?P<unit>bytes?|[kmgtpe]i?b(?:ytes)?|(?:kilo|mega|giga|tera)bytes|[kmgt]i|[bkmgt])\b"
_BYTES = rf"{_NUMBER}(?P<unit>)"
_ROUGHLY = r"(?:(?:at least|about|approx\w*\.?|around|roughly|an? additional|another|up to|an estimated) |~ ?){0,2}"
_NOT_DISK = r"(?! (?:of |on )?(?:free )?(?:disk|space|storage))"


@dataclass(frozen=True)
class Match:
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


class _SearchedStream:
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

    def matches(self) -> list[Match]:
        """Return the last matches of each kind, in the order of their lines."""
        found: dict[int, Match] = {}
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
                        found[number] = self._match(kind, number, start)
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

    def _match(self, kind: SignKind, number: int, position: int) -> Match:
        evidence = excerpt(self.lines[number], position)
        at_the_end = len(self.lines) - 1 - number <= _ENDING_LINES
        if kind not in SHORTAGES:
            return Match(kind, number, evidence, at_the_end=at_the_end)
        is_part_of_a_name = number not in self._site_spans[kind] and all(
            _is_inside_a_word(self.lines[number], *span) for span in self._spans(kind, number)
        )
        if kind is SignKind.MEMORY and self._in_gpu_code(number):
            kind = SignKind.GPU_MEMORY
        following = range(number + 1, min(len(self.lines), number + _MESSAGE_LINES + 1))
        preceding = reversed(range(max(0, number - _MESSAGE_LINES), number))
        neighbours = [self.lines[near] for near in (*following, *preceding)]
        size = stated_bytes(self.lines[number], neighbours)
        has_recovered = any(self.shows(SignKind.RECOVERY, near) for near in (number, *following))
        tentative = has_recovered or is_part_of_a_name or self.shows(SignKind.WARNING, number)
        absurd = size is not None and is_absurd(size, on_gpu=kind is SignKind.GPU_MEMORY)
        return Match(kind, number, evidence, tentative, absurd, size, at_the_end)

    def _in_gpu_code(self, number: int) -> bool:
        """Return whether the message around a line comes from GPU code. A warning may precede a move to the host."""
        message = range(max(0, number - _MESSAGE_LINES), min(len(self.lines), number + _MESSAGE_LINES + 1))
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
                spans = (match.span() for match in pattern.compiled.finditer(line))
                yield from (span for span in spans if kind not in _KILLS or not _is_inside_a_word(line, *span))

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


def unexplained_matches(text: str, signs: Signs) -> list[Match]:
    """Return what a cleaned stream shows and its other lines do not explain away, last line first."""
    stream = _SearchedStream(text, signs)
    matches = stream.matches()
    restart = max((each.line_number for each in matches if each.kind is SignKind.RESTART), default=-1)
    matches = [each for each in matches if each.line_number > restart]
    return [each for each in reversed(matches) if not _explained_away(each, matches, stream)]


def last_words(text: str) -> str:
    """Return the last few lines of a cleaned stream, not counting the frames of a stack."""
    lines = [line for line in text.split("\n") if line.strip() and not _NOT_LAST_WORDS.match(line[:_PIECE_CHARS])]
    return "\n".join(lines[-_ENDING_LINES:])


def ends_in_error(matches: list[Match]) -> bool:
    """Return whether a stream's last lines hold an error that is no shortage."""
    return any(each.at_the_end and each.kind in (*FAULTS, *_ERRORS) for each in matches)


def _explained_away(match: Match, matches: list[Match], stream: _SearchedStream) -> bool:
    def around(lines_before: int, lines_after: int, *kinds: SignKind) -> list[Match]:
        first, last = match.line_number - lines_before, match.line_number + lines_after
        return [other for other in matches if other.kind in kinds and first <= other.line_number <= last]

    def outlived_until(*kinds: SignKind) -> bool:
        later = around(0, rest, *kinds)
        return bool(later) and stream.made_progress(match.line_number, later[-1].line_number)

    rest = len(stream.lines)
    if match.kind is SignKind.SIGKILL:
        # Launchers kill the other workers once one has died of something else.
        return bool(around(_ENDING_LINES, _ENDING_LINES, *FAULTS)) or outlived_until(SignKind.UNRELATED)
    if match.kind not in SHORTAGES:
        return False
    if around(_MESSAGE_LINES, rest, SignKind.LOOKALIKE):
        return True
    message = range(max(0, match.line_number - _MESSAGE_LINES), match.line_number)
    if any(stream.shows(SignKind.USAGE, number) for number in message):
        return True
    on_gpu = match.kind is SignKind.GPU_MEMORY
    if match.tentative:
        if around(_ENDING_LINES, rest, *FAULTS, SignKind.UNRELATED):
            return True
        errors = around(0, rest, SignKind.ERROR)
        # GPU libraries warn of a full device, and then fail without saying why.
        if on_gpu and any(stream.shows(SignKind.ON_GPU, error.line_number) for error in errors):
            return False
        return bool(errors) or not match.at_the_end
    # Errors follow a real shortage too, so only one with a cause of its own counts, and only if the job outlived it.
    if not stream.shows(SignKind.ERROR, match.line_number) and around(0, rest, SignKind.UNRELATED):
        return True
    other_limits = (SignKind.HOST_MEMORY, SignKind.SIGKILL, SignKind.WALLTIME) if on_gpu else ()
    return outlived_until(SignKind.UNRELATED, *other_limits)


def _is_inside_a_word(line: str, start: int, end: int) -> bool:
    """Tell whether a match begins inside a word, or is only the start of one, as in a sequence's name `HeatKilled`."""
    before = _WORD_START.findall(line[max(0, start - 80) : start + 1])[0][:-1]
    after = _WORD_END.findall(line[start : end + 80])[0]
    is_only_the_start = len(after) > end - start
    return (any(map(str.isalpha, before)) or is_only_the_start) and not _NAME_OF_AN_ERROR.fullmatch(before + after)


def _starts(lines: list[str]) -> list[int]:
    return list(accumulate((len(line) + 1 for line in lines), initial=0))


def _pieces(line: str) -> list[str]:
    if len(line) <= _PIECE_CHARS:
        return [line]
    ends = range(len(line), _OVERLAP_CHARS, _OVERLAP_CHARS - _PIECE_CHARS)
    return [line[max(0, end - _PIECE_CHARS) : end] for end in reversed(ends)]


def _compile(*patterns: str) -> list[re.Pattern[str]]:
    return [re.compile(pattern, re.IGNORECASE) for pattern in patterns]


# What the program needs in all.
_TOTALS = _compile(
    rf"(?:for the requested|enough space for) {_SIZE} (?:object )?heap",
    rf"\b(?:needs?|needed|requires?|required|minimum requirement of) {_ROUGHLY}{_SIZE}{_NOT_DISK}",
    rf"\b(?:(?:memory|RAM) (?:needed|required)|(?:needed|required) (?:memory|RAM))(?: is|[ :=])+{_ROUGHLY}{_SIZE}",
    rf"{_SIZE} (?:(?:of )?(?:memory|RAM) )?(?:is |are )?(?:needed|required){_NOT_DISK}",
    rf"(?:\brequested[ _]?(?:space|size)|-- req)[ :=]+{_SIZE}",
    rf"(?:at least --limitBAMsortRAM|--limitGenomeGenerateRAM not less than|-m parameter to at least) {_BYTES}",
    rf"you have enough RAM (?:of )?{_ROUGHLY}{_SIZE}",
)
# The one allocation that was refused.
_REQUESTS = _compile(
    rf"alloc\w*[a-z ]{{0,20}} \(?(?P<count>\d{{1,20}}) (?:x|of|\*) {_NUMBER} (?P<unit>bytes)",
    rf"alloc(?:ate|ating|ation)?:? (?:(?:enough |OS |the )?memory:? )?(?:of |for )?\(?{_ROUGHLY}{_SIZE}",
    rf"alloc\w* [a-z ]{{0,40}}(?:of|with) size:? {_SIZE}",
    rf"alloc\w* [a-z ]{{0,20}}\({_SIZE}(?:\)|,| requested)",
    rf"alloc\w*\b.{{0,30}}\b(?:request(?:ed)?|request of|request size|(?<!limit )(?<!max )size)[ :=]+{_SIZE}",
    rf"(?:failed to map|(?:failed to|cannot) reserve|request for) {_SIZE}",
    rf"{_SIZE} requested",
    rf"requested [\dx]{{3,60}} \({_SIZE}\) array",
    rf"\b(?:m|re|xm)alloc\({_BYTES}\)",
    rf"alloc of size {_BYTES} failed",
    rf"commit_memory\(\w+, {_BYTES},",
    rf"(?:failed allocation size:|memory requested|for requested buffer of size) {_BYTES}\.?$",
)
# R, SPAdes, bwa-mem2, IQ-TREE, MATLAB and Nextflow write GB and divide by 1024.
_COUNTS_IN_1024S = re.compile(
    r"(?:vector|memory block) of size|GB of free RAM|^Allocation of \S+ GB for|minimum requirement of|GB\) array|-- req"
)


def stated_bytes(line: str, neighbours: Sequence[str]) -> float | None:
    """Return the need that a shortage's line states or, failing that, the other lines of its message.

    A total outranks the one request that was refused, which may be a small last straw.
    """
    own = _first_size(_TOTALS, [line]) or _first_size(_REQUESTS, [line])
    total = _first_size(_TOTALS, neighbours)
    if own is not None:
        return max(own, total) if total and own > 0 else own
    return total or _first_size(_REQUESTS, [near for near in neighbours if "fail" in near.lower()])


def is_absurd(size_bytes: float, on_gpu: bool) -> bool:
    """Return whether no machine could grant the size."""
    return not 0 < size_bytes < (ABSURD_GPU_BYTES if on_gpu else ABSURD_BYTES)


def _first_size(patterns: list[re.Pattern[str]], lines: Sequence[str]) -> float | None:
    for line in lines:
        for match in filter(None, (pattern.search(line) for pattern in patterns)):
            unit = match["unit"].lower() or "b"
            size = float(match["number"].replace(",", "")) * int(match.groupdict().get("count", 1))
            if size or unit[0] == "b":  # "0.0 Gb" is a small size that was rounded, not a request for nothing.
                return size * float(_base(unit, line) ** "bkmgtpe".index(unit[0]))
    return None


def _base(unit: str, line: str) -> int:
    """Return 1024 where that is certain. Elsewhere GB may mean either, and 1000 keeps the result a lower bound."""
    by_custom = len(unit) == 1 or unit == "kb"
    return 1024 if unit[1:2] == "i" or by_custom or _COUNTS_IN_1024S.search(line) else 1000
