"""The earlier jobs that are most like a new one, and what they would have needed with its input."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence

from tpv_oom.learning.evidence import INPUT_PADDING_BYTES, UNKNOWN_INPUT, Evidence
from tpv_oom.learning.history import input_of

# One user's peaks are left out for the others if they are this many times larger than theirs.
_HEAVY_USER_FACTOR = 1.5


def configured_alike(jobs: Sequence[Evidence], configured_bytes: int, min_jobs: int) -> Sequence[Evidence]:
    """The site's rules may know what input size does not tell, such as the size of a reference genome."""
    same_or_unknown = (configured_bytes, 0)
    alike = [job for job in jobs if job.configured_bytes in same_or_unknown]
    return alike if len(alike) >= min_jobs else jobs


def nearest(by_input: Sequence[Evidence], input_bytes: int, count: int) -> Sequence[Evidence]:
    """Nearest by ratio, in order of input size; among equal inputs, the latest."""
    place = bisect_right(by_input, input_bytes, key=input_of)
    low, high = max(0, place - count), min(place, len(by_input) - count)
    square = (input_bytes + INPUT_PADDING_BYTES) ** 2
    while low < high:
        start = (low + high) // 2
        first, beyond = by_input[start].input_bytes, by_input[start + count].input_bytes
        if (first + INPUT_PADDING_BYTES) * (beyond + INPUT_PADDING_BYTES) < square:
            low = start + 1
        else:
            high = start
    return by_input[low : low + count]


def needs_at(by_input: Sequence[Evidence], input_bytes: int, trend_scatter: float) -> list[float]:
    """Each job's need, moved along the trend to this input if that leaves under `trend_scatter` of the scatter."""
    needs: list[float] = [job.need_bytes for job in by_input]
    if input_bytes == UNKNOWN_INPUT:
        return needs
    # The median slope between each job of the lower half and its partner in the upper half shrugs off odd jobs.
    slopes = sorted(
        [
            (large.need_bytes - small.need_bytes) / (large.input_bytes - small.input_bytes)
            for small, large in zip(by_input, by_input[(len(by_input) + 1) // 2 :], strict=False)
            if large.input_bytes > small.input_bytes
        ]
    )
    if not slopes or (slope := slopes[len(slopes) // 2]) <= 0:
        return needs
    moved = [job.need_bytes + slope * (input_bytes - job.input_bytes) for job in by_input]
    return moved if _scatter(moved) < trend_scatter * _scatter(needs) else needs


def without_heavy_user(
    jobs: Sequence[Evidence], needs: Sequence[float], heavy: str | None, min_jobs: int
) -> list[Evidence]:
    """The other users' jobs, if they are enough and all needed far less; otherwise none."""
    others = [need for job, need in zip(jobs, needs, strict=True) if job.user != heavy]
    if len(others) < min_jobs or max(needs) <= _HEAVY_USER_FACTOR * max(others):
        return []
    return [job for job in jobs if job.user != heavy]


def _scatter(values: list[float]) -> float:
    """The sum of the distances from the median."""
    ordered, half = sorted(values), len(values) // 2
    return sum(ordered[-half:]) - sum(ordered[:half])
