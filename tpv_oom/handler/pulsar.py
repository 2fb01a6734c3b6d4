"""Pulsar's runners finish a failed job without calling the state handlers."""

from __future__ import annotations

import logging
from functools import wraps
from typing import Any

from galaxy.jobs.runners import JobState
from galaxy.tool_util.output_checker import DETECTED_JOB_STATE

from tpv_oom.handler.wrapper import AttemptWrapper

log = logging.getLogger(__name__)


def hook_runner(runner: Any) -> None:
    if not _is_pulsar(runner):
        return
    finish_job = runner.finish_job

    @wraps(finish_job)
    def finish_or_retry(job_state: Any) -> None:
        try:
            _offer_failure(runner, job_state)
        except Exception:
            log.exception("(%s) tpv-oom could not read Pulsar's result", job_state.job_wrapper.job_id)
        if not job_state.runner_state_handled:
            finish_job(job_state)

    runner.finish_job = finish_or_retry


def clear_remote_attempt(runner: Any, job_state: Any) -> None:
    """Pulsar names its directory after the job, so the retry would find the old files."""
    if _is_pulsar(runner):
        runner.get_client_from_state(job_state).clean()


def _is_pulsar(runner: Any) -> bool:
    return any(kind.__name__ == "PulsarJobRunner" for kind in type(runner).__mro__)


def _offer_failure(runner: Any, job_state: Any) -> None:
    wrapper = job_state.job_wrapper
    if not isinstance(wrapper, AttemptWrapper) or wrapper.attempt_record is None:
        return
    status = runner.get_client_from_state(job_state).full_status()
    if status.get("status") == "cancelled":
        return
    state = wrapper.check_tool_output(
        status.get("stdout") or "",
        status.get("stderr") or "",
        status.get("returncode"),
        wrapper.get_job(),
        status.get("job_stdout"),
        status.get("job_stderr"),
    )
    if state != DETECTED_JOB_STATE.OK:
        states = JobState.runner_states
        out_of_memory = state == DETECTED_JOB_STATE.OUT_OF_MEMORY_ERROR
        job_state.runner_state = states.MEMORY_LIMIT_REACHED if out_of_memory else states.TOOL_DETECT_ERROR
        runner._handle_runner_state("failure", job_state)
