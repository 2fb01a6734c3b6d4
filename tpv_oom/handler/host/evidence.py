"""Gather what Galaxy, the scheduler and the job's files know of an attempt that has ended, and diagnose it."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from galaxy.job_execution.output_collect import default_exit_code_file
from galaxy.jobs import JobWrapper
from galaxy.jobs.runners import JobState
from galaxy.jobs.runners.state_handlers._safe_eval import safe_eval
from galaxy.model import Job
from galaxy.tool_util.output_checker import DETECTED_JOB_STATE

from tpv_oom.core.causes import Cause
from tpv_oom.core.conditions import NEVER_MEMORY, Facts
from tpv_oom.core.errors import InputError
from tpv_oom.core.record import Attempt, FailedAttempt, without_record
from tpv_oom.core.request import ran_in
from tpv_oom.core.sizes import as_number
from tpv_oom.diagnosis import AttemptFacts, Outcome, compile_memory_regex, judge, plain_tail, read_output
from tpv_oom.diagnosis.kills import Kill, killed_in_own_cgroup, peak_bytes
from tpv_oom.handler.host.measuring import JobRecord
from tpv_oom.handler.outages import may_pass

if TYPE_CHECKING:
    from tpv_oom.handler.host.wrapper import AttemptWrapper

log = logging.getLogger(__name__)

STDERR_TAIL_CHARS = 2000
FROM_PULSAR = "metadata"
"""Where Pulsar puts a job's metrics and its whole streams. Its messages and live updates stop after a MiB."""
MAY_STILL_RUN = "may_still_run"
"""A runner state of our own, for an attempt that could not be stopped."""

STATES = JobState.runner_states
VERDICTS = {STATES.MEMORY_LIMIT_REACHED: Cause.MEMORY, STATES.WALLTIME_REACHED: Cause.WALLTIME}
# As in Galaxy, the site's own limits on walltime and output size are final. Any other reason goes to the rules.
_FINAL_STATES = (STATES.GLOBAL_WALLTIME_REACHED, STATES.OUTPUT_SIZE_LIMIT, MAY_STILL_RUN)

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Output:
    """The names of the streams are those of Galaxy's arguments."""

    tool_stdout: str = ""
    tool_stderr: str = ""
    job_stdout: str | None = None
    job_stderr: str | None = None
    exit_code: int | None = None
    has_started: bool = False
    detected_state: str = DETECTED_JOB_STATE.OK
    """What the tool's own rules make of it."""


@dataclass(frozen=True)
class Result:
    """All that is known of an attempt that has ended, and the judge's outcome."""

    output: Output
    facts: AttemptFacts
    outcome: Outcome


def judge_attempt(wrapper: AttemptWrapper, facts: AttemptFacts) -> Outcome:
    """Judge with the site's signs, and the `memory_regex` of each of the job's rules."""
    patterns = []
    for rule in wrapper.hosted.record.rules:
        try:
            if (pattern := rule.get("memory_regex")) is not None:
                patterns.append(compile_memory_regex(str(pattern)))
        except InputError as error:
            wrapper.site.report_once(f"{error} The rule applies without it.")
    return judge(facts, wrapper.site.signs, patterns)


def result_of(
    wrapper: AttemptWrapper, output: Output, kill: Kill | None, record: JobRecord, is_finishing: bool
) -> Result:
    """Judge an attempt. `is_finishing` says that Galaxy's runner has seen no failure."""
    measurement, pipes = record
    facts = AttemptFacts(
        exit_code=output.exit_code,
        tool_streams=(output.tool_stderr, output.tool_stdout),
        job_streams=(output.job_stderr or "", output.job_stdout or ""),
        kill=kill,
        measurement=measurement,
        pipes=pipes,
        has_started=output.has_started,
        looks_successful=is_finishing and output.detected_state == DETECTED_JOB_STATE.OK,
        tool_says_memory=output.detected_state == DETECTED_JOB_STATE.OUT_OF_MEMORY_ERROR,
        may_lose_processes=wrapper.survives_kills,
        has_extended_metadata=bool(measurement.later_oom_kills and wrapper.external_output_metadata.extended),
        is_diagnosed=wrapper.site.settings.diagnose,
    )
    return Result(output, facts, judge_attempt(wrapper, facts))


