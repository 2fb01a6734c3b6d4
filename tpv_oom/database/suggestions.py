"""Fixed `mem:` values that would suit a site's history better than those that it has."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tpv_oom.database.rounding import to_gb, usable_gb
from tpv_oom.database.stored_job import StoredJob
from tpv_oom.learning.learner import Learner, Summary, tool_key

# A smaller cut is not worth an entry, or the risk.
_LARGEST_SHARE_TO_LOWER = 0.8
# A peak can pass its limit by a few pages.
_KERNEL_SLACK = 1.01


@dataclass(frozen=True, slots=True)
class Configured:
    """What the site's rules gave a tool's jobs."""

    latest_gb: float
    least_gb: float
    most_gb: float


@dataclass(frozen=True, slots=True)
class Suggestion:
    tool: str
    mem_gb: float
    configured: Configured | None
    evidence: Summary

    @property
    def is_raise(self) -> bool:
        return self.configured is not None and self.mem_gb > self.configured.latest_gb


def suggest(jobs: Iterable[StoredJob]) -> list[Suggestion]:
    learner = Learner()
    configured: dict[str, Configured] = {}
    for job in jobs:
        if not (observation := job.observation()):
            continue
        learner.observe(observation)
        if observation.configured_bytes:
            tool, size_gb = tool_key(job.tool_id), to_gb(observation.configured_bytes)
            before = configured.get(tool) or Configured(size_gb, size_gb, size_gb)
            configured[tool] = Configured(size_gb, min(before.least_gb, size_gb), max(before.most_gb, size_gb))
    suggestions = (_suggestion(tool, learner.summarise(tool), configured.get(tool)) for tool in learner.tools())
    return [suggestion for suggestion in suggestions if suggestion]


def _suggestion(tool: str, evidence: Summary | None, configured: Configured | None) -> Suggestion | None:
    if evidence is None or evidence.request_bytes is None:
        return None
    suggestion = Suggestion(
        tool, usable_gb(evidence.request_bytes, configured.latest_gb if configured else None), configured, evidence
    )
    if configured is None:
        return suggestion
    if suggestion.is_raise:
        # The margin on a peak may pass the configured size although every job fitted in it.
        ran_short = evidence.memory_failures or to_gb(evidence.max_peak_bytes or 0) > configured.most_gb * _KERNEL_SLACK
        return suggestion if ran_short else None
    return suggestion if suggestion.mem_gb <= configured.latest_gb * _LARGEST_SHARE_TO_LOWER else None
