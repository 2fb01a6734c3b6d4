"""A real Grid Engine, reached through its libdrmaa and Galaxy's `drmaa` runner, limits and kills real jobs."""

from functools import cache

import pytest
from support.drmaa_site import RUNNERS, needs_drmaa
from support.galaxy import (
    RULES,
    WITH_SITE_PLUGINS,
    file_present,
    ran_twice_at_once,
    trap,
    wait_for_attempt,
    while_present,
)
from support.gridengine import GridEngine, obstacle
from support.processes import hold_memory
from support.slurm_site import galaxy_as_account, open_to_slurm, open_umask

from tpv_oom.harness.process import wait_for

pytestmark = [pytest.mark.real_runner, needs_drmaa]

CASES = {
    "refused twice": ("hog", hold_memory(220, 0)),
    "never fits": ("hog", hold_memory(500, 0)),
    "broken": ("hog", "exit 1"),
    "too slow": ("short_of_time", "sleep 300"),
}


@pytest.fixture(scope="module")
def cluster(one_server):
    if reason := obstacle():
        pytest.skip(reason)
    one_server.stop()  # An earlier server would be out of reach from the cluster's network.
    with GridEngine() as cluster, open_umask(), galaxy_as_account():
        yield cluster
        one_server.stop()


@pytest.fixture
def galaxy(cluster, start_galaxy):
    galaxy = start_galaxy(
        [RULES / "gridengine.yml"],
        tools=["hog", "short_of_time"],
        job_config={"runners": RUNNERS},
        env={**cluster.env, **WITH_SITE_PLUGINS},
    )
    open_to_slurm(galaxy)
    return galaxy


@cache
def finished_cases(galaxy):
    """They run side by side, which takes a fraction of the time."""
    jobs = {name: galaxy.submit(tool, script=script) for name, (tool, script) in CASES.items()}
    return {name: job.wait(240) for name, job in jobs.items()}


def ids(cluster, *options):
    return [line.split()[0] for line in cluster.run("qstat", *options).splitlines()[2:]]


def test_a_job_that_is_refused_memory_escalates_until_it_fits(galaxy):
    job = finished_cases(galaxy)["refused twice"]
    assert (job.state, job.sizes_gb, job.output) == ("ok", [10, 20, 40], "attempt 3\n")


def test_a_job_that_never_fits_says_so(galaxy):
    job = finished_cases(galaxy)["never fits"]
    assert (job.state, job.sizes_gb) == ("error", [10, 20, 40])
    assert job.info.startswith("Ran out of memory after 3 attempts")


def test_another_failure_is_not_retried(galaxy):
    job = finished_cases(galaxy)["broken"]
    assert (job.state, job.sizes_gb) == ("error", [10])


def test_a_job_killed_at_its_time_limit_is_an_error_although_drmaa_calls_it_done(galaxy):
    job = finished_cases(galaxy)["too slow"]
    assert (job.state, job.sizes_gb) == ("error", [10])
    assert "killed before its tool had ended" in job.info


def test_a_job_deleted_on_the_cluster_is_an_error(galaxy, cluster):
    job = galaxy.submit(script="sleep 300")
    wait_for_attempt(job, 1)
    cluster.run("qdel", job.attempts[0].env["JOB_ID"])
    assert (job.wait().state, job.sizes_gb) == ("error", [10])


def test_a_cancel_in_galaxy_ends_the_retry(galaxy, cluster):
    job = galaxy.submit(need_gb=20, script="[ $ATTEMPT = 1 ] || sleep 300")
    wait_for_attempt(job, 2)
    job.cancel()
    wait_for(lambda: not ids(cluster), "Grid Engine to delete it", 60)
    assert (job.wait().state, job.sizes_gb) == ("deleted", [10, 20])


def test_ladders_go_on_after_a_restart_no_job_runs_twice_and_one_killed_meanwhile_is_an_error(galaxy, cluster):
    with file_present(galaxy.folder / "go") as go:
        retrying = galaxy.submit(need_gb=40, script=f"[ $ATTEMPT = 1 ] || {while_present(go)}")
        deleted = galaxy.submit(script="sleep 300")
        wait_for_attempt(retrying, 2)
        wait_for_attempt(deleted, 1)
        with trap(galaxy, "storing_the_id", "pause all"):
            running = galaxy.submit(need_gb=40, script=while_present(go))
            wait_for_attempt(running, 1)
            with file_present(galaxy.folder / "hold"):
                queued = galaxy.submit(need_gb=40, script=while_present(go))
                [orphan] = wait_for(lambda: ids(cluster, "-s", "h"), "the job to reach Grid Engine")
            galaxy.kill()
        cluster.run("qdel", deleted.attempts[0].env["JOB_ID"])
        galaxy.start()
        wait_for_attempt(queued, 1)
        cluster.run("qrls", orphan)
        wait_for(lambda: orphan not in ids(cluster), "the first submission to end", 60)
    for job in (retrying, running, queued):
        assert (job.wait(120).state, job.sizes_gb, job.output) == ("ok", [10, 20, 40], "attempt 3\n")
        assert not ran_twice_at_once(job)
    assert deleted.wait().state == "error"
