"""Pulsar's runners finish a failed job without calling the state handlers. Offer it to ours first."""

from __future__ import annotations

import logging
import os
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from galaxy.jobs.runners import AsynchronousJobState, JobState
from galaxy.model import Job
from galaxy.tool_util.output_checker import DETECTED_JOB_STATE
from galaxy.util import unicodify

from tpv_oom.core.causes import Cause
from tpv_oom.diagnosis.kills import was_killed
from tpv_oom.handler.host.evidence import cause_of_kill, output_of
from tpv_oom.handler.host.patches import Hook
from tpv_oom.handler.host.runners import pulsar_attempts
from tpv_oom.handler.host.runners.every_runner import fail_as, for_our_jobs, unless_we_fail
from tpv_oom.handler.host.wrapper import AttemptWrapper

if TYPE_CHECKING:
    from galaxy.jobs.runners.pulsar import PulsarJobRunner

log = logging.getLogger(__name__)

_STATES = JobState.runner_states
_MEMORY = _STATES.MEMORY_LIMIT_REACHED
_EVIDENCE_FILES = r"__instrument_.*|tool_std(out|err)$"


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
    """Apply the tool's own rules to a job that Pulsar calls failed: its scheduler did, or an output is missing."""

    def fail(job_state: AsynchronousJobState) -> None:
        status = unless_we_fail(wrapper, lambda: _status(hook, wrapper, job_state))
        if status and unless_we_fail(wrapper, partial(_judge, hook, wrapper, job_state, status)) == _MEMORY:
            job_state.runner_state = _MEMORY
        hook.original(job_state, pulsar_status, full_status=status)

    if pulsar_status != "failed":
        return hook.original(job_state, pulsar_status, full_status=full_status)
    if full_status:  # Once we return, the message is gone from the queue.
        fail(job_state)
    else:  # The monitor must not wait for downloads.
        hook.owner.work_queue.put((fail, job_state))
    return None


@for_our_jobs
def finish_job(hook: Hook[PulsarJobRunner], wrapper: AttemptWrapper, job_state: AsynchronousJobState) -> None:
    def is_retried() -> bool:
        status = _completed_status(hook, wrapper, job_state)
        if status and (runner_state := _judge(hook, wrapper, job_state, status)):
            vars(job_state).update(runner_state=runner_state)
            wrapper.on_failure(hook.owner, job_state, is_shown_to_galaxy=False)
        return job_state.runner_state_handled

    if not unless_we_fail(wrapper, is_retried):
        hook.original(job_state)


@for_our_jobs
def fail_killed_job(hook: Hook[PulsarJobRunner], wrapper: AttemptWrapper, job_state: AsynchronousJobState) -> None:
    """Fail a killed job that Pulsar calls complete, and in which the tool's own rules see nothing wrong."""

    def kill() -> Cause | None:
        if wrapper.output or not (status := _completed_status(hook, wrapper, job_state)):
            return None
        job_stderr, exit_code = status.get("job_stderr") or "", status.get("returncode")
        if not (hook.site.settings.diagnose and was_killed(job_stderr, exit_code, hook.site.signs)):
            return None
        _fetch_evidence(hook, job_state, status)
        return cause_of_kill(hook.site, job_stderr, exit_code) or Cause.OTHER

    if cause := unless_we_fail(wrapper, kill):
        job_state.stop_job = False
        fail_as(hook.owner, job_state, cause, "The remote job was killed.")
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


def _judge(
    hook: Hook[PulsarJobRunner], wrapper: AttemptWrapper, job_state: AsynchronousJobState, status: dict[str, Any]
) -> str | None:
    """Apply the tool's rules to the streams that Galaxy will use. For a failure, return its runner state.

    A message has no streams if they were sent while the job ran, and only the start of a long one.
    """
    arrived = output_of(job_state, status)
    stdout, stderr = (
        unicodify(from_file if status.get(name) is None else status[name], strip_null=True)
        for name, from_file in (("stdout", arrived.tool_stdout), ("stderr", arrived.tool_stderr))
    )
    detected = wrapper.check_tool_output(
        stdout, stderr, status.get("returncode"), None, status.get("job_stdout"), status.get("job_stderr")
    )
    if detected == DETECTED_JOB_STATE.OK and status.get("status") == "complete":
        return None
    _fetch_evidence(hook, job_state, status)
    if detected == DETECTED_JOB_STATE.OK:
        return None
    wrapper.output = replace(output_of(job_state, status), fails_the_tools_rules=True)
    return str(_MEMORY if detected == DETECTED_JOB_STATE.OUT_OF_MEMORY_ERROR else _STATES.TOOL_DETECT_ERROR)


def _fetch_evidence(hook: Hook[PulsarJobRunner], job_state: AsynchronousJobState, status: dict[str, Any]) -> None:
    """Download a failed attempt's whole streams and its metrics, unless Pulsar sends such files itself."""
    # Imported here, so that other sites do not load Pulsar.
    from pulsar.client import ClientOutputs, PulsarOutputs, finish_job

    wrapper = job_state.job_wrapper
    try:
        wanted = ClientOutputs(
            metadata_directory=os.path.join(wrapper.working_directory, "metadata"), dynamic_outputs=[_EVIDENCE_FILES]
        )
        client, remote = pulsar_attempts.client_of(hook.owner, job_state), PulsarOutputs.from_status_response(status)
        finish_job(client, "never", job_completed_normally=True, client_outputs=wanted, pulsar_outputs=remote)
    except Exception as error:
        log.debug("(%s) The failed attempt is diagnosed from Pulsar's message alone: %r", wrapper.job_id, error)
