"""The wrapper of a site that retries: it hands failures to `failure`, and keeps its job through a database's outage."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from galaxy.job_execution.compute_environment import ComputeEnvironment
from galaxy.jobs import JobDestination
from galaxy.jobs.runners import BaseJobRunner, JobState
from galaxy.model import Dataset, Job
from galaxy.tool_util.output_checker import DETECTED_JOB_STATE
from typing_extensions import override

from tpv_oom.handler.failure import handle_failure
from tpv_oom.handler.host import claims, workspace
from tpv_oom.handler.host.wrapper import AttemptWrapper
from tpv_oom.handler.outages import may_pass

log = logging.getLogger(__name__)

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_is_within_a_step = ContextVar("tpv_oom_is_within_a_step", default=False)


@contextmanager
def one_step() -> Iterator[None]:
    """Within this, no part is repeated alone: a rollback takes the earlier parts' writes with it."""
    token = _is_within_a_step.set(True)
    try:
        yield
    finally:
        _is_within_a_step.reset(token)


def pass_on_database_error() -> None:
    """Raise the error of the database for which Galaxy is about to fail a job, so that the step is repeated."""
    if (error := sys.exc_info()[1]) and may_pass(error):
        raise error


def _patient(
    method: Callable[Concatenate[Any, _Parameters], _Result],
) -> Callable[Concatenate[RetryingWrapper, _Parameters], _Result]:
    @wraps(method)
    def repeated(self: RetryingWrapper, /, *args: _Parameters.args, **options: _Parameters.kwargs) -> _Result:
        return self.patiently(lambda: method(self, *args, **options))

    return repeated


class RetryingWrapper(AttemptWrapper):
    has_reached_scheduler = False
    _old_store_ids: dict[Job | Dataset, str | None] | None = None

    def patiently(self, step: Callable[[], _Result]) -> _Result:
        if _is_within_a_step.get() or not self.attempt_record:
            return step()
        with one_step():
            return self.site.patiently(step)

    def needs_pickup(self) -> bool:
        return self.attempt_record is not None

    def on_failure(self, runner: BaseJobRunner, job_state: JobState, is_shown_to_galaxy: bool = True) -> None:
        if report := self._report_of(job_state):
            with one_step():
                job_state.runner_state_handled = handle_failure(self.site, self.hosted, report)
            if job_state.runner_state_handled and (sleeper := getattr(self.queue, "sleeper", None)):
                sleeper.wake()  # Or the retry would wait for Galaxy's next look at new jobs.

    @override
    def enqueue(self) -> bool:
        """Queue the job. After an error of the database it stays new, where Galaxy would fail it."""
        try:
            with one_step():
                is_queued: bool = super().enqueue()
        except Exception as error:
            if not may_pass(error):
                raise
            log.warning("(%s) tpv-oom: the database interrupted the dispatch", self.job_id)
            self.site.database.rollback()
            # The commit may have gone through, and only its answer been lost.
            is_queued = self.site.patiently(self.hosted.read).state == Job.states.QUEUED
        if self._old_store_ids:
            try:
                workspace.delete_from_old_store(self, self._old_store_ids)
            except Exception:
                log.exception("(%s) tpv-oom left empty files in the job's earlier object store", self.job_id)
                self.site.database.rollback()
        return is_queued

    @override
    def queue_with_limit(self, job: Job, job_destination: JobDestination) -> bool:
        """Have Galaxy choose the object store again, if the retry's destination names another."""
        plan, wanted = self.hosted.record.plan, job_destination.params.get("object_store_id")
        is_queued = super().queue_with_limit(job, job_destination)
        is_elsewhere = plan and wanted not in (plan.failed_params.get("object_store_id"), job.object_store_id)
        if is_queued and is_elsewhere and workspace.may_change_store(job):
            datasets = [output.dataset for output in workspace.outputs(job) if output.dataset]
            self._old_store_ids = {job: job.object_store_id, **{each: each.object_store_id for each in datasets}}
            job.object_store_id = job.object_store_id_overrides = None
        return is_queued

    @override
    @_patient
    def prepare(self, compute_environment: ComputeEnvironment | None = None) -> object:
        """Prepare the job in a clean directory. Galaxy cannot write a tool's named config files a second time."""
        if self.attempt_record and self._has_used_its_directory():
            workspace.renew_working_directory(self, "interrupted-")
            self._job_io = None
        return super().prepare(compute_environment)

    @override
    def get_env_setup_clause(self) -> str:
        clause: str = super().get_env_setup_clause()
        if self.attempt_record and claims.applies_to(
            self.queue.dispatcher.job_runners.get(self.job_destination.runner)
        ):
            return f"{claims.claim_command(self.working_directory)}\n{clause or ''}"
        return clause

    @override
    @_patient
    def get_job(self) -> Job:
        return super().get_job()

    @override
    @_patient
    def get_state(self) -> str:
        return super().get_state()

    @override
    @_patient
    def set_external_id(self, external_id: object, job: Job | None = None, flush: bool = True) -> None:
        self._note_submission(external_id)
        super().set_external_id(external_id, job, flush or bool(self.attempt_record))

    @override
    @_patient
    def set_job_destination(
        self,
        job_destination: JobDestination,
        external_id: str | None = None,
        flush: bool = True,
        job: Job | None = None,
    ) -> None:
        if external_id is not None:
            self._note_submission(external_id)
        super().set_job_destination(job_destination, external_id, flush, job)

    @override
    @_patient
    def change_state(self, state: str, info: object = False, flush: bool = True, job: Job | None = None) -> None:
        self.has_reached_scheduler |= state == Job.states.RUNNING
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
        """Store a failure's streams only if it is the last. Galaxy ends a cancelled job with stderr as an error."""
        check = super().check_tool_output
        if self.hosted.record.current:
            state = check(tool_stdout, tool_stderr, tool_exit_code, None, job_stdout, job_stderr)
            if state != DETECTED_JOB_STATE.OK:
                return state
        return check(tool_stdout, tool_stderr, tool_exit_code, job, job_stdout, job_stderr)

    def fail(self, *args: Any, **options: Any) -> None:
        if self.attempt_record:
            pass_on_database_error()
        self.patiently(lambda: AttemptWrapper.fail(self, *args, **options))

    def _has_used_its_directory(self) -> bool:
        # A script that has started keeps a copy of its config files, and the next would put that in place of its own.
        has_started = os.path.isdir(os.path.join(self.working_directory, "_configs"))
        return has_started or (os.path.isdir(folder := self.tool_working_directory) and bool(os.listdir(folder)))

    def _note_submission(self, external_id: object) -> None:
        self.has_reached_scheduler = True
        if self.attempt_record:
            claims.name_the_job(self.working_directory, external_id)
