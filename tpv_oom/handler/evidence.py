"""Gather what Galaxy, the scheduler and the job's files know of a failure, and diagnose it."""

from __future__ import annotations

import logging
import os
import time
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any

from galaxy.jobs.runners import JobState
from galaxy.model import Job

from tpv_oom.core.causes import Cause
from tpv_oom.core.conditions import Facts
from tpv_oom.core.errors import InputError
from tpv_oom.core.record import Attempt, FailedAttempt, Record
from tpv_oom.core.sizes import as_number
from tpv_oom.diagnosis import Diagnosis, Failure, MemoryPattern, compile_memory_regex, diagnose, plain_tail, read_ends

if TYPE_CHECKING:
    from tpv_oom.handler.site import Site

log = logging.getLogger(__name__)

STDERR_TAIL_CHARS = 2000

_STATES = JobState.runner_states
_TOOL_TIME_LIMIT = getattr(_STATES, "TOOL_TIMELIMIT_REACHED", "tool_timelimit_reached")
_VERDICTS = {_STATES.MEMORY_LIMIT_REACHED: Cause.MEMORY, _STATES.WALLTIME_REACHED: Cause.WALLTIME}
# As in Galaxy, the site's own limits on walltime and output size are final.
_RETRIABLE_STATES = (
    *_VERDICTS,
    _STATES.JOB_OUTPUT_NOT_RETURNED_FROM_CLUSTER,
    _STATES.TOOL_DETECT_ERROR,
    _STATES.UNKNOWN_ERROR,
    _TOOL_TIME_LIMIT,
)
_PEAK_METRICS = ("memory.peak", "memory.max_usage_in_bytes")


@dataclass(frozen=True)
class Output:
    """The names are those of Galaxy's arguments."""

    tool_stdout: str = ""
    tool_stderr: str = ""
    job_stdout: str | None = None
    job_stderr: str | None = None
    exit_code: int | None = None


def is_retriable(job_state: Any) -> bool:
    return _runner_state(job_state) in _RETRIABLE_STATES


def read_output(job_state: Any, full_status: dict[str, Any] | None) -> Output:
    """For a failure that the scheduler reported. The streams in the database are not this attempt's."""
    status = full_status or {}
    folder = os.path.join(job_state.job_wrapper.working_directory, "outputs")
    exit_code = as_number(status.get("returncode", _read(job_state.exit_code_file).strip()))
    return Output(
        _read(os.path.join(folder, "tool_stdout")) or status.get("stdout") or "",
        _read(os.path.join(folder, "tool_stderr")) or status.get("stderr") or "",
        _read(getattr(job_state, "output_file", None)) or status.get("job_stdout"),
        _read(getattr(job_state, "error_file", None)) or status.get("job_stderr"),
        None if exit_code is None else int(exit_code),
    )


def facts_of(job_state: Any) -> Facts:
    job = job_state.job_wrapper.get_job()
    job_state.job_wrapper.sa_session.expire(job, ["state_history"])
    history = sorted(job.state_history, key=lambda entry: entry.id)
    starts = [index for index, entry in enumerate(history) if entry.state == Job.states.RESUBMITTED]
    since = {entry.state: entry.create_time for entry in history[starts[-1] if starts else 0 :]}
    now = datetime.now(timezone.utc).replace(tzinfo=None)
    runner_state = _runner_state(job_state)
    return Facts(
        attempt=1 + len(starts),
        tool_detected_failure=runner_state == _STATES.TOOL_DETECT_ERROR,
        unknown_error=runner_state == _STATES.UNKNOWN_ERROR,
        tool_timelimit_reached=runner_state == _TOOL_TIME_LIMIT,
        seconds_running=(now - since.get(Job.states.RUNNING, now)).total_seconds(),
        seconds_since_queued=(now - since.get(Job.states.QUEUED, now)).total_seconds(),
    )


