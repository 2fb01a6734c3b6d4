"""Read a page of jobs, with their records, metrics, inputs and parameters."""

from __future__ import annotations

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from sqlalchemy import Engine, Executable, Float, Row, cast, func, select
from sqlalchemy.exc import OperationalError, ProgrammingError

from tpv_oom.core.errors import InputError
from tpv_oom.core.record import Attempt, Record, read_record
from tpv_oom.core.request import read_request, uses_docker, with_request
from tpv_oom.core.sizes import as_number
from tpv_oom.history.stored_job import StoredJob
from tpv_oom.history.submissions import LONGEST_VALUE, InputDataset, submission_of, total_bytes
from tpv_oom.history.tables import (
    PAGE_IDS,
    as_json,
    dataset,
    history_dataset,
    job,
    job_input,
    metric,
    parameter,
    unix_time,
)

log = logging.getLogger(__name__)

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
    job.c.create_time,
    job.c.update_time,
).where(job.c.id.in_(PAGE_IDS))
_METRICS = select(metric.c.job_id, metric.c.metric_name, cast(metric.c.metric_value, Float)).where(
    metric.c.job_id.in_(PAGE_IDS), metric.c.metric_name.in_((_PEAK_V2, _PEAK_V1, _RUNTIME, _ALLOCATED_MB))
)
_INPUTS = (
    select(job_input.c.job_id, job_input.c.name, dataset.c.id, dataset.c.file_size, history_dataset.c.extension)
    .join_from(job_input, history_dataset, job_input.c.dataset_id == history_dataset.c.id)
    .join(dataset, history_dataset.c.dataset_id == dataset.c.id)
    .where(job_input.c.job_id.in_(PAGE_IDS))
)
_PARAMETERS = select(parameter.c.job_id, parameter.c.name, func.substr(parameter.c.value, 1, LONGEST_VALUE)).where(
    parameter.c.job_id.in_(PAGE_IDS)
)

_RowsByJob = dict[int, list[Any]]


def read_rows(engine: Engine, query: Executable, **values: object) -> Sequence[Row[Any]]:
    """Run one query in a transaction of its own."""
    with engine.connect() as connection:
        return connection.execute(query, values).all()


def rows_by_job(engine: Engine, query: Executable, ids: Sequence[int]) -> _RowsByJob:
    """Run a query whose first column is a job's id, and return the rest of each row under that."""
    rows: _RowsByJob = defaultdict(list)
    for row in read_rows(engine, query, ids=list(ids)):
        rows[row[0]].append(row[1:])
    return rows


def read_jobs(engine: Engine, ids: Sequence[int]) -> list[StoredJob]:
    """Return the jobs that exist, in the order of `ids`. Ask for at most PAGE_JOBS."""
    if not ids:
        return []
    jobs, metrics, inputs = (rows_by_job(engine, query, ids) for query in (_JOBS, _METRICS, _INPUTS))
    parameters = _parameters(engine, ids)
    return [
        _stored_job(
            each,
            row,
            {name: value for name, value in metrics[each] if _is_amount(value)},
            list(map(InputDataset._make, inputs[each])),
            parameters[each],
        )
        for each in ids
        for row in jobs[each]
    ]


def _parameters(engine: Engine, ids: Sequence[int]) -> _RowsByJob:
    try:
        return rows_by_job(engine, _PARAMETERS, ids)
    except (OperationalError, ProgrammingError) as error:
        # A read-only role that was made for the first release may not read this table.
        if not re.search("no such table|does not exist|permission denied", str(error.orig)):
            raise
        _warn_of_no_parameters()
        return defaultdict(list)


@cache
def _warn_of_no_parameters() -> None:
    log.warning("tpv-oom cannot read the jobs' parameters, and goes on without them. Grant SELECT on job_parameter.")


def _stored_job(
    job_id: int,
    row: Sequence[Any],
    metrics: Mapping[str, float],
    inputs: Sequence[InputDataset],
    parameters: Sequence[Sequence[Any]],
) -> StoredJob:
    tool_id, state, user_id, destination, raw_params, copied_from, dynamic_tool, imported, created, changed = row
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
        input_bytes=total_bytes(inputs),
        input_ids=frozenset(each.dataset_id for each in inputs),
        peak_bytes=int(metrics.get(_PEAK_V2) or metrics.get(_PEAK_V1) or 0) or None,
        runtime_s=metrics.get(_RUNTIME),
        speaks_for_tool=bool(tool_id) and not (copied_from or dynamic_tool or imported),
        submission=submission_of(inputs, parameters, unix_time(created)),
        changed_at=unix_time(changed),
        ran_in_docker=uses_docker(params),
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
