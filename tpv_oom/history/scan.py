"""Stream the whole job table, in the order in which the jobs were created."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, DateTime, Engine, func, literal, select, true

from tpv_oom.history.reader import PAGE_JOBS, read_jobs
from tpv_oom.history.stored_job import StoredJob
from tpv_oom.history.tables import job
from tpv_oom.learning.learner import tool_key

Progress = Callable[[int, float], None]
"""Takes the number of jobs passed so far, and the share of the work that is done."""


@dataclass(frozen=True)
class Selection:
    since: datetime | None = None
    """In UTC, without a zone, as Galaxy stores times."""
    tools: frozenset[str] = frozenset()
    """Ids with or without a version, or short names. Empty for all tools."""

    def takes_tool(self, tool_id: str) -> bool:
        return not self.tools or not self.tools.isdisjoint((tool_id, tool_key(tool_id), short_name(tool_id)))


def short_name(tool_id: str) -> str:
    """A Tool Shed tool's own id; any other id as it is."""
    key = tool_key(tool_id)
    return key.rpartition("/")[2] if has_versions(key) else key


def has_versions(key: str) -> bool:
    """Whether the ids of this tool are the key, a slash and a version."""
    return tool_key(f"{key}/1") == key


def scan_jobs(engine: Engine, selection: Selection, progress: Progress) -> Iterator[StoredJob]:
    """No transaction outlasts a page. Jobs that are created meanwhile are left out."""
    is_recent: ColumnElement[bool] = true()
    if selection.since:
        is_recent = job.c.update_time >= literal(selection.since, DateTime)
    with engine.connect() as connection:
        # The + 0 makes the planner use the index on update_time, and not walk the table from its start.
        first = connection.scalar(select(func.min(job.c.id + 0 if selection.since else job.c.id)).where(is_recent))
        last = connection.scalar(select(func.max(job.c.id)))
    if first is None:
        return
    # The filters stay out of WHERE, so that a query reads one page however few jobs they let through.
    pages = select(job.c.id, job.c.tool_id, is_recent).where(job.c.id <= last).order_by(job.c.id).limit(PAGE_JOBS)
    after, passed = first - 1, 0
    while True:
        with engine.connect() as connection:
            rows = connection.execute(pages.where(job.c.id > after)).all()
        if not rows:
            return
        yield from read_jobs(
            engine, [each for each, tool, recent in rows if recent and selection.takes_tool(tool or "")]
        )
        after, passed = rows[-1].id, passed + len(rows)
        progress(passed, (after - first + 1) / (last - first + 1))
