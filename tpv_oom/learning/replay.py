"""Score the learner and the baselines on a trace, showing each job only the jobs before it."""

from __future__ import annotations

from collections import Counter

from tpv_oom.learning.baselines import BASELINES, MIN_JOBS, Baseline
from tpv_oom.learning.learner import Learner, Observation
from tpv_oom.learning.scoring import SMALLEST_REQUEST_BYTES, Score
from tpv_oom.learning.trace import TraceRow

SITE = "site"
LEARNER = "learner"


class Replay:
    """Feed it a trace's rows in order. For the scores, an empty cell is 0."""

    def __init__(self, learner: Learner | None = None) -> None:
        self.scores = {policy: Score() for policy in (SITE, *BASELINES, LEARNER)}
        self.incomplete_jobs = 0
        """Jobs without a peak, a run time or a request."""
        self._learner = learner or Learner()
        self._baselines: dict[tuple[str, str], dict[str, Baseline]] = {}
        self._seen: Counter[tuple[str, str]] = Counter()

    @property
    def best_baseline(self) -> str:
        return min((SITE, *BASELINES), key=lambda policy: self.scores[policy].wasted_gb_hours)

    @property
    def waste_ratio(self) -> float | None:
        """The learner's waste over the best baseline's; None if that wasted nothing."""
        least = self.scores[self.best_baseline].wasted_gb_hours
        return self.scores[LEARNER].wasted_gb_hours / least if least else None

    def add(self, row: TraceRow) -> int:
        """Score one job, and return the learner's first request for it."""
        requests = self._ask_baselines(row)
        requests[LEARNER] = learned = self._ask_learner(row)
        for policy, request in requests.items():
            self.scores[policy].add(request, row.peak_bytes or 0, row.runtime_s or 0)
        self.incomplete_jobs += None in (row.peak_bytes, row.runtime_s, row.requested_bytes)
        return learned

    def _ask_learner(self, row: TraceRow) -> int:
        tool, requested = f"{row.workflow}\0{row.tool}", row.requested_bytes or 0
        prediction = self._learner.predict(tool, row.input_bytes, requested)
        # The peak was measured within the site's request, so that is the limit which the page cache may have filled.
        self._learner.observe(
            Observation(tool, row.input_bytes, row.peak_bytes, enough_bytes=requested, configured_bytes=requested)
        )
        return max(prediction.request_bytes if prediction else requested, SMALLEST_REQUEST_BYTES)

    def _ask_baselines(self, row: TraceRow) -> dict[str, float]:
        tool, size, requested = (row.workflow, row.tool), row.input_bytes or 0, row.requested_bytes or 0
        if tool not in self._baselines:
            self._baselines[tool] = {policy: make() for policy, make in BASELINES.items()}
        ready = self._seen[tool] >= MIN_JOBS
        self._seen[tool] += 1
        requests: dict[str, float] = {SITE: requested}
        for policy, baseline in self._baselines[tool].items():
            requests[policy] = baseline.request_bytes(size) if ready else requested
            baseline.add(size, row.peak_bytes or 0)
        return requests
