"""One size for a tool, whatever the input and the user. It cannot adapt, so it is more cautious than a prediction."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tpv_oom.learning import shortages
from tpv_oom.learning.evidence import Evidence
from tpv_oom.learning.history import History
from tpv_oom.learning.neighbours import without_heavy_user
from tpv_oom.learning.peaks import within_limits

_MIN_PEAKS = 5
# A job is odd if it is among the largest twentieth and needed over twice as much as any below those.
_ODD_ONE_IN = 20
_ODD_FACTOR = 2
_MARGIN = 1.1


def fixed_size(history: History) -> tuple[int, str]:
    """The size in bytes, or 0 if the history supports none, and the reason."""
    choices = (_size_for(_with_other_users(jobs, history.varied)) for jobs in (history.recent, history.sample))
    return max(choices, key=lambda choice: choice[0])


def _with_other_users(jobs: Sequence[Evidence], varied: Sequence[Evidence]) -> Sequence[Evidence]:
    [(busiest, count)] = Counter(job.user for job in jobs).most_common(1)
    if len(jobs) - count >= _MIN_PEAKS:
        return jobs
    present = set(map(id, jobs))
    return [*jobs, *(job for job in varied if job.user != busiest and id(job) not in present)]


def _size_for(jobs: Sequence[Evidence]) -> tuple[int, str]:
    one_user = len({job.user for job in jobs}) == 1
    whose = ", all of one user" if one_user and jobs[0].user is not None else ""
    if sum(job.has_peak for job in jobs) >= _MIN_PEAKS:
        size, count = _from_peaks([job for job in jobs if job.need_bytes])
        return size, f"the peaks of {count} jobs{whose}"
    size, count = _from_shortages(jobs, one_user)
    return size, f"{count} jobs ran out of memory with less{whose}" if size else "too few peaks or rescued jobs"


def _from_peaks(jobs: Sequence[Evidence]) -> tuple[int, int]:
    heavy = max(jobs, key=lambda job: job.need_bytes).user
    others = without_heavy_user(jobs, [job.need_bytes for job in jobs], heavy, _MIN_PEAKS)
    if not others:
        return _covering_bytes(jobs), len(jobs)
    # One user may not raise the size for the others, but may keep it from being lowered.
    kept_bytes = min(_covering_bytes(jobs), max(job.configured_bytes for job in others))
    return max((_covering_bytes(others), len(others)), (kept_bytes, len(jobs)))


def _covering_bytes(jobs: Sequence[Evidence]) -> int:
    """Enough for all but odd jobs."""
    needs = [job.need_bytes for job in jobs]
    usual = sorted(needs)[-1 - max(1, len(needs) // _ODD_ONE_IN)]
    base = max(need for need in needs if need <= _ODD_FACTOR * usual)
    return int(within_limits(base * _MARGIN, base, jobs, needs))


def _from_shortages(jobs: Sequence[Evidence], one_user: bool) -> tuple[int, int]:
    # A peak with no known allocation justifies only itself, and says nothing of running out.
    short = [job for job in jobs if job.raise_bytes and (job.limit_bytes or job.raise_bytes > job.need_bytes)]
    if one_user:
        allowed = shortages.own_raise_bytes(short, jobs[0].user, shortages.MIN_SHORTAGES)
    else:
        allowed = shortages.shared_raise_bytes(short)
    return shortages.common_need(jobs, allowed)
