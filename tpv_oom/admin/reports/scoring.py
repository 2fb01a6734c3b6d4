"""Score first requests, with each job knowing only the jobs that had ended when it was submitted."""

import bisect
import heapq
import math
from collections import defaultdict
from dataclasses import dataclass, replace

from tpv_oom.plugin.learning.learner import Learner
from tpv_oom.plugin.learning.observations import Observation, to_bytes
from tpv_oom.plugin.learning.tool_model import SMALLEST_REQUEST_BYTES, wasted_bytes

SITE, LEARNER, RAISED_ONLY = "site", "learner", "raised_only"
BASELINES = ("percentile", "maximum", "regression")
TRACE_POLICIES = (SITE, *BASELINES, LEARNER)
_MIN_JOBS = 5
_BYTE_SECONDS_PER_GB_HOUR = 2**30 * 3600


@dataclass
class Score:
    """One policy's failures and waste. Every attempt is charged for the job's whole run time."""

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


class Baselines:
    """The known methods that the learner is compared with, for one tool."""

    def __init__(self) -> None:
        self._peaks: list[int] = []
        # The sums are integers, as floats would lose most digits of the differences between them.
        self._x = self._y = self._xx = self._xy = self._yy = 0

    def add(self, input_bytes: int, peak_bytes: int) -> None:
        bisect.insort(self._peaks, peak_bytes)
        self._x += input_bytes
        self._y += peak_bytes
        self._xx += input_bytes * input_bytes
        self._xy += input_bytes * peak_bytes
        self._yy += peak_bytes * peak_bytes

    def requests(self, input_bytes: int) -> dict[str, float]:
        """Return each method's request in bytes, or nothing while there are too few jobs."""
        if len(peaks := self._peaks) < _MIN_JOBS:
            return {}
        place, twentieths = divmod(19 * (len(peaks) - 1), 20)
        percentile = (20 * peaks[place] + (peaks[place + 1] - peaks[place]) * twentieths) / 20
        return dict(zip(BASELINES, (percentile, peaks[-1] * 1.1, self._regression(input_bytes)), strict=True))

    def _regression(self, input_bytes: int) -> float:
        """Return a least-squares line on input size, plus the residuals' standard deviation (Witt et al., 2019)."""
        count = len(self._peaks)
        xx = count * self._xx - self._x**2 or 1  # With one input size, xy is 0 too and the line is flat.
        xy = count * self._xy - self._x * self._y
        yy = count * self._yy - self._y**2
        on_line = (self._y * xx + xy * (count * input_bytes - self._x)) / (count * xx)
        variance = (yy * xx - xy**2) / (xx * count * (count - 1))
        return max(on_line + math.sqrt(variance), self._peaks[0])


class Replay:
    """Scores finished jobs, oldest first. A job with no time of submission ends before the next begins."""

    def __init__(self, learner: Learner, policies: tuple[str, ...] = TRACE_POLICIES) -> None:
        self.scores = {policy: Score() for policy in policies}
        self._learner = learner
        self._baselines: dict[str, Baselines] = defaultdict(Baselines)
        self._has_baselines = BASELINES[0] in policies
        self._running: list[tuple[float, int, Observation, int | None]] = []
        self._jobs = 0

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
            advice = self._learner.predict(job)
            learned = to_bytes(advice.mem_gb) if advice else None
            requests = self._baselines[job.key].requests(job.input_bytes or 0) if self._has_baselines else {}
            requests |= {LEARNER: learned or configured, RAISED_ONLY: max(learned or 0, configured)}
            for policy, score in self.scores.items():
                score.add(requests.get(policy, configured), need_bytes, job.runtime_s or 0)
        end, self._jobs = start and start + (job.runtime_s or 0), self._jobs + 1
        heapq.heappush(self._running, (end, self._jobs, replace(job, learned_bytes=learned), need_bytes))
        return max(learned or configured, SMALLEST_REQUEST_BYTES)
