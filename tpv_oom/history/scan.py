"""Page through Galaxy's job table, and select the jobs of a period and of some tools."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any

from sqlalchemy import DateTime, Engine, Row, literal, select, true

from tpv_oom.history.reader import PAGE_JOBS, read_jobs, read_rows
from tpv_oom.history.stored_job import StoredJob
from tpv_oom.history.tables import job
from tpv_oom.learning.jobs import tool_key

Progress = Callable[[int, float], None]
"""Takes the number of jobs passed so far, and the share of the work that is done."""

_IDS_PER_BLOCK = 1024


class IdSet:
    """A set of job ids that takes one bit for each."""

    def __init__(self) -> None:
        self._blocks: Counter[int] = Counter()

    def add(self, job_id: int) -> None:
        self._blocks[job_id // _IDS_PER_BLOCK] |= 1 << job_id % _IDS_PER_BLOCK

    def __contains__(self, job_id: int) -> bool:
        return bool(self._blocks[job_id // _IDS_PER_BLOCK] >> job_id % _IDS_PER_BLOCK & 1)

    def __len__(self) -> int:
        return sum(bits.bit_count() for bits in self._blocks.values())

    def __iter__(self) -> Iterator[int]:
        """Yield the ids in rising order."""
        for block, bits in sorted(self._blocks.items()):
            yield from (block * _IDS_PER_BLOCK + bit for bit in range(bits.bit_length()) if bits >> bit & 1)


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


def job_pages(engine: Engine, since: datetime | None, descending: bool = False) -> Iterator[list[Row[Any]]]:
    """Yield the jobs that changed since then by their time of change, or else all jobs by id. Each page uses an index.

    Tools and states stay out of WHERE: a query would read many pages to fill one, or SQLite would take another index.
    """
    key = job.c.update_time if since else job.c.id
    query = select(job.c.id, job.c.tool_id, job.c.state, key.label("key"))
    pages = query.order_by(key.desc() if descending else key).limit(PAGE_JOBS)
    start = key >= literal(since, DateTime) if since else true()
    unread = start
    while rows := list(read_rows(engine, pages.where(unread))):
        last, is_full = rows[-1].key, len(rows) == PAGE_JOBS
        if is_full and since:
            # The index has no ids, so paging within one moment would sort all its jobs again for each page.
            rows = [row for row in rows if row.key != last] + list(read_rows(engine, query.where(key == last)))
        yield sorted(rows, key=lambda row: (row.key, row.id), reverse=descending)
        if not is_full:
            return
        unread = start & (key < last) if descending else key > last


def scan_pages(engine: Engine, selection: Selection, progress: Progress) -> Iterator[list[StoredJob]]:
    """Yield the selected jobs, oldest first and a page at a time. No transaction outlasts a page."""
    found = IdSet()  # A job that changes while we look is found twice.
    for rows in job_pages(engine, selection.since):
        for row in rows:
            if selection.takes_tool(row.tool_id or ""):
                found.add(row.id)
    total, passed, remaining = len(found), 0, iter(found)
    while ids := list(islice(remaining, PAGE_JOBS)):
        yield read_jobs(engine, ids)
        passed += len(ids)
        progress(passed, passed / total)
