"""Read from a message how much memory was needed."""

from __future__ import annotations

import re
from collections.abc import Sequence

# Beyond nearly any single machine. Such requests come from an overflow, a corrupt file or a quadratic mistake.
ABSURD_BYTES = 16 * 1024**4
ABSURD_GPU_BYTES = 1024**4

_NUMBER = r"(?<![\w.,])(?P<number>-?(?:\d{1,3}(?:,\d{3}){1,8}(?!\d)|\d{1,30})(?:\.\d{0,12})?(?:e\+?\d{1,2})?)"
_SIZE = rf"{_NUMBER}[ -]?(?P<unit>bytes?|[kmgtpe]i?b(?:ytes)?|(?:kilo|mega|giga|tera)bytes|[kmgt]i|[bkmgt])\b"
_BYTES = rf"{_NUMBER}(?P<unit>)"
_ROUGHLY = r"(?:(?:at least|about|approx\w*\.?|around|roughly|an? additional|another|up to|an estimated) |~ ?){0,2}"
_NOT_DISK = r"(?! (?:of |on )?(?:free )?(?:disk|space|storage))"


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
