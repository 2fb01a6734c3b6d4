"""Gather what Galaxy, the scheduler and the job's files know of a failure, and diagnose it."""

from __future__ import annotations

import logging
import os
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from galaxy.jobs import JobWrapper
from galaxy.jobs.runners import JobState
from galaxy.jobs.runners.state_handlers._safe_eval import safe_eval
from galaxy.model import Job

from tpv_oom.core.causes import Cause
from tpv_oom.core.conditions import Evaluate, Facts
from tpv_oom.core.errors import InputError
from tpv_oom.core.record import Attempt, FailedAttempt, Record, without_record
from tpv_oom.core.sizes import as_number
from tpv_oom.diagnosis import Diagnosis, Failure, MemoryPattern, compile_memory_regex, diagnose, plain_tail, read_output
from tpv_oom.diagnosis.cgroups import killed_in_own_cgroup, peak_bytes
from tpv_oom.handler.site import Site

log = logging.getLogger(__name__)

STDERR_TAIL_CHARS = 2000

# Where Pulsar puts a job's metrics and its whole streams. Its messages and live updates stop after a MiB.
_FROM_PULSAR = "metadata"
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


@dataclass(frozen=True)
class Output:
    """The names are those of Galaxy's arguments."""

    tool_stdout: str = ""
    tool_stderr: str = ""
    job_stdout: str | None = None
    job_stderr: str | None = None
    exit_code: int | None = None
    fails_the_tools_rules: bool = False


@dataclass(frozen=True)
class RunnerReport:
    """A runner's report of a failed attempt, as `failure.Report` describes it."""

    site: Site
    wrapper: JobWrapper
    job_state: JobState
    record: Record
    output: Output

    @property
    def evaluate(self) -> Evaluate:
        return safe_eval

    def destination_params(self) -> dict[str, object]:
        return without_record(self.wrapper.get_job().destination_params)

    def clean_up(self) -> None:
        self.wrapper.cleanup(delete_files=self.wrapper.cleanup_job != "never")

    def diagnose(self) -> tuple[FailedAttempt, Facts]:
        given, metrics = self.record.current or Attempt(), self._metrics()
        facts, output = self._facts(), self.output
        diagnosis = self._diagnosis(killed_in_own_cgroup(metrics, given.mem_gb))
        failure = FailedAttempt(
            given=given,
            cause=diagnosis.cause,
            evidence=diagnosis.evidence,
            needed_gb=diagnosis.needed_gb,
            exit_code=output.exit_code,
            seconds=round(facts.seconds_running, 1),
            peak_bytes=peak_bytes(metrics),
            stderr_tail=plain_tail(output.tool_stderr or output.job_stderr or "", STDERR_TAIL_CHARS),
            ended_at=self.site.now(),
            object_store_id=self.wrapper.get_job().object_store_id,
        )
        return failure, facts

    def _facts(self) -> Facts:
        job = self.wrapper.get_job()
        self.wrapper.sa_session.expire(job, ["state_history"])
        history = sorted(job.state_history, key=lambda entry: entry.id)
        starts = [index for index, entry in enumerate(history) if entry.state == Job.states.RESUBMITTED]
        since = {entry.state: entry.create_time for entry in history[starts[-1] if starts else 0 :]}
        now = datetime.now(timezone.utc).replace(tzinfo=None)
        runner_state = _runner_state(self.job_state)
        return Facts(
            attempt=1 + len(starts),
            tool_detected_failure=runner_state == _STATES.TOOL_DETECT_ERROR,
            unknown_error=runner_state == _STATES.UNKNOWN_ERROR,
            tool_timelimit_reached=runner_state == _TOOL_TIME_LIMIT,
            seconds_running=(now - since.get(Job.states.RUNNING, now)).total_seconds(),
            seconds_since_queued=(now - since.get(Job.states.QUEUED, now)).total_seconds(),
        )

    def _diagnosis(self, kernel_says_memory: bool) -> Diagnosis:
        runner_state, output, patterns = _runner_state(self.job_state), self.output, self._memory_patterns()
        if runner_state == _TOOL_TIME_LIMIT:
            return Diagnosis(Cause.OTHER, "Galaxy stopped the job at the tool's own time limit")
        verdict = _VERDICTS.get(runner_state)
        tool_streams = (output.tool_stderr, output.tool_stdout)
        if not self.site.settings.diagnose:
            if not verdict and any(pattern.spans(stream) for pattern in patterns for stream in tool_streams):
                return Diagnosis(Cause.MEMORY, "memory_regex matched")
            return Diagnosis(verdict or Cause.OTHER, f"Galaxy's verdict: {runner_state}")
        # Galaxy has one state for a scheduler's kill and for a match of the tool's own pattern.
        message = str(getattr(self.job_state, "fail_message", None) or "")
        failure = Failure(
            exit_code=output.exit_code,
            scheduler_verdict=None if output.fails_the_tools_rules or is_a_guess(message) else verdict,
            tool_says_memory=output.fails_the_tools_rules and verdict is Cause.MEMORY,
            runner_message=message,
            tool_streams=tool_streams,
            job_streams=(output.job_stderr or "", output.job_stdout or ""),
            oom_kills=1 if kernel_says_memory else None,
        )
        return diagnose(failure, self.site.signs, patterns)

    def _memory_patterns(self) -> list[MemoryPattern]:
        patterns = []
        for rule in self.record.rules:
            try:
                if (pattern := rule.get("memory_regex")) is not None:
                    patterns.append(compile_memory_regex(str(pattern)))
            except InputError as error:
                self.site.report_once(f"{error} The rule applies without it.")
        return patterns

    def _metrics(self) -> dict[str, object]:
        wrapper, destination_id = self.wrapper, self.wrapper.get_job().destination_id
        try:
            from_pulsar = Path(wrapper.working_directory, _FROM_PULSAR)
            folder = str(from_pulsar) if any(from_pulsar.glob("__instrument_*")) else wrapper.working_directory
            by_plugin = wrapper.app.job_metrics.collect_properties(destination_id, wrapper.job_id, folder)
        except Exception:
            log.debug("(%s) The failed attempt left no job metrics", wrapper.job_id, exc_info=True)
            return {}
        return {name: value for metrics in by_plugin.values() for name, value in metrics.items()}


