"""Read the size of a failed request from its message."""

from __future__ import annotations

import re

GIB = 1024**3
# Beyond nearly any single machine. Such requests come from an overflow, a corrupt file or a quadratic mistake.
ABSURD_BYTES = 16 * 1024**4
ABSURD_GPU_BYTES = 1024**4

_NUMBER = r"(?<![\w.,])(?P<number>-?(?:\d{1,3}(?:,\d{3}){1,8}(?!\d)|\d{1,30})(?:\.\d{0,12})?(?:e\+?\d{1,2})?)"
_UNIT = r" ?(?P<unit>bytes?|[kmgtpe]i?b(?:ytes)?|(?:kilo|mega|giga|tera)bytes|[bkmgt])\b"
_ROUGHLY = r"(?:(?:at least|about|approx\w*\.?|around|roughly|an? additional|another|up to) |~ ?){0,2}"
_REQUESTS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"alloc(?:ate|ating|ation)?:? (?:(?:enough |OS |the )?memory:? )?(?:of |for )?\(?{_NUMBER}{_UNIT}",
        rf"alloc\w* [a-z ]{{0,40}}(?:of|with) size:? {_NUMBER}{_UNIT}",
        rf"alloc\w* [a-z ]{{0,20}}\({_NUMBER} (?P<unit>bytes)",
        rf"alloc\w*\b.{{0,30}}\b(?:request(?:ed)?|request of|request size|size)[ :=]+{_NUMBER}{_UNIT}",
        rf"failed to (?:map|reserve) {_NUMBER}{_UNIT}",
        rf"request for {_NUMBER}{_UNIT}",
        rf"\b(?:m|re|xm)alloc\({_NUMBER}(?P<unit>)\)",
        rf"alloc of size {_NUMBER}(?P<unit>) failed",
    )
]
_REQUIREMENTS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"\b(?:needs?|requires?) {_ROUGHLY}{_NUMBER}{_UNIT}(?! (?:of )?(?:free )?(?:disk|space|storage))",
        rf"\b(?:memory|RAM) (?:needed|required)[ :=]+{_NUMBER}{_UNIT}",
        rf"{_NUMBER}{_UNIT} (?:(?:of )?(?:memory|RAM) )?(?:is )?(?:needed|required)(?! on disk)",
        rf"\brequested[ _]?(?:space|size)[ :=]+{_NUMBER}{_UNIT}",
        rf"(?:at least --limitBAMsortRAM|--limitGenomeGenerateRAM not less than) {_NUMBER}(?P<unit>)",
    )
]
_R_MESSAGE = re.compile(r"(?:vector|memory block) of size")


def requested_bytes(line: str) -> float | None:
    """The size of the one allocation that the line says has failed."""
    return _first_size(_REQUESTS, line)


def required_bytes(line: str) -> float | None:
    """The total that a tool says it needs."""
    return _first_size(_REQUIREMENTS, line)


def is_absurd(size_bytes: float, on_gpu: bool) -> bool:
    return not 0 < size_bytes < (ABSURD_GPU_BYTES if on_gpu else ABSURD_BYTES)


def _first_size(patterns: list[re.Pattern[str]], line: str) -> float | None:
    for pattern in patterns:
        if match := pattern.search(line):
            unit = match["unit"].lower() or "b"
            # "GB" may mean either; the smaller reading keeps the result a lower bound. R's "Gb" is known to be binary.
            base = 1024 if unit[1:3] == "ib" or _R_MESSAGE.search(line) else 1000
            size = float(match["number"].replace(",", "")) * float(base ** "bkmgtpe".index(unit[0]))
            if size or unit[0] == "b":  # "0.0 Gb" is a small size that was rounded, not a request for nothing.
                return size
    return None
