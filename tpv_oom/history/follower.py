"""Follow the jobs that end, giving each once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta, timezone
from typing import Any

from sqlalchemy import DateTime, Engine, literal, or_, select

from tpv_oom.history.id_set import IdSet
from tpv_oom.history.reader import PAGE_JOBS, read_jobs
from tpv_oom.history.stored_job import ERROR_STATES, OK, StoredJob
from tpv_oom.history.tables import job
from tpv_oom.learning.jobs import tool_key

MOST_JOBS = 100_000
"""A pass looks at no more than this many of the jobs that changed last."""
MOST_JOBS_OF_A_TOOL = 1000
"""Of these it gives only each tool's latest, as the learner would forget the others."""

# A job's time is set before its transaction commits, and by the clock of another host.
_OVERLAP = timedelta(minutes=10)
_ENDED = (OK, *ERROR_STATES)
_JOBS_AT_A_TIME = 100


class Follower:
    def __init__(self, engine: Engine, wants_tool: Callable[[str], bool]) -> None:
        self._engine = engine
        self._wants_tool = wants_tool
        self._given = IdSet()  # It forgets none, as Galaxy may touch a job's row long after its end.
        self._since: datetime | None = None
        self._awaiting_metrics: set[int] = set()

    def newly_ended(self) -> Iterator[list[StoredJob]]:
        """Yield one pass, oldest first, in small batches that may be empty. After an error, the next pass fills in."""
        started = datetime.now(timezone.utc).replace(tzinfo=None)
        newest, ids = None, []
        counts: Counter[str] = Counter()
        for rows in self._changed_newest_first():
            newest = newest or datetime.fromisoformat(str(rows[0].update_time))
            for job_id, _, state, tool_id in rows:
                if state in _ENDED and job_id not in self._given and tool_id and self._wants_tool(tool_id):
                    counts[tool := tool_key(tool_id)] += 1
                    if counts[tool] <= MOST_JOBS_OF_A_TOOL:
                        ids.append(job_id)
                    else:
                        self._given.add(job_id)
            yield []
        ids = [*self._awaiting_metrics.difference(ids), *reversed(ids)]
        for start in range(0, len(ids), _JOBS_AT_A_TIME):
            yield list(filter(self._take, read_jobs(self._engine, ids[start : start + _JOBS_AT_A_TIME])))
        if newest:
            # One row from the future must not hide the present.
            self._since = min(newest, started) - _OVERLAP

    def _take(self, ended: StoredJob) -> bool:
        # Galaxy can commit a job's final state before its metrics.
        if self._since and ended.runtime_s is None and ended.id not in self._awaiting_metrics:
            self._awaiting_metrics.add(ended.id)
            return False
        self._awaiting_metrics.discard(ended.id)
        self._given.add(ended.id)
        return True

    def _changed_newest_first(self) -> Iterator[Sequence[Any]]:
        # With the state in the query, SQLite would take that index and sort the whole table.
        first_page = query = (
            select(job.c.id, job.c.update_time, job.c.state, job.c.tool_id)
            .where(job.c.update_time >= literal(self._since or datetime(1970, 1, 1), DateTime))
            .order_by(job.c.update_time.desc(), job.c.id.desc())
            .limit(PAGE_JOBS)
        )
        for _ in range(MOST_JOBS // PAGE_JOBS):
            with self._engine.connect() as connection:
                rows = connection.execute(query).all()
            if rows:
                yield rows
            if len(rows) < PAGE_JOBS:
                return
            last = rows[-1]
            query = first_page.where(
                job.c.update_time <= last.update_time, or_(job.c.update_time < last.update_time, job.c.id < last.id)
            )
