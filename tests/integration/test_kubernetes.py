"""Galaxy's Kubernetes runner, on a real control plane. The tests are its kubelet, and really run and kill the pods."""

import json
from functools import cache

import pytest
from support.galaxy import (
    RULES,
    SABOTEUR,
    WITH_SITE_PLUGINS,
    log_lines_of,
    record_of,
    states_of,
    trap,
    wait_for_attempt,
)
from support.kubelet import Kubelet
from support.kubernetes import JOBS, PODS, Kubernetes
from support.processes import hold_memory

from tpv_oom.harness.process import wait_for
from tpv_oom.plugin.core.record import PARAMETER, Cause

pytest.importorskip("pykube", reason="Galaxy's Kubernetes runner needs pykube-ng")
pytestmark = [
    pytest.mark.real_runner,
    pytest.mark.skipif(not Kubernetes.available(), reason="Kubernetes is not installed: run .ci/install-remote-parts"),
]

MIB = 1024**2
FIRST_TIME = "[ $ATTEMPT != 1 ] || "
UNTIL_EVICTED = FIRST_TIME + "{ touch evict; sleep 600; }"
CASES = {
    "fits": {},
    "killed twice": {"script": hold_memory(150, "($ENV{ATTEMPT} < 3 ? 600 : 1)")},
    "never fits": {"script": f"echo loading the index >&2; {hold_memory(300, 600)}"},
    "refused": {"script": FIRST_TIME + "{ echo std::bad_alloc >&2; exit 1; }"},
    "broken": {"script": "exit 1"},
    "too slow": {"tool": "hurried", "script": FIRST_TIME + "sleep 600"},
    "too large": {"tool": "outgrows_the_node", "script": hold_memory(100, 600)},
    "low_on_memory": {"tool": "low_on_memory", "script": UNTIL_EVICTED},
    "low_on_disk": {"tool": "low_on_disk", "script": UNTIL_EVICTED},
    "loses_a_process": {"tool": "loses_a_process"},
    "rejected": {"tool": "rejected"},
}


@pytest.fixture(scope="module")
def cluster(one_server):
    with Kubernetes() as cluster:
        yield cluster
        one_server.stop()


@pytest.fixture(scope="module")
def node(cluster):
    with Kubelet(cluster) as node:
        yield node


@pytest.fixture
def galaxy(start_galaxy, cluster, node):
    runner = {
        "load": "galaxy.jobs.runners.kubernetes:KubernetesJobRunner",
        "k8s_config_path": str(cluster.config_file),
        "k8s_unschedulable_walltime_limit": 5,
    }
    runners = {"pods": runner, "short_pods": {**runner, "k8s_walltime_limit": 20}, **SABOTEUR}
    tools = sorted({case.get("tool", "hog") for case in CASES.values()})
    return start_galaxy([RULES / "kubernetes.yml"], tools=tools, job_config={"runners": runners}, env=WITH_SITE_PLUGINS)


@cache
def finished_cases(galaxy):
    """They run side by side, which takes a fraction of the time."""
    jobs = {name: galaxy.submit(**case) for name, case in CASES.items()}
    return {name: job.wait(240) for name, job in jobs.items()}


def pods_of(node, job):
    return [each for each in list(node.pods.values()) if each.galaxy_id == job.id]


def endings(node, job):
    return [each.ending for each in pods_of(node, job)]


def test_a_job_that_fits_is_unaffected(galaxy, node):
    job = finished_cases(galaxy)["fits"]
    assert (job.state, job.output, endings(node, job)) == ("ok", "attempt 1\n", ["Completed"])


def test_an_oom_kill_escalates_with_the_request_and_the_limit(galaxy, node):
    job = finished_cases(galaxy)["killed twice"]
    assert (job.state, job.output) == ("ok", "attempt 3\n")
    assert endings(node, job) == ["OOMKilled", "OOMKilled", "Completed"]
    assert [each.resources for each in pods_of(node, job)] == [
        {"requests": {"memory": str(size * MIB)}, "limits": {"memory": str(size * MIB)}} for size in (64, 128, 256)
    ]
    assert "error" not in states_of(galaxy, job)


def test_a_job_that_never_fits_says_so_and_keeps_its_stderr(galaxy, node):
    job = finished_cases(galaxy)["never fits"]
    assert (job.state, endings(node, job)) == ("error", ["OOMKilled"] * 3)
    assert job.info.startswith("Ran out of memory after 3 attempts")
    assert "loading the index" in job.details["tool_stderr"]


