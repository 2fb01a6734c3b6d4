"""HTCondor holds a job at its limit, and Galaxy's `condor` runner then waits for ever.

We only ask HTCondor to remove the held job. Galaxy sees the removal in the event log and fails the job, and we then
tell it why. So no retry starts before its predecessor has left the queue, and a restart at any point loses nothing.
"""

from __future__ import annotations

import logging
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar
from weakref import WeakKeyDictionary

from tpv_oom.plugin.core.record import Cause
from tpv_oom.plugin.diagnosis.facts import Kill
from tpv_oom.plugin.galaxy_patches.condor_log import OUT_OF_RESOURCES, POOL_POLICY, CondorJob, read_job
from tpv_oom.plugin.galaxy_patches.patches import Call, Part, replaces
from tpv_oom.plugin.galaxy_patches.runners.every_runner import Runner, wrapper_of
from tpv_oom.plugin.galaxy_patches.wrapper import AttemptWrapper

if TYPE_CHECKING:
    from galaxy.jobs.runners.condor import CondorJobState
    from galaxy.jobs.runners.htcondor import HTCondorJobState

    _CondorState = CondorJobState | HTCondorJobState

log = logging.getLogger(__name__)

_HELD = 5
_ASK_AGAIN_SECONDS = 30
_COMMAND_SECONDS = 20


@dataclass
class _Watch:
    """What we remember of a job between two rounds of the monitor."""

    log_size: int = 0
    hold_to_remove: CondorJob | None = None
    ask_at: float = 0


class _EitherRunner(Runner):
    _watches: ClassVar[WeakKeyDictionary[_CondorState, _Watch]] = WeakKeyDictionary()

    def why_killed(self, job_state: _CondorState, exit_code: int | None, oom_kills: int | None) -> Kill | None:
        job = self._read_log(job_state)
        if job.is_removed:
            job_state.stop_job = False
        return job.kill if not job.is_held or job.limit is not Cause.OTHER else None

    def _read_log(self, job_state: _CondorState) -> CondorJob:
        """Read the job's event log, with HTCondor's own parser if the runner has it: that also reads XML and JSON."""
        if not Path(getattr(job_state, "user_log", "")).is_file():
            return CondorJob()
        if htcondor := getattr(self.target, "htcondor", None):
            with htcondor.JobEventLog(job_state.user_log) as event_log:
                text = "".join(f"{event}...\n" for event in event_log.events(stop_after=0))
        else:
            text = Path(job_state.user_log).read_text(errors="replace")
        return read_job(text, str(job_state.job_id))

    def _remove_if_due(self, job_state: _CondorState, watch: _Watch, remove: Callable[[str], str | None]) -> None:
        """Have a worker remove a held job, again and again until it is gone. `remove` takes a ClassAd constraint."""
        if not (hold := watch.hold_to_remove) or time.monotonic() < watch.ask_at:
            return

        def remove_held_job(job_state: _CondorState) -> None:
            job_id, cluster = job_state.job_wrapper.job_id, job_state.job_id
            log.info("(%s) tpv-oom removes the held HTCondor job %s: %r", job_id, cluster, hold.reason)
            # A job that someone has released in the meantime runs on.
            if error := remove(f"ClusterId == {cluster} && JobStatus == {_HELD} && HoldReasonCode == {hold.hold_code}"):
                log.warning("(%s) tpv-oom could not remove it, and tries again while it is held: %r", job_id, error)
            watch.ask_at = time.monotonic() + _ASK_AGAIN_SECONDS

        watch.ask_at = float("inf")
        self.target.work_queue.put((remove_held_job, job_state))


class Condor(_EitherRunner):
    OWNER = "galaxy.jobs.runners.condor:CondorJobRunner"

    @replaces(uses="user_log_size")
    def check_watched_items(self, call: Call) -> None:
        call()
        for job_state in self.target.watched:
            wrapper = job_state.job_wrapper
            if isinstance(wrapper, AttemptWrapper) and wrapper.tracked.takes_part():
                wrapper.tracked.log_errors(partial(self._look_for_hold, wrapper, job_state))

    def _look_for_hold(self, wrapper: AttemptWrapper, job_state: CondorJobState) -> None:
        watch = self._watches.setdefault(job_state, _Watch())
        if watch.log_size != job_state.user_log_size:
            with suppress(OSError):  # It is read again in the next round.
                job = self._read_log(job_state)
                watch.log_size = job_state.user_log_size
                watch.hold_to_remove = job if job.is_ours_to_remove(wrapper.tracked.record) else None
        self._remove_if_due(job_state, watch, _condor_rm)


class HTCondor(_EitherRunner):
    """Galaxy's `htcondor` runner takes every hold with code 26 or 34 for memory. We treat holds as on `condor`."""

    OWNER = "galaxy.jobs.runners.htcondor:HTCondorJobRunner"
    RELIES_ON = (Part(OWNER, "_condor_remove", "external_id, job_destination"),)

    @replaces()
    def _summarize_event_log(self, call: Call, cjs: HTCondorJobState) -> Any:
        """Hide a hold from Galaxy while we remove the job. The summary tells only of the events since the last one."""
        summary, wrapper, watch = call(), wrapper_of(cjs), self._watches.setdefault(cjs, _Watch())
        if summary.job_held or summary.job_released or summary.failure_event is not None:
            job = wrapper.tracked.log_errors(lambda: self._read_log(cjs))
            # A job that Galaxy alone would end still ends, but for its true reason.
            galaxy_ends_it = job and job.is_held and job.hold_code in (POOL_POLICY, OUT_OF_RESOURCES)
            is_ours = job and job.is_ours_to_remove(wrapper.tracked.record)
            watch.hold_to_remove = job if galaxy_ends_it or is_ours else None
        if not watch.hold_to_remove:
            return summary
        self._remove_if_due(cjs, watch, partial(self.target._condor_remove, job_destination=cjs.job_destination))
        return summary._replace(job_held=False, failure_event=None)


def _condor_rm(constraint: str) -> str | None:
    command = ["condor_rm", "-constraint", constraint]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_COMMAND_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return done.stderr.strip() or f"exit status {done.returncode}" if done.returncode else None
