"""Galaxy's `htcondor` runner takes every hold with code 26 or 34 for memory. Ours go the way of `condor` instead."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from tpv_oom.core.condor_log import OUT_OF_RESOURCES, POOL_POLICY, is_ours_to_remove
from tpv_oom.handler.host.patches import Hook
from tpv_oom.handler.host.runners.condor import read_log, remove_if_due, watch_of
from tpv_oom.handler.host.runners.every_runner import for_our_jobs, unless_we_fail
from tpv_oom.handler.host.wrapper import AttemptWrapper

if TYPE_CHECKING:
    from galaxy.jobs.runners.htcondor import HTCondorJobRunner, HTCondorJobState, _EventLogSummary


@for_our_jobs
def summarize_event_log(hook: Hook[HTCondorJobRunner], wrapper: AttemptWrapper, cjs: HTCondorJobState) -> object:
    """Hide a hold from Galaxy while we remove the job. The summary tells only of the events since the last one."""
    summary: _EventLogSummary = hook.original(cjs)
    runner, watch = hook.owner, watch_of(cjs)
    if summary.job_held or summary.job_released or summary.failure_event is not None:
        job = unless_we_fail(wrapper, lambda: read_log(runner, cjs))
        # A job that Galaxy alone would end still ends, but for its true reason.
        galaxy_ends_it = job and job.is_held and job.hold_code in (POOL_POLICY, OUT_OF_RESOURCES)
        is_ours = job and is_ours_to_remove(job, wrapper.hosted.record)
        watch.hold_to_remove = job if galaxy_ends_it or is_ours else None
    if not watch.hold_to_remove:
        return summary
    remove_if_due(runner, cjs, partial(runner._condor_remove, job_destination=cjs.job_destination))
    return summary._replace(job_held=False, failure_event=None)