def test_a_tools_own_failure_escalates_only_if_it_is_about_memory(galaxy, node):
    refused, broken = (finished_cases(galaxy)[name] for name in ("refused", "broken"))
    assert (refused.state, endings(node, refused)) == ("ok", ["Error", "Completed"])
    assert record_of(galaxy, refused).causes == [Cause.MEMORY]
    assert (broken.state, broken.details["exit_code"], endings(node, broken)) == ("error", 1, ["Error"])


@pytest.mark.parametrize(("case", "ending"), [("low_on_memory", "Evicted"), ("loses_a_process", "OOMKilled")])
def test_a_kill_for_memory_that_galaxy_takes_for_a_success_escalates(galaxy, node, case, ending):
    job = finished_cases(galaxy)[case]
    assert (job.state, job.output, endings(node, job)) == ("ok", "attempt 2\n", [ending, "Completed"])
    assert [each.mem_gb for each in record_of(galaxy, job).attempts] == [0.0625, 0.125]


@pytest.mark.parametrize(("case", "reason"), [("low_on_disk", "ephemeral-storage"), ("rejected", "Pod was rejected")])
def test_a_pod_that_its_node_stops_for_another_reason_fails_with_that_reason(galaxy, case, reason):
    job = finished_cases(galaxy)[case]
    assert (job.state, record_of(galaxy, job).causes) == ("error", [Cause.OTHER])
    assert reason in job.info


def test_a_missed_deadline_is_retried_with_the_same_memory_once_the_pod_has_stopped(galaxy, node):
    job = finished_cases(galaxy)["too slow"]
    assert (job.state, endings(node, job)) == ("ok", ["Deleted", "Completed"])
    [failure] = record_of(galaxy, job).failures
    first, second = pods_of(node, job)
    assert (failure.cause, second.resources) == (Cause.WALLTIME, first.resources)
    assert first.ended_at < failure.ended_at < second.started_at


def test_a_retry_that_no_node_can_hold_ends_with_the_schedulers_reason(galaxy, node):
    job = finished_cases(galaxy)["too large"]
    assert (job.state, endings(node, job)) == ("error", ["OOMKilled"])
    assert record_of(galaxy, job).causes == [Cause.MEMORY, Cause.OTHER]
    assert "No node of the cluster could hold this job" in job.info
    assert "Insufficient memory" in job.info


def test_every_attempts_job_is_deleted_and_none_carried_the_record(galaxy, cluster, node):
    finished_cases(galaxy)
    wait_for(lambda: not cluster.call("GET", JOBS)["items"], "the Kubernetes Jobs to be deleted", 60)
    assert PARAMETER not in json.dumps([each.manifest for each in list(node.pods.values())])


def test_a_pod_that_is_drained_or_deleted_is_no_success_and_no_memory_failure(galaxy, cluster, node):
    jobs = drained, deleted = [galaxy.submit(script="sleep 600") for _ in range(2)]
    for job in jobs:
        wait_for_attempt(job, 1)
    name = pods_of(node, drained)[0].name
    cluster.call("POST", f"{PODS}/{name}/eviction", {"apiVersion": "policy/v1", "metadata": {"name": name}})
    cluster.call("DELETE", f"{PODS}/{pods_of(node, deleted)[0].name}")
    for job in jobs:
        assert (job.wait(60).state, endings(node, job)) == ("error", ["Deleted"])
        assert record_of(galaxy, job).causes == [Cause.OTHER]


def test_a_cancel_stops_the_retrys_pod(galaxy, node):
    job = galaxy.submit(script=f"{FIRST_TIME}{hold_memory(100, 600)}; sleep 600")
    wait_for_attempt(job, 2)
    wait_for(lambda: job.state == "running", "Galaxy to see the retry run", 60)
    job.cancel()
    wait_for(lambda: endings(node, job) == ["OOMKilled", "Deleted"], "the pod to be stopped", 60)
    assert galaxy.run().state == "ok"
    assert (job.state, len(job.attempts)) == ("deleted", 2)


def test_a_job_that_cannot_be_deleted_does_not_upset_the_ladder(galaxy, cluster, node):
    cluster.let_galaxy_delete(False)
    try:
        with trap(galaxy, "deciding"):
            job = galaxy.submit(script=FIRST_TIME + hold_memory(100, 600))
            wait_for(lambda: "is left behind" in "".join(log_lines_of(galaxy, job)), "Galaxy to give up deleting", 60)
    finally:
        cluster.let_galaxy_delete(True)
    assert (job.wait(60).state, endings(node, job)) == ("ok", ["OOMKilled", "Completed"])
    assert record_of(galaxy, job).causes == [Cause.MEMORY]
