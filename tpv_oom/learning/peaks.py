"""Size a job from the peaks of the jobs most like it."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from tpv_oom.learning.evidence import INPUT_PADDING_BYTES, UNKNOWN_INPUT, Evidence
from tpv_oom.learning.history import History, input_of

_MIB = 2**20
# At most one neighbour in this many may be left to fail, which keeps failures near 5% at worst.
_LEFT_TO_FAIL = 16
# A few peaks can agree by chance, so their spread counts as this much wider, divided by their number.
_DOUBT = 0.05
# An input this many times larger than any neighbour's is beyond what they can tell.
_FAR_INPUT_FACTOR = 4
# One user's peaks are left out for the others if they are this many times larger than theirs.
_HEAVY_USER_FACTOR = 1.5
# A fixed size cannot adapt, so it takes more history, covers all but odd jobs and has a wider margin.
_FIXED_MIN_JOBS = 5
_FIXED_ODD_FACTOR = 2
_FIXED_MARGIN = 1.1


@dataclass(frozen=True, slots=True)
class Tuning:
    """One set of values serves all sites; benchmarks/replay_holdout.py varies them."""

    min_jobs: int = 3
    neighbours: int = 32
    margin: float = 0.7
    trend_scatter: float = 0.7
    """A trend with input size is followed only if it leaves at most this share of the scatter."""


def estimate(
    history: History, input_bytes: int, configured_bytes: int, user: str | None, tuning: Tuning
) -> tuple[int, int]:
    """A request, and the number of jobs behind it; (0, 0) if there are too few."""
    if history.recent_peaks < tuning.min_jobs:
        return 0, 0
    jobs, input_bytes = _neighbours(history, input_bytes, configured_bytes, tuning)
    if sum([job.has_peak for job in jobs]) < tuning.min_jobs:
        return 0, 0
    needs = _needs_at(jobs, input_bytes, tuning)
    heavy = jobs[needs.index(max(needs))].user
    if heavy != user and (others := _without_heavy_user(jobs, needs, heavy, tuning.min_jobs)):
        jobs, needs = others, _needs_at(others, input_bytes, tuning)

    ordered, count = sorted(needs), len(needs)
    cheapest = _cheapest(ordered)
    # A line that is followed down to a small input may pass below anything that the tool has ever run in.
    base = max(cheapest, min([job.need_bytes for job in jobs]))
    # If a peak passes the base by m with chance spread / (count * m), the cheapest margin has this form.
    spread = cheapest - ordered[count // 2] + base * _DOUBT / count
    request = _within_limits(base + tuning.margin * math.sqrt(base * spread / count), base, jobs, needs)
    return math.ceil(_allow_for_novelty(request, jobs, input_bytes, configured_bytes)), count


def fixed_size(jobs: Sequence[Evidence]) -> tuple[int, int]:
    """One size for every input and user, and the number of jobs behind it; (0, 0) if there are too few."""
    jobs = [job for job in jobs if job.need_bytes]
    if sum(job.has_peak for job in jobs) < _FIXED_MIN_JOBS:
        return 0, 0
    heavy = max(jobs, key=lambda job: job.need_bytes).user
    jobs = _without_heavy_user(jobs, [job.need_bytes for job in jobs], heavy, _FIXED_MIN_JOBS) or jobs
    needs = [job.need_bytes for job in jobs]
    usual = sorted(needs)[-1 - max(1, len(needs) // 20)]
    base = max(need for need in needs if need <= _FIXED_ODD_FACTOR * usual)
    return math.ceil(_within_limits(base * _FIXED_MARGIN, base, jobs, needs)), len(jobs)


def _neighbours(
    history: History, input_bytes: int, configured_bytes: int, tuning: Tuning
) -> tuple[Sequence[Evidence], int]:
    """The jobs nearest in input size, in that order; or the latest, and UNKNOWN_INPUT, if sizes are no guide."""
    by_input = history.by_input
    if input_bytes != UNKNOWN_INPUT and len(by_input) >= tuning.min_jobs:
        nearest = _nearest(by_input, input_bytes, tuning.neighbours)
        if _configured_otherwise(nearest, configured_bytes):
            nearest = _nearest(_configured_alike(by_input, configured_bytes, tuning), input_bytes, tuning.neighbours)
        return nearest, input_bytes
    latest = list(islice((job for job in reversed(history.recent) if job.need_bytes), tuning.neighbours))
    if _configured_otherwise(latest, configured_bytes):
        sized = [job for job in history.recent if job.need_bytes]
        return _configured_alike(sized, configured_bytes, tuning)[-tuning.neighbours :], UNKNOWN_INPUT
    return latest, UNKNOWN_INPUT


def _configured_otherwise(jobs: Sequence[Evidence], configured_bytes: int) -> bool:
    return not {job.configured_bytes for job in jobs} <= {0, configured_bytes}


def _configured_alike(jobs: Sequence[Evidence], configured_bytes: int, tuning: Tuning) -> Sequence[Evidence]:
    """The site's rules may know what input size does not tell, such as the size of a reference genome."""
    alike = [job for job in jobs if job.configured_bytes == configured_bytes]
    return alike if len(alike) >= tuning.min_jobs else jobs


