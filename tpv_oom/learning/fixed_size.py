"""One size for a tool, whatever the job. It cannot adapt, so it is more cautious than a prediction."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from tpv_oom.learning.evidence import MIN_SHORTAGES, Evidence, shared_raise_bytes, weigh
from tpv_oom.learning.jobs import Observation

_KEPT_JOBS = 200
_KEPT_USERS = 20
_MIN_PEAKS = 5
# A job is odd if it is among the largest twentieth and needed over twice as much as any below those.
_ODD_ONE_IN = 20
_ODD_FACTOR = 2
_MARGIN = 1.1
# Without peaks, at least one job in this many must have needed a size.
_NEEDY_ONE_IN = 5


class _Kept(NamedTuple):
    evidence: Evidence
    user: str | None
    configured_bytes: int


class Summary:
    """One tool's jobs. Its memory does not grow with their number."""

    def __init__(self) -> None:
        self.jobs = self.memory_failures = self.min_peak_bytes = self.max_peak_bytes = 0
        self._recent: deque[_Kept] = deque(maxlen=_KEPT_JOBS)
        self._sample: list[_Kept] = []  # Of all jobs, so that one late batch does not decide.
        self._latest_of_users: dict[str | None, _Kept] = {}  # So that one user's flood does not hide the others.
        self._chance = random.Random(0)

    def add(self, job: Observation) -> None:
        evidence = weigh(job)
        self.jobs += 1
        self.memory_failures += bool(job.failed_bytes)
        if evidence.has_peak:
            self.min_peak_bytes = min(self.min_peak_bytes or evidence.need_bytes, evidence.need_bytes)
            self.max_peak_bytes = max(self.max_peak_bytes, evidence.need_bytes)
        if job.failed_bytes and not job.enough_bytes:
            evidence = evidence._replace(raise_bytes=0)  # No size is known to help.
        self._recent.append(kept := _Kept(evidence, job.user, job.configured_bytes or 0))
        if self.jobs <= _KEPT_JOBS:
            self._sample.append(kept)
        elif (place := self._chance.randrange(self.jobs)) < _KEPT_JOBS:
            self._sample[place] = kept
        if len(self._latest_of_users) < _KEPT_USERS or job.user in self._latest_of_users:
            self._latest_of_users[job.user] = kept

    def fixed_size(self) -> tuple[int, str]:
        """Return the size in bytes, or 0 if the jobs support none, and the reason."""
        return max(self._size_for(self._recent), self._size_for(self._sample))

    def _size_for(self, jobs: Sequence[_Kept]) -> tuple[int, str]:
        has_one_user = len(self._latest_of_users) == 1
        whose = ", all of one user" if has_one_user and jobs[0].user is not None else ""
        peaks = sum(job.evidence.has_peak for job in jobs)
        if peaks >= _MIN_PEAKS and not any(job.evidence.peak_missed_the_tool for job in jobs):
            size = _covering_bytes(jobs)
            neediest = max(jobs, key=lambda job: job.evidence.need_bytes).user
            if others := [job for job in (*jobs, *self._latest_of_users.values()) if job.user != neediest]:
                # One user may keep the size from being lowered, but may not raise it for the others.
                size = min(size, max(_covering_bytes(others), *(job.configured_bytes or size for job in others)))
            return size, f"the peaks of {peaks} jobs{whose}"
        short = [job for job in jobs if job.evidence.raise_bytes and not job.evidence.has_peak]
        sizes = sorted(job.evidence.raise_bytes for job in short)
        if len(sizes) < (needed := max(MIN_SHORTAGES, len(jobs) // _NEEDY_ONE_IN)):
            return 0, ""
        shared_bytes = int(shared_raise_bytes((job.evidence.raise_bytes, job.user) for job in short))
        size = sizes[-needed] if has_one_user else min(sizes[-needed], shared_bytes)
        return size, f"{sum(each >= size for each in sizes)} jobs ran out of memory with less{whose}"


def _covering_bytes(jobs: Sequence[_Kept]) -> int:
    """Return enough for all but odd jobs. A peak that filled its limit gets no margin: page cache would fill it too."""
    ordered = sorted(job.evidence for job in jobs)
    usual = ordered[max(0, len(ordered) - 1 - max(1, len(ordered) // _ODD_ONE_IN))].need_bytes
    largest = max(each for each in ordered if each.need_bytes <= _ODD_FACTOR * usual)
    return largest.limit_bytes or int(largest.need_bytes * _MARGIN)
