"""Read a page of jobs, with their records, metrics and input sizes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Engine, Executable, Float, Row, cast, select

from tpv_oom.core.errors import InputError
from tpv_oom.core.record import Attempt, Record, read_record
from tpv_oom.core.request import read_request, with_request
from tpv_oom.core.sizes import as_number
from tpv_oom.history.inputs import INPUT_BYTES_BY_JOB
from tpv_oom.history.stored_job import StoredJob
from tpv_oom.history.tables import PAGE_IDS, as_json, job, metric

PAGE_JOBS = 500
"""While a query runs, SQLite keeps Galaxy from writing; so no query covers more jobs than this."""

_PEAK_V2, _PEAK_V1 = "memory.peak", "memory.max_usage_in_bytes"
_RUNTIME, _ALLOCATED_MB = "runtime_seconds", "galaxy_memory_mb"
_NO_RECORD = Record()
_BEYOND_BELIEF = 2**62

_JOBS = select(
    job.c.id,
    job.c.tool_id,
    job.c.state,
    job.c.user_id,
    job.c.destination_id,
    job.c.destination_params,
    job.c.copied_from_job_id,
    job.c.dynamic_tool_id,
    job.c.imported,
).where(job.c.id.in_(PAGE_IDS))
_METRICS = select(metric.c.job_id, metric.c.metric_name, cast(metric.c.metric_value, Float)).where(
    metric.c.job_id.in_(PAGE_IDS), metric.c.metric_name.in_((_PEAK_V2, _PEAK_V1, _RUNTIME, _ALLOCATED_MB))
)


def read_rows(engine: Engine, query: Executable, **values: object) -> Sequence[Row[Any]]:
    """Run one query in a transaction of its own."""
    with engine.connect() as connection:
        return connection.execute(query, values).all()


def read_jobs(engine: Engine, ids: Sequence[int]) -> list[StoredJob]:
    """Return the jobs that exist, in the order of `ids`. Ask for at most PAGE_JOBS."""
    if not ids:
        return []
    page = {"ids": list(ids)}
    with engine.connect() as connection:
        rows = {row[0]: row for row in connection.execute(_JOBS, page).all()}
        metric_rows = connection.execute(_METRICS, page).all()
        input_rows = connection.execute(INPUT_BYTES_BY_JOB, page).all()
    metrics: dict[int, dict[str, float]] = defaultdict(dict)
    for job_id, name, value in metric_rows:
        if _is_amount(value):
            metrics[job_id][name] = value
    inputs = {job_id: None if size is None else int(size) for job_id, size in input_rows}
    return [_stored_job(rows[each], metrics[each], inputs.get(each, 0)) for each in ids if each in rows]


def _stored_job(row: Sequence[Any], metrics: Mapping[str, float], input_bytes: int | None) -> StoredJob:
    job_id, tool_id, state, user_id, destination, raw_params, copied_from, dynamic_tool, imported = row
    try:
        params = read_params(raw_params)
        record, damage = read_record(params) or _NO_RECORD, None
    except InputError as error:
        params, record, damage = {}, _NO_RECORD, str(error)

    last = record.current or (None if record.failures else Attempt(destination))
    if last and not last.mem_gb:
        noted_gb = as_number(params.get("tpv_mem"))
        last = replace(last, mem_gb=(noted_gb if _is_amount(noted_gb) else None) or None)
        last = with_request(last, read_request(params))
        last = replace(last, mem_gb=last.mem_gb or metrics.get(_ALLOCATED_MB, 0) / 1024 or None)
    return StoredJob(
        id=job_id,
        tool_id=tool_id or "",
        state=state or "",
        user_id=user_id,
        record=record,
        damage=damage,
        last_attempt=last,
        input_bytes=input_bytes,
        peak_bytes=int(metrics.get(_PEAK_V2) or metrics.get(_PEAK_V1) or 0) or None,
        runtime_s=metrics.get(_RUNTIME),
        speaks_for_tool=bool(tool_id) and not (copied_from or dynamic_tool or imported),
    )


def read_params(stored: bytes | memoryview | str | None) -> Mapping[str, Any]:
    """Return a job's destination parameters. Raises InputError if they are damaged."""
    try:
        params = as_json(stored)
    except ValueError:
        raise InputError("its destination_params are not JSON, and are ignored.") from None
    return params if isinstance(params, dict) else {}


def _is_amount(value: object) -> bool:
    return isinstance(value, (int, float)) and 0 <= value < _BEYOND_BELIEF
