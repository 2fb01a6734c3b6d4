"""Galaxy's `drmaa` runner, and the `slurm` and `univa` runners that are built on it."""

from __future__ import annotations

import os
import time

from galaxy.jobs.runners import BaseJobRunner, JobState
from galaxy.model import Job

from tpv_oom.core import messages
from tpv_oom.core.causes import Cause
from tpv_oom.handler.host.patches import Hook
from tpv_oom.handler.host.runners.every_runner import fail_as, for_our_jobs, unless_we_fail
from tpv_oom.handler.host.wrapper import AttemptWrapper

_LEAST_WAIT_SECONDS = 5


@for_our_jobs
def finish_or_resubmit_job(
    hook: Hook[BaseJobRunner], wrapper: AttemptWrapper, job_state: JobState, *args: object, **options: object
) -> None:
    """Fail a job that was killed without a word. Galaxy takes a job that the scheduler has forgotten for a success."""
    seconds = max(_LEAST_WAIT_SECONDS, hook.owner.app.config.retry_job_output_collection)
    is_stopped = wrapper.get_state() not in (Job.states.QUEUED, Job.states.RUNNING)
    if is_stopped or not unless_we_fail(wrapper, lambda: _stays_missing(job_state.exit_code_file, seconds)):
        hook.original(job_state, *args, **options)
        return
    job_state.stop_job = False
    message = "This job was killed before its tool had ended, and the scheduler did not say why."
    fail_as(hook.owner, job_state, Cause.OTHER, message)


def handle_runner_state(hook: Hook[BaseJobRunner], runner_state: str, job_state: JobState) -> None:
    """Once the cause is known, drop the runner's own guess, such as "reasons that could not be determined"."""
    hook.original(runner_state, job_state)
    wrapper = job_state.job_wrapper
    if isinstance(wrapper, AttemptWrapper) and wrapper.attempt_record and not job_state.runner_state_handled:
        record = unless_we_fail(wrapper, lambda: wrapper.hosted.read().record)
        if record and (headline := messages.after_last_failure(record)) and record.causes[-1] is not Cause.OTHER:
            vars(job_state).update(fail_message=headline)


def _stays_missing(path: str, seconds: int) -> bool:
    folder, name = os.path.split(path)
    for _ in range(seconds):
        # A listing makes NFS look again, where it would remember that the file was not there.
        if os.path.exists(path) or name in os.listdir(folder):
            return False
        time.sleep(1)
    return True
