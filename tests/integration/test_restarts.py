"""SIGKILL Galaxy with retries in every state that needs no scheduler. test_slurm.py has the others."""

from contextlib import ExitStack

import pytest
from support.galaxy import (
    RULES,
    SABOTEUR,
    SAMPLES,
    WITH_SITE_PLUGINS,
    file_present,
    let_galaxy_catch_up,
    states_of,
    trap,
    wait_for_retry,
)


@pytest.fixture
def galaxy(start_galaxy):
    return start_galaxy(
        [SAMPLES / "recipe.yml", RULES / "gate.yml", RULES / "restarts.yml"],
        tools=["hog", "gated", "scaled", "delayed", "outgrows"],
        job_config={"runners": SABOTEUR},
        env=WITH_SITE_PLUGINS,
    )


def kill_with_retries_in_flight(galaxy):
    """Each job is caught after its first failure."""
    with ExitStack() as stack:
        stack.enter_context(file_present(galaxy.folder / "gate"))
        jobs = {"not ready": galaxy.submit("gated", need_gb=40), "delayed": galaxy.submit("delayed", need_gb=40)}
        for job in jobs.values():
            wait_for_retry(galaxy, job)
        for point, tool in [("requeueing", "hog"), ("clearing", "scaled")]:
            until_caught = stack.enter_context(trap(galaxy, point))
            jobs[point] = galaxy.submit(tool, need_gb=40)
            until_caught()
        galaxy.kill()
    return jobs


def test_a_recipe_that_outgrows_every_destination_fails_alone(galaxy):
    job = galaxy.run("outgrows", need_gb=300)
    assert (job.state, job.sizes_gb) == ("error", [5, 10, 20, 40])
    assert job.info.startswith("Ran out of memory after 4 attempts (5, 10, 20, 40 GB)")
    let_galaxy_catch_up(galaxy)


def test_each_ladder_goes_on_from_where_it_was(galaxy):
    jobs = kill_with_retries_in_flight(galaxy)
    galaxy.start()
    assert {name: (job.wait().state, job.sizes_gb, job.output) for name, job in jobs.items()} == {
        "not ready": ("ok", [5, 10, 20, 40], "attempt 4\n"),
        "delayed": ("ok", [8, 16, 32, 64], "attempt 4\n"),
        "requeueing": ("ok", [5, 10, 20, 40], "attempt 4\n"),
        "clearing": ("ok", [8, 16, 32, 64], "attempt 4\n"),
    }
    assert all(states_of(galaxy, job).count("resubmitted") == 3 for job in jobs.values())
    assert [each.env["SIZE"] for each in jobs["clearing"].attempts] == ["8", "16", "32", "64"]
    first, second, *_ = jobs["delayed"].attempts
    assert second.dispatched_at - first.ended_at >= 45


def test_removing_the_plugin_with_retries_in_flight_loses_no_job(galaxy, one_server):
    jobs = kill_with_retries_in_flight(galaxy)
    for runner in ("tpv_oom", "saboteur"):
        del galaxy.job_config["runners"][runner]
    galaxy.job_config["execution"]["environments"]["tpv_dispatcher"]["rules_module"] = "tpv.rules"
    galaxy.start()
    for job in jobs.values():
        assert job.wait().state in ("ok", "error")
        assert len(job.attempts) >= 2
    let_galaxy_catch_up(galaxy)
    one_server.stop()
