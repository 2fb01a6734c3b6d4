"""Pulsar's runners finish a failed job without calling the state handlers. Offer it to ours first."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any

from galaxy.jobs.runners import JobState
from galaxy.model import Job
from galaxy.tool_util.output_checker import DETECTED_JOB_STATE
from galaxy.util import unicodify

from tpv_oom.core.causes import Cause
from tpv_oom.diagnosis import Failure, diagnose
from tpv_oom.handler import job_rows, pulsar_attempts
from tpv_oom.handler.wrapper import AttemptWrapper

log = logging.getLogger(__name__)

_STATES = JobState.runner_states
_KILLS = {Cause.MEMORY: _STATES.MEMORY_LIMIT_REACHED, Cause.WALLTIME: _STATES.WALLTIME_REACHED}


def hook_runner(runner: Any) -> None:
    if not _is_pulsar(runner):
        return
    hooks: dict[str, Callable[..., Any]] = {
        "get_client_from_wrapper": pulsar_attempts.client_for_dispatch,
        "get_client_from_state": pulsar_attempts.client_for_result,
        "_update_job_state_for_status": _on_status,
        "finish_job": partial(_finish_or_retry, {}),
    }
    # Looked up first, so that a runner that lacks one is left whole.
    originals = {name: getattr(runner, name) for name in hooks}
    for name, original in originals.items():
        setattr(runner, name, update_wrapper(partial(hooks[name], runner, original), original))


def clear_remote_attempt(runner: Any, job_state: Any) -> None:
    """A Pulsar that is down must not stop a retry, which may well go elsewhere."""
    if _is_pulsar(runner):
        try:
            runner.get_client_from_state(job_state).clean()
        except Exception as error:
            log.debug("(%s) Pulsar did not clean the failed attempt: %r", job_state.job_wrapper.job_id, error)


def is_hidden_from_galaxy(job_state: Any) -> bool:
    """Whether, without us, Galaxy's own handler would not have been offered this failure with its rules."""
    return getattr(job_state, "tpv_oom_only", False)


def _is_pulsar(runner: Any) -> bool:
    return any(kind.__name__ == "PulsarJobRunner" for kind in type(runner).__mro__)


def _is_ours(wrapper: Any) -> bool:
    return isinstance(wrapper, AttemptWrapper) and wrapper.attempt_record is not None


def _on_status(
    runner: Any, update: Callable[..., Any], job_state: Any, status: str, full_status: dict[str, Any] | None = None
) -> Any:
    """`full_status` is a message from the queue, or None if Galaxy polled."""
    try:
        if full_status is not None and isinstance(job_state.job_wrapper, AttemptWrapper):
            job_state = pulsar_attempts.addressee(runner, job_state, full_status)
            if job_state is None:
                return None
            job_state.tpv_oom_only = True
            # Pulsar's own copy is overwritten by the next message, and deleted when a twin of this one is dealt with.
            job_state.job_wrapper.full_status = full_status
        wrapper = job_state.job_wrapper
        if status == "failed" and _is_ours(wrapper) and not wrapper.site.settings.observe_only:
            # A tool that died before it wrote its outputs ends here, as Pulsar cannot send them.
            full_status = full_status or runner.get_client_from_state(job_state).full_status()
            if _check_output(wrapper, full_status) == DETECTED_JOB_STATE.OUT_OF_MEMORY_ERROR:
                job_state.runner_state = _STATES.MEMORY_LIMIT_REACHED
    except Exception:
        log.exception("(%s) tpv-oom could not read Pulsar's status", job_state.job_wrapper.job_id)
    return update(job_state, status, full_status=full_status)


def _finish_or_retry(finishing: dict[int, Any], runner: Any, finish_job: Callable[[Any], None], job_state: Any) -> None:
    wrapper = job_state.job_wrapper
    try:
        if _is_ours(wrapper) and (_took_failure(runner, job_state) or wrapper.is_outlived()):
            return
    except Exception:
        log.exception("(%s) tpv-oom could not read Pulsar's result", wrapper.job_id)
    if not _is_ours(wrapper) or wrapper.full_status is None:
        finish_job(job_state)
    # The twin of a message finds the result gone, and Galaxy reports that as a failure, which a rule might retry.
    elif finishing.setdefault(wrapper.job_id, job_state) is job_state:
        try:
            if job_rows.stored_state(wrapper) not in (Job.states.OK, Job.states.ERROR):
                finish_job(job_state)
        finally:
            del finishing[wrapper.job_id]


def _took_failure(runner: Any, job_state: Any) -> bool:
    wrapper = job_state.job_wrapper
    if job_rows.stored_state(wrapper) in (Job.states.STOPPING, Job.states.STOPPED):
        return False
    status = wrapper.full_status or runner.get_client_from_state(job_state).full_status()
    if status.get("status") != "complete":
        return False
    detected = _check_output(wrapper, status)
    if detected != DETECTED_JOB_STATE.OK:
        out_of_memory = detected == DETECTED_JOB_STATE.OUT_OF_MEMORY_ERROR
        job_state.runner_state = _STATES.MEMORY_LIMIT_REACHED if out_of_memory else _STATES.TOOL_DETECT_ERROR
        job_state.tpv_oom_only = True
        runner._handle_runner_state("failure", job_state)
        return bool(job_state.runner_state_handled)
    if runner_state := _unreported_kill(wrapper, status):
        job_state.runner_state, job_state.stop_job = runner_state, False
        runner.fail_job(job_state, message="The remote job was killed.", full_status=status)
    return runner_state is not None


def _check_output(wrapper: AttemptWrapper, status: dict[str, Any]) -> str:
    stdout, stderr = (unicodify(status.get(name) or "", strip_null=True) for name in ("stdout", "stderr"))
    return wrapper.check_tool_output(
        stdout, stderr, status.get("returncode"), None, status.get("job_stdout"), status.get("job_stderr")
    )


def _unreported_kill(wrapper: AttemptWrapper, status: dict[str, Any]) -> str | None:
    """Pulsar calls a killed job complete, with a signal for its exit code or with none, and Galaxy may believe it."""
    settings, exit_code = wrapper.site.settings, status.get("returncode")
    if settings.observe_only or not settings.diagnose or (exit_code is not None and exit_code >= 0):
        return None
    failure = Failure(exit_code=exit_code, job_streams=(status.get("job_stderr") or "",))
    runner_state: str | None = _KILLS.get(diagnose(failure, wrapper.site.signs).cause)
    return runner_state
