"""What first requests cost. Memory use does not grow with the number of jobs."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from tpv_oom.learning.learner import Learner, Observation

SMALLEST_REQUEST_BYTES = 2**20
_BYTE_SECONDS_PER_GB_HOUR = 2**30 * 3600


@dataclass
class Score:
    """A failed attempt wastes all of its memory for the job's whole run time, and the next has twice as much."""

    jobs: int = 0
    first_attempt_failures: int = 0
    wasted_gb_hours: float = 0.0

    @property
    def first_attempt_failure_rate(self) -> float:
        return self.first_attempt_failures / self.jobs if self.jobs else 0.0

    def add(self, request_bytes: float, peak_bytes: float, runtime_s: float) -> None:
        first = last = max(request_bytes, SMALLEST_REQUEST_BYTES)
        while last < peak_bytes:
            last *= 2
        allocated = 2 * last - first  # The sum of the doubling series.
        self.jobs += 1
        self.first_attempt_failures += last > first
        self.wasted_gb_hours += (allocated - peak_bytes) * runtime_s / _BYTE_SECONDS_PER_GB_HOUR


@dataclass
class Trial:
    """What learning would have changed: feed it finished jobs, oldest first, and compare the three scores."""

    configured: Score = field(default_factory=Score)
    learned: Score = field(default_factory=Score)
    raised_only: Score = field(default_factory=Score)
    """Learning that never goes below the configured memory."""
    learner: Learner = field(default_factory=Learner)

    def add(self, job: Observation, configured_bytes: int | None) -> None:
        """Score a job on what was known before it, then learn from it.

        A job that succeeded without a recorded peak is scored only if it had failed first, as needing what was
        enough. Jobs of unknown need, run time or configured memory teach the learner but are not scored.
        """
        need = job.peak_bytes or (job.enough_bytes if job.failed_bytes else None)
        if need and configured_bytes and job.runtime_s is not None:
            need = max(need, (job.failed_bytes or 0) + 1)
            prediction = self.learner.predict(job.tool, job.input_bytes, configured_bytes, job.user)
            request = prediction.request_bytes if prediction else configured_bytes
            self.configured.add(configured_bytes, need, job.runtime_s)
            self.learned.add(request, need, job.runtime_s)
            self.raised_only.add(max(request, configured_bytes), need, job.runtime_s)
        self.learner.observe(replace(job, configured_bytes=configured_bytes or job.configured_bytes))
