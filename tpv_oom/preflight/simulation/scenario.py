"""The job to simulate, and what happens to it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tpv_oom.core.causes import Cause
from tpv_oom.core.conditions import Facts
from tpv_oom.core.sizes import exceeds

UNKNOWN = "unknown"
"""A failure of the cause `other` that the runner reports, and not the tool."""
FAILURES = (*(cause.value for cause in Cause), UNKNOWN)


@dataclass(frozen=True)
class Scenario:
    tool_id: str
    need_gb: float | None = None
    failures: tuple[str, ...] = ()
    """How the first attempts fail, whatever they are given."""
    reported_gb: float | None = None
    """What each memory failure's message says that it asked for."""
    seconds: float = 0
    exit_code: int | None = None
    tool_type: str = "default"
    tool_params: Mapping[str, Any] = field(default_factory=dict)
    user_email: str | None = None
    roles: tuple[str, ...] = ()
    history_tags: tuple[str, ...] = ()
    input_gb: float | None = None
    environment: str | None = None
    """Where the job starts. None: where the job config sends the tool."""

    def failure_of(self, attempt: int, mem_gb: float | None) -> tuple[Cause, Facts] | None:
        """Return how the attempt fails, or None if it succeeds."""
        if attempt <= len(self.failures):
            failure = self.failures[attempt - 1]
        elif self._lacks_memory(mem_gb):
            failure = Cause.MEMORY.value
        else:
            return None
        facts = Facts(
            attempt,
            tool_detected_failure=failure in (Cause.OTHER, Cause.GPU_MEMORY),
            unknown_error=failure == UNKNOWN,
            seconds_running=self.seconds,
            seconds_since_queued=self.seconds,
        )
        return Cause.OTHER if failure == UNKNOWN else Cause(failure), facts

    def _lacks_memory(self, mem_gb: float | None) -> bool:
        if self.need_gb is None:
            return not self.failures  # Nothing is said of the job, so show the whole ladder.
        return mem_gb is None or exceeds(self.need_gb, mem_gb)
