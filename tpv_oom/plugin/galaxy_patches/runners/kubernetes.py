"""Galaxy's Kubernetes runner takes most killed pods for a success, and gives up on a pod that is still stopping."""

import logging
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from typing import Any

from galaxy.jobs.runners import AsynchronousJobState, JobState

from tpv_oom.plugin.core.record import Cause
from tpv_oom.plugin.diagnosis.facts import Kill
from tpv_oom.plugin.galaxy_patches.failure_report import MAY_STILL_RUN
from tpv_oom.plugin.galaxy_patches.job_files import read_exit_code
from tpv_oom.plugin.galaxy_patches.patches import Call, Part, replaces
from tpv_oom.plugin.galaxy_patches.runners.every_runner import Runner, wrapper_of

log = logging.getLogger(__name__)

Manifest = Mapping[str, Any]

# How long after its grace period we wait for a pod's node to say that it has stopped.
SILENT_NODE_SECONDS = 600
_SILENT_NODE = "The job was not retried, because its pod may still run on a node that no longer answers."
_SIGKILL_CODE = 128 + 9

# The first two are worded as by Galaxy's runner.
OOM_KILLED = Kill(Cause.MEMORY, "Tool failed due to insufficient memory. Try with more memory.", at_limit=True)
PAST_DEADLINE = Kill(Cause.WALLTIME, "Job was active longer than specified deadline")
NEVER_STARTED = Kill(Cause.OTHER, "The pod had not started when its deadline came.")


class _PodIsStopping(Exception):
    """Galaxy's `_handle_job_failure` has no answer that means "ask again"."""


class Kubernetes(Runner):
    OWNER = "galaxy.jobs.runners.kubernetes:KubernetesJobRunner"
    RELIES_ON = (Part(OWNER, "_pykube_api"),)

    def why_killed(self, job_state: AsynchronousJobState, exit_code: int | None, oom_kills: int | None) -> Kill | None:
        return OOM_KILLED if getattr(job_state, "job_id", None) and was_oom_killed(self._pod_of(job_state)) else None

    @replaces()
    def check_watched_item(self, call: Call, job_state: AsynchronousJobState) -> object:
        try:
            return call()
        except _PodIsStopping:
            return job_state

    @replaces()
    def _handle_job_failure(self, call: Call, k8s_job: Any, job_state: AsynchronousJobState) -> object:
        """Tell whether Galaxy is to fail the job, which also deletes its Kubernetes Job, or to finish it."""
        wrapper, pod = wrapper_of(job_state), self._pod_of(job_state)
        if wrapper.tracked.log_errors(lambda: may_still_run(pod)):
            if not wrapper.tracked.log_errors(lambda: is_on_silent_node(pod, self.site.now())):
                raise _PodIsStopping
            vars(job_state).update(runner_state=MAY_STILL_RUN, fail_message=_SILENT_NODE)
            return True
        exit_code = read_exit_code(job_state)
        wrapper.kill = wrapper.tracked.log_errors(lambda: failure_of(k8s_job.obj, pod, exit_code, job_state.running))
        return bool(wrapper.kill) or call()

    @replaces()
    def _handle_unschedulable_job(self, call: Call, k8s_job: Any, job_state: AsynchronousJobState) -> object:
        """Learn the scheduler's reason before Galaxy deletes the pod. Galaxy would blame the time limit."""
        wrapper = wrapper_of(job_state)
        wrapper.kill = wrapper.tracked.log_errors(lambda: unschedulable(self._pod_of(job_state)))
        return self.target.mark_as_failed(job_state) if wrapper.kill else call()

    @replaces(while_observing=True)
    def fail_job(self, call: Call, job_state: JobState) -> None:
        """Keep Galaxy from failing a job whose Kubernetes Job it cannot delete: that would race with its result."""
        if k8s_job := getattr(job_state, "k8s_job", None):
            log.warning(
                "(%s) tpv-oom: the Kubernetes Job %s is left behind", job_state.job_wrapper.job_id, k8s_job.name
            )
        else:
            super().fail_job(call, job_state)

    def _pod_of(self, job_state: AsynchronousJobState) -> Manifest:
        # Imported here, so that other sites do not load pykube.
        from galaxy.jobs.runners.util.pykube_util import find_pod_object_by_name

        runner = self.target
        found = find_pod_object_by_name(runner._pykube_api, job_state.job_id, runner.runner_params["k8s_namespace"])
        return newest(found.response["items"])


