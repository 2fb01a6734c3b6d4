"""How an attempt on Kubernetes ended, from its Job and its pods as the API server shows them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from typing import Any, NamedTuple

from tpv_oom.core.causes import Cause

Manifest = Mapping[str, Any]

# How long after its grace period we wait for a pod's node to say that it has stopped.
SILENT_NODE_SECONDS = 600
_SIGKILL_CODE = 128 + 9


class PodFailure(NamedTuple):
    cause: Cause
    message: str


# The first two are worded as by Galaxy's runner.
OOM_KILLED = PodFailure(Cause.MEMORY, "Tool failed due to insufficient memory. Try with more memory.")
PAST_DEADLINE = PodFailure(Cause.WALLTIME, "Job was active longer than specified deadline")
NEVER_STARTED = PodFailure(Cause.OTHER, "The pod had not started when its deadline came.")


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


def unschedulable(pod: Manifest) -> PodFailure:
    """Return the failure of a pod that waited too long for a node. More time or memory would not find it one."""
    why = _condition(pod, "PodScheduled", status="False").get("message", "")
    return PodFailure(Cause.OTHER, f"No node of the cluster could hold this job in time. {why}".strip())


def failure_of(job: Manifest, pod: Manifest, tool_exit_code: int | None, was_seen_running: bool) -> PodFailure | None:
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
        return PodFailure(cause, f"Kubernetes stopped this job: {why.strip()}")
    exit_code = end.get("exitCode")
    if exit_code is not None and exit_code == tool_exit_code:
        return None
    if exit_code == _SIGKILL_CODE and end.get("reason") == "Error" and "deletionTimestamp" not in pod["metadata"]:
        return PodFailure(Cause.MEMORY, "The pod was killed by SIGKILL, as when memory runs out.")
    return PodFailure(Cause.OTHER, "The pod was stopped before the job had ended.")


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
