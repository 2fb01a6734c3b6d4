"""Page through Galaxy's jobs, and read them with their records, metrics, inputs and parameters."""

import json
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from datetime import datetime, timezone
from functools import cache
from typing import Any, TypeVar

from sqlalchemy import BindParameter, Engine, Executable, Float, Row, bindparam, cast, column, func, select, table
from sqlalchemy.exc import OperationalError, ProgrammingError

from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.core.record import Attempt, FailedAttempt, Record, read_record
from tpv_oom.plugin.core.request import is_on, ran_in, read_request, runs_in_docker, with_request
from tpv_oom.plugin.core.sizes import BYTES_PER_GB, as_number
from tpv_oom.plugin.history.stored_job import LONGEST_VALUE, InputDataset, StoredJob, submission_of, total_bytes
from tpv_oom.plugin.learning.observations import KERNEL_SLACK, tool_key

log = logging.getLogger(__name__)

PAGE_IDS: BindParameter[list[int]] = bindparam("ids", expanding=True)

# The columns have no types, so that one odd value cannot fail a whole page.
job = table(
    "job",
    column("id"),
    column("create_time"),
    column("update_time"),
    column("tool_id"),
    column("state"),
    column("user_id"),
    column("destination_id"),
    column("destination_params"),
    column("copied_from_job_id"),
    column("dynamic_tool_id"),
    column("imported"),
    column("handler"),
    column("job_runner_name"),
    column("job_runner_external_id"),
)
metric = table("job_metric_numeric", column("job_id"), column("plugin"), column("metric_name"), column("metric_value"))
job_input = table("job_to_input_dataset", column("job_id"), column("dataset_id"), column("name"))
history_dataset = table("history_dataset_association", column("id"), column("dataset_id"), column("extension"))
parameter = table("job_parameter", column("job_id"), column("name"), column("value"))
dataset = table("dataset", column("id"), column("file_size"))
container = table("job_container_association", column("id"), column("job_id"), column("container_type"))
PAGE_JOBS = 500
"""While a query runs, SQLite keeps Galaxy from writing; so no query covers more jobs than this."""

_PEAK_V2, _PEAK_V1 = "memory.peak", "memory.max_usage_in_bytes"
_RUNTIME, _ALLOCATED_MB = "runtime_seconds", "galaxy_memory_mb"
# No machine has 64 TB, and no job runs for a year. A job can write its own metrics, so they may hold anything.
_MOST_BYTES, _MOST_SECONDS = 2**46, 365 * 86400
_MOST = {_RUNTIME: _MOST_SECONDS, _ALLOCATED_MB: _MOST_BYTES / 2**20}
_KUBERNETES_ID_PREFIX = "gxy-"