def _nearest(by_input: Sequence[Evidence], input_bytes: int, count: int) -> Sequence[Evidence]:
    """Nearest by ratio; among equal inputs, the latest."""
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


def _needs_at(jobs: Sequence[Evidence], input_bytes: int, tuning: Tuning) -> list[float]:
    """What each job would have needed with this input."""
    needs = [float(job.need_bytes) for job in jobs]
    if input_bytes == UNKNOWN_INPUT:
        return needs
    # The median slope between each job of the lower half and its partner in the upper half shrugs off odd jobs.
    slopes = sorted(
        [
            (large.need_bytes - small.need_bytes) / (large.input_bytes - small.input_bytes)
            for small, large in zip(jobs, jobs[(len(jobs) + 1) // 2 :], strict=False)
            if large.input_bytes > small.input_bytes
        ]
    )
    if not slopes or (slope := slopes[len(slopes) // 2]) <= 0:
        return needs
    moved = [job.need_bytes + slope * (input_bytes - job.input_bytes) for job in jobs]
    return moved if _scatter(moved) < tuning.trend_scatter * _scatter(needs) else needs


def _scatter(values: list[float]) -> float:
    """The sum of the distances from the median."""
    ordered, half = sorted(values), len(values) // 2
    return sum(ordered[-half:]) - sum(ordered[:half])


def _without_heavy_user(
    jobs: Sequence[Evidence], needs: Sequence[float], heavy: str | None, min_jobs: int
) -> list[Evidence]:
    """The other users' jobs, if they are enough and all needed far less; otherwise none."""
    others = [need for job, need in zip(jobs, needs, strict=True) if job.user != heavy]
    if len(others) < min_jobs or max(needs) <= _HEAVY_USER_FACTOR * max(others):
        return []
    return [job for job in jobs if job.user != heavy]


def _cheapest(ordered: list[float]) -> float:
    """Of the largest needs, the request that would have cost the least, retries included (Tovar et al., 2018)."""
    best = best_cost = ordered[-1]
    for failing in range(1, len(ordered) // _LEFT_TO_FAIL + 1):
        request = ordered[-1 - failing]
        if request <= 0:
            break
        retries = sum([2 * 2 ** math.ceil(math.log2(need / request)) - 2 for need in ordered[-failing:]])
        cost = request * (1 + retries / len(ordered))
        if cost < best_cost:
            best, best_cost = request, cost
    return best


def _within_limits(request: float, base: float, jobs: Sequence[Evidence], needs: Sequence[float]) -> float:
    """Round up to a MiB, but not past an allocation that jobs filled: page cache would fill the margin too."""
    request = math.ceil(request / _MIB) * _MIB
    filled = [
        job.limit_bytes + need - job.need_bytes
        for job, need in zip(jobs, needs, strict=True)
        if job.limit_bytes and need >= base
    ]
    return min(request, max(base, *filled)) if filled else request


def _allow_for_novelty(request: float, jobs: Sequence[Evidence], input_bytes: int, configured_bytes: int) -> float:
    """Grow in proportion if the input or the configured memory is beyond the neighbours', up to that memory."""
    cautious = request
    if input_bytes != UNKNOWN_INPUT:
        beyond = input_bytes / (_FAR_INPUT_FACTOR * (jobs[-1].input_bytes + INPUT_PADDING_BYTES))
        if beyond > 1:
            cautious = max(request, beyond * max([job.need_bytes for job in jobs]))
    if jobs[-1].configured_bytes != configured_bytes and (most := max([job.configured_bytes for job in jobs])):
        cautious *= configured_bytes / most
    return max(request, min(cautious, configured_bytes))
