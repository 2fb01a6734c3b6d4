"""Pulsar's runners finish a failed job without calling the state handlers. Offer it to ours first."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from galaxy.jobs.runners import AsynchronousJobState, JobState
from galaxy.model import Job
from galaxy.tool_util.output_checker import DETECTED_JOB_STATE
from galaxy.util import unicodify

from tpv_oom.handler.host.evidence import state_of_killed_job
from tpv_oom.handler.host.patches import Hook
from tpv_oom.handler.host.runners import pulsar_attempts
from tpv_oom.handler.host.runners.every_runner import fail_as, for_our_jobs, unless_we_fail
from tpv_oom.handler.host.wrapper import AttemptWrapper

if TYPE_CHECKING:
    from galaxy.jobs.runners.pulsar import PulsarJobRunner

_STATES = JobState.runner_states


@for_our_jobs
def update_job_state_for_status(
    hook: Hook[PulsarJobRunner],
    wrapper: AttemptWrapper,
    job_state: AsynchronousJobState,
    pulsar_status: str,
    full_status: dict[str, Any] | None = None,
) -> object:
    """Pass a status on to the attempt that it is about. `full_status` is a message, or None if Galaxy polled."""

    def update() -> object:
        current = pulsar_attempts.attempt_of_message(hook.owner, wrapper, full_status) if full_status else job_state
        if current is None:
            return None
        assert isinstance(current.job_wrapper, AttemptWrapper)
        # Pulsar's own copy is overwritten by the next message, and deleted when a twin of this one is dealt with.
        current.job_wrapper.full_status = full_status
        current.job_wrapper.hosted.clear_remote_files = partial(pulsar_attempts.clear_remote, hook.owner, current)
        return hook.original(current, pulsar_status, full_status=full_status)

    return wrapper.patiently(update)


@for_our_jobs
def read_failed_status(
    hook: Hook[PulsarJobRunner],
    wrapper: AttemptWrapper,
    job_state: AsynchronousJobState,
    pulsar_status: str,
    full_status: dict[str, Any] | None = None,
) -> object:
    """Apply the tool's own rules to a job that died before it wrote its outputs, which Pulsar calls failed."""
    if pulsar_status == "failed" and (
        full_status := unless_we_fail(wrapper, lambda: _status(hook, wrapper, job_state))
    ):
        detected = unless_we_fail(wrapper, partial(_check_output, wrapper, full_status))
        if detected == DETECTED_JOB_STATE.OUT_OF_MEMORY_ERROR:
            job_state.runner_state = _STATES.MEMORY_LIMIT_REACHED
    return hook.original(job_state, pulsar_status, full_status=full_status)


@for_our_jobs
def finish_job(hook: Hook[PulsarJobRunner], wrapper: AttemptWrapper, job_state: AsynchronousJobState) -> None:
    def is_retried() -> bool:
        status = _completed_status(hook, wrapper, job_state)
        if status and (detected := _check_output(wrapper, status)) != DETECTED_JOB_STATE.OK:
            is_memory = detected == DETECTED_JOB_STATE.OUT_OF_MEMORY_ERROR
            job_state.runner_state = _STATES.MEMORY_LIMIT_REACHED if is_memory else _STATES.TOOL_DETECT_ERROR
            wrapper.on_failure(hook.owner, job_state, is_shown_to_galaxy=False)
        return job_state.runner_state_handled

    if not unless_we_fail(wrapper, is_retried):
        hook.original(job_state)


@for_our_jobs
def fail_killed_job(hook: Hook[PulsarJobRunner], wrapper: AttemptWrapper, job_state: AsynchronousJobState) -> None:
    """Fail a killed job that Pulsar calls complete, with a signal for its exit code or with none."""

    def kill() -> str | None:
        status = None if wrapper.output else _completed_status(hook, wrapper, job_state)
        if not status or ((exit_code := status.get("returncode")) is not None and exit_code >= 0):
            return None
        return state_of_killed_job(hook.site, status.get("job_stderr") or "", exit_code)

    if runner_state := unless_we_fail(wrapper, kill):
        job_state.stop_job = False
        fail_as(hook.owner, job_state, runner_state, "The remote job was killed.")
    else:
        hook.original(job_state)


def _status(hook: Hook[PulsarJobRunner], wrapper: AttemptWrapper, job_state: AsynchronousJobState) -> dict[str, Any]:
    wrapper.full_status = wrapper.full_status or pulsar_attempts.client_of(hook.owner, job_state).full_status()
    return wrapper.full_status


def _completed_status(
    hook: Hook[PulsarJobRunner], wrapper: AttemptWrapper, job_state: AsynchronousJobState
) -> dict[str, Any] | None:
    if wrapper.hosted.read().state in (Job.states.STOPPING, Job.states.STOPPED):
        return None
    status = _status(hook, wrapper, job_state)
    return status if status.get("status") == "complete" else None


def _check_output(wrapper: AttemptWrapper, status: dict[str, Any]) -> str:
    stdout, stderr = (unicodify(status.get(name) or "", strip_null=True) for name in ("stdout", "stderr"))
    return wrapper.check_tool_output(
        stdout, stderr, status.get("returncode"), None, status.get("job_stdout"), status.get("job_stderr")
    )