def newest(pods: Sequence[Manifest]) -> Manifest:
    """Return the pod that decides a Job's result, or an empty one if none is left."""
    return max(pods, key=lambda pod: pod["metadata"]["creationTimestamp"], default={})


def may_still_run(pod: Manifest) -> bool:
    """Tell whether the pod may write to the job's files. A Job counts it as failed once it is told to stop."""
    return bool(pod) and pod["status"]["phase"] not in ("Succeeded", "Failed")


def is_on_silent_node(pod: Manifest, unix_time: float) -> bool:
    if not (due := pod["metadata"].get("deletionTimestamp")):
        return False
    due_at = datetime.strptime(due, "%Y-%m-%dT%H:%M:%SZ").replace(tzinfo=timezone.utc)
    return unix_time > due_at.timestamp() + SILENT_NODE_SECONDS


def was_oom_killed(pod: Manifest) -> bool:
    """Tell whether the kernel killed any of the pod's processes. Under cgroups v1, the pod may succeed all the same."""
    return _container_end(pod).get("reason") == "OOMKilled"


def unschedulable(pod: Manifest) -> Kill:
    """Return the failure of a pod that waited too long for a node. More time or memory would not find it one."""
    why = _condition(pod, "PodScheduled", status="False").get("message", "")
    return Kill(Cause.OTHER, f"No node of the cluster could hold this job in time. {why}".strip())


def failure_of(job: Manifest, pod: Manifest, tool_exit_code: int | None, was_seen_running: bool) -> Kill | None:
    """Return why a failed Job's pod was stopped. None if it ran to its end, or nothing is left to tell by."""
    if was_oom_killed(pod):
        return OOM_KILLED
    # Failed is set only once the pod is gone.
    if any(_condition(job, kind).get("reason") == "DeadlineExceeded" for kind in ("FailureTarget", "Failed")):
        return PAST_DEADLINE if was_seen_running or _container_end(pod) else NEVER_STARTED
    if not pod:
        return None
    status, end = pod["status"], _container_end(pod)
    if why := status.get("message") or _condition(pod, "DisruptionTarget").get("message"):
        cause = Cause.MEMORY if "low on resource: memory" in why else Cause.OTHER
        return Kill(cause, f"Kubernetes stopped this job: {why.strip()}")
    exit_code = end.get("exitCode")
    if exit_code is not None and exit_code == tool_exit_code:
        return None
    if exit_code == _SIGKILL_CODE and end.get("reason") == "Error" and "deletionTimestamp" not in pod["metadata"]:
        return Kill(Cause.MEMORY, "The pod was killed by SIGKILL, as when memory runs out.")
    return Kill(Cause.OTHER, "The pod was stopped before the job had ended.")


def _container_end(pod: Manifest) -> Manifest:
    """Return how Galaxy's container ended. The list is sorted by name, so a sidecar's entry may come first."""
    if not pod:
        return {}
    name = pod["spec"]["containers"][0]["name"]
    states = (each["state"] for each in pod["status"].get("containerStatuses", ()) if each["name"] == name)
    return next((state["terminated"] for state in states if "terminated" in state), {})


def _condition(manifest: Manifest, kind: str, status: str = "True") -> Manifest:
    conditions = manifest.get("status", {}).get("conditions") or ()
    return next((each for each in conditions if (each["type"], each["status"]) == (kind, status)), {})
