"""Galaxy's Kubernetes runner takes most killed pods for a success, and gives up on a pod that is still stopping."""

from __future__ import annotations

import logging
import os
from typing import TYPE_CHECKING, Any

from galaxy.jobs.runners import AsynchronousJobState, JobState
from galaxy.model import Job

from tpv_oom.core import pods
from tpv_oom.handler.host.evidence import blame
from tpv_oom.handler.host.patches import Hook
from tpv_oom.handler.host.runners.every_runner import fail_as, for_our_jobs, unless_we_fail
from tpv_oom.handler.host.wrapper import AttemptWrapper

if TYPE_CHECKING:
    from galaxy.jobs.runners.kubernetes import KubernetesJobRunner

log = logging.getLogger(__name__)

_SILENT_NODE = "The job was not retried, because its pod may still run on a node that no longer answers."
_KubernetesJob = Any  # pykube is installed only where this runner is used.


class _PodIsStopping(Exception):
    """Galaxy's `_handle_job_failure` has no answer that means "ask again"."""


@for_our_jobs
def check_watched_item(
    hook: Hook[KubernetesJobRunner], wrapper: AttemptWrapper, job_state: AsynchronousJobState
) -> object:
    try:
        return hook.original(job_state)
    except _PodIsStopping:
        return job_state


@for_our_jobs
def handle_job_failure(
    hook: Hook[KubernetesJobRunner], wrapper: AttemptWrapper, k8s_job: _KubernetesJob, job_state: AsynchronousJobState
) -> object:
    """Tell whether Galaxy is to fail the job, which also deletes its Kubernetes Job, or to judge the tool's output."""
    pod = _pod_of(hook.owner, job_state)
    if unless_we_fail(wrapper, lambda: pods.may_still_run(pod)):
        if not unless_we_fail(wrapper, lambda: pods.is_on_silent_node(pod, hook.site.now())):
            raise _PodIsStopping
        # No rule matches a state that Galaxy does not know.
        vars(job_state).update(runner_state="pod_may_still_run", fail_message=_SILENT_NODE)
        return True

    def look() -> pods.PodFailure | None:
        exit_code = job_state.read_exit_code() if os.path.exists(job_state.exit_code_file) else None
        return pods.failure_of(k8s_job.obj, pod, exit_code, job_state.running)

    if failure := unless_we_fail(wrapper, look):
        blame(job_state, *failure)
        return True
    return hook.original(k8s_job, job_state)


@for_our_jobs
def handle_unschedulable_job(
    hook: Hook[KubernetesJobRunner], wrapper: AttemptWrapper, k8s_job: _KubernetesJob, job_state: AsynchronousJobState
) -> object:
    """Fail the job with the scheduler's reason. Galaxy would blame the time limit."""
    if not (failure := unless_we_fail(wrapper, lambda: pods.unschedulable(_pod_of(hook.owner, job_state)))):
        return hook.original(k8s_job, job_state)
    blame(job_state, *failure)
    hook.owner.mark_as_failed(job_state)
    return None


@for_our_jobs
def finish_job(hook: Hook[KubernetesJobRunner], wrapper: AttemptWrapper, job_state: AsynchronousJobState) -> None:
    """Fail a job whose pod lost a process to the kernel and succeeded all the same."""

    def was_killed() -> bool:
        is_stopped = wrapper.hosted.read().state in (Job.states.STOPPING, Job.states.STOPPED)
        return not is_stopped and pods.was_oom_killed(_pod_of(hook.owner, job_state))

    if unless_we_fail(wrapper, was_killed):
        fail_as(hook.owner, job_state, *pods.OOM_KILLED)
    else:
        hook.original(job_state)


@for_our_jobs
def fail_job(
    hook: Hook[KubernetesJobRunner], wrapper: AttemptWrapper, job_state: JobState, *args: object, **options: object
) -> None:
    """Keep Galaxy from failing a job whose Kubernetes Job it cannot delete: that would race with the real result."""
    if k8s_job := getattr(job_state, "k8s_job", None):
        log.warning("(%s) tpv-oom: the Kubernetes Job %s is left behind", wrapper.job_id, k8s_job.name)
    else:
        hook.original(job_state, *args, **options)


def _pod_of(runner: KubernetesJobRunner, job_state: AsynchronousJobState) -> pods.Manifest:
    # Imported here, so that other sites do not load pykube.
    from galaxy.jobs.runners.util.pykube_util import find_pod_object_by_name

    found = find_pod_object_by_name(runner._pykube_api, job_state.job_id, runner.runner_params["k8s_namespace"])
    return pods.newest(found.response["items"])
