"""Read the retries that wait or run now."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import Engine, func, select

from tpv_oom.core.errors import InputError
from tpv_oom.core.record import Record, read_record
from tpv_oom.history.reader import read_params, read_rows
from tpv_oom.history.tables import job

_NEW = "new"
_UNFINISHED = (_NEW, "queued", "running")
# Only a record with a failure has this key. It spares us the parameters of all the jobs on their first attempt.
_MARK = b"cause"


@dataclass(frozen=True, slots=True)
class LiveRetry:
    job_id: int
    tool_id: str
    user_id: int | None
    state: str
    handler: str | None
    record: Record

    @property
    def is_waiting(self) -> bool:
        # A retry that was mapped, but that a restart kept from its runner, is new again.
        return self.record.is_waiting or self.state == _NEW


def read_retries(engine: Engine, problems: list[str]) -> Iterator[LiveRetry]:
    """Yield them oldest first, from one query. A job whose record cannot be read is added to `problems`."""
    params = job.c.destination_params
    place = func.instr(params, _MARK) if engine.name == "sqlite" else func.pg_catalog.position(params, _MARK)
    query = select(job.c.id, job.c.tool_id, job.c.user_id, job.c.state, job.c.handler, params)
    rows = read_rows(engine, query.where(job.c.state.in_(_UNFINISHED), place > 0))
    # With ORDER BY, a planner may walk the whole table by id.
    for job_id, tool_id, user_id, state, handler, stored in sorted(rows, key=lambda row: row.id):
        try:
            record = read_record(read_params(stored))
        except InputError as error:
            problems.append(f"Job {job_id}: {error}")
            continue
        if record and record.failures and not record.ending:
            yield LiveRetry(job_id, tool_id or "", user_id, state, handler, record)
