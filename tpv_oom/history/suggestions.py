"""Fixed `mem:` values that would suit a site's history better than those that it has. The learner chooses them."""

from __future__ import annotations

import random
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, replace

from tpv_oom.history.stored_job import StoredJob
from tpv_oom.learning.evidence import MIN_SHORTAGES, weigh
from tpv_oom.learning.jobs import Observation, Submission, to_gb
from tpv_oom.learning.learner import usable_gb
from tpv_oom.learning.tool_model import RECENT_JOBS, ToolModel

# A smaller cut is not worth an entry, or the risk.
_LARGEST_SHARE_TO_LOWER = 0.8
_MIN_MEASURED_TO_LOWER = 5
_KEPT_JOBS = RECENT_JOBS // 2
_UNLIMITED_BYTES = 2**62
_NO_SUBMISSION = Submission()


@dataclass(slots=True)
class Span:
    """The sizes that some jobs had."""

    jobs: int = 0
    least_gb: float = 0
    most_gb: float = 0

    def add(self, size_bytes: int) -> None:
        size_gb = to_gb(size_bytes)
        self.jobs += 1
        self.least_gb, self.most_gb = min(self.least_gb or size_gb, size_gb), max(self.most_gb, size_gb)


class ToolHistory:
    """One tool's latest jobs, and a sample of the earlier ones, so that one late batch does not decide."""

    def __init__(self) -> None:
        self.jobs = self.memory_failures = 0
        self.needs, self.peaks, self.configured = Span(), Span(), Span()
        self.configured_bytes: int | None = None
        """The latest."""
        self._users: set[str | None] = set()
        self._recent: deque[Observation] = deque()
        self._earlier: list[Observation] = []
        self._chance = random.Random(0)

    def add(self, job: Observation) -> None:
        self.jobs += 1
        self.memory_failures += bool(job.failed_bytes)
        if (evidence := weigh(job)).is_measured:
            (self.needs if evidence.is_exact else self.peaks).add(job.used_bytes or 0)
        if job.configured_bytes:
            self.configured.add(job.configured_bytes)
            self.configured_bytes = job.configured_bytes
        if len(self._users) < 2:
            self._users.add(job.user)
        if not job.enough_bytes and job.failed_bytes:  # No size is known to help a lost job.
            job = replace(job, failed_bytes=min(job.failed_bytes, job.configured_bytes or job.failed_bytes))
        self._recent.append(replace(job, input_bytes=None, submission=_NO_SUBMISSION))
        if len(self._recent) > _KEPT_JOBS:
            self._sample(self._recent.popleft())

    def better_size_gb(self) -> float | None:
        """Return None if the configured size should stay."""
        # A raise takes shortages of several users, unless the tool has only one.
        is_one_users = len(self._users) == 1 and self.memory_failures >= MIN_SHORTAGES
        user = next(iter(self._users)) if is_one_users else "a new user"
        configured_bytes = self.configured_bytes or _UNLIMITED_BYTES
        new = Observation("", user=user, configured_bytes=configured_bytes)
        size_bytes = ToolModel.fixed_size([*self._earlier, *self._recent], new)
        mem_gb = usable_gb(to_gb(size_bytes), to_gb(self.configured_bytes or 0))
        if size_bytes > configured_bytes:
            return mem_gb if mem_gb > to_gb(configured_bytes) else None
        is_measured = self.needs.jobs + self.peaks.jobs >= _MIN_MEASURED_TO_LOWER
        return mem_gb if is_measured and mem_gb <= to_gb(configured_bytes) * _LARGEST_SHARE_TO_LOWER else None

    def _sample(self, job: Observation) -> None:
        if len(self._earlier) < _KEPT_JOBS:
            self._earlier.append(job)
        elif (place := self._chance.randrange(self.jobs - _KEPT_JOBS)) < _KEPT_JOBS:
            self._earlier[place] = job


@dataclass(frozen=True, slots=True)
class Suggestion:
    tool: str
    mem_gb: float
    history: ToolHistory

    @property
    def is_raise(self) -> bool:
        return self.mem_gb > to_gb(self.history.configured_bytes or _UNLIMITED_BYTES)


def suggest(jobs: Iterable[StoredJob]) -> list[Suggestion]:
    tools: dict[str, ToolHistory] = defaultdict(ToolHistory)
    for job in jobs:
        if observation := job.observation():
            tools[observation.key].add(observation)
    sizes_gb = {tool: tools[tool].better_size_gb() for tool in sorted(tools)}
    return [Suggestion(tool, mem_gb, tools[tool]) for tool, mem_gb in sizes_gb.items() if mem_gb]
