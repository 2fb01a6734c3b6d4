"""Page through Galaxy's job table, and select the jobs of a period and of some tools."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Set
from datetime import datetime
from typing import Any

from sqlalchemy import DateTime, Engine, Row, literal, select, true

from tpv_oom.plugin.history.reader import PAGE_JOBS, job, read_rows
from tpv_oom.plugin.learning.observations import tool_key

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


def selected_ids(engine: Engine, since: datetime | None, tools: Set[str]) -> IdSet:
    """Return the jobs that changed since a time in UTC. `tools` are ids or short names; with none, all tools count."""
    found = IdSet()  # A set, as a job that changes meanwhile is found twice.
    for rows in job_pages(engine, since):
        for job_id, tool_id in ((row.id, row.tool_id or "") for row in rows):
            if not tools or tools & {tool_id, tool_key(tool_id), short_name(tool_id)}:
                found.add(job_id)
    return found
