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
    """How far it justifies going above the configured memory. Only a job that ran out of memory does."""
    floor_bytes: int = 0
    """Its measurement was too low, so similar jobs are not lowered below this."""
    weight: float = 1
    is_measured: bool = False
    """`need_bytes` is its recorded need or its peak."""
    is_exact: bool = False
    """`need_bytes` is its recorded need."""
    is_upper_bound: bool = False
    """It never ran short and has no recorded need, so it may have needed far less."""
    missed_the_tool: bool = False
    """The measurement is far below a size that failed, as when the tool runs outside the measured cgroup."""
    is_doubtful: bool = False
    """It may be a whole node's peak, so it raises nothing on its own."""


def weigh(job: Observation) -> Evidence:
    """Return what the job needed, from those of its sizes that can be believed."""
    used, enough, failed, configured = (
        max(size or 0, 0) for size in (job.used_bytes, job.enough_bytes, job.failed_bytes, job.configured_bytes)
    )
    is_exact = bool(job.need_bytes)
    measured = Evidence(used, is_measured=True, is_exact=is_exact, is_upper_bound=not (is_exact or failed))
    if job.is_from_trace:
        if used > configured * KERNEL_SLACK:
            # A trace shows no retries. A job that passed its request counts as retried with double.
            is_doubtful = not is_exact and used > NODE_PEAK_FACTOR * configured
            return measured._replace(raise_bytes=2 * used, is_doubtful=is_doubtful)
        enough = configured
    if failed and not enough:
        return Evidence(need := max(failed, configured), need, failed)

    most, rescued_by = max(enough, configured), enough if failed else 0
    if not is_exact and enough and used > NODE_PEAK_FACTOR * most:
        used = 0
    if job.thrashed and enough:
        return Evidence(need := min(2 * enough, most), need, rescued_by, floor_bytes=need)
    if is_exact and failed / 2 < used <= failed:
        return Evidence(need := min(2 * failed, enough), need, rescued_by, floor_bytes=need)
    if failed and used <= failed:
        return Evidence(enough, enough, rescued_by, missed_the_tool=0 < used < enough / 4)
    if not used:
        need = min(enough, configured or enough)
        return Evidence(need, need, weight=_UNPROVEN_WEIGHT if enough > need else 1, is_upper_bound=True)
    if enough and used > most * KERNEL_SLACK:
        used = most  # The limit is loose or absent. The job succeeded, so this was no shortage.
    limit = int(enough * KERNEL_SLACK) if used >= enough * _AT_THE_LIMIT else 0
    return measured._replace(need_bytes=used, limit_bytes=limit, raise_bytes=rescued_by)


def shared_raise_bytes(shortages: Iterable[tuple[float, object]]) -> float:
    """Return the largest raise that three jobs of at least two users justify, from pairs of a raise and a user."""
    largest = sorted(shortages, key=lambda shortage: -shortage[0])
    if len(largest) < MIN_SHORTAGES:
        return 0
    return min(largest[MIN_SHORTAGES - 1][0], next((size for size, user in largest if user != largest[0][1]), 0))