def failed_attempt(site: Site, job_state: Any, record: Record, output: Output, facts: Facts) -> FailedAttempt:
    diagnosis = _diagnose(site, job_state, output, _memory_patterns(site, record))
    return FailedAttempt(
        given=record.current or Attempt(),
        cause=diagnosis.cause,
        evidence=diagnosis.evidence,
        needed_gb=diagnosis.needed_gb,
        exit_code=output.exit_code,
        seconds=round(facts.seconds_running, 1),
        peak_bytes=_peak_bytes(job_state.job_wrapper),
        stderr_tail=plain_tail(output.tool_stderr or output.job_stderr or "", STDERR_TAIL_CHARS),
        ended_at=time.time(),
    )


def unreported_kill(site: Site, job_state: Any, job_stderr: str) -> str | None:
    """The runner state of a job that a scheduler killed and then forgot, which Galaxy would take for a success."""
    if not site.settings.diagnose or not job_stderr or os.path.exists(job_state.exit_code_file):
        return None
    cause = diagnose(Failure(job_streams=(job_stderr,)), site.signs).cause
    return next((state for state, verdict in _VERDICTS.items() if verdict is cause), None)


def is_a_guess(runner_message: str) -> bool:
    """Galaxy's slurm runner blames memory for any cancelled job that had a warning about it."""
    return "cancelled probably because" in runner_message


def _diagnose(site: Site, job_state: Any, output: Output, patterns: list[MemoryPattern]) -> Diagnosis:
    runner_state = _runner_state(job_state)
    if runner_state == _TOOL_TIME_LIMIT:
        return Diagnosis(Cause.OTHER, "Galaxy stopped the job at the tool's own time limit")
    verdict = _VERDICTS.get(runner_state)
    tool_streams = (output.tool_stderr, output.tool_stdout)
    if not site.settings.diagnose:
        if not verdict and any(pattern.spans(stream) for pattern in patterns for stream in tool_streams):
            return Diagnosis(Cause.MEMORY, "memory_regex matched")
        return Diagnosis(verdict or Cause.OTHER, f"Galaxy's verdict: {runner_state}")
    # Galaxy has one state for a scheduler's kill and for a match of the tool's own pattern.
    from_the_tool = job_state.job_wrapper.failed_by_tool_rules
    message = str(getattr(job_state, "fail_message", None) or "")
    failure = Failure(
        exit_code=output.exit_code,
        scheduler_verdict=None if from_the_tool or is_a_guess(message) else verdict,
        tool_says_memory=from_the_tool and verdict is Cause.MEMORY,
        runner_message=message,
        tool_streams=tool_streams,
        job_streams=(output.job_stderr or "", output.job_stdout or ""),
    )
    return diagnose(failure, site.signs, patterns)


def _memory_patterns(site: Site, record: Record) -> list[MemoryPattern]:
    patterns = []
    for rule in record.rules:
        try:
            if (pattern := rule.get("memory_regex")) is not None:
                patterns.append(compile_memory_regex(str(pattern)))
        except InputError as error:
            site.report_once(f"{error} The rule applies without it.")
    return patterns


def _peak_bytes(wrapper: Any) -> int | None:
    try:
        by_plugin = wrapper.app.job_metrics.collect_properties(
            wrapper.get_job().destination_id, wrapper.job_id, wrapper.working_directory
        )
    except Exception:
        log.debug("(%s) The failed attempt left no job metrics", wrapper.job_id, exc_info=True)
        return None
    peaks = (as_number(metrics.get(name)) for metrics in by_plugin.values() for name in _PEAK_METRICS)
    return next((int(peak) for peak in peaks if peak), None)


def _runner_state(job_state: Any) -> str:
    return getattr(job_state, "runner_state", None) or str(_STATES.UNKNOWN_ERROR)


def _read(path: str | None) -> str:
    try:
        # Opening a named pipe would wait for ever.
        return read_ends(path).decode(errors="replace").replace("\0", "") if path and os.path.isfile(path) else ""
    except OSError:
        return ""