@dataclass(frozen=True)
class RunnerReport:
    """A runner's report of a failed attempt, as `failure.Report` describes it."""

    wrapper: AttemptWrapper
    result: Result
    runner_state: str

    def evaluate(self, expression: str, names: dict[str, bool | float | None]) -> object:
        """Evaluate as Galaxy does. Each reason that a later Galaxy gives for a failure is a name too."""
        reasons = {each: each == self.runner_state for each in STATES.values() if each.isidentifier()}
        return safe_eval(expression, {**reasons, **names})

    def destination_params(self) -> dict[str, object]:
        return without_record(self.wrapper.get_job().destination_params)

    def clean_up(self) -> None:
        self.wrapper.clean_up_after_cancel()

    def diagnose(self) -> tuple[FailedAttempt, Facts]:
        job, output, facts = self.wrapper.get_job(), self.result.output, self.result.facts
        container, for_rules = job.container.container_type if job.container else None, self._facts(job)
        given = ran_in(self.wrapper.hosted.record.current or Attempt(), container)
        metrics = log_errors(self.wrapper, lambda: _galaxys_metrics(self.wrapper)) or {}
        seen, reason = facts.measurement, NEVER_MEMORY.get(self.runner_state)
        facts = replace(
            facts,
            kill=Kill(Cause.OTHER, reason) if reason else facts.kill,
            metrics_show_kill=seen.oom_kills is None and killed_in_own_cgroup(metrics, given.mem_gb),
            looks_successful=facts.looks_successful and self.result.outcome.is_damaged,
        )
        outcome = self.result.outcome if facts == self.result.facts else judge_attempt(self.wrapper, facts)
        failed = FailedAttempt(
            given=given,
            cause=outcome.cause,
            evidence=outcome.evidence,
            stream=outcome.stream,
            needed_gb=outcome.needed_gb,
            exit_code=output.exit_code,
            seconds=round(for_rules.seconds_running, 1),
            peak_bytes=peak_bytes(metrics) or seen.peak_bytes,
            # A job that is killed whole records no need. It then held its limit.
            need_bytes=seen.need_bytes or (seen.limit_bytes if seen.reached_limit else None),
            is_incomplete=outcome.is_damaged,
            thrashed=seen.thrashed,
            stderr_tail=plain_tail(output.tool_stderr or output.job_stderr or "", STDERR_TAIL_CHARS),
            ended_at=self.wrapper.site.now(),
            object_store_id=job.object_store_id,
            job_working_directory=own_base_directory(job),
            killed_at_limit=seen.reached_limit or facts.metrics_show_kill or bool(facts.kill and facts.kill.at_limit),
            heap_was_full=outcome.heap_was_full,
        )
        return failed, for_rules

    def _facts(self, job: Job) -> Facts:
        self.wrapper.sa_session.expire(job, ["state_history"])
        history = sorted(job.state_history, key=lambda entry: entry.id)
        starts = [index for index, entry in enumerate(history) if entry.state == Job.states.RESUBMITTED]
        since = {entry.state: entry.create_time for entry in history[starts[-1] if starts else 0 :]}
        now = datetime.now(timezone.utc).replace(tzinfo=None)
        return Facts(
            attempt=1 + len(starts),
            tool_detected_failure=self.runner_state == STATES.TOOL_DETECT_ERROR,
            unknown_error=self.runner_state == STATES.UNKNOWN_ERROR,
            tool_timelimit_reached=self.runner_state == "tool_timelimit_reached",
            node_failure=self.runner_state == "node_failure",
            preempted=self.runner_state == "preempted",
            seconds_running=(now - since.get(Job.states.RUNNING, now)).total_seconds(),
            seconds_since_queued=(now - since.get(Job.states.QUEUED, now)).total_seconds(),
        )


def report_of(wrapper: AttemptWrapper, job_state: JobState) -> RunnerReport | None:
    """Return what to diagnose, or None for a failure that no rule may retry."""
    runner_state = getattr(job_state, "runner_state", None) or STATES.UNKNOWN_ERROR
    if not wrapper.result or runner_state in _FINAL_STATES:
        return None
    return RunnerReport(wrapper, wrapper.result, runner_state)


def reported_kill(job_state: JobState) -> Kill | None:
    """Return the verdict that Galaxy's runner has reached by itself."""
    message = str(getattr(job_state, "fail_message", None) or "")
    # The slurm runner blames memory for any cancelled job that had a warning about it.
    cause = None if "cancelled probably because" in message else VERDICTS.get(job_state.runner_state)
    return Kill(cause, message) if cause or message else None


def log_errors(wrapper: AttemptWrapper, check: Callable[[], _Value]) -> _Value | None:
    """Call `check`. On an error, log it and return None, unless it is one of the database that may pass."""
    try:
        return check()
    except Exception as error:
        if may_pass(error):
            raise
        log.exception("(%s) tpv-oom failed; the job goes on in Galaxy's usual way", wrapper.job_id)
        wrapper.site.count("fault", wrapper.hosted.breaker_key.tool_id)
        return None


def own_base_directory(job: Job) -> str | None:
    """Return the `job_working_directory` of the job's destination, which Galaxy obeys from 26.2."""
    return getattr(job, "working_directory", None)


def read_exit_code(job_state: JobState) -> int | None:
    """Return the exit code that the job script wrote. Galaxy takes a missing one for 0."""
    wrapper = job_state.job_wrapper
    # The pbs runner looks for it in a file that the job script does not write.
    paths = (job_state.exit_code_file, default_exit_code_file(wrapper.working_directory, wrapper.get_id_tag()))
    number = as_number((read_text(paths[0]) or read_text(paths[1])).strip())
    return None if number is None else int(number)


def read_text(path: str | Path | None) -> str:
    """Return both ends of a file that the job wrote, or nothing if it cannot be read."""
    try:
        # Opening a named pipe would wait for ever.
        return read_output(path) if path and os.path.isfile(path) else ""
    except OSError:
        return ""


@dataclass
class _MetricsOf:
    """Takes the metrics that Galaxy would add to a job."""

    job: Job
    values: dict[str, object] = field(default_factory=dict)

    def get_job(self) -> Job:
        return self.job

    def add_metric(self, plugin: str, name: str, value: object) -> None:
        self.values[name] = value


def _galaxys_metrics(wrapper: AttemptWrapper) -> dict[str, object]:
    metrics, from_pulsar = _MetricsOf(wrapper.get_job()), Path(wrapper.working_directory, FROM_PULSAR)
    is_from_pulsar = any(from_pulsar.glob("__instrument_cgroup*"))
    JobWrapper._collect_metrics(wrapper, metrics, str(from_pulsar) if is_from_pulsar else wrapper.working_directory)
    return metrics.values
