"""HTCondor holds a job at its limit, and Galaxy's `condor` runner then waits for ever.

We only ask HTCondor to remove the held job. Galaxy sees the removal in the event log and fails the job, and we then
tell it why. So no retry starts before its predecessor has left the queue, and a restart at any point loses nothing.
"""

from __future__ import annotations

import logging
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from galaxy.jobs.runners import AsynchronousJobState, BaseJobRunner, JobState
from galaxy.model import Job

from tpv_oom.core.causes import Cause
from tpv_oom.core.condor_log import CondorJob, is_ours_to_remove, read_job
from tpv_oom.handler.host.evidence import blame
from tpv_oom.handler.host.patches import Hook
from tpv_oom.handler.host.runners.every_runner import fail_as, for_our_jobs, unless_we_fail
from tpv_oom.handler.host.wrapper import AttemptWrapper

if TYPE_CHECKING:
    from galaxy.jobs.runners.condor import CondorJobRunner, CondorJobState
    from galaxy.jobs.runners.htcondor import HTCondorJobState

    _CondorState = CondorJobState | HTCondorJobState

log = logging.getLogger(__name__)


_HELD = 5
_ASK_AGAIN_SECONDS = 30
_COMMAND_SECONDS = 20


@dataclass
class Watch:
    """What we remember of a job between two rounds of the monitor."""

    log_size: int = 0
    hold_to_remove: CondorJob | None = None
    ask_at: float = 0


def watch_of(job_state: JobState) -> Watch:
    watch: Watch = vars(job_state).setdefault("tpv_oom_watch", Watch())
    return watch


def read_log(runner: BaseJobRunner, job_state: _CondorState) -> CondorJob:
    """Read the job's event log, with HTCondor's own parser if the runner has it: that also reads XML and JSON."""
    if not Path(getattr(job_state, "user_log", "")).is_file():
        return CondorJob()
    if htcondor := getattr(runner, "htcondor", None):
        with htcondor.JobEventLog(job_state.user_log) as event_log:
            text = "".join(f"{event}...\n" for event in event_log.events(stop_after=0))
    else:
        text = Path(job_state.user_log).read_text(errors="replace")
    return read_job(text, str(job_state.job_id))


def remove_if_due(runner: BaseJobRunner, job_state: AsynchronousJobState, remove: Callable[[str], str | None]) -> None:
    """Have a worker remove a held job, again and again until it is gone. `remove` takes a ClassAd constraint."""
    watch, job_id = watch_of(job_state), job_state.job_wrapper.job_id
    if not (hold := watch.hold_to_remove) or time.monotonic() < watch.ask_at:
        return

    def remove_held_job(job_state: AsynchronousJobState) -> None:
        log.info("(%s) tpv-oom removes the held HTCondor job %s: %r", job_id, job_state.job_id, hold.reason)
        # A job that someone has released in the meantime runs on.
        constraint = f"ClusterId == {job_state.job_id} && JobStatus == {_HELD} && HoldReasonCode == {hold.hold_code}"
        if error := remove(constraint):
            log.warning("(%s) tpv-oom could not remove it, and tries again while it is held: %r", job_id, error)
        watch.ask_at = time.monotonic() + _ASK_AGAIN_SECONDS

    watch.ask_at = float("inf")
    runner.work_queue.put((remove_held_job, job_state))


def check_watched_items(hook: Hook[CondorJobRunner]) -> None:
    hook.original()
    for job_state in hook.owner.watched:
        wrapper = job_state.job_wrapper
        if isinstance(wrapper, AttemptWrapper) and wrapper.attempt_record:
            unless_we_fail(wrapper, partial(_look_for_hold, hook.owner, wrapper, job_state))


@for_our_jobs
def fail_job(
    hook: Hook[BaseJobRunner], wrapper: AttemptWrapper, job_state: _CondorState, *args: object, **options: object
) -> None:
    """Say why HTCondor removed the job. Galaxy would take any removal for an unknown error."""
    job = unless_we_fail(wrapper, lambda: read_log(hook.owner, job_state))
    if job and (job.is_removed or (job.is_held and job.limit is not Cause.OTHER)):
        blame(job_state, job.limit, job.message)
        job_state.stop_job = not job.is_removed
    hook.original(job_state, *args, **options)


@for_our_jobs
def finish_job(hook: Hook[BaseJobRunner], wrapper: AttemptWrapper, job_state: _CondorState) -> None:
    """Fail a job whose script died of a signal. It leaves no exit code, so both runners would call it a success."""
    job = unless_we_fail(wrapper, lambda: read_log(hook.owner, job_state))
    if not job or not job.signal or wrapper.get_state() in (Job.states.STOPPING, Job.states.STOPPED):
        hook.original(job_state)
        return
    job_state.stop_job = False
    cause = Cause.MEMORY if job.signal == signal.SIGKILL else Cause.OTHER
    fail_as(hook.owner, job_state, cause, f"This job was killed by signal {job.signal}.")


def _look_for_hold(runner: CondorJobRunner, wrapper: AttemptWrapper, job_state: CondorJobState) -> None:
    watch = watch_of(job_state)
    if watch.log_size != job_state.user_log_size:
        with suppress(OSError):  # It is read again in the next round.
            job = read_log(runner, job_state)
            watch.log_size = job_state.user_log_size
            watch.hold_to_remove = job if is_ours_to_remove(job, wrapper.hosted.record) else None
    remove_if_due(runner, job_state, _condor_rm)


def _condor_rm(constraint: str) -> str | None:
    command = ["condor_rm", "-constraint", constraint]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_COMMAND_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return done.stderr.strip() or f"exit status {done.returncode}" if done.returncode else None
