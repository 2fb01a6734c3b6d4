"""A job's inputs and parameters, from the database and from a live job. The two must agree, so they share code."""

from __future__ import annotations

import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from functools import cache
from itertools import islice
from typing import Any

from sqlalchemy import Engine, column, func, select, table
from sqlalchemy.exc import OperationalError, ProgrammingError

from tpv_oom.history.reader import PAGE_JOBS
from tpv_oom.history.stored_job import StoredJob
from tpv_oom.history.tables import PAGE_IDS, dataset
from tpv_oom.learning.jobs import Input, Submission

log = logging.getLogger(__name__)

_LONGEST_VALUE = 20_000
_MOST_PARAMETERS = 500
_DEEPEST = 12
# Only a name from the tool's definition. Galaxy's own start with __, and other keys may be what a user typed.
_TOOLS_OWN_NAME = re.compile(r"(?!__|chromInfo\Z)[A-Za-z_][\w-]{0,99}", re.ASCII)
_INPUT_NAME = re.compile(r"(?:(?!\|__)[\w|-])*", re.ASCII)
# The tool then runs under Docker's daemon, outside the cgroup whose peak Galaxy records.
_DOCKER = re.compile(rb'"docker_enabled":\s*"?(true|yes|on|1)\b', re.IGNORECASE)
_NO_ACCESS = re.compile("no such table|does not exist|permission denied")

_job = table("job", column("id"), column("create_time"), column("destination_params"))
_input = table("job_to_input_dataset", column("job_id"), column("dataset_id"), column("name"))
_history_dataset = table("history_dataset_association", column("id"), column("dataset_id"), column("extension"))
_parameter = table("job_parameter", column("job_id"), column("name"), column("value"))

_JOBS = select(_job).where(_job.c.id.in_(PAGE_IDS))
_INPUTS = (
    select(_input.c.job_id, _input.c.name, dataset.c.file_size, _history_dataset.c.extension)
    .join_from(_input, _history_dataset, _input.c.dataset_id == _history_dataset.c.id)
    .join(dataset, _history_dataset.c.dataset_id == dataset.c.id)
    .where(_input.c.job_id.in_(PAGE_IDS))
)
_PARAMETERS = select(_parameter.c.job_id, _parameter.c.name, func.substr(_parameter.c.value, 1, _LONGEST_VALUE)).where(
    _parameter.c.job_id.in_(PAGE_IDS)
)


def with_submissions(engine: Engine, jobs: Iterable[StoredJob]) -> Iterator[StoredJob]:
    """Yield the jobs with their submissions, and with a note on those that ran under Docker."""
    remaining = iter(jobs)
    while page := list(islice(remaining, PAGE_JOBS)):
        ids = [job.id for job in page]
        rows, inputs = _by_job(engine, _JOBS, ids), _by_job(engine, _INPUTS, ids)
        parameters = _parameters_by_job(engine, ids)
        for job in page:
            created, params = next(iter(rows[job.id]), (None, None))
            yield replace(
                job,
                submission=_submission(inputs[job.id], parameters[job.id], _unix_time(created)),
                ran_in_docker=bool(params and _DOCKER.search(params.encode() if isinstance(params, str) else params)),
            )


def live_submission(job: Any) -> Submission:
    """Return the same for Galaxy's own job object."""
    inputs = [
        (each.name, each.dataset.dataset.file_size, each.dataset.extension)
        for each in job.input_datasets
        if each.dataset is not None and each.dataset.dataset is not None
    ]
    return _submission(inputs, [(each.name, each.value and each.value[:_LONGEST_VALUE]) for each in job.parameters])


def _by_job(engine: Engine, query: Any, ids: list[int]) -> dict[int, list[Sequence[Any]]]:
    rows: dict[int, list[Sequence[Any]]] = defaultdict(list)
    with engine.connect() as connection:
        for job_id, *values in connection.execute(query, {"ids": ids}).all():
            rows[job_id].append(values)
    return rows


def _parameters_by_job(engine: Engine, ids: list[int]) -> dict[int, list[Sequence[Any]]]:
    try:
        return _by_job(engine, _PARAMETERS, ids)
    except (OperationalError, ProgrammingError) as error:
        # A read-only role that was made for the first release may not read this table.
        if not _NO_ACCESS.search(str(error.orig)):
            raise
        _warn_of_no_parameters()
        return defaultdict(list)


@cache
def _warn_of_no_parameters() -> None:
    log.warning("tpv-oom cannot read the jobs' parameters, and goes on without them. Grant SELECT on job_parameter.")


def _unix_time(stored: object) -> float | None:
    try:
        return datetime.fromisoformat(str(stored)).replace(tzinfo=timezone.utc).timestamp()
    except ValueError:
        return None


def _submission(
    inputs: Sequence[Sequence[Any]], parameters: Sequence[Sequence[Any]], submitted_at: float | None = None
) -> Submission:
    named: dict[str, Input] = {}
    for raw_name, size, extension in sorted(inputs, key=lambda row: (row[0] or "", row[2] or "")):
        # What follows |__part__ is the name of a collection's element, which a user chose.
        name = _INPUT_NAME.findall(raw_name or "")[0] or "input"
        earlier = named.get(name, Input(0, None)).bytes
        named[name] = Input(None if size is None or earlier is None else earlier + int(size), extension)
    values = {name: _decoded(text) for name, text in parameters if name and _TOOLS_OWN_NAME.fullmatch(name)}
    return Submission(named, dict(islice(_flattened("", values, 0), _MOST_PARAMETERS)), len(inputs), submitted_at)


def _decoded(text: str | None) -> object:
    try:
        return json.loads(text or "null")
    except (ValueError, RecursionError):
        return text


def _flattened(name: str, value: object, depth: int) -> Iterator[tuple[str, object]]:
    """Yield the values within sections, conditionals and repeats, named as in Galaxy's API, but no dataset's id."""
    if depth > _DEEPEST or value is None:
        return
    if isinstance(value, dict):
        if not (depth and {"src", "id"} <= value.keys()):
            for key in sorted(filter(_TOOLS_OWN_NAME.fullmatch, value)):
                yield from _flattened(f"{name}|{key}" if name else key, value[key], depth + 1)
    elif isinstance(value, list) and any(isinstance(each, (dict, list)) for each in value):
        for index, each in enumerate(value):
            yield from _flattened(f"{name}_{index}", each, depth + 1)
    else:
        yield name, ",".join(map(str, value)) if isinstance(value, list) else value
