"""Galaxy's htcondor runner means to report a SIGKILL as a memory kill, but misses it and calls the job a success."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tpv_oom.handler.host.patches import Hook
from tpv_oom.handler.host.runners.every_runner import for_our_jobs, unless_we_fail
from tpv_oom.handler.host.wrapper import AttemptWrapper

if TYPE_CHECKING:
    from galaxy.jobs.runners.htcondor import HTCondorJobRunner, HTCondorJobState, _EventLogSummary


@for_our_jobs
def summarize_event_log(hook: Hook[HTCondorJobRunner], wrapper: AttemptWrapper, cjs: HTCondorJobState) -> object:
    summary: _EventLogSummary = hook.original(cjs)
    if summary.job_complete and summary.term_signal is None:
        return summary._replace(term_signal=unless_we_fail(wrapper, lambda: _signal(hook.owner, cjs)))
    return summary


def _signal(runner: HTCondorJobRunner, cjs: HTCondorJobState) -> int | None:
    """Return the signal that ended the job. Galaxy asks the event for TermSignal, which no event has."""
    signal: int | None = None
    with runner.htcondor.JobEventLog(cjs.user_log) as event_log:
        for event in event_log.events(stop_after=0):
            if str(event.cluster) == cjs.job_id and event.type == runner.htcondor.JobEventType.JOB_TERMINATED:
                signal = event.get("TerminatedBySignal")
    return signal
