"""While a retry is mapped, make its job look like one that Galaxy 26.1 has resubmitted itself."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

from galaxy.jobs import JobDestination
from galaxy.model import Job, JobStateHistory
from sqlalchemy.orm import object_session
from sqlalchemy.orm.attributes import set_committed_value

from tpv_oom.core.causes import Cause
from tpv_oom.core.record import Record

_REASONS = {
    Cause.MEMORY: "it exceeded the amount of allocated memory",
    Cause.WALLTIME: "it reached the walltime",
}


@contextmanager
def as_resubmitted(job: Job, record: Record, target: JobDestination) -> Iterator[None]:
    """Within this, `job` reads as resubmitted to `target`. Nothing of that is written to the database.

    The trial mapping, the pickup and `simulate` all use it, so that rules cannot tell the three apart.
    """
    assert record.plan
    failure = record.failures[-1]
    params = {**record.plan.failed_params, **target.params}
    if delay_seconds := record.plan.not_before - failure.ended_at:
        params["__resubmit_delay_seconds"] = f"{delay_seconds:g}"
    reason = _REASONS.get(failure.cause, "it encountered a tool detected error condition")
    with showing(
        job,
        state=Job.states.RESUBMITTED.value,
        state_history=_history(job, len(record.failures)),
        destination_id=target.id,
        destination_params=params,
        job_runner_name=target.runner,
        job_runner_external_id=None,
        info=f"This job was resubmitted to the queue because {reason} on its compute resource.",
        tool_stderr=failure.stderr_tail,
    ):
        yield


@contextmanager
def showing(row: object, **values: Any) -> Iterator[None]:
    """Within this, one of Galaxy's rows has these values in memory alone."""
    for name, value in values.items():
        set_committed_value(row, name, value)
    try:
        yield
    finally:
        if session := object_session(row):
            session.expire(row, list(values))


def _history(job: Job, failures: int) -> list[JobStateHistory]:
    """Return the state history, ending with a `resubmitted` entry for the last failure."""
    entries = sorted(job.state_history, key=lambda entry: entry.id or 0)
    # A job that Galaxy resubmits itself is not new again.
    way_back = (Job.states.RESUBMITTED, Job.states.NEW)
    history = entries[:1] + [each for before, each in pairwise(entries) if (before.state, each.state) != way_back]
    marks = [index for index, entry in enumerate(history) if entry.state == Job.states.RESUBMITTED]
    if len(marks) >= failures:
        return history[: marks[-1] + 1]
    entry = JobStateHistory(job)
    entry.state = Job.states.RESUBMITTED.value
    return [*history, entry]
