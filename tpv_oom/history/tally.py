"""Count failures, rescues and the effect of learning, per tool. Memory grows with the tools and not with the jobs."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, fields

from tpv_oom.core.causes import Cause
from tpv_oom.core.record import Record, Stop
from tpv_oom.history.savings import Savings
from tpv_oom.history.stored_job import ERROR_STATES, OK, StoredJob, gb_hours
from tpv_oom.learning.learner import tool_key


@dataclass(slots=True)
class Counts:
    """docs/reporting.md defines each."""

    jobs: int = 0
    memory_failures: int = 0
    other_failures: int = 0
    rescued: int = 0
    lost_at_ceiling: int = 0
    lost_below_ceiling: int = 0
    would_retry: int = 0
    failed_gb_hours: float = 0.0
    failures_of_unknown_size: int = 0

    def add(self, job: StoredJob) -> None:
        self.jobs += 1
        record = job.record
        if not record.failures:
            return
        self.memory_failures += len(job.memory_failures)
        self.other_failures += len(record.failures) - len(job.memory_failures)
        self.failed_gb_hours += sum(map(gb_hours, record.failures))
        self.failures_of_unknown_size += len(record.failures) - len(record.failed_sizes_gb)
        if _was_lost_at_ceiling(record):
            self.lost_at_ceiling += 1
        elif job.state == OK:
            self.rescued += job.last_attempt is not None
        elif job.state in ERROR_STATES and not record.current and record.causes[-1] is Cause.MEMORY:
            self.lost_below_ceiling += 1
        self.would_retry += _would_retry(record)


class Tally:
    def __init__(self) -> None:
        self.savings = Savings()
        self.damaged_records = 0
        self._by_tool: dict[str, Counts] = defaultdict(Counts)

    def add(self, job: StoredJob) -> None:
        self._by_tool[tool_key(job.tool_id)].add(job)
        self.savings.add(job)
        self.damaged_records += job.damage is not None

    def tools(self) -> list[tuple[str, Counts]]:
        """Those that lose most come first."""
        return sorted(
            self._by_tool.items(),
            key=lambda item: (-item[1].failed_gb_hours, -item[1].memory_failures, -item[1].jobs, item[0]),
        )

    def total(self) -> Counts:
        tools = [Counts(), *self._by_tool.values()]
        return Counts(*(sum(getattr(tool, each.name) for tool in tools) for each in fields(Counts)))


def _would_retry(record: Record) -> bool:
    # Observe-only mode leaves the detail empty where no rule would have retried.
    return bool(record.ending and record.ending.stop is Stop.OBSERVE_ONLY and record.ending.detail)


def _was_lost_at_ceiling(record: Record) -> bool:
    if not record.ending or record.ending.stop is Stop.CEILING:
        return record.ending is not None
    return record.causes[-1] is Cause.MEMORY and any(attempt.is_at_ceiling for attempt in record.attempts)
