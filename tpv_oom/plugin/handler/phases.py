"""The phases of a job's ladder, and every write that moves a job from one to the next.

    RUNNING -> RECORDED -> WAITING -> RUNNING
       |___________|__________|______> ENDING -> ENDED,  or CANCELLED

The phase is derived from the job's state and its record, so every process sees the same, before and after a restart.
Each step is one transaction on the locked job, and can be repeated. Clearing the files (before WAITING) and mapping the
retry (before RUNNING) leave no mark, and are simply done again if the step after them was not reached.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import TYPE_CHECKING, Protocol

from tpv_oom.plugin.core.breaker import BreakerKey
from tpv_oom.plugin.core.record import Attempt, Ending, Record

if TYPE_CHECKING:
    from galaxy.model import Job

DISPATCHED_STATES = ("queued", "running", "finishing")
IN_FLIGHT_STATES = ("new", "resubmitted", *DISPATCHED_STATES)


class Phase(Enum):
    FIRST = auto()
    """No retry is planned, and nothing runs: the job is Galaxy's to start."""
    RUNNING = auto()
    """An attempt has been dispatched."""
    RECORDED = auto()
    """The failure and the plan are stored, and no runner has the job. The failed attempt's files may be left."""
    WAITING = auto()
    """The files are cleared, and the job is new again."""
    ENDING = auto()
    """The reason to stop is stored, and Galaxy has yet to fail the job."""
    ENDED = auto()
    CANCELLED = auto()


@dataclass(frozen=True)
class Row:
    """What the database holds of a job."""

    state: str
    record: Record | None

    @property
    def failures(self) -> int:
        return len(self.record.failures) if self.record else 0

    @property
    def phase(self) -> Phase:
        record = self.record or Record()
        if self.state in ("deleting", "deleted"):
            return Phase.CANCELLED
        if self.state not in (*IN_FLIGHT_STATES, "paused"):
            return Phase.ENDED
        if record.ending:
            return Phase.ENDING
        if record.plan and not record.plan.cleaned:
            return Phase.RECORDED
        if self.state in DISPATCHED_STATES:
            return Phase.RUNNING
        return Phase.WAITING if record.plan else Phase.FIRST

    def attempt_is_already_handled(self, record: Record) -> bool:
        """Tell whether the attempt that began with `record` is over, and nothing is left to do about it."""
        return self.failures > len(record.failures) and self.phase is not Phase.ENDING


class TrackedJob(Protocol):
    """What the phases need of a job. Any method may raise an error of the database."""

    id: int
    breaker_key: BreakerKey
    record: Record
    """As it was when the attempt at hand began, or when the job was picked up."""

    def read(self) -> Row: ...

    def galaxy_job(self) -> Job:
        """Return Galaxy's own object, from which history reads the job's inputs and parameters."""

    def locked(self) -> AbstractContextManager[Row]:
        """Hold the job's row for one transaction, within which `store`, `detach`, `make_new` and `cancel` write."""

    def store(self, record: Record | None) -> None: ...

    def detach(self, info: str) -> None:
        """Take the job from its runner and count a resubmission. The state stays, so that no handler starts it."""

    def make_new(self, handler: str | None) -> None: ...

    def cancel(self) -> None: ...

    def is_wanted(self) -> bool:
        """Tell whether any output, or any copy of one, is left in a history or a library."""

    def clear_attempt(self, record: Record) -> None:
        """Take away all that the failed attempt wrote. Raises OSError."""

    def clean_up_after_cancel(self) -> None: ...

    def map_retry(self, record: Record) -> Attempt | None:
        """Return what the plan would be given, or None if it must wait. Raises CannotRetry."""

    def is_mapped(self) -> bool:
        """Tell whether `use_last_mapping` has been called."""

    def use_last_mapping(self) -> None:
        """Make the destination that `map_retry` found the one to which Galaxy sends the job."""

    def fail(self, record: Record) -> None:
        """Make the job final, with the record's ending for its message."""

    def changed_at(self) -> float:
        """Return the Unix time of the last change to the job's row."""

    def has_failed_since(self, unix_time: float) -> bool: ...

    def still_in_flight(self, job_ids: Iterable[int]) -> set[int]: ...


def record_failure(job: TrackedJob, record: Record, info: str) -> bool:
    """Move a running job to RECORDED or ENDING. Return False if a cancel or another report came first."""
    with job.locked() as row:
        if row.record and row.failures == len(record.failures) and row.phase in (Phase.RECORDED, Phase.ENDING):
            # The same commit, if its answer was lost with the connection.
            return row.record.failures[-1].ended_at == record.failures[-1].ended_at
        if row.phase is not Phase.RUNNING or row.failures >= len(record.failures):
            return False
        job.store(record)
        if not record.ending:
            job.detach(info)
        return True


def requeue(job: TrackedJob, record: Record, handler: str | None = None) -> Record:
    """Move a job whose files are cleared from RECORDED to WAITING. Return the record as it now is."""
    assert record.plan
    record = replace(record, plan=replace(record.plan, cleaned=True))
    with job.locked() as row:
        if row.phase is Phase.RECORDED and row.failures == len(record.failures):
            job.store(record)
            job.make_new(handler)
    return record


def record_ending(job: TrackedJob, record: Record, ending: Ending) -> Record | None:
    """Move a job from RECORDED or WAITING to ENDING. Return the ended record, or None if the job has moved on."""
    ended = replace(record, current=None, plan=None, ending=ending)
    with job.locked() as row:
        if row.phase not in (Phase.RECORDED, Phase.WAITING, Phase.ENDING) or row.failures != len(record.failures):
            return None
        job.store(ended)
    return ended


def cancel_if_unwanted(job: TrackedJob) -> bool:
    """Cancel a job whose outputs are all deleted, and return whether they are."""
    if job.is_wanted():
        return False
    with job.locked() as row:
        if row.state in IN_FLIGHT_STATES:
            job.cancel()
    return True


def start_afresh(job: TrackedJob) -> None:
    """Delete the record of a new job that has no further use for it."""
    with job.locked() as row:
        if row.state == "new":
            job.store(None)
    job.record = Record()
