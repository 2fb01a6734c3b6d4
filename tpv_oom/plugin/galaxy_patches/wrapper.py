"""Galaxy's JobWrapper, which passes Galaxy's calls on to a `GalaxyJob`. A job with no record goes straight through.

This class is all that a site gets while it only observes, and it can finish a ladder that began before that.
"""

import copy
import logging
from collections.abc import Callable
from typing import Any, TypeVar

from galaxy.jobs import JobDestination, JobWrapper
from galaxy.jobs.runners import BaseJobRunner, JobState
from galaxy.jobs.runners.state_handlers import resubmit as galaxy_resubmit
from galaxy.model import Job
from galaxy.tool_util.output_checker import DETECTED_JOB_STATE
from typing_extensions import override

from tpv_oom.plugin.core import messages
from tpv_oom.plugin.core.record import PARAMETER, Record, with_record, without_record
from tpv_oom.plugin.core.resubmit_rules import galaxy_understands
from tpv_oom.plugin.diagnosis.facts import Kill
from tpv_oom.plugin.galaxy_patches import job_files, job_page, workspace
from tpv_oom.plugin.galaxy_patches.failure_report import report_of
from tpv_oom.plugin.galaxy_patches.galaxy_job import GalaxyJob
from tpv_oom.plugin.handler import phases
from tpv_oom.plugin.handler.failure import observe_failure
from tpv_oom.plugin.handler.phases import Phase, Row
from tpv_oom.plugin.handler.site import Site

log = logging.getLogger(__name__)

_Value = TypeVar("_Value")
_DELETED = (Job.states.DELETING, Job.states.DELETED)


