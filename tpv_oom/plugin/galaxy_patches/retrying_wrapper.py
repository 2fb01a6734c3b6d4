"""The wrapper of a site that retries: it hands failures to `failure`, and passes a retry's memory on to its tool.

During an outage of the database, a submission and any write that can be repeated wait. Galaxy's `finish` runs once.
"""

from __future__ import annotations

import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from galaxy.jobs import JobDestination
from galaxy.jobs.runners import BaseJobRunner, JobState
from galaxy.model import Dataset, Job
from typing_extensions import override

from tpv_oom.plugin.core import request
from tpv_oom.plugin.core.record import Attempt
from tpv_oom.plugin.galaxy_patches import claims, job_files, workspace
from tpv_oom.plugin.galaxy_patches.failure_report import report_of
from tpv_oom.plugin.galaxy_patches.wrapper import AttemptWrapper
from tpv_oom.plugin.handler.failure import handle_failure
from tpv_oom.plugin.handler.phases import Phase
from tpv_oom.plugin.handler.site import GaveUp, is_transient_db_error

log = logging.getLogger(__name__)

_Parameters = ParamSpec("_Parameters")
_Value = TypeVar("_Value")
_is_within_a_step = ContextVar("tpv_oom_is_within_a_step", default=False)


@contextmanager
def one_step() -> Iterator[None]:
    """Within this, no part is repeated alone: a rollback takes the earlier parts' writes with it."""
    token = _is_within_a_step.set(True)
    try:
        yield
    finally:
        _is_within_a_step.reset(token)


def _retried_on_db_error(
    method: Callable[Concatenate[Any, _Parameters], _Value],
) -> Callable[Concatenate[RetryingWrapper, _Parameters], _Value]:
    @wraps(method)
    def repeated(self: RetryingWrapper, /, *args: _Parameters.args, **options: _Parameters.kwargs) -> _Value:
        return self.retry_on_db_error(lambda: method(self, *args, **options))

    return repeated


