"""One size for a tool, whatever the input and the user. It cannot adapt, so it is more cautious than a prediction."""

from __future__ import annotations

from collections.abc import Sequence

from tpv_oom.learning import shortages
from tpv_oom.learning.evidence import Evidence
from tpv_oom.learning.neighbours import without_heavy_user
from tpv_oom.learning.peaks import within_limits

_MIN_PEAKS = 5
# A job is odd if it is among the largest twentieth and needed over twice as much as any below those.
_ODD_ONE_IN = 20
_ODD_FACTOR = 2
_MARGIN = 1.1


def fixed_size(jobs: Sequence[Evidence]) -> tuple[int, str]:
    """The size in bytes, or 0 if the jobs support none, and the reason."""
    one_user = len({job.user for job in jobs}) == 1
    whose = ", all of one user" if one_user and jobs[0].user is not None else ""
    if sum(job.has_peak for job in jobs) >= _MIN_PEAKS:
        size, count = _from_peaks([job for job in jobs if job.need_bytes])
        return size, f"the peaks of {count} jobs{whose}"
    size, count = _from_shortages(jobs, one_user)
    return size, f"{count} jobs ran out of memory with less{whose}" if size else "too few peaks or rescued jobs"


def _from_peaks(jobs: Sequence[Evidence]) -> tuple[int, int]:
    heavy = max(jobs, key=lambda job: job.need_bytes).user
    jobs = without_heavy_user(jobs, [job.need_bytes for job in jobs], heavy, _MIN_PEAKS) or jobs
    needs = [job.need_bytes for job in jobs]
    usual = sorted(needs)[-1 - max(1, len(needs) // _ODD_ONE_IN)]
    base = max(need for need in needs if need <= _ODD_FACTOR * usual)
    return int(within_limits(base * _MARGIN, base, jobs, needs)), len(jobs)


def _from_shortages(jobs: Sequence[Evidence], one_user: bool) -> tuple[int, int]:
    # A peak with no known allocation justifies only itself, and says nothing of running out.
    short = [job for job in jobs if job.raise_bytes and (job.limit_bytes or job.raise_bytes > job.need_bytes)]
    if one_user:
        allowed = shortages.own_raise_bytes(short, jobs[0].user, shortages.MIN_SHORTAGES)
    else:
        allowed = shortages.shared_raise_bytes(short)
    return shortages.common_need(jobs, allowed)
