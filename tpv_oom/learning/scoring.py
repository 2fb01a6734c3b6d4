"""What first requests would have cost, if each job knew only the jobs that had ended when it was submitted."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count

from tpv_oom.learning.control import SMALLEST_REQUEST_BYTES, wasted_bytes
from tpv_oom.learning.evidence import weigh
from tpv_oom.learning.jobs import Observation
from tpv_oom.learning.learner import Learner

_BYTE_SECONDS_PER_GB_HOUR = 2**30 * 3600


@dataclass
class Score:
    """Every attempt is charged for the job's whole run time."""

    jobs: int = 0
    first_attempt_failures: int = 0
    wasted_gb_hours: float = 0.0

    @property
    def first_attempt_failure_rate(self) -> float:
        return self.first_attempt_failures / self.jobs if self.jobs else 0.0

    def add(self, request_bytes: float, peak_bytes: float, runtime_s: float) -> None:
        self.jobs += 1
        self.first_attempt_failures += peak_bytes > max(request_bytes, SMALLEST_REQUEST_BYTES)
        self.wasted_gb_hours += wasted_bytes(request_bytes, peak_bytes) * runtime_s / _BYTE_SECONDS_PER_GB_HOUR


class RunningJobs:
    """Jobs that have not ended yet. One with no time of submission ends before the next begins."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Observation]] = []
        self._numbers = count()

    def add(self, job: Observation) -> None:
        start = job.submission.submitted_at
        heapq.heappush(self._heap, (start + (job.runtime_s or 0) if start else 0, next(self._numbers), job))

    def ended_before(self, job: Observation) -> Iterator[Observation]:
        while self._heap and self._heap[0][0] <= (job.submission.submitted_at or 0):
            yield heapq.heappop(self._heap)[2]


def learned_request(learner: Learner, job: Observation) -> int | None:
    """Return the learner's request for a finished job, without showing it the outcome."""
    prediction = learner.predict(
        Observation(
            job.tool, job.input_bytes, user=job.user, configured_bytes=job.configured_bytes, submission=job.submission
        )
    )
    return prediction.request_bytes if prediction else None


@dataclass
class Trial:
    """What learning would have changed on a site. Feed it finished jobs, oldest first, and compare the scores."""

    learner: Learner
    configured: Score = field(default_factory=Score)
    learned: Score = field(default_factory=Score)
    raised_only: Score = field(default_factory=Score)
    """Learning that never goes below the configured memory."""
    _running: RunningJobs = field(default_factory=RunningJobs)

    def add(self, job: Observation) -> None:
        """Score a job if it has a configured size, a run time, and a peak or a rescue. Learn from it in any case."""
        for ended in self._running.ended_before(job):
            self.learner.observe(ended)
        evidence, configured, learned = weigh(job), job.configured_bytes, None
        if (evidence.has_peak or job.failed_bytes) and configured and job.runtime_s is not None:
            learned = learned_request(self.learner, job)
            self.configured.add(configured, evidence.need_bytes, job.runtime_s)
            self.learned.add(learned or configured, evidence.need_bytes, job.runtime_s)
            self.raised_only.add(max(learned or 0, configured), evidence.need_bytes, job.runtime_s)
        self._running.add(replace(job, learned_bytes=learned))
