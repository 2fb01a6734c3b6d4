"""Diagnose the failures that tpv-oom did not record, such as those before its install, from what Galaxy stored."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from sqlalchemy import ColumnElement, Engine, Float, Row, String, case, cast, column, func, select, table

from tpv_oom.plugin.core.record import Attempt, Cause, FailedAttempt
from tpv_oom.plugin.diagnosis.facts import AttemptFacts, Kill, killed_in_own_cgroup
from tpv_oom.plugin.diagnosis.judge import Outcome, judge
from tpv_oom.plugin.diagnosis.text import HEAD_BYTES, TAIL_BYTES
from tpv_oom.plugin.history.reader import PAGE_IDS, as_json, if_granted, job, metric, read_rows, rows_by_job, unix_time
from tpv_oom.plugin.history.stored_job import ERROR_STATES, StoredJob, UnrecordedFailure

# Galaxy stores a runner's verdict only as the sentence that it shows to the user.
_RUNNERS_VERDICTS = {
    "terminated because it used more memory than it was allocated": Cause.MEMORY,
    "killed because it used more memory than it was allocated": Cause.MEMORY,
    "used more than the maximum allowed memory": Cause.MEMORY,
    "Tool failed due to insufficient memory": Cause.MEMORY,
    "held by HTCondor because it exceeded its requested memory": Cause.MEMORY,
    "held by HTCondor because it exceeded its maximum run time": Cause.WALLTIME,
    "ran longer than the maximum allowed job run time": Cause.WALLTIME,
    "was active longer than specified deadline": Cause.WALLTIME,
}
# Galaxy killed these jobs itself, so their exit codes tell nothing, and no rule for a limit applies.
_STOPPED_BY_GALAXY = {
    "ran longer than the maximum allowed execution time": Cause.WALLTIME,
    "Job output file grew too large": Cause.OTHER,
    "Job exceeded tool time limit": Cause.OTHER,
    "was unschedulable longer than specified deadline": Cause.OTHER,
}
_OUT_OF_MEMORY_LEVEL = 4
"""Galaxy's StdioErrorLevel.FATAL_OOM."""
# With four streams of 64 KiB for each, this many take 13 MB.
_JOBS_AT_A_TIME = 50


def _ends(name: str) -> ColumnElement[Any]:
    stream: ColumnElement[Any] = column(name)
    head = func.substr(stream, 1, HEAD_BYTES, type_=String)
    tail = func.substr(stream, func.length(stream) - TAIL_BYTES + 1, type_=String)
    return case((func.length(stream) > HEAD_BYTES + TAIL_BYTES, head + "\n" + tail), else_=stream).label(name)


_STORED_OUTPUT = select(
    job.c.id,
    *map(column, ("exit_code", "info", "job_messages")),
    *map(_ends, ("tool_stderr", "tool_stdout", "job_stderr", "job_stdout")),
).where(
    job.c.id.in_(PAGE_IDS),
    # A job from the cache or from another server did not fail here.
    job.c.copied_from_job_id.is_(None),
    job.c.imported.is_not(True),
)
_HISTORY = table("job_state_history", column("job_id"), column("state"), column("create_time"))
_MEMORY_METRICS = select(metric.c.job_id, metric.c.metric_name, cast(metric.c.metric_value, Float)).where(
    metric.c.job_id.in_(PAGE_IDS), metric.c.metric_name.like("memory.%")
)
_STATE_CHANGES = select(_HISTORY).where(_HISTORY.c.job_id.in_(PAGE_IDS))


def examine(engine: Engine, jobs: Sequence[StoredJob]) -> list[StoredJob]:
    """Return the jobs, each with its last attempt's failure if that is not in its record."""
    failed = [each for each in jobs if each.state in ERROR_STATES and each.last_attempt and not each.damage]
    found: dict[int, UnrecordedFailure] = {}
    for start in range(0, len(failed), _JOBS_AT_A_TIME):
        found.update(_diagnose(engine, {each.id: each for each in failed[start : start + _JOBS_AT_A_TIME]}))
    return [replace(each, unrecorded=found[each.id]) if each.id in found else each for each in jobs]


def _diagnose(engine: Engine, jobs: Mapping[int, StoredJob]) -> Iterator[tuple[int, UnrecordedFailure]]:
    metrics, seconds = rows_by_job(engine, _MEMORY_METRICS, list(jobs)), _run_times(engine, list(jobs.values()))
    for row in read_rows(engine, _STORED_OUTPUT, ids=list(jobs)):
        given = jobs[row.id].last_attempt or Attempt()
        stop = _said_in(row.info, _STOPPED_BY_GALAXY)
        found = stop or _outcome(row, killed_in_own_cgroup(dict(metrics[row.id]), given.mem_gb))
        # An ordinary error with no destination came before the job could run, and is no attempt.
        if given.destination or found.cause is not Cause.OTHER:
            attempt = FailedAttempt(
                given,
                found.cause,
                found.evidence,
                found.needed_gb,
                row.exit_code,
                seconds.get(row.id, 0),
                stream=found.stream,
            )
            yield row.id, UnrecordedFailure(attempt, is_timed=row.id in seconds, is_retriable=stop is None)


def _run_times(engine: Engine, jobs: Sequence[StoredJob]) -> dict[int, float]:
    """Return the known run times in seconds. A job that was killed whole wrote no such metric."""
    seconds = {each.id: each.runtime_s for each in jobs if each.runtime_s is not None}
    untimed = [each.id for each in jobs if each.runtime_s is None]
    histories = if_granted(engine, _STATE_CHANGES, untimed, _HISTORY.name) if untimed else None
    for job_id, changes in (histories or {}).items():
        timed = [(moment, state) for state, stored in changes if (moment := unix_time(stored))]
        for (start, state), (end, _) in pairwise(sorted(timed, key=lambda change: change[0])):
            if state == "running":
                seconds[job_id] = end - start
    return seconds


def _outcome(row: Row[Any], metrics_show_kill: bool) -> Outcome:
    verdict = _said_in(row.info, _RUNNERS_VERDICTS)
    facts = AttemptFacts(
        exit_code=row.exit_code,
        tool_streams=(row.tool_stderr or "", row.tool_stdout or ""),
        job_streams=(row.job_stderr or "", row.job_stdout or ""),
        kill=Kill(verdict.cause if verdict else None, row.info or ""),
        metrics_show_kill=metrics_show_kill,
        tool_says_memory=_tool_says_memory(row.job_messages),
    )
    return judge(facts)


def _said_in(info: str | None, causes: Mapping[str, Cause]) -> Outcome | None:
    return next((Outcome(cause, words) for words, cause in causes.items() if words in (info or "")), None)


def _tool_says_memory(stored: bytes | memoryview | str | None) -> bool:
    try:
        messages = as_json(stored)
    except ValueError:
        return False
    return isinstance(messages, list) and any(
        isinstance(message, dict) and message.get("error_level") == _OUT_OF_MEMORY_LEVEL for message in messages
    )
