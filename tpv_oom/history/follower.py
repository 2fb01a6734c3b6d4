"""Follow the jobs that end, giving each once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta, timezone
from itertools import chain, islice

from sqlalchemy import Engine

from tpv_oom.history.reader import PAGE_JOBS, read_jobs
from tpv_oom.history.scan import IdSet, job_pages
from tpv_oom.history.stored_job import ERROR_STATES, OK, StoredJob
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
        pages = job_pages(self._engine, self._since or datetime(1970, 1, 1), descending=True)
        for number, row in enumerate(islice(chain.from_iterable(pages), MOST_JOBS), 1):
            newest = newest or datetime.fromisoformat(str(row.key))
            if row.state in _ENDED and row.id not in self._given and row.tool_id and self._wants_tool(row.tool_id):
                counts[tool := tool_key(row.tool_id)] += 1
                if counts[tool] <= MOST_JOBS_OF_A_TOOL:
                    ids.append(row.id)
                else:
                    self._given.add(row.id)
            if number % PAGE_JOBS == 0:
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
