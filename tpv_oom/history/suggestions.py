"""Fixed `mem:` values that would suit a site's history better than those that it has."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from tpv_oom.history.stored_job import StoredJob
from tpv_oom.learning.fixed_size import Summary
from tpv_oom.learning.jobs import to_gb, tool_key
from tpv_oom.learning.learner import usable_gb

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
    most_given_gb: float
    """With learning and retries."""


@dataclass(frozen=True, slots=True)
class Suggestion:
    tool: str
    mem_gb: float
    configured: Configured | None
    evidence: Summary
    reason: str

    @property
    def is_raise(self) -> bool:
        return self.configured is not None and self.mem_gb > self.configured.latest_gb


def suggest(jobs: Iterable[StoredJob]) -> list[Suggestion]:
    summaries: dict[str, Summary] = defaultdict(Summary)
    configured: dict[str, Configured] = {}
    for job in jobs:
        if not (observation := job.observation()):
            continue
        summaries[tool := tool_key(job.tool_id)].add(observation)
        if observation.configured_bytes:
            size_gb = to_gb(observation.configured_bytes)
            given_gb = max(size_gb, to_gb(observation.enough_bytes or observation.failed_bytes or 0))
            before = configured.get(tool) or Configured(size_gb, size_gb, size_gb, given_gb)
            configured[tool] = Configured(
                size_gb,
                min(before.least_gb, size_gb),
                max(before.most_gb, size_gb),
                max(before.most_given_gb, given_gb),
            )
    suggestions = (_suggestion(tool, summaries[tool], configured.get(tool)) for tool in sorted(summaries))
    return [suggestion for suggestion in suggestions if suggestion]


def _suggestion(tool: str, evidence: Summary, configured: Configured | None) -> Suggestion | None:
    request_bytes, reason = evidence.fixed_size()
    if not request_bytes:
        return None
    if configured is None:
        return Suggestion(tool, usable_gb(to_gb(request_bytes), None), None, evidence, reason)
    mem_gb = usable_gb(to_gb(request_bytes), configured.latest_gb)
    peak_gb = to_gb(evidence.max_peak_bytes) / _KERNEL_SLACK
    if peak_gb <= configured.most_given_gb:
        # It may be that no destination accepts more, and a margin must not leave the tool with none.
        mem_gb = min(mem_gb, configured.most_given_gb)
    suggestion = Suggestion(tool, mem_gb, configured, evidence, reason)
    if suggestion.is_raise:
        # If a formula gave every job enough, one large size for all is no better.
        return suggestion if evidence.memory_failures or peak_gb > configured.most_gb else None
    return suggestion if mem_gb <= configured.latest_gb * _LARGEST_SHARE_TO_LOWER else None