class AttemptWrapper(JobWrapper):
    """Serves one attempt. Once its retry is recorded, whatever Galaxy still reports through it is ignored."""

    kill: Kill | None = None
    """What a runner's patch learned of a kill before the job was reported."""
    full_status: dict[str, Any] | None = None
    """Pulsar's message about the attempt's end."""
    is_being_submitted = False
    _is_destination_stored = False
    _outdated_info: str | None = None

    def __init__(
        self, site: Site, runners_left_to_galaxy: frozenset[str], job: Job, *args: Any, **options: Any
    ) -> None:
        self.site, self.tracked = site, GalaxyJob(site, self, job, runners_left_to_galaxy)
        super().__init__(job, *args, **options)

    def needs_pickup(self) -> bool:
        return self.tracked.record.plan is not None

    def retry_on_db_error(self, step: Callable[[], _Value]) -> _Value:
        """Run a step that can be repeated."""
        return step()

    def pass_on_database_error(self) -> None:
        """Do nothing: while we only observe, no submission is repeated."""

    def is_late(self) -> bool:
        """Tell whether this wrapper's attempt has been dealt with."""
        return self.tracked.attempt_record is not None and self.row_unless_late() is None

    def row_unless_late(self) -> Row | None:
        """Read the job's row. If this attempt's failure was the last, take on the ending."""
        row = self.retry_on_db_error(self.tracked.read)
        if row.record and row.phase is Phase.ENDING:
            self.tracked.record = row.record
        return None if row.attempt_is_already_handled(self.tracked.record) else row

    def on_failure(self, runner: BaseJobRunner, job_state: JobState, is_shown_to_galaxy: bool = True) -> None:
        """Observe the failure. The rules that worked without us go on working."""

        def galaxy_resubmits() -> bool:
            if is_shown_to_galaxy:
                destination = job_state.job_destination = copy.copy(job_state.job_destination)
                destination.resubmit = [rule for rule in destination.resubmit or () if galaxy_understands(rule)]
                galaxy_resubmit.failure(runner.app, runner, job_state)
            return job_state.runner_state_handled

        if (report := report_of(self.tracked, job_state)) and self.tracked.is_wanted():
            observe_failure(self.site, self.tracked, report, galaxy_resubmits)
        else:
            galaxy_resubmits()

    @property
    @override
    def job_destination(self) -> JobDestination:
        """Return the destination without the record, as runners write its parameters into submit files."""
        destination = super().job_destination
        if PARAMETER in (destination.params or {}):
            destination.params, self._is_destination_stored = without_record(destination.params), True
        return destination

    @override
    def queue_with_limit(self, job: Job, job_destination: JobDestination, *args: Any, **options: Any) -> bool:
        """Store the record in the same UPDATE that queues the job, so that no restart can part them."""
        record = self.tracked.record if self._is_destination_stored else self.tracked.begun_at(job_destination)
        if record.plan:
            phases.cancel_if_unwanted(self.tracked)
            # Galaxy 25.1 queues a job even if it was cancelled a moment ago. The lock lasts until Galaxy's commit.
            if self.tracked.lock().state not in (Job.states.NEW, Job.states.RESUBMITTED):
                self.sa_session.commit()
                return False
        is_queued: bool = super().queue_with_limit(job, _carrying(record, job_destination), *args, **options)
        if is_queued:
            self.tracked.record, self.tracked.has_looked_for_rules = record, True
            if record.plan:
                job.info, job.tool_stdout, job.job_stdout = messages.while_running(record), None, None
        return is_queued

    @override
    def set_job_destination(self, job_destination: JobDestination, *args: Any, **options: Any) -> None:
        super().set_job_destination(_carrying(self.tracked.record, job_destination), *args, **options)

    @override
    def prepare(self, *args: Any, **options: Any) -> object:
        is_to_run = super().prepare(*args, **options)
        if is_to_run is False and self.tracked.record.plan:  # Galaxy's job cache has served the retry.
            job_page.set_infos(self.get_job(), None, self.get_job().info)
            self.sa_session.commit()
        return is_to_run

    @override
    def get_command_line(self, *args: Any, **options: Any) -> str | None:
        command: str | None = super().get_command_line(*args, **options)
        return job_files.tool_command(self, command) if self.tracked.is_measured else command

    @override
    def change_state(self, state: str, *args: Any, **options: Any) -> None:
        if not self.is_late():
            super().change_state(state, *args, **options)

    @override
    def finish(
        self,
        tool_stdout: str,
        tool_stderr: str,
        tool_exit_code: int | None = None,
        job_stdout: str | None = None,
        job_stderr: str | None = None,
        check_output_detected_state: str | None = None,
        *args: Any,
        **options: Any,
    ) -> None:
        if self.is_late():
            return
        streams = (tool_stdout, tool_stderr, tool_exit_code, job_stdout, job_stderr)
        state, record, job = check_output_detected_state, self.tracked.record, self.get_job()
        if self.tracked.has_failures_to_report() and job.state not in _DELETED:
            self._outdated_info, job.info = job.info, None
            job_page.set_infos(job, messages.dataset_info(record), self._outdated_info)
            if record.ending:
                state = state or self.check_tool_output(*streams[:3], job, job_stdout, job_stderr)
                # After a restart, the runner may no longer know why the job failed.
                state = DETECTED_JOB_STATE.GENERIC_ERROR if state == DETECTED_JOB_STATE.OK else state
        super().finish(*streams, state, *args, **options)
        if record.plan and self.tracked.read().state == Job.states.OK:
            log.info("(%s) tpv-oom: attempt %s succeeded", self.job_id, len(record.attempts))
            self.site.breaker.rescued(self.tracked.breaker_key, self.site.now())
            self.site.count("rescued", self.tracked.breaker_key.tool_id, record)

    @override
    def fail(
        self,
        message: object,
        exception: object = False,
        tool_stdout: str | None = "",
        tool_stderr: str | None = "",
        exit_code: int | None = None,
        job_stdout: str | None = None,
        job_stderr: str | None = None,
        *args: Any,
        **options: Any,
    ) -> None:
        if self.is_late():
            return
        if self.tracked.has_failures_to_report():
            self.tracked.keep_from_being_mapped()
            job, record = self.get_job(), self.tracked.record
            output = self.tracked.last_output()
            tool_stdout, tool_stderr = tool_stdout or output.tool_stdout, tool_stderr or output.tool_stderr
            job_stdout, job_stderr = job_stdout or output.job_stdout, job_stderr or output.job_stderr
            exit_code = exit_code or output.exit_code
            message = job_page.failure_message(record, str(message))
            self.command_line = self.command_line or job.command_line
            self._outdated_info = self._outdated_info or job.info
            self.tracked.log_errors(lambda: workspace.abandon_discovery(self, str(message)))
        super().fail(message, exception, tool_stdout, tool_stderr, exit_code, job_stdout, job_stderr, *args, **options)

    @override
    def cleanup(self, delete_files: bool = True, *args: Any, **options: Any) -> None:
        if self.is_late():
            return
        super().cleanup(delete_files, *args, **options)
        record = self.tracked.attempt_record
        if record:
            self.tracked.log_errors(lambda: workspace.delete_input_links(self))
        if delete_files and record and (record.failures or not self.site.settings.observe_only):
            self.tracked.log_errors(lambda: workspace.delete_archives(self.object_store, self.get_job(), record))

    @override
    def _collect_metrics(self, has_metrics: Any, *args: Any, **options: Any) -> None:
        """Add our metrics and messages to the commit that makes the job final."""
        super()._collect_metrics(has_metrics, *args, **options)
        if self.tracked.attempt_record and has_metrics.state not in _DELETED:
            self.tracked.log_errors(lambda: job_page.add_measurement(has_metrics, self.tracked.result))
        if self.tracked.has_failures_to_report() and has_metrics.state not in _DELETED:
            self.tracked.log_errors(
                lambda: job_page.add_attempts(has_metrics, self.tracked.record, self._outdated_info)
            )


def _carrying(record: Record, destination: JobDestination) -> JobDestination:
    if not record.attempts:
        return destination
    stored = copy.copy(destination)
    stored.params = with_record(destination.params, record)
    return stored
