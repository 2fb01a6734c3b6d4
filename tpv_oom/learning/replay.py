"""Score the learner and the baselines on a trace."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from tpv_oom.learning.baselines import BASELINES, Baselines
from tpv_oom.learning.control import SMALLEST_REQUEST_BYTES
from tpv_oom.learning.evidence import NODE_PEAK_FACTOR
from tpv_oom.learning.jobs import Observation
from tpv_oom.learning.learner import Learner
from tpv_oom.learning.scoring import RunningJobs, Score, learned_request

SITE = "site"
LEARNER = "learner"


class Replay:
    """The learner beside the baselines. Feed it a trace's jobs in order. For the scores, an empty cell is 0."""

    def __init__(self, learner: Learner) -> None:
        self.scores = {policy: Score() for policy in (SITE, *BASELINES, LEARNER)}
        self.incomplete_jobs = 0
        """Jobs without a peak, a run time or a request."""
        self._learner = learner
        self._running = RunningJobs()
        self._baselines: dict[str, Baselines] = defaultdict(Baselines)

    @property
    def best_baseline(self) -> str:
        return min((SITE, *BASELINES), key=lambda policy: self.scores[policy].wasted_gb_hours)

    @property
    def waste_ratio(self) -> float | None:
        """The learner's waste over the best baseline's; None if that wasted nothing."""
        least = self.scores[self.best_baseline].wasted_gb_hours
        return self.scores[LEARNER].wasted_gb_hours / least if least else None

    def add(self, job: Observation) -> int:
        """Score one job, and return the learner's first request for it."""
        for ended in self._running.ended_before(job):
            self._learner.observe(ended)
            self._baselines[ended.tool].add(ended.input_bytes or 0, ended.peak_bytes or 0)
        configured, learned = job.configured_bytes or 0, learned_request(self._learner, job)
        requests = {**self._baselines[job.tool].requests(job.input_bytes or 0), LEARNER: learned or configured}
        for policy, score in self.scores.items():
            score.add(requests.get(policy, configured), job.peak_bytes or 0, job.runtime_s or 0)
        self.incomplete_jobs += None in (job.peak_bytes, job.runtime_s, job.configured_bytes)
        # A trace tells only the first request. A peak far above it is a node's, or that of a retry of unknown size.
        enough = configured if (job.peak_bytes or 0) <= NODE_PEAK_FACTOR * configured else None
        self._running.add(replace(job, enough_bytes=enough, learned_bytes=learned))
        return max(learned or configured, SMALLEST_REQUEST_BYTES)
