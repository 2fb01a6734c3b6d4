"""Score first requests, with each job knowing only the jobs that had ended when it was submitted."""

from __future__ import annotations

import heapq
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import count

from tpv_oom.learning.baselines import BASELINES, Baselines
from tpv_oom.learning.control import SMALLEST_REQUEST_BYTES, wasted_bytes
from tpv_oom.learning.jobs import Observation, to_bytes
from tpv_oom.learning.learner import Learner

SITE, LEARNER, RAISED_ONLY = "site", "learner", "raised_only"
TRACE_POLICIES = (SITE, *BASELINES, LEARNER)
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

    def add(self, request_bytes: float, need_bytes: float, runtime_s: float) -> None:
        self.jobs += 1
        self.first_attempt_failures += need_bytes > max(request_bytes, SMALLEST_REQUEST_BYTES)
        self.wasted_gb_hours += wasted_bytes(request_bytes, need_bytes) * runtime_s / _BYTE_SECONDS_PER_GB_HOUR


class Replay:
    """Feed it finished jobs, oldest first. A job with no time of submission ends before the next begins."""

    def __init__(self, learner: Learner, policies: tuple[str, ...] = TRACE_POLICIES) -> None:
        self.scores = {policy: Score() for policy in policies}
        self._learner = learner
        self._baselines: dict[str, Baselines] = defaultdict(Baselines)
        self._has_baselines = not self.scores.keys().isdisjoint(BASELINES)
        self._running: list[tuple[float, int, Observation, int | None]] = []
        self._numbers = count()

    @property
    def best_baseline(self) -> str:
        return min((SITE, *BASELINES), key=lambda policy: self.scores[policy].wasted_gb_hours)

    @property
    def waste_ratio(self) -> float | None:
        """The learner's waste over the best baseline's; None if that wasted nothing."""
        least = self.scores[self.best_baseline].wasted_gb_hours
        return self.scores[LEARNER].wasted_gb_hours / least if least else None

    def add(self, job: Observation, need_bytes: int | None) -> int:
        """Score a job by this need, and return the learner's first request. With no need, it is only learned from."""
        start = job.submission.submitted_at or 0
        while self._running and self._running[0][0] <= start:
            *_, ended, ended_need_bytes = heapq.heappop(self._running)
            self._learner.observe(ended)
            if self._has_baselines:
                self._baselines[ended.key].add(ended.input_bytes or 0, ended_need_bytes or 0)
        configured, learned = job.configured_bytes or 0, None
        if need_bytes is not None:
            advice = self._learner.predict(job.as_submitted())
            learned = to_bytes(advice.mem_gb) if advice else None
            requests = self._baselines[job.key].requests(job.input_bytes or 0) if self._has_baselines else {}
            requests |= {LEARNER: learned or configured, RAISED_ONLY: max(learned or 0, configured)}
            for policy, score in self.scores.items():
                score.add(requests.get(policy, configured), need_bytes, job.runtime_s or 0)
        end = start and start + (job.runtime_s or 0)
        heapq.heappush(self._running, (end, next(self._numbers), replace(job, learned_bytes=learned), need_bytes))
        return max(learned or configured, SMALLEST_REQUEST_BYTES)
