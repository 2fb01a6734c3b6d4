"""How far jobs that ran short of memory justify going above the configured size."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence

from tpv_oom.learning.evidence import UNKNOWN_INPUT, Evidence, similar_inputs

MIN_SHORTAGES = 3
# Below this share of failures, retrying the few costs far less memory than raising all.
_MIN_SHARE = 0.2


def similar(jobs: Sequence[Evidence], input_bytes: int) -> list[Evidence]:
    smallest, largest = similar_inputs(input_bytes)
    return [job for job in jobs if smallest <= job.input_bytes <= largest or job.input_bytes == UNKNOWN_INPUT]


def shared_raise_bytes(shortages: Sequence[Evidence]) -> int:
    """The most that any user may be given: what three jobs, of at least two users, justify."""
    if len(shortages) < MIN_SHORTAGES:
        return 0
    sizes = [job.raise_bytes for job in shortages]
    neediest = shortages[sizes.index(max(sizes))].user
    others = [job.raise_bytes for job in shortages if job.user != neediest]
    return min(max(others, default=0), sorted(sizes)[-MIN_SHORTAGES])


def own_raise_bytes(shortages: Sequence[Evidence], user: str | None, jobs: int) -> int:
    """What this many of the user's own jobs justify."""
    sizes = sorted([job.raise_bytes for job in shortages if job.user == user])
    return sizes[-jobs] if len(sizes) >= jobs else 0


def common_need(jobs: Sequence[Evidence], at_most_bytes: int) -> tuple[int, int]:
    """The largest size that a good share of the jobs needed, and how many did; (0, 0) if there is none.

    A job that merely succeeded with that size or more counts neither way.
    """
    needed = sorted([job.raise_bytes for job in jobs if job.raise_bytes])
    fitted = sorted([job.raise_bytes or job.fitted_bytes for job in jobs])
    for size in sorted(set(needed), reverse=True):
        if size <= at_most_bytes:
            needing = len(needed) - bisect_left(needed, size)
            if needing >= _MIN_SHARE * (needing + bisect_left(fitted, size)):
                return size, needing
    return 0, 0
