"""What learning has saved on the jobs that it sized, and what it would have saved on all."""

from __future__ import annotations

from dataclasses import dataclass

from tpv_oom.core.sizes import BYTES_PER_GB
from tpv_oom.history.stored_job import StoredJob, gb_hours
from tpv_oom.learning.jobs import THRASHING_SHARE, Evidence, Observation, weigh
from tpv_oom.learning.learner import Learner
from tpv_oom.learning.scoring import LEARNER, RAISED_ONLY, SITE, Replay, Score


@dataclass(slots=True)
class Sized:
    """The jobs whose first attempt was sized from history. docs/reporting.md defines each figure."""

    raised: int = 0
    lowered: int = 0
    failures_avoided: int = 0
    failures_caused: int = 0
    scored_jobs: int = 0
    saved_gb_hours: float = 0.0


class Savings:
    """Feed it jobs oldest first."""

    def __init__(self) -> None:
        self.sized = Sized()
        self.replay = Replay(Learner(rounds_up=True), (SITE, RAISED_ONLY, LEARNER))

    def add(self, job: StoredJob) -> None:
        observation = job.observation()
        if observation is None:
            return
        evidence = weigh(observation)
        is_known = (evidence.is_measured or observation.failed_bytes) and observation.runtime_s is not None
        self.replay.add(observation, evidence.need_bytes if is_known and observation.configured_bytes else None)
        if observation.learned_bytes:
            self._add_sized(job, observation, evidence)

    def _add_sized(self, job: StoredJob, seen: Observation, evidence: Evidence) -> None:
        given_bytes, configured_bytes = seen.learned_bytes or 0, seen.configured_bytes or 0
        was_raised, was_lowered = given_bytes > configured_bytes, given_bytes < configured_bytes
        self.sized.raised += was_raised
        self.sized.lowered += was_lowered
        # Without a measurement, nothing shows whether a raised job needed the raise.
        if not seen.enough_bytes or (was_raised and not evidence.is_measured and not seen.failed_bytes):
            return
        need_bytes = min(evidence.need_bytes, seen.enough_bytes)
        fits_configured = need_bytes <= configured_bytes
        self.sized.failures_avoided += was_raised and not seen.failed_bytes and not fits_configured
        ran_short = bool(seen.failed_bytes) or seen.lost_share > THRASHING_SHARE
        self.sized.failures_caused += was_lowered and ran_short and fits_configured
        if seen.runtime_s is None:
            return
        otherwise = Score()
        otherwise.add(configured_bytes, need_bytes, seen.runtime_s)
        unused_gb_hours = (seen.enough_bytes - need_bytes) / BYTES_PER_GB * seen.runtime_s / 3600
        failed_gb_hours = sum(map(gb_hours, job.memory_failures))
        self.sized.scored_jobs += 1
        self.sized.saved_gb_hours += otherwise.wasted_gb_hours - unused_gb_hours - failed_gb_hours
