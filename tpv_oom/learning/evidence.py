"""What one finished job proves about the memory that it needed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from tpv_oom.learning.jobs import Observation

NODE_PEAK_FACTOR = 3
"""A job that succeeded with less than its peak divided by this was measured together with its whole node."""
MIN_SHORTAGES = 3
KERNEL_SLACK = 1.001
"""The kernel's counters can pass a limit by a few pages."""
_AT_THE_LIMIT = 0.98
# A raised job that succeeds without a peak shows little. Counting it a little lets a raise lapse in the end.
_UNPROVEN_WEIGHT = 0.25


class Evidence(NamedTuple):
    """A size of 0 means that there is none."""

    need_bytes: int
    limit_bytes: int = 0
    """Set if the job may have needed less, so that no margin is added above this."""
    raise_bytes: int = 0
    """How far it justifies going above the configured memory. Peaks include page cache, so it must have run short."""
    has_peak: bool = False
    weight: float = 1
    peak_missed_the_tool: bool = False
    is_doubtful: bool = False
    """It may be a whole node's peak, so it raises nothing on its own."""


def weigh(job: Observation) -> Evidence:
    """Return what the job needed, from those of its sizes that can be believed."""
    peak, enough, failed, configured = (
        max(size or 0, 0) for size in (job.peak_bytes, job.enough_bytes, job.failed_bytes, job.configured_bytes)
    )
    if job.is_from_trace:
        if peak > configured * KERNEL_SLACK:
            # A trace shows no retries. A job that passed its request counts as retried with double.
            return Evidence(peak, 0, 2 * peak, has_peak=True, is_doubtful=peak > NODE_PEAK_FACTOR * configured)
        enough = configured
    if enough and peak > NODE_PEAK_FACTOR * enough:
        peak = 0
    if failed and not enough:
        return Evidence(need := max(failed, configured), need, failed)
    if failed and peak <= failed:
        return Evidence(enough, enough, enough, peak_missed_the_tool=0 < peak < enough / 4)
    if not peak:
        need = min(enough, configured or enough)
        return Evidence(need, need, weight=_UNPROVEN_WEIGHT if enough > need else 1)
    if peak > enough * KERNEL_SLACK:
        # The limit is unknown or not enforced. A site that enforced it would have retried with double.
        return Evidence(peak, 0, 2 * peak, has_peak=True, is_doubtful=not (enough or failed))
    limit = int(enough * KERNEL_SLACK) if peak >= enough * _AT_THE_LIMIT else 0
    return Evidence(peak, limit, enough if failed else 0, has_peak=True)


def shared_raise_bytes(shortages: Iterable[tuple[float, object]]) -> float:
    """Return the largest raise that three jobs of at least two users justify, from pairs of a raise and a user."""
    largest = sorted(shortages, key=lambda shortage: -shortage[0])
    if len(largest) < MIN_SHORTAGES:
        return 0
    return min(largest[MIN_SHORTAGES - 1][0], next((size for size, user in largest if user != largest[0][1]), 0))
