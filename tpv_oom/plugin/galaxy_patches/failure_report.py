"""Gather what Galaxy, the scheduler and the job's files know of an attempt that has ended, for the judge."""

from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path
from types import SimpleNamespace

from galaxy.jobs import JobWrapper
from galaxy.jobs.runners import JobState
from galaxy.jobs.runners.state_handlers._safe_eval import safe_eval
from galaxy.model import Job
from galaxy.tool_util.output_checker import DETECTED_JOB_STATE

from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.core.record import Attempt, Cause, FailedAttempt
from tpv_oom.plugin.core.request import ran_in
from tpv_oom.plugin.core.resubmit_rules import NEVER_MEMORY, Facts
from tpv_oom.plugin.diagnosis.facts import AttemptFacts, Kill, killed_in_own_cgroup, peak_bytes
from tpv_oom.plugin.diagnosis.judge import Outcome, judge
from tpv_oom.plugin.diagnosis.signs import compile_site_pattern
from tpv_oom.plugin.diagnosis.text import plain_tail
from tpv_oom.plugin.galaxy_patches.galaxy_job import GalaxyJob
from tpv_oom.plugin.galaxy_patches.job_files import FROM_PULSAR, Output, Result, own_base_directory
from tpv_oom.plugin.measure.job_record import Measurement, Pipe

MAY_STILL_RUN = "may_still_run"
"""A runner state of our own, for an attempt that could not be stopped."""

STATES = JobState.runner_states
VERDICTS = {STATES.MEMORY_LIMIT_REACHED: Cause.MEMORY, STATES.WALLTIME_REACHED: Cause.WALLTIME}
# As in Galaxy, the site's own limits on walltime and output size are final. Any other reason goes to the rules.
_FINAL_STATES = (STATES.GLOBAL_WALLTIME_REACHED, STATES.OUTPUT_SIZE_LIMIT, MAY_STILL_RUN)


def _judge_with_site_signs(job: GalaxyJob, facts: AttemptFacts) -> Outcome:
    """Judge with the site's signs, and the `memory_regex` of each of the job's rules."""
    patterns = []
    for rule in job.record.rules:
        try:
            if (pattern := rule.get("memory_regex")) is not None:
                patterns.append(compile_site_pattern(str(pattern)))
        except InputError as error:
            job.site.report_once(f"{error} The rule applies without it.")
    return judge(facts, job.site.signs, patterns)


def result_of(
    job: GalaxyJob, output: Output, kill: Kill | None, seen: Measurement, pipes: tuple[Pipe, ...], is_finishing: bool
) -> Result:
    """Judge an attempt. `is_finishing` says that Galaxy's runner has seen no failure."""
    facts = AttemptFacts(
        exit_code=output.exit_code,
        tool_streams=(output.tool_stderr, output.tool_stdout),
        job_streams=(output.job_stderr or "", output.job_stdout or ""),
        kill=kill,
        measurement=seen,
        pipes=pipes,
        has_started=output.has_started,
        looks_successful=is_finishing and output.detected_state == DETECTED_JOB_STATE.OK,
        tool_says_memory=output.detected_state == DETECTED_JOB_STATE.OUT_OF_MEMORY_ERROR,
        may_lose_processes=job.may_lose_processes,
        has_extended_metadata=bool(seen.later_oom_kills and job.wrapper.external_output_metadata.extended),
        is_diagnosed=job.site.settings.diagnose,
    )
    return Result(output, facts, _judge_with_site_signs(job, facts))


@dataclass(frozen=True)
class RunnerReport:
    """A runner's report of a failed attempt, as `failure.Report` describes it."""

    job: GalaxyJob
    result: Result
    runner_state: str

    def evaluate(self, expression: str, names: dict[str, bool | float | None]) -> object:
        """Evaluate as Galaxy does. Each reason that a later Galaxy gives for a failure is a name too."""
        reasons = {each: each == self.runner_state for each in STATES.values() if each.isidentifier()}
        return safe_eval(expression, {**reasons, **names})

    def diagnose(self) -> tuple[FailedAttempt, Facts]:
        job, output, facts = self.job.galaxy_job(), self.result.output, self.result.facts
        container, for_rules = job.container.container_type if job.container else None, self._facts(job)
        given = ran_in(self.job.record.current or Attempt(), container)
        metrics = self.job.log_errors(lambda: _galaxys_metrics(self.job.wrapper)) or {}
        seen, reason = facts.measurement, NEVER_MEMORY.get(self.runner_state)
        facts = replace(
            facts,
            kill=Kill(Cause.OTHER, reason) if reason else facts.kill,
            metrics_show_kill=seen.oom_kills is None and killed_in_own_cgroup(metrics, given.mem_gb),
            looks_successful=facts.looks_successful and self.result.outcome.is_damaged,
        )
        outcome = self.result.outcome if facts == self.result.facts else _judge_with_site_signs(self.job, facts)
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
            stderr_tail=plain_tail(output.tool_stderr or output.job_stderr or ""),
            ended_at=self.job.site.now(),
            object_store_id=job.object_store_id,
            job_working_directory=own_base_directory(job),
            killed_at_limit=seen.reached_limit or facts.metrics_show_kill or bool(facts.kill and facts.kill.at_limit),
            heap_was_full=outcome.heap_was_full,
        )
        return failed, for_rules

    def _facts(self, job: Job) -> Facts:
        self.job.wrapper.sa_session.expire(job, ["state_history"])
        history = sorted(job.state_history, key=lambda entry: entry.id)
        starts = [index for index, entry in enumerate(history) if entry.state == Job.states.RESUBMITTED]
        since = {entry.state: entry.create_time for entry in history[starts[-1] if starts else 0 :]}
        now = datetime.now(timezone.utc).replace(tzinfo=None)
        return Facts(
            attempt=1 + len(starts),
            tool_detected_failure=self.runner_state == STATES.TOOL_DETECT_ERROR,
            unknown_error=self.runner_state == STATES.UNKNOWN_ERROR,
            **{name: self.runner_state == name for name in NEVER_MEMORY},
            seconds_running=(now - since.get(Job.states.RUNNING, now)).total_seconds(),
            seconds_since_queued=(now - since.get(Job.states.QUEUED, now)).total_seconds(),
        )


def report_of(job: GalaxyJob, job_state: JobState) -> RunnerReport | None:
    """Return what to diagnose, or None for a failure that no rule may retry."""
    runner_state = getattr(job_state, "runner_state", None) or STATES.UNKNOWN_ERROR
    if not job.result or runner_state in _FINAL_STATES:
        return None
    return RunnerReport(job, job.result, runner_state)


def reported_kill(job_state: JobState) -> Kill | None:
    """Return the verdict that Galaxy's runner has reached by itself."""
    message = str(getattr(job_state, "fail_message", None) or "")
    # The slurm runner blames memory for any cancelled job that had a warning about it.
    cause = None if "cancelled probably because" in message else VERDICTS.get(job_state.runner_state)
    return Kill(cause, message) if cause or message else None


def _galaxys_metrics(wrapper: JobWrapper) -> dict[str, object]:
    """Return the metrics that Galaxy would add to the job, without adding them."""
    values: dict[str, object] = {}
    taker = SimpleNamespace(get_job=wrapper.get_job, add_metric=lambda _, name, value: values.update({name: value}))
    from_pulsar = Path(wrapper.working_directory, FROM_PULSAR)
    is_from_pulsar = any(from_pulsar.glob("__instrument_cgroup*"))
    JobWrapper._collect_metrics(wrapper, taker, str(from_pulsar) if is_from_pulsar else wrapper.working_directory)
    return values
