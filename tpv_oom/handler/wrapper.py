"""Galaxy's JobWrapper, which also carries the attempt record. A job with no record passes straight through."""

from __future__ import annotations

import copy
import logging
import time
from dataclasses import asdict, replace
from typing import Any

from galaxy.jobs import JobDestination, JobWrapper
from galaxy.model import Job
from galaxy.tool_util.output_checker import DETECTED_JOB_STATE

from tpv_oom.core import messages
from tpv_oom.core.errors import InputError
from tpv_oom.core.record import Attempt, Ending, Record, Stop, read_record, with_record
from tpv_oom.handler import claims, job_rows, workspace
from tpv_oom.handler.evidence import Output
from tpv_oom.handler.pickup import PickupMapper, map_afresh
from tpv_oom.handler.site import Site
from tpv_oom.mapping.attempts import attempt_or_wait

log = logging.getLogger(__name__)


class AttemptWrapper(JobWrapper):  # type: ignore[misc]
    """Serves one attempt. Once a retry is certain, whatever Galaxy still reports through it is ignored."""

    def __init__(self, site: Site, queue: Any, job: Any, use_persisted_destination: bool = False) -> None:
        self.site = site
        self.memory_advisor = site.advisor
        self.breaker_key = (job.tool_id, job.user_id or f"session {job.session_id}")
        self.attempt_record: Record | None = None
        self.output: Output | None = None
        self.full_status: dict[str, Any] | None = None
        self.failed_by_tool_rules = False
        self._is_retired = False
        self._stale_info: str | None = None
        try:
            self.attempt_record = read_record(job.destination_params)
        except InputError as error:
            log.error("(%s) tpv-oom cannot read this job's earlier attempts: %s", job.id, error)
        super().__init__(job, queue, use_persisted_destination=use_persisted_destination)
        persisted = getattr(self.job_runner_mapper, "cached_job_destination", None)
        self.job_runner_mapper: PickupMapper = PickupMapper(self)
        if persisted is not None:
            self.job_runner_mapper.cached_job_destination = persisted

    # What the failure handler and the pickup ask of it.

    def record_of_running_attempt(self) -> Record | None:
        """A job that started before we were installed has no record, but may have rules."""
        if self.attempt_record:
            return self.attempt_record if self.attempt_record.current else None
        return self.job_runner_mapper.record_for(self.job_destination, None)

    def try_mapping(self, record: Record) -> Attempt | None:
        running, self.attempt_record = self.attempt_record, record
        try:
            return attempt_or_wait(lambda: map_afresh(self, record), self.app.job_config)
        finally:
            self.attempt_record = running

    def clear_failed_attempt(self) -> Record:
        record = self.attempt_record
        assert record
        assert record.plan
        policy = record.plan.failed_params.get("cleanup_job") or self.app.config.cleanup_job
        workspace.clear_attempt(self, len(record.failures), keep_files=policy != "always")
        self.attempt_record = replace(record, plan=replace(record.plan, cleaned=True))
        return self.attempt_record

    def end_ladder(self, record: Record) -> None:
        self.attempt_record = record
        job_rows.save_record(self, record)

    def abandon_retry(self, stop: Stop, detail: str) -> str:
        """End a ladder whose retry was already decided, and return the message for the user."""
        assert self.attempt_record
        record = replace(self.attempt_record, current=None, plan=None, ending=Ending(stop, detail))
        last = record.failures[-1]
        self.output = self.output or Output(tool_stderr=last.stderr_tail, exit_code=last.exit_code)
        self.end_ladder(record)
        log.warning("(%s) tpv-oom: the retry is abandoned (%s). %s", self.job_id, stop.value, detail)
        self.site.count("stopped", cause=last.cause.value, reason=stop.value)
        return messages.after_last_failure(record) or detail

    def retire(self) -> None:
        self._is_retired = True

    def is_outlived(self) -> bool:
        """Whether the attempt that this wrapper was made for has already been dealt with."""
        if self._is_retired or self.attempt_record is None:
            return self._is_retired
        if self.attempt_record.is_waiting:
            return self.job_runner_mapper.is_mapped and not self.job_runner_mapper.is_fresh
        stored = job_rows.stored_record(self)
        return stored is not None and len(stored.failures) > len(self.attempt_record.failures)

    # Galaxy's methods.

    def queue_with_limit(self, job: Any, job_destination: JobDestination) -> bool:
        """The record goes into the same UPDATE that queues the job, so no restart can part them."""
        record = self._record_to_store(job_destination)
        if record and record.plan and not job_rows.lock_for_dispatch(self):
            return False
        queued: bool = super().queue_with_limit(job, _carrying(record, job_destination))
        if queued:
            self.attempt_record = record
            self.job_runner_mapper.awaits_dispatch = False
        return queued

    def set_job_destination(self, job_destination: JobDestination, *arguments: Any, **options: Any) -> None:
        super().set_job_destination(_carrying(self.attempt_record, job_destination), *arguments, **options)

    def get_env_setup_clause(self) -> str:
        clause: str = super().get_env_setup_clause()
        runner = self.queue.dispatcher.job_runners.get(self.job_destination.runner)
        if self.attempt_record and not self.site.settings.observe_only and claims.applies_to(runner):
            return f"{claims.claim_command(self.working_directory)}\n{clause or ''}"
        return clause

    def change_state(self, *arguments: Any, **options: Any) -> None:
        if not self.is_outlived():
            super().change_state(*arguments, **options)

    def check_tool_output(
        self,
        tool_stdout: str,
        tool_stderr: str,
        tool_exit_code: int | None,
        job: Any,
        job_stdout: str | None = None,
        job_stderr: str | None = None,
    ) -> str:
        """Keeps the exit code, which Galaxy does not store until the job is final."""
        check = super().check_tool_output
        # A failure's streams are stored only if it is the last. Galaxy ends a cancelled job with stderr as an error.
        withhold = self.attempt_record is not None and self.attempt_record.current is not None
        state: str = check(tool_stdout, tool_stderr, tool_exit_code, None if withhold else job, job_stdout, job_stderr)
        if state != DETECTED_JOB_STATE.OK:
            self.output = Output(tool_stdout or "", tool_stderr or "", job_stdout, job_stderr, tool_exit_code)
            self.failed_by_tool_rules = True
        elif withhold:
            check(tool_stdout, tool_stderr, tool_exit_code, job, job_stdout, job_stderr)
        return state

    def finish(self, tool_stdout: str, tool_stderr: str, tool_exit_code: int | None = None, **options: Any) -> None:
        if self.is_outlived():
            return
        record = self.attempt_record
        if record:
            job = self.get_job()
            if self.failed_by_tool_rules or options.get("check_output_detected_state") is None:
                options["check_output_detected_state"] = super().check_tool_output(
                    tool_stdout, tool_stderr, tool_exit_code, job, options.get("job_stdout"), options.get("job_stderr")
                )
            if record.failures and not self.site.settings.observe_only:
                self._stale_info, job.info = job.info, None
                self._update_infos(job, messages.after_last_failure(record))
        super().finish(tool_stdout, tool_stderr, tool_exit_code, **options)
        if record and record.plan and job_rows.stored_state(self) == Job.states.OK:
            log.info("(%s) tpv-oom: attempt %s succeeded", self.job_id, len(record.attempts))
            self.site.breaker.rescued(self.breaker_key, time.time())
            self.site.count("rescued", cause=record.failures[-1].cause.value)

    def fail(self, message: object, exception: Any = False, **options: Any) -> None:
        record = self.attempt_record
        # Galaxy itself fails a waiting retry whose input or tool is gone.
        is_waiting = record and record.is_waiting and not self._is_retired
        if not is_waiting and self.is_outlived():
            return
        if record and record.failures:
            self.job_runner_mapper.awaits_dispatch = False
            if not self.job_runner_mapper.is_mapped:  # Galaxy would map the retry just to fail it.
                self.job_runner_mapper.cached_job_destination = JobDestination(id="__fail__")
            if (headline := messages.after_last_failure(record)) and self.output:
                message = message if str(message).startswith(headline) else f"{headline}\n{message}"
                options.update((name, value) for name, value in asdict(self.output).items() if not options.get(name))
        super().fail(message, exception, **options)

    def cleanup(self, delete_files: bool = True) -> None:
        if self._is_retired:
            return
        super().cleanup(delete_files=delete_files)
        if delete_files and self.attempt_record and self.attempt_record.failures:
            try:
                workspace.delete_archive(self)
            except Exception:
                log.exception("(%s) tpv-oom could not delete the failed attempts' files", self.job_id)

    def _fix_output_permissions(self) -> None:
        """Galaxy's last step before a job is final. Extended metadata has by now put the old info back."""
        record = self.attempt_record
        if record and record.failures and not self.site.settings.observe_only:
            job = self.get_job()
            failed = any(output.state == output.states.ERROR for output in job_rows.outputs(job))
            self._update_infos(job, messages.after_last_failure(record) if failed else messages.rule_message(record))
        super()._fix_output_permissions()

    def _update_infos(self, job: Any, headline: str | None) -> None:
        for output in job_rows.outputs(job):
            for copy_ in (*output.dataset.history_associations, *output.dataset.library_associations):
                copy_.info = messages.with_headline(copy_.info, headline, self._stale_info)
        if job.state != Job.states.ERROR:
            job.info = headline

    def _record_to_store(self, destination: JobDestination) -> Record | None:
        try:
            if self.job_runner_mapper.is_fresh:
                return self.job_runner_mapper.record_for(destination, self.attempt_record)
        except Exception:
            log.exception("(%s) tpv-oom could not record this attempt; the job runs all the same", self.job_id)
        return self.attempt_record


def _carrying(record: Record | None, destination: JobDestination) -> JobDestination:
    if record is None:
        return destination
    stored = copy.copy(destination)
    stored.params = with_record(destination.params, record)
    return stored
