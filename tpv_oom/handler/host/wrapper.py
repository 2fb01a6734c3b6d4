"""Galaxy's JobWrapper, which also carries the attempt record. A job with no record passes straight through.

This class is all that a site gets while it only observes, and it can finish a ladder that began before that.
"""

from __future__ import annotations

import copy
import logging
from collections.abc import Callable
from typing import Any, TypeVar

from galaxy.jobs import JobDestination, JobWrapper
from galaxy.jobs.handler import BaseJobHandlerQueue
from galaxy.jobs.runners import BaseJobRunner, JobState
from galaxy.jobs.runners.state_handlers import resubmit as galaxy_resubmit
from galaxy.model import Job
from galaxy.tool_util.output_checker import DETECTED_JOB_STATE
from tpv.rules.gateway import ACTIVE_DESTINATION_MAPPERS
from typing_extensions import override

from tpv_oom.core import messages
from tpv_oom.core.errors import InputError
from tpv_oom.core.record import PARAMETER, Record, Stop, read_record, with_record, without_record
from tpv_oom.core.rules import galaxy_understands
from tpv_oom.handler import phases
from tpv_oom.handler.failure import observe_failure
from tpv_oom.handler.host import job_page, workspace
from tpv_oom.handler.host.evidence import Output, RunnerReport, is_retriable, output_of
from tpv_oom.handler.host.job import GalaxyJob
from tpv_oom.handler.phases import Phase
from tpv_oom.handler.site import Site
from tpv_oom.mapping.attempts import begin_attempt

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")