class RetryingWrapper(AttemptWrapper):
    _has_reached_scheduler = False
    _may_be_retried = True
    """False once its failure has gone to the rules, or Galaxy has begun to finish it."""
    _old_store_ids: dict[Job | Dataset, str | None] | None = None

    def retry_on_db_error(self, step: Callable[[], _Value]) -> _Value:
        if _is_within_a_step.get() or not self.tracked.attempt_record:
            return step()
        with one_step():
            return self.site.retry_on_db_error(step)

    def pass_on_database_error(self) -> None:
        """Raise the error of the database for which Galaxy is about to fail a job, so that `submit` goes on."""
        if self.is_being_submitted and (error := sys.exc_info()[1]) and is_transient_db_error(error):
            raise error

    def submit(self, queue_job: Callable[[], None]) -> None:
        """Submit the job, and again after an error of the database, unless its scheduler already has it."""

        def once() -> None:
            if self._has_reached_scheduler:
                raise GaveUp("Galaxy lost track of this job while its database was away.")
            queue_job()

        self.is_being_submitted = True
        try:
            self.site.retry_on_db_error(once)
        finally:
            self.is_being_submitted = False

    def needs_pickup(self) -> bool:
        return self.tracked.attempt_record is not None

    def on_failure(self, runner: BaseJobRunner, job_state: JobState, is_shown_to_galaxy: bool = True) -> None:
        may_be_retried, self._may_be_retried = self._may_be_retried, False
        report = report_of(self.tracked, job_state)
        # Galaxy itself ends a job whose outputs are deleted, and purges what the tool wrote to them since.
        if not (may_be_retried and report and self.retry_on_db_error(self.tracked.is_wanted)):
            return
        with one_step():
            job_state.runner_state_handled = handle_failure(self.site, self.tracked, report)
        if job_state.runner_state_handled:
            self.queue.sleeper.wake()  # Or the retry would wait for Galaxy's next look at new jobs.
            if self.retry_on_db_error(self.tracked.read).phase is Phase.CANCELLED:  # Clearing has made its files anew.
                self.tracked.log_errors(self.tracked.clean_up_after_cancel)

    @override
    def enqueue(self, *args: Any, **options: Any) -> bool:
        """Queue the job. After an error of the database it stays new, where Galaxy would fail it."""
        old_directory = self.working_directory if self.tracked.record.plan and self.working_directory_exists() else None
        try:
            with one_step():
                is_queued: bool = super().enqueue(*args, **options)
        except Exception as error:
            if not is_transient_db_error(error):
                raise
            log.warning("(%s) tpv-oom: the database interrupted the dispatch", self.job_id)
            self.site.database.rollback()
            # The commit may have gone through, and only its answer been lost.
            is_queued = self.site.retry_on_db_error(self.tracked.read).state == Job.states.QUEUED
            if not is_queued:
                return False
        try:
            workspace.leave_old_places(self, old_directory, self._old_store_ids or {})
        except Exception:
            log.exception("(%s) tpv-oom left empty files where the job's last attempt ran", self.job_id)
            self.site.database.rollback()
        return is_queued

    @override
    def queue_with_limit(self, job: Job, job_destination: JobDestination, *args: Any, **options: Any) -> bool:
        """Have Galaxy choose the object store and the working directory again, as the retry's destination says."""
        plan, wanted = self.tracked.record.plan, job_destination.params.get("object_store_id")
        is_queued = super().queue_with_limit(job, job_destination, *args, **options)
        if not (is_queued and plan):
            return is_queued
        is_elsewhere = wanted not in (plan.failed_params.get("object_store_id"), job.object_store_id)
        if is_elsewhere and workspace.may_change_store(job):
            datasets = [output.dataset for output in workspace.outputs(job) if output.dataset]
            self._old_store_ids = {job: job.object_store_id, **{each: each.object_store_id for each in datasets}}
            job.object_store_id = job.object_store_id_overrides = None
        else:
            self._setup_working_directory(job)
        return True

    @override
    @_retried_on_db_error
    def prepare(self, *args: Any, **options: Any) -> object:
        """Prepare the job in a clean directory. Galaxy cannot write a tool's named config files a second time."""
        if self.tracked.attempt_record and workspace.begin_preparing(self):
            self._job_io = None
        prepared = super().prepare(*args, **options)
        if statement := request.memory_statement(self.tracked.record):
            self.environment_variables = [*self.environment_variables, {"execute": statement}]
        return prepared

    @override
    def get_command_line(self, *args: Any, **options: Any) -> str | None:
        """Set a raised heap after the version command, whose output must not gain Java's notice."""
        command: str | None = super().get_command_line(*args, **options)
        if not (attempt := self._attempt_with_heap()):
            return command
        return job_files.after_version_command(self, command, request.heap_statement(attempt))

    @override
    def check_tool_output(
        self,
        tool_stdout: str,
        tool_stderr: str,
        tool_exit_code: int | None,
        job: Job | None,
        *args: Any,
        **options: Any,
    ) -> str:
        """Leave out the notice that our heap makes Java write. Any stderr fails a tool with no `<stdio>`."""
        if tool_stderr and (attempt := self._attempt_with_heap()):
            tool_stderr = re.sub(f"(?m){request.java_notice(attempt)}\n?", "", tool_stderr)
        state: str = super().check_tool_output(tool_stdout, tool_stderr, tool_exit_code, job, *args, **options)
        return state

    @override
    def setup_external_metadata(self, *args: Any, **options: Any) -> str:
        """Leave out that notice under extended metadata too, which checks the tool's output on the node."""
        command: str = super().setup_external_metadata(*args, **options)
        if not (command and (attempt := self._attempt_with_heap()) and self.external_output_metadata.extended):
            return command
        files = "outputs/tool_stderr metadata/tool_stderr"  # Pulsar has the second.
        return f"sed -i '/{request.java_notice(attempt)}/d' {files} 2> /dev/null; {command}"

    @override
    def get_env_setup_clause(self, *args: Any, **options: Any) -> str:
        clause: str = super().get_env_setup_clause(*args, **options)
        runner = self.queue.dispatcher.job_runners.get(self.job_destination.runner)
        if self.tracked.attempt_record and claims.applies_to(runner):
            return f"{claims.claim_command(self.working_directory)}\n{clause or ''}"
        return clause

    @override
    @_retried_on_db_error
    def get_job(self, *args: Any, **options: Any) -> Job:
        return super().get_job(*args, **options)

    @override
    @_retried_on_db_error
    def get_state(self, *args: Any, **options: Any) -> str:
        return super().get_state(*args, **options)

    @override
    @_retried_on_db_error
    def set_external_id(
        self, external_id: object, job: Job | None = None, flush: bool = True, *args: Any, **options: Any
    ) -> None:
        self._note_submission(external_id)
        super().set_external_id(external_id, job, flush or bool(self.tracked.attempt_record), *args, **options)

    @override
    @_retried_on_db_error
    def set_job_destination(
        self, job_destination: JobDestination, external_id: str | None = None, *args: Any, **options: Any
    ) -> None:
        if external_id is not None:
            self._note_submission(external_id)
        super().set_job_destination(job_destination, external_id, *args, **options)

    @override
    @_retried_on_db_error
    def change_state(self, state: str, *args: Any, **options: Any) -> None:
        self._has_reached_scheduler |= state == Job.states.RUNNING
        super().change_state(state, *args, **options)

    def finish(self, *args: Any, **options: Any) -> None:
        """Finish the job once. A second run would store and charge its discovered outputs again."""
        self._may_be_retried = self.is_being_submitted = False
        self._has_reached_scheduler = True
        if self.tracked.attempt_record:
            self.retry_on_db_error(self.tracked.read)
        with one_step():
            super().finish(*args, **options)

    def fail(self, *args: Any, **options: Any) -> None:
        """Fail the job once the database lets us, where Galaxy would leave it running."""
        self.pass_on_database_error()
        final_states = [Job.states.OK]

        def once() -> None:
            if not self.tracked.attempt_record or self.tracked.read().state not in final_states:
                final_states.append(Job.states.ERROR)
                AttemptWrapper.fail(self, *args, **options)

        self.retry_on_db_error(once)

    def _attempt_with_heap(self) -> Attempt | None:
        attempt = self.tracked.record.current
        return attempt if attempt and attempt.heap_mb and self.shell.lower() != "none" else None

    def _note_submission(self, external_id: object) -> None:
        self._has_reached_scheduler = True
        if self.tracked.attempt_record:
            claims.name_the_job(self.working_directory, external_id)
