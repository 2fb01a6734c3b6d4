"""Size a job from the peaks of the jobs most like it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tpv_oom.learning.evidence import INPUT_PADDING_BYTES, UNKNOWN_INPUT, Evidence
from tpv_oom.learning.history import History
from tpv_oom.learning.neighbours import configured_alike, nearest, needs_at, without_heavy_user

_MIB = 2**20
# At most one neighbour in this many may be left to fail.
_LEFT_TO_FAIL = 16
# A few peaks can agree by chance, so their spread counts as this much wider, divided by their number.
_DOUBT = 0.05
# An input this many times larger than any neighbour's is beyond what they can tell.
_FAR_INPUT_FACTOR = 4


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
    by_input: Sequence[Evidence] = history.by_input
    if input_bytes != UNKNOWN_INPUT and len(by_input) >= tuning.min_jobs:
        if history.configured_memory_varies:
            by_input = configured_alike(by_input, configured_bytes, tuning.min_jobs)
        jobs = nearest(by_input, input_bytes, tuning.neighbours)
    else:
        input_bytes = UNKNOWN_INPUT
        sized = [job for job in history.recent if job.need_bytes]
        jobs = configured_alike(sized, configured_bytes, tuning.min_jobs)[-tuning.neighbours :]
    if sum([job.has_peak for job in jobs]) < tuning.min_jobs:
        return 0, 0
    needs = needs_at(jobs, input_bytes, tuning.trend_scatter)
    heavy = jobs[needs.index(max(needs))].user
    if heavy != user and (others := without_heavy_user(jobs, needs, heavy, tuning.min_jobs)):
        jobs, needs = others, needs_at(others, input_bytes, tuning.trend_scatter)

    ordered, count = sorted(needs), len(needs)
    cheapest = _cheapest(ordered)
    # A line that is followed down to a small input may pass below anything that the tool has ever run in.
    base = max(cheapest, min([job.need_bytes for job in jobs]))
    # If a peak passes the base by m with chance spread / (count * m), the cheapest margin has this form.
    spread = cheapest - ordered[count // 2] + base * _DOUBT / count
    request = within_limits(base + tuning.margin * math.sqrt(base * spread / count), base, jobs, needs)
    return math.ceil(_allow_for_novelty(request, jobs, input_bytes, configured_bytes)), count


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


def within_limits(request: float, base: float, jobs: Sequence[Evidence], needs: Sequence[float]) -> float:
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