class AttemptWrapper(JobWrapper):
    """Serves one attempt. Once its retry is recorded, whatever Galaxy still reports through it is ignored."""

    def __init__(
        self, site: Site, queue: BaseJobHandlerQueue, job: Job, use_persisted_destination: bool = False
    ) -> None:
        try:
            record = read_record(job.destination_params)
        except InputError as error:
            record = None
            log.error("(%s) tpv-oom cannot read this job's earlier attempts: %s", job.id, error)
        self.site = site
        self.memory_advisor = site.advisor
        self.hosted = GalaxyJob(site, self, job, record or Record())
        self.output: Output | None = None
        self.full_status: dict[str, Any] | None = None
        self._is_destination_stored = False
        self._outdated_info: str | None = None
        super().__init__(job, queue, use_persisted_destination=use_persisted_destination)

    @property
    def attempt_record(self) -> Record | None:
        """The job's record, or None for a job in which we have no part."""
        return self.hosted.record if self.hosted.record.attempts else None

    def needs_pickup(self) -> bool:
        return self.hosted.record.plan is not None

    def patiently(self, step: Callable[[], _Result]) -> _Result:
        """Run a step that can be repeated."""
        return step()

    def is_late(self) -> bool:
        """Tell whether this wrapper's attempt has been dealt with. If its failure was the last, take on the ending."""
        if not self.attempt_record:
            return False
        row = self.hosted.read()
        if row.record and row.phase is Phase.ENDING:
            self.hosted.record = row.record
        return row.is_past(self.hosted.record)

    def on_failure(self, runner: BaseJobRunner, job_state: JobState, is_shown_to_galaxy: bool = True) -> None:
        """Observe the failure. The rules that worked without us go on working."""

        def galaxy_resubmits() -> bool:
            if is_shown_to_galaxy:
                destination = job_state.job_destination = copy.copy(job_state.job_destination)
                destination.resubmit = [rule for rule in destination.resubmit or () if galaxy_understands(rule)]
                galaxy_resubmit.failure(runner.app, runner, job_state)
            return job_state.runner_state_handled

        if report := self._report_of(job_state):
            observe_failure(self.site, self.hosted, report, galaxy_resubmits)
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
    def queue_with_limit(self, job: Job, job_destination: JobDestination) -> bool:
        """Store the record in the same UPDATE that queues the job, so that no restart can part them."""
        record = self.hosted.record if self._is_destination_stored else self._begun_at(job_destination)
        if record.plan:
            phases.cancel_if_unwanted(self.hosted)
            # Galaxy 25.1 queues a job even if it was cancelled a moment ago. The lock lasts until Galaxy's commit.
            if self.hosted.lock().state not in (Job.states.NEW, Job.states.RESUBMITTED):
                self.sa_session.commit()
                return False
        is_queued: bool = super().queue_with_limit(job, _carrying(record, job_destination))
        if is_queued:
            self.hosted.record = record
        return is_queued

    @override
    def set_job_destination(
        self,
        job_destination: JobDestination,
        external_id: str | None = None,
        flush: bool = True,
        job: Job | None = None,
    ) -> None:
        super().set_job_destination(_carrying(self.hosted.record, job_destination), external_id, flush, job)

    @override
    def change_state(self, state: str, info: object = False, flush: bool = True, job: Job | None = None) -> None:
        if not self.is_late():
            super().change_state(state, info, flush, job)

    @override
    def check_tool_output(
        self,
        tool_stdout: str,
        tool_stderr: str,
        tool_exit_code: int | None,
        job: Job | None,
        job_stdout: str | None = None,
        job_stderr: str | None = None,
    ) -> str:
        """Keep the streams and the exit code of a failure, which Galaxy does not store until the job is final."""
        state: str = super().check_tool_output(tool_stdout, tool_stderr, tool_exit_code, job, job_stdout, job_stderr)
        if state != DETECTED_JOB_STATE.OK:
            self.output = Output(tool_stdout or "", tool_stderr or "", job_stdout, job_stderr, tool_exit_code, True)
        return state

    @override
    def finish(
        self,
        tool_stdout: str,
        tool_stderr: str,
        tool_exit_code: int | None = None,
        job_stdout: str | None = None,
        job_stderr: str | None = None,
        check_output_detected_state: str | None = None,
        remote_metadata_directory: str | None = None,
        job_metrics_directory: str | None = None,
    ) -> None:
        if self.is_late():
            return
        state, record = check_output_detected_state, self.hosted.record
        if self.attempt_record:
            job = self.get_job()
            if self.output or state is None:  # This stores the streams.
                state = super().check_tool_output(tool_stdout, tool_stderr, tool_exit_code, job, job_stdout, job_stderr)
            if self._has_news():
                self._outdated_info, job.info = job.info, None
                self._update_infos(job, messages.after_last_failure(record))
                if record.ending and state == DETECTED_JOB_STATE.OK:  # After a restart, a scheduler's verdict is gone.
                    state = DETECTED_JOB_STATE.GENERIC_ERROR
        super().finish(
            tool_stdout,
            tool_stderr,
            tool_exit_code,
            job_stdout,
            job_stderr,
            state,
            remote_metadata_directory,
            job_metrics_directory,
        )
        if record.plan and self.hosted.read().state == Job.states.OK:
            log.info("(%s) tpv-oom: attempt %s succeeded", self.job_id, len(record.attempts))
            self.site.breaker.rescued(self.hosted.breaker_key, self.site.now())
            self.site.count("rescued", self.hosted.breaker_key.tool_id, record)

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
        job_metrics_directory: str | None = None,
    ) -> None:
        if self.is_late():
            return
        record = self.hosted.record
        if record.failures and not self.hosted.is_mapped():  # Galaxy would map the retry just to fail it.
            self.job_runner_mapper.cached_job_destination = JobDestination(id="__fail__")
        if headline := messages.after_last_failure(record):
            last = record.failures[-1]
            output = self.output or Output(tool_stderr=last.stderr_tail, exit_code=last.exit_code)
            message = message if str(message).startswith(headline) else f"{headline}\n{message}"
            tool_stdout, tool_stderr = tool_stdout or output.tool_stdout, tool_stderr or output.tool_stderr
            job_stdout, job_stderr = job_stdout or output.job_stdout, job_stderr or output.job_stderr
            exit_code = exit_code or output.exit_code
        super().fail(
            message, exception, tool_stdout, tool_stderr, exit_code, job_stdout, job_stderr, job_metrics_directory
        )

    @override
    def cleanup(self, delete_files: bool = True) -> None:
        if self.is_late():
            return
        super().cleanup(delete_files=delete_files)
        if delete_files and self.hosted.record.failures:
            try:
                workspace.delete_archives(self, self.hosted.record)
            except Exception:
                log.exception("(%s) tpv-oom could not delete the failed attempts' files", self.job_id)

    @override
    def _fix_output_permissions(self) -> None:
        """Have the last word before the job is final. Extended metadata has by now put the old info back."""
        if self._has_news():
            job, record = self.get_job(), self.hosted.record
            has_failed = any(output.state == output.states.ERROR for output in workspace.outputs(job))
            self._update_infos(
                job, messages.after_last_failure(record) if has_failed else messages.rule_message(record)
            )
            job_page.show_attempts(job, record)
            self.sa_session.commit()
        super()._fix_output_permissions()

    def _report_of(self, job_state: JobState) -> RunnerReport | None:
        """Return what to diagnose, or None for a failure that no rule may retry."""
        if not self.attempt_record:  # A job that started before we were installed may have rules all the same.
            self.hosted.record = self._begun_at(self.job_destination)
        if not (self.attempt_record and is_retriable(job_state)):
            return None
        self.output = self.output or output_of(job_state, self.full_status)
        return RunnerReport(self.site, self, job_state, self.hosted.record, self.output)

    def _begun_at(self, destination: JobDestination) -> Record:
        """Return the record with an attempt at `destination` begun, or an empty one if we have no part in the job."""
        try:
            mappers = list(ACTIVE_DESTINATION_MAPPERS.values())
            begun = begin_attempt(self.attempt_record, destination, self.app.job_config, self.tool, mappers)
        except Exception:
            log.exception("(%s) tpv-oom could not record this attempt; the job runs all the same", self.job_id)
            return self.hosted.record
        return begun if self.attempt_record or begun.rules or begun.attempts[-1].sized_by else Record()

    def _has_news(self) -> bool:
        record = self.hosted.record
        return bool(record.failures) and not (record.ending and record.ending.stop is Stop.OBSERVE_ONLY)

    def _update_infos(self, job: Job, headline: str | None) -> None:
        for output in workspace.outputs(job):
            assert output.dataset
            for instance in (*output.dataset.history_associations, *output.dataset.library_associations):
                instance.info = messages.with_headline(instance.info, headline, self._outdated_info)
        if job.state != Job.states.ERROR:
            job.info = headline


def _carrying(record: Record, destination: JobDestination) -> JobDestination:
    if not record.attempts:
        return destination
    stored = copy.copy(destination)
    stored.params = with_record(destination.params, record)
    return stored
