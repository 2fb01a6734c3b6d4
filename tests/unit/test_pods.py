import itertools
from datetime import datetime, timezone

import pytest

from tpv_oom.plugin.core.record import Cause
from tpv_oom.plugin.diagnosis.facts import AttemptFacts, Kill
from tpv_oom.plugin.diagnosis.judge import judge
from tpv_oom.plugin.galaxy_patches.runners import kubernetes as pods

NOON = "2026-08-01T12:00:00Z"
LOW_ON = "The node was low on resource: {}. Threshold quantity: 100Mi, available: 51200Ki."
NO_ROOM = "Pod was rejected: Node didn't have enough resource: memory, requested: 67108864, used: 0, capacity: 1024"
UNDER_PRESSURE = "Pod was rejected: The node had condition: [MemoryPressure]. "


def pod(exit_code=None, container_reason="Error", phase="Failed", metadata=(), **status):
    sidecar = {"name": "a-sidecar", "state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}
    ours = {"name": "k8s", "state": {"terminated": {"exitCode": exit_code, "reason": container_reason}}}
    return {
        "metadata": {"creationTimestamp": NOON, **dict(metadata)},
        "spec": {"containers": [{"name": "k8s"}, {"name": "a-sidecar"}]},
        "status": {"phase": phase, **status, **({} if exit_code is None else {"containerStatuses": [sidecar, ours]})},
    }


def condition(kind, status="True", **fields):
    return [{"type": kind, "status": status, **fields}]


def job(kind="FailureTarget", reason="BackoffLimitExceeded"):
    return {"status": {"conditions": condition(kind, reason=reason)}}


STOPPED_PODS = [
    (pod(137, "OOMKilled"), Cause.MEMORY),
    (pod(1, "OOMKilled"), Cause.MEMORY),
    (pod(137), Cause.MEMORY),
    (pod(137, reason="Evicted", message=LOW_ON.format("memory")), Cause.MEMORY),
    (pod(0, "Completed", reason="Evicted", message=LOW_ON.format("memory")), Cause.MEMORY),
    (pod(137, "ContainerStatusUnknown", reason="Evicted", message=LOW_ON.format("memory")), Cause.MEMORY),
    (pod(137, reason="Evicted", message=LOW_ON.format("ephemeral-storage")), Cause.OTHER),
    (pod(reason="OutOfmemory", message=NO_ROOM), Cause.OTHER),
    (pod(reason="OutOfmemory"), Cause.OTHER),
    (pod(reason="Evicted", message=UNDER_PRESSURE), Cause.OTHER),
    (pod(137, conditions=condition("DisruptionTarget", message="Eviction API: evicting")), Cause.OTHER),
    (pod(137, metadata={"deletionTimestamp": NOON}), Cause.OTHER),
    (pod(137, "ContainerStatusUnknown"), Cause.OTHER),
    (pod(128, "StartError"), Cause.OTHER),
    (pod(), Cause.OTHER),
]


@pytest.mark.parametrize("tool_exit_code", [None, 0])
@pytest.mark.parametrize(("stopped", "cause"), STOPPED_PODS)
def test_a_stopped_pod_is_a_failure_and_the_diagnosis_agrees_on_why(stopped, cause, tool_exit_code):
    failure = pods.failure_of(job(), stopped, tool_exit_code, was_seen_running=True)
    verdict = None if cause is Cause.OTHER else cause
    assert failure.cause is cause
    assert judge(AttemptFacts(kill=Kill(verdict, failure.message))).cause is cause


@pytest.mark.parametrize("exit_code", [1, 42, 137])
def test_the_tools_own_exit_code_is_left_to_its_rules(exit_code):
    assert pods.failure_of(job(), pod(exit_code), exit_code, was_seen_running=True) is None


def test_a_deadline_is_known_before_and_after_the_pod_is_gone():
    for kind, left in itertools.product(["FailureTarget", "Failed"], [pod(137), pod(0), {}]):
        assert pods.failure_of(job(kind, "DeadlineExceeded"), left, None, was_seen_running=True).cause is Cause.WALLTIME


def test_waiting_for_a_node_is_neither_a_time_limit_nor_a_shortage():
    why = "0/3 nodes are available: 3 Insufficient memory. preemption: 0/3 nodes are available: 3 No preemption victims"
    waiting = pod(phase="Pending", conditions=condition("PodScheduled", "False", message=why))
    never_started = pods.failure_of(job("Failed", "DeadlineExceeded"), {}, None, was_seen_running=False)
    assert why in pods.unschedulable(waiting).message
    for failure in (pods.unschedulable(waiting), pods.unschedulable({}), never_started):
        assert failure.cause is judge(AttemptFacts(kill=Kill(None, failure.message))).cause is Cause.OTHER


def test_a_pod_is_awaited_until_its_node_has_long_been_silent():
    stopping = pod(phase="Running", metadata={"deletionTimestamp": NOON})
    limit = datetime(2026, 8, 1, 12, tzinfo=timezone.utc).timestamp() + pods.SILENT_NODE_SECONDS
    assert [pods.may_still_run(each) for each in (stopping, pod(137), {})] == [True, False, False]
    assert [pods.is_on_silent_node(stopping, limit + seconds) for seconds in (-1, 1)] == [False, True]
    assert not pods.is_on_silent_node(pod(phase="Running"), limit + 1)


def test_the_newest_pod_decides():
    first, second = pod(137, "OOMKilled"), pod(0, metadata={"creationTimestamp": "2026-08-01T12:00:10Z"})
    assert pods.newest([first, second]) == pods.newest([second, first]) == second
    assert not pods.was_oom_killed(pods.newest([]))
