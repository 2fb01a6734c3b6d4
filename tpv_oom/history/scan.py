"""Stream the jobs of a period and of some tools, in the order in which they were created."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any

from sqlalchemy import DateTime, Engine, Row, func, literal, select

from tpv_oom.history.id_set import IdSet
from tpv_oom.history.reader import PAGE_JOBS, read_jobs, read_rows
from tpv_oom.history.stored_job import StoredJob
from tpv_oom.history.tables import job
from tpv_oom.learning.jobs import tool_key

Progress = Callable[[int, float], None]
"""Takes the number of jobs passed so far, and the share of the work that is done."""

_Pages = Iterator[tuple[list[int], int, float]]
"""For each page: the selected ids, the number of jobs looked at, and the share of the work that is then done."""


@dataclass(frozen=True)
class Selection:
    since: datetime | None = None
    """In UTC, without a zone, as Galaxy stores times."""
    tools: frozenset[str] = frozenset()
    """Ids with or without a version, or short names. Empty for all tools."""

    def takes_tool(self, tool_id: str) -> bool:
        return not self.tools or not self.tools.isdisjoint((tool_id, tool_key(tool_id), short_name(tool_id)))


def short_name(tool_id: str) -> str:
    """Return a Tool Shed tool's own id, and any other id as it is."""
    key = tool_key(tool_id)
    return key.rpartition("/")[2] if has_versions(key) else key


def has_versions(key: str) -> bool:
    """Return whether the ids of this tool are the key, a slash and a version."""
    return tool_key(f"{key}/1") == key


def scan_pages(engine: Engine, selection: Selection, progress: Progress) -> Iterator[list[StoredJob]]:
    """Yield the selected jobs, a page at a time. No transaction outlasts a page."""
    pages = _changed_since(engine, selection, selection.since) if selection.since else _all(engine, selection)
    passed = 0
    for ids, looked_at, share in pages:
        yield read_jobs(engine, ids)
        passed += looked_at
        progress(passed, share)


def _all(engine: Engine, selection: Selection) -> _Pages:
    """Page by id. Jobs that are created meanwhile are left out."""
    [(first,)], [(last,)] = (read_rows(engine, select(end(job.c.id))) for end in (func.min, func.max))
    if first is None:
        return
    # The tools stay out of WHERE, so that a query reads one page however few jobs they let through.
    pages = select(job.c.id, job.c.tool_id).where(job.c.id <= last).order_by(job.c.id).limit(PAGE_JOBS)
    after = first - 1
    while rows := read_rows(engine, pages.where(job.c.id > after)):
        after = rows[-1].id
        ids = [row.id for row in rows if selection.takes_tool(row.tool_id or "")]
        yield ids, len(rows), (after - first + 1) / (last - first + 1)


def _changed_since(engine: Engine, selection: Selection, since: datetime) -> _Pages:
    """Find the jobs by the index on their time of change, and then page through them by id."""
    found = IdSet()  # A job that changes while we look is found twice.
    for row in _rows_by_time(engine, since):
        if selection.takes_tool(row.tool_id or ""):
            found.add(row.id)
    total, passed, remaining = len(found), 0, iter(found)
    while ids := list(islice(remaining, PAGE_JOBS)):
        passed += len(ids)
        yield ids, len(ids), passed / total


def _rows_by_time(engine: Engine, since: datetime) -> Iterator[Row[Any]]:
    columns = select(job.c.id, job.c.tool_id, job.c.update_time)
    pages = columns.order_by(job.c.update_time).limit(PAGE_JOBS)
    is_unread = job.c.update_time >= literal(since, DateTime)
    while rows := read_rows(engine, pages.where(is_unread)):
        yield from rows
        # The index has no ids, so paging within one moment would sort all its jobs again for each page.
        yield from read_rows(engine, columns.where(job.c.update_time == rows[-1].update_time))
        is_unread = job.c.update_time > rows[-1].update_time
