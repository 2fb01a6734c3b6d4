"""What is remembered of one tool.

One thread writes while others read, with no lock: readers take each tuple once, and the writer replaces it whole.
"""

from __future__ import annotations

import random
from bisect import bisect_left, bisect_right
from operator import attrgetter

from tpv_oom.learning.evidence import UNKNOWN_INPUT, Evidence, Observation
from tpv_oom.learning.rescues import Rescues

RECENT_JOBS = 200
_SAMPLED_JOBS = 100
_VARIED_JOBS = 12

input_of = attrgetter("input_bytes")


class History:
    __slots__ = (
        "_configured_streak",
        "by_input",
        "jobs",
        "max_peak_bytes",
        "memory_failures",
        "min_peak_bytes",
        "recent",
        "recent_peaks",
        "rescues",
        "sample",
        "shortages",
        "varied",
    )

    def __init__(self) -> None:
        self.recent: tuple[Evidence, ...] = ()
        """Oldest first."""
        self.by_input: tuple[Evidence, ...] = ()
        """The recent jobs that have a need and an input size, by that size and then by age."""
        self.shortages: tuple[Evidence, ...] = ()
        """The recent jobs that justify a raise."""
        self.sample: tuple[Evidence, ...] = ()
        """An even sample of all jobs, so that one large batch does not decide a fixed size."""
        self.varied: tuple[Evidence, ...] = ()
        """A few jobs of as many users as possible, so that one user's flood does not erase the others."""
        self.rescues = Rescues()
        self.recent_peaks = 0
        self.jobs = 0
        self.memory_failures = 0
        self.min_peak_bytes: int | None = None
        self.max_peak_bytes: int | None = None
        self._configured_streak = 0

    @property
    def configured_memory_varies(self) -> bool:
        """Among the recent jobs. Most tools have one size, and mapping then need not look at each job's."""
        return self._configured_streak < len(self.recent)

    def add(self, observation: Observation, job: Evidence, chance: random.Random) -> None:
        self._count(observation, job)
        self._slide_window(job)
        self.rescues.update(job, observation.failed_bytes or 0)
        self.varied = _most_varied([*self.varied, job])
        if self.jobs <= _SAMPLED_JOBS:
            self.sample += (job,)
        elif (place := int(chance.random() * self.jobs)) < _SAMPLED_JOBS:
            self.sample = (*self.sample[:place], job, *self.sample[place + 1 :])

    def _count(self, observation: Observation, job: Evidence) -> None:
        self.jobs += 1
        as_before = self.recent and self.recent[-1].configured_bytes == job.configured_bytes
        self._configured_streak = self._configured_streak + 1 if as_before else 1
        self.memory_failures += (observation.failed_bytes or 0) > 0
        if job.has_peak and (peak := observation.peak_bytes):
            self.max_peak_bytes = max(peak, self.max_peak_bytes or peak)
            self.min_peak_bytes = min(peak, self.min_peak_bytes or peak)

    def _slide_window(self, job: Evidence) -> None:
        recent, by_input, shortages, peaks = self.recent, list(self.by_input), self.shortages, self.recent_peaks
        if len(recent) == RECENT_JOBS:
            oldest, recent = recent[0], recent[1:]
            peaks -= oldest.has_peak
            if _is_placed(oldest):
                del by_input[bisect_left(by_input, oldest.input_bytes, key=input_of)]
            if oldest.raise_bytes:
                shortages = shortages[1:]
        if _is_placed(job):
            by_input.insert(bisect_right(by_input, job.input_bytes, key=input_of), job)
        self.shortages = (*shortages, job) if job.raise_bytes else shortages
        self.recent = (*recent, job)
        self.by_input = tuple(by_input)
        self.recent_peaks = peaks + job.has_peak


def _most_varied(jobs: list[Evidence]) -> tuple[Evidence, ...]:
    if len(jobs) > _VARIED_JOBS:
        users = [job.user for job in jobs]
        del jobs[users.index(max(dict.fromkeys(users), key=users.count))]
    return tuple(jobs)


def _is_placed(job: Evidence) -> bool:
    return job.need_bytes > 0 and job.input_bytes != UNKNOWN_INPUT