_JOBS = select(job).where(job.c.id.in_(PAGE_IDS))
_METRICS = select(metric.c.job_id, metric.c.metric_name, cast(metric.c.metric_value, Float)).where(
    metric.c.job_id.in_(PAGE_IDS),
    metric.c.metric_name.in_((_PEAK_V2, _PEAK_V1, _RUNTIME, _ALLOCATED_MB)) | (metric.c.plugin == "tpv_oom"),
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
_CONTAINERS = select(container.c.job_id, container.c.id, container.c.container_type).where(
    container.c.job_id.in_(PAGE_IDS)
)

_NOT_GALAXYS = "it lacks the job tables of Galaxy 25.1 or later. Name the database in Galaxy's database_connection."
_EXPLANATIONS = {
    r"authentication failed|no password supplied": "the server refused the login. Check the user and the password.",
    r"pg_hba\.conf": "the server does not admit this user from this host. Check its pg_hba.conf.",
    r"database \".*\" does not exist": "the server has no database of that name. Check the end of the URL.",
    r"role \".*\" does not exist": "the server has no such user. Check the user in the URL.",
    r"translate host name|resolve host": "the host name is unknown. Check the host in the URL.",
    r"is the server running|connection refused|timeout expired": "no server answers. Check the host and the port.",
    r"invalid dsn|invalid connection option|invalid .* value": "the driver refuses an option. Check those after the ?.",
    r"permission denied": "this user may not read Galaxy's tables. Grant it SELECT on them.",
    r"no such (table|column)|(relation|column) .* does not exist": _NOT_GALAXYS,
    r"not a database": "this is not an SQLite file. Name the database in Galaxy's database_connection.",
    r"malformed": "the SQLite file is damaged. Check it with PRAGMA integrity_check.",
    r"unable to open|readonly database": "the file cannot be opened for reading. Run this as Galaxy's user.",
    r"is locked": "another process keeps it locked. Try again later.",
    r"ssl|certificate": "the encrypted connection failed. Check sslmode and the certificates.",
    r"closed the connection|terminating connection|canceling statement": "the server broke off. Try again.",
}

_Number = TypeVar("_Number", int, float)
_RowsByJob = dict[int, list[Any]]
_IDS_PER_BLOCK = 1024


def unix_time(stored: object) -> float | None:
    """Return the value of a time column, which is in UTC without a zone, and which SQLite gives as text."""
    try:
        return datetime.fromisoformat(str(stored)).replace(tzinfo=timezone.utc).timestamp()
    except ValueError:
        return None


def as_json(stored: bytes | memoryview | str | None) -> object:
    """Return the value of one of Galaxy's JSON columns. Raises ValueError if it holds anything else."""
    try:
        return json.loads(stored.tobytes() if isinstance(stored, memoryview) else stored or "null")
    except (TypeError, RecursionError) as error:
        raise ValueError from error


def read_rows(engine: Engine, query: Executable, **values: object) -> Sequence[Row[Any]]:
    """Run one query in a transaction of its own."""
    with engine.connect() as connection:
        return connection.execute(query, values).all()


def explain(error: Exception) -> str:
    """Say what went wrong in our own words, as a driver's can quote any part of a URL."""
    cause = getattr(error, "orig", None) or error
    for pattern, explanation in _EXPLANATIONS.items():
        if re.search(pattern, str(cause), re.IGNORECASE):
            return explanation
    return f"reading it failed with {type(cause).__name__}. Try the same connection with psql or sqlite3."


def rows_by_job(engine: Engine, query: Executable, ids: Sequence[int]) -> _RowsByJob:
    """Run a query whose first column is a job's id, and return the rest of each row under that."""
    rows: _RowsByJob = defaultdict(list)
    for row in read_rows(engine, query, ids=list(ids)):
        rows[row[0]].append(row[1:])
    return rows


def read_jobs(engine: Engine, ids: Sequence[int]) -> list[StoredJob]:
    """Return the jobs that exist, in the order of `ids`. Ask for at most PAGE_JOBS."""
    jobs = {row.id: row for row in read_rows(engine, _JOBS, ids=list(ids))}
    metrics, inputs = (rows_by_job(engine, query, ids) for query in (_METRICS, _INPUTS))
    parameters = if_granted(engine, _PARAMETERS, ids, parameter.name) or {}
    containers = if_granted(engine, _CONTAINERS, ids, container.name)
    return [
        _stored_job(
            jobs[each],
            _possible_metrics(metrics[each]),
            list(map(InputDataset._make, inputs[each])),
            parameters.get(each, ()),
            None if containers is None else containers[each],
        )
        for each in ids
        if each in jobs
    ]


def if_granted(engine: Engine, query: Executable, ids: Sequence[int], table: str) -> _RowsByJob | None:
    """Return None if this database role may not read the table."""
    try:
        return rows_by_job(engine, query, ids)
    except (OperationalError, ProgrammingError) as error:
        if not re.search("no such table|does not exist|permission denied", str(error.orig)):
            raise
        _warn_once_of(table)
        return None


@cache
def _warn_once_of(table: str) -> None:
    log.warning("tpv-oom cannot read one of Galaxy's tables, and goes on without it. Grant SELECT on %s.", table)


def _stored_job(
    row: Row[Any],
    metrics: Mapping[str, float],
    inputs: Sequence[InputDataset],
    parameters: Sequence[Sequence[Any]],
    containers: Sequence[tuple[int, str]] | None,
) -> StoredJob:
    try:
        params = read_params(row.destination_params)
        record, damage = read_record(params) or Record(), None
    except InputError as error:
        params, record, damage = {}, Record(), str(error)

    record = replace(record, failures=tuple(map(_with_possible_sizes, record.failures)))
    # Galaxy stores a runner's name, which is the site's choice, and not its class.
    is_pod = (row.job_runner_external_id or "").startswith(_KUBERNETES_ID_PREFIX)
    runner = "kubernetes" if is_pod else row.job_runner_name or ""
    container_type = _container_type(params, containers)
    ran_in_docker = runs_in_docker(container_type, params, runner)
    last = record.current or (None if record.failures else Attempt(row.destination_id))
    if last and last.mem_gb:
        last = ran_in(last, container_type)
    elif last:
        last = replace(last, mem_gb=_possible(as_number(params.get("tpv_mem")), _MOST_BYTES / BYTES_PER_GB) or None)
        last = with_request(last, read_request(params, runner=runner, in_docker=ran_in_docker))
        last = replace(last, mem_gb=last.mem_gb or metrics.get(_ALLOCATED_MB, 0) / 1024 or None)
    # Our own metrics are taken inside the container, and Galaxy's outside it.
    galaxys_peak = None if ran_in_docker else metrics.get(_PEAK_V2) or metrics.get(_PEAK_V1)
    need_bytes = int(metrics.get("need_bytes", 0)) or None
    outgrew_size = bool(need_bytes and not _possible(need_bytes, _largest_need(last)))
    longest_seconds = metrics.get(_RUNTIME, _MOST_SECONDS) + 2
    return StoredJob(
        id=row.id,
        tool_id=row.tool_id or "",
        state=row.state or "",
        user_id=row.user_id,
        record=record,
        damage=damage,
        last_attempt=last,
        input_bytes=total_bytes(inputs),
        input_ids=frozenset(each.dataset_id for each in inputs),
        peak_bytes=int(metrics.get("peak_bytes") or galaxys_peak or 0) or None,
        need_bytes=None if outgrew_size else need_bytes,
        outgrew_size=outgrew_size,
        stalled_seconds=_possible(metrics.get("stalled_seconds"), longest_seconds),
        tool_seconds=_possible(metrics.get("tool_seconds"), longest_seconds),
        thrashed=bool(metrics.get("thrashed")),
        lost_process=bool(metrics.get("lost_process")),
        runtime_s=metrics.get(_RUNTIME),
        counts_for_tool=bool(row.tool_id) and not (row.copied_from_job_id or row.dynamic_tool_id or row.imported),
        submission=submission_of(inputs, parameters, unix_time(row.create_time)),
        changed_at=unix_time(row.update_time),
        ran_in_docker=ran_in_docker,
    )


def _container_type(params: Mapping[str, Any], containers: Sequence[tuple[int, str]] | None) -> str | None:
    """Return the kind of the last container that Galaxy recorded. `docker_enabled` only permits Docker."""
    if containers is None:  # Without the table, assume that Docker ran: a peak that misses the tool would lower it.
        return "docker" if is_on(params.get("docker_enabled")) else None
    return max(containers)[1] if containers else None


def read_params(stored: bytes | memoryview | str | None) -> Mapping[str, Any]:
    """Return a job's destination parameters. Raises InputError if they are damaged."""
    try:
        params = as_json(stored)
    except ValueError:
        raise InputError("its destination_params are not JSON, and are ignored.") from None
    return params if isinstance(params, dict) else {}


def _possible_metrics(rows: Sequence[tuple[str, float]]) -> dict[str, float]:
    return {name: value for name, value in rows if _possible(value, _MOST.get(name, _MOST_BYTES)) is not None}


def _with_possible_sizes(failure: FailedAttempt) -> FailedAttempt:
    need_bytes = _possible(failure.need_bytes, _largest_need(failure.given))
    return replace(failure, need_bytes=need_bytes, peak_bytes=_possible(failure.peak_bytes, _MOST_BYTES))


def _largest_need(attempt: Attempt | None) -> float:
    return attempt.mem_gb * BYTES_PER_GB * KERNEL_SLACK if attempt and attempt.mem_gb else _MOST_BYTES


def _possible(value: _Number | None, most: float) -> _Number | None:
    return value if value is not None and 0 <= value <= most else None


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
    unread = start = key >= (since or 0)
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
