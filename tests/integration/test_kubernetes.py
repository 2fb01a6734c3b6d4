"""Galaxy's Kubernetes runner, against a stand-in cluster that really runs and kills the pods."""

from functools import cache

import pytest
from support.galaxy import RULES, SABOTEUR, WITH_SITE_PLUGINS, record_of, states_of, trap, wait_for_attempt
from support.kubernetes import Kubernetes
from support.processes import hold_memory

from tpv_oom.core.causes import Cause
from tpv_oom.core.record import PARAMETER
from tpv_oom.harness.api import wait_for

pytest.importorskip("pykube", reason="Galaxy's Kubernetes runner needs pykube-ng")

MIB = 1024**2
FIRST_TIME = "[ $ATTEMPT != 1 ] || "
CASES = {
    "fits": {},
    "killed twice": {"script": hold_memory(150, 3)},
    "never fits": {"script": f"echo loading the index >&2; {hold_memory(300, 60)}"},
    "refused": {"script": FIRST_TIME + "{ echo std::bad_alloc >&2; exit 1; }"},
    "broken": {"script": "exit 1"},
    "too slow": {"tool": "hurried", "script": FIRST_TIME + "sleep 60"},
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Kubernetes(tmp_path_factory.mktemp("kubernetes")) as cluster:
        yield cluster


@pytest.fixture
def galaxy(start_galaxy, cluster):
    runner = {"load": "galaxy.jobs.runners.kubernetes:KubernetesJobRunner", "k8s_config_path": str(cluster.config_file)}
    runners = {"pods": runner, "short_pods": {**runner, "k8s_walltime_limit": 5}, **SABOTEUR}
    return start_galaxy(
        [RULES / "kubernetes.yml"], tools=["hog", "hurried"], job_config={"runners": runners}, env=WITH_SITE_PLUGINS
    )


@cache
def finished_cases(galaxy):
    """They run side by side, which takes a fraction of the time."""
    jobs = {name: galaxy.submit(**case) for name, case in CASES.items()}
    return {name: job.wait(120) for name, job in jobs.items()}


def pods_of(cluster, job):
    return [each for each in cluster.created if each.galaxy_id == job.id]


def endings(cluster, job):
    return [each.reason for each in pods_of(cluster, job)]


def test_a_job_that_fits_is_unaffected(galaxy, cluster):
    job = finished_cases(galaxy)["fits"]
    assert (job.state, job.output, endings(cluster, job)) == ("ok", "attempt 1\n", ["Completed"])


def test_an_oom_kill_escalates_with_the_request_and_the_limit(galaxy, cluster):
    job = finished_cases(galaxy)["killed twice"]
    assert (job.state, job.output) == ("ok", "attempt 3\n")
    assert endings(cluster, job) == ["OOMKilled", "OOMKilled", "Completed"]
    assert [each.container["resources"] for each in pods_of(cluster, job)] == [
        {"requests": {"memory": size * MIB}, "limits": {"memory": size * MIB}} for size in (64, 128, 256)
    ]
    assert "error" not in states_of(galaxy, job)


def test_a_job_that_never_fits_says_so_and_keeps_its_stderr(galaxy, cluster):
    job = finished_cases(galaxy)["never fits"]
    assert (job.state, endings(cluster, job)) == ("error", ["OOMKilled"] * 3)
    assert job.info.startswith("Ran out of memory after 3 attempts")
    assert "loading the index" in job.details["tool_stderr"]


def test_a_tools_own_failure_escalates_only_if_it_is_about_memory(galaxy, cluster):
    refused, broken = (finished_cases(galaxy)[name] for name in ("refused", "broken"))
    assert (refused.state, endings(cluster, refused)) == ("ok", ["Error", "Completed"])
    assert record_of(galaxy, refused).causes == [Cause.MEMORY]
    assert (broken.state, endings(cluster, broken)) == ("error", ["Error"])


def test_a_missed_deadline_is_retried_with_the_same_memory(galaxy, cluster):
    job = finished_cases(galaxy)["too slow"]
    assert (job.state, endings(cluster, job)) == ("ok", ["DeadlineExceeded", "Completed"])
    assert record_of(galaxy, job).causes == [Cause.WALLTIME]
    assert [each.container["resources"]["limits"]["memory"] for each in pods_of(cluster, job)] == [64 * MIB] * 2


def test_every_attempts_job_is_deleted_and_none_carried_the_record(galaxy, cluster):
    finished_cases(galaxy)
    wait_for(lambda: not cluster.jobs, "the Kubernetes Jobs to be deleted", 60)
    assert any("containers" in body for body in cluster.bodies)
    assert not any(PARAMETER in body for body in cluster.bodies)


def test_a_cancel_stops_the_retrys_pod(galaxy, cluster):
    job = galaxy.submit(script=f"{FIRST_TIME}{hold_memory(100, 60)}; sleep 60")
    wait_for_attempt(job, 2)
    wait_for(lambda: job.state == "running", "Galaxy to see the retry run", 60)
    job.cancel()
    wait_for(lambda: endings(cluster, job) == ["OOMKilled", "Stopped"], "the pod to be stopped", 60)
    assert galaxy.run().state == "ok"
    assert (job.state, len(job.attempts)) == ("deleted", 2)


def test_a_job_that_cannot_be_deleted_does_not_upset_the_ladder(galaxy, cluster, monkeypatch):
    monkeypatch.setattr(cluster, "breaks_deletion", True)
    with trap(galaxy, "deciding"):
        job = galaxy.submit(script=FIRST_TIME + hold_memory(100, 60))
        # Galaxy tries twice to delete it.
        wait_for(lambda: galaxy.log.count("is left behind") == 2, "Galaxy to give up deleting", 60)
    assert (job.wait(60).state, endings(cluster, job)) == ("ok", ["OOMKilled", "Completed"])
    assert record_of(galaxy, job).causes == [Cause.MEMORY]
