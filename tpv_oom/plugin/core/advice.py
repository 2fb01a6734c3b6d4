"""A size that history suggests for an attempt, and how mapping and the handler ask for it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from tpv_oom.plugin.core.record import FailedAttempt, Record

if TYPE_CHECKING:
    from galaxy.model import Job


@dataclass(frozen=True)
class Advice:
    mem_gb: float
    reason: str
    is_too_small: bool = False
    """The same job was lost with `mem_gb`, so it should start one step of `scale_mem` higher."""


class Advisor(Protocol):
    """Suggests sizes from history. The methods run in Galaxy's own threads, so none may wait or raise."""

    def has_history(self, tool_id: str) -> bool:
        """Return whether to call `advise` at all."""

    def advise(self, job: Job, tool_id: str, configured_gb: float) -> Advice | None:
        """Return the size of a first attempt, or None if the configured memory stands."""

    def after_failure(self, job: Job, record: Record, failure: FailedAttempt) -> Advice | None:
        """Note the job's last failure, and return the least that its retry should get. It can be asked again."""

    def after_loss(self, job: Job, record: Record) -> bool:
        """Note a job that is not retried, and return whether its rerun will ask for a step more, the ceiling aside."""