def is_retriable(job_state: JobState) -> bool:
    return _runner_state(job_state) in _RETRIABLE_STATES


def output_of(job_state: JobState, full_status: dict[str, Any] | None) -> Output:
    """Read the output of an attempt whose failure the scheduler reported. The database has none of it."""
    status, wrapper = full_status or {}, job_state.job_wrapper

    def stream(name: str) -> str:
        folders = (_FROM_PULSAR, wrapper.outputs_directory or "")
        texts = (_read(os.path.join(wrapper.working_directory, folder, f"tool_{name}")) for folder in folders)
        return next(filter(None, texts), status.get(name) or "")

    exit_code = as_number(status.get("returncode", _read(job_state.exit_code_file).strip()))
    return Output(
        stream("stdout"),
        stream("stderr"),
        _read(getattr(job_state, "output_file", None)) or status.get("job_stdout"),
        _read(getattr(job_state, "error_file", None)) or status.get("job_stderr"),
        None if exit_code is None else int(exit_code),
    )


def cause_of_kill(site: Site, job_stderr: str, exit_code: int | None = None) -> Cause | None:
    """Return the limit at which a job was killed, where only the scheduler's own words, or a signal, tell of it."""
    cause = diagnose(Failure(exit_code=exit_code, job_streams=(job_stderr,)), site.signs).cause
    return cause if cause in _VERDICTS.values() and site.settings.diagnose else None


def blame(job_state: JobState, cause: Cause, message: str) -> None:
    """Give a job state the verdict that its runner should have reached."""
    states = (state for state, verdict in _VERDICTS.items() if verdict is cause)
    vars(job_state).update(runner_state=next(states, _STATES.UNKNOWN_ERROR), fail_message=message)


def is_a_guess(runner_message: str) -> bool:
    """Tell whether the slurm runner blames memory only because a cancelled job had a warning about it."""
    return "cancelled probably because" in runner_message


def _runner_state(job_state: JobState) -> str:
    return getattr(job_state, "runner_state", None) or str(_STATES.UNKNOWN_ERROR)


def _read(path: str | None) -> str:
    try:
        # Opening a named pipe would wait for ever.
        return read_output(path) if path and os.path.isfile(path) else ""
    except OSError:
        return ""
