"""What one finished job proves about the memory that it needed."""

from __future__ import annotations

import sys
from dataclasses import dataclass

UNKNOWN_INPUT = -1
NEVER_BYTES = 2**80
_AT_THE_LIMIT = 0.98
# The kernel's counters can pass a limit by a few pages.
_OVER_THE_LIMIT = 1.001
# Added to both sides when inputs are compared, so that tiny ones count as similar.
INPUT_PADDING_BYTES = 1024
_SIMILAR_INPUT_FACTOR = 2


@dataclass(frozen=True, slots=True)
class Observation:
    """One finished job."""

    tool: str
    input_bytes: int | None = None
    peak_bytes: int | None = None
    enough_bytes: int | None = None
    """The allocation with which it succeeded; None if that is unknown, or if it never succeeded."""
    failed_bytes: int | None = None
    """The largest allocation at which it ran out of memory."""
    runtime_s: float | None = None
    user: str | None = None
    """All jobs without a user count as one user's."""
    configured_bytes: int | None = None
    """What the site's rules gave it, before any learning or retry."""


# Slots are read faster than a named tuple's fields, and each prediction reads hundreds.
@dataclass(frozen=True, slots=True)
class Evidence:
    """A job as the learner remembers it. A size of 0 means that there is none."""

    input_bytes: int
    need_bytes: int
    """The peak; failing that, the size that rescued the job, or twice the size that did not."""
    limit_bytes: int
    """Set when the need is only an upper bound, so that no margin may take a request above this."""
    fitted_bytes: int
    """The smallest size known to be enough; NEVER_BYTES if none was."""
    raise_bytes: int
    """How far this job justifies going above the configured memory. Set only if it ran short."""
    configured_bytes: int
    has_peak: bool
    user: str | None


def weigh(job: Observation) -> Evidence:
    peak, enough, failed = _size(job.peak_bytes), _size(job.enough_bytes), _size(job.failed_bytes)
    if failed and not enough and peak <= failed * _OVER_THE_LIMIT:
        # No size is known to help, so this can undo a lowering but not justify a raise.
        need, limit, fitted, justified = 2 * failed, 2 * failed, NEVER_BYTES, 0
    elif not peak and not failed:
        need, limit, fitted, justified = 0, 0, enough, 0
    elif not enough:
        # Its allocation may have been the peak itself, so a margin on the raise could ratchet.
        need, limit, fitted, justified = peak, 0, peak, peak
    elif peak <= failed:
        # The peak is missing, or missed what killed the earlier attempt.
        need = limit = fitted = justified = enough
    elif peak > enough * _OVER_THE_LIMIT:
        # The site does not enforce its limits; one that did would have retried with double.
        need, limit, fitted, justified = peak, 0, peak, 2 * peak
    else:
        need = fitted = min(peak, enough)
        limit = enough if peak >= enough * _AT_THE_LIMIT else 0
        justified = enough if failed else 0
    user = None if job.user is None else sys.intern(job.user)
    return Evidence(
        known_input(job.input_bytes), need, limit, fitted, justified, _size(job.configured_bytes), peak > 0, user
    )


def known_input(input_bytes: int | None) -> int:
    return UNKNOWN_INPUT if input_bytes is None or input_bytes < 0 else input_bytes


def similar_inputs(input_bytes: int) -> tuple[int, int]:
    """The smallest and largest input that is like this one. An unknown input is like any other."""
    if input_bytes == UNKNOWN_INPUT:
        return 0, NEVER_BYTES
    padded = input_bytes + INPUT_PADDING_BYTES
    return padded // _SIMILAR_INPUT_FACTOR - INPUT_PADDING_BYTES, padded * _SIMILAR_INPUT_FACTOR - INPUT_PADDING_BYTES


def _size(size_bytes: int | None) -> int:
    return int(size_bytes) if size_bytes and size_bytes > 0 else 0
