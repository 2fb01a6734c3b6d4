"""The ways by which any runner starts a job and reports on it."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

from galaxy.jobs.runners import BaseJobRunner, JobState
from galaxy.jobs.runners.state_handlers import resubmit as galaxy_resubmit
from galaxy.model import Job

from tpv_oom.core.causes import Cause
from tpv_oom.handler.host.evidence import blame, cause_of_kill
from tpv_oom.handler.host.patches import Hook
from tpv_oom.handler.host.retrying_wrapper import RetryingWrapper, pass_on_database_error
from tpv_oom.handler.host.wrapper import AttemptWrapper
from tpv_oom.handler.outages import GaveUp, may_pass

if TYPE_CHECKING:
    from galaxy.app import GalaxyManagerApplication

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")
_report_locks: WeakValueDictionary[int, threading.RLock] = WeakValueDictionary()
_report_locks_lock = threading.Lock()


def for_our_jobs(replacement: Callable[..., object]) -> Callable[..., object]:
    """Leave a call about any other job to Galaxy. For ours, put its wrapper before Galaxy's arguments."""

    @wraps(replacement)
    def chosen(hook: Hook[BaseJobRunner], *args: object, **options: object) -> object:
        for argument in (*args, *options.values()):
            wrapper = getattr(argument, "job_wrapper", argument)
            if isinstance(wrapper, AttemptWrapper) and wrapper.attempt_record:
                return replacement(hook, wrapper, *args, **options)
        return hook.original(*args, **options)

    return chosen


def unless_we_fail(wrapper: AttemptWrapper, look: Callable[[], _Result]) -> _Result | None:
    """Run a look of ours at a job's result. After a fault in it, the job goes on in Galaxy's usual way."""
    try:
        return look()
    except Exception as error:
        if may_pass(error):
            raise
        log.exception("(%s) tpv-oom failed; the job goes on in Galaxy's usual way", wrapper.job_id)
        wrapper.site.count("fault", wrapper.hosted.breaker_key.tool_id)
        return None


def state_handlers(hook: Hook[BaseJobRunner]) -> dict[str, list[Callable[..., None]]]:
    """Put our handler in place of Galaxy's. Going first would not do: Galaxy's would retry past our ceiling."""
    others = [each for each in hook.original.get("failure", []) if each is not galaxy_resubmit.failure]
    return {**hook.original, "failure": [_on_failure, *others]}


@for_our_jobs
def report(hook: Hook[BaseJobRunner], wrapper: AttemptWrapper, job_state: JobState, *args: Any, **options: Any) -> None:
    """Take a job's reports one at a time, and drop a late one: `fail_job` would kill the job's current attempt."""

    def take() -> None:
        state = wrapper.hosted.read().state
        if wrapper.is_late():
            log.info("(%s) tpv-oom ignores a late report for an earlier attempt", wrapper.job_id)
        elif state in (Job.states.OK, Job.states.ERROR):
            policy = wrapper.cleanup_job
            wrapper.cleanup(delete_files=policy == "always" or (policy == "onsuccess" and state == Job.states.OK))
        else:
            hook.original(job_state, *args, **options)

    if isinstance(wrapper, RetryingWrapper):
        pass_on_database_error()
    wrapper.full_status = options.get("full_status") or wrapper.full_status
    with _report_locks_lock:
        lock = _report_locks.setdefault(wrapper.job_id, threading.RLock())
    with lock:
        wrapper.patiently(take)


@for_our_jobs
def finish_or_resubmit_job(
    hook: Hook[BaseJobRunner],
    wrapper: AttemptWrapper,
    job_state: JobState,
    job_stdout: str,
    job_stderr: str,
    **ids: object,
) -> None:
    """Fail a job that a scheduler killed and then forgot, which Galaxy would take for a success."""

    def kill() -> Cause | None:
        _keep_evidence_until_the_end(job_state)
        return None if os.path.exists(job_state.exit_code_file) else cause_of_kill(hook.site, job_stderr or "")

    if cause := unless_we_fail(wrapper, kill):
        fail_as(hook.owner, job_state, cause, "The scheduler killed this job.")
    else:
        hook.original(job_state, job_stdout, job_stderr, **ids)


@for_our_jobs
def queue_job(hook: Hook[BaseJobRunner], wrapper: RetryingWrapper, job_wrapper: AttemptWrapper) -> None:
    """Submit the job again after an error of the database, unless its scheduler already has it."""

    def submit() -> None:
        if wrapper.has_reached_scheduler:
            raise GaveUp("Galaxy lost track of this job while its database was away.")
        hook.original(job_wrapper)

    hook.site.patiently(submit)


@for_our_jobs
def ensure_db_session(hook: Hook[BaseJobRunner], wrapper: AttemptWrapper, arg: object) -> None:
    """Keep the runner's thread alive. Galaxy does not guard this query, and an error in it ends the thread."""
    try:
        wrapper.patiently(lambda: hook.original(arg))
    except GaveUp:
        log.exception("(%s) tpv-oom could not load the job", wrapper.job_id)


def fail_as(runner: BaseJobRunner, job_state: JobState, cause: Cause, message: str) -> None:
    blame(job_state, cause, message)
    runner.fail_job(job_state)


def _on_failure(app: GalaxyManagerApplication, runner: BaseJobRunner, job_state: JobState) -> None:
    if isinstance(job_state.job_wrapper, AttemptWrapper):
        job_state.job_wrapper.on_failure(runner, job_state)
    else:  # One task of a job that Galaxy has split.
        galaxy_resubmit.failure(app, runner, job_state)


def _keep_evidence_until_the_end(job_state: JobState) -> None:
    """Stop Galaxy from deleting the exit code before it acts on it: a restart in between would lose the result.

    Files in the working directory go with it, under the same `cleanup_job`.
    """
    folder = os.path.join(os.path.abspath(job_state.job_wrapper.working_directory), "")
    paths = filter(None, (getattr(job_state, name, None) for name in job_state.cleanup_file_attributes))
    if all(os.path.abspath(path).startswith(folder) for path in paths):
        job_state.cleanup_file_attributes = []
