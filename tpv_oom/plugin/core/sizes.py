"""Memory sizes. As in TPV, a GB is 1024 MB of 1024 KB."""

import math
import re
from dataclasses import dataclass

from tpv_oom.plugin.core.errors import InputError

BYTES_PER_GB = 1024**3

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:(%)|([kmgtp])i?b?)?", re.IGNORECASE)
_GB_PER_UNIT = {"k": 1024.0**-2, "m": 1024.0**-1, "g": 1.0, "t": 1024.0, "p": 1024.0**2}


@dataclass(frozen=True)
class Ceiling:
    """A rule's `max_mem`: GB, or a percentage of the most that the job's destinations accept."""

    amount: float
    is_percentage: bool = False

    def __str__(self) -> str:
        return format_number(self.amount) + ("%" if self.is_percentage else " GB")


def parse_ceiling(value: object) -> Ceiling:
    match = _SIZE.fullmatch(str(value).strip())
    if not match or not 0 < float(match[1]) < math.inf:
        raise InputError(f"max_mem: {value!r} is not a size.", 'Write GB as in 512, a size as in "1.5TB", or "50%".')
    amount = float(match[1])
    if not match[2]:
        return Ceiling(amount * _GB_PER_UNIT[(match[3] or "g").lower()])
    if amount > 100:
        raise InputError(f"max_mem: {value!r} is more than any destination accepts.", "Write 100% or less.")
    return Ceiling(amount, is_percentage=True)


def as_number(value: object) -> float | None:
    """Return a finite number from a number or its text, or else None."""
    if isinstance(value, bool) or not isinstance(value, (int, float, str)):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return int_if_whole(number) if math.isfinite(number) else None


def int_if_whole(number: float) -> float:
    """Return a whole number as an int, so that `-Xmx{mem}G` gives 16 and not 16.0."""
    return int(number) if float(number).is_integer() else number


def denoised(number: float) -> float:
    """Return the number without floating point's noise: 11.4 for 3 * 3.8."""
    return int_if_whole(float(f"{number:.12g}"))


def format_number(number: float) -> str:
    return f"{number:.6f}".rstrip("0").rstrip(".")


def exceeds(size_gb: float, other_gb: float) -> bool:
    """Return whether the first size is larger by more than floating point's noise."""
    return size_gb > other_gb * (1 + 1e-9)


def format_gb(*sizes_gb: float) -> str:
    """Return sizes for people to read, as in `5, 7.81 GB`."""
    return ", ".join(format_number(round(size_gb, 2 if size_gb >= 1 else 4) or size_gb) for size_gb in sizes_gb) + " GB"
