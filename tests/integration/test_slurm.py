"""A real Slurm, reached through Galaxy's cli runner, kills real jobs."""

from contextlib import ExitStack

import pytest
from support.galaxy import (
    RULES,
    SABOTEUR,
    WITH_SITE_PLUGINS,
    file_present,
    files_in,
    ran_twice_at_once,
    record_of,
    states_of,
    trap,
    wait_for_attempt,
    while_present,
)
from support.slurm import Slurm
from support.slurm_site import CLI_RUNNER, open_to_slurm, open_umask

from tpv_oom.harness.process import wait_for
from tpv_oom.plugin.core.record import PARAMETER, Cause

pytestmark = pytest.mark.skipif(not Slurm.available(), reason="Slurm is not installed: run .ci/install-services")

# Holds 130 MB, with no limit of its own, until Slurm has had time to notice.
HOG = """perl -e '$block = ""; vec($block, 130 << 20, 8) = 1; sleep($ENV{GALAXY_MEMORY_MB} > 150 ? 3 : 60)'"""


@pytest.fixture(scope="module")
def slurm(one_server):
    with Slurm() as slurm, open_umask():
        yield slurm
        one_server.stop()


@pytest.fixture
def galaxy(slurm, start_galaxy):
    galaxy = start_galaxy(
        [RULES / "slurm.yml"],
        tools=["hog", "held", "held_once", "files_kept", "short_of_time"],
        job_config={"runners": {**CLI_RUNNER, **SABOTEUR}},
        env={**slurm.env, **WITH_SITE_PLUGINS},
    )
    open_to_slurm(galaxy)
    return galaxy


def test_a_job_killed_for_its_memory_escalates_until_it_fits(galaxy):
    job = galaxy.run("files_kept", script=HOG)
    assert (job.state, job.sizes_gb, job.output) == ("ok", [10, 20, 40], "attempt 3\n")
    for name in ("SLURM_MEM_PER_NODE", "GALAXY_MEMORY_MB"):
        assert [each.env[name] for each in job.attempts] == ["50", "100", "200"]
    assert all("memory" in failure.evidence for failure in record_of(galaxy, job).failures)
    submit_files = files_in(galaxy.folder / "data" / "jobs_directory", f"**/galaxy_{job.id}.sh")
    assert len(submit_files) == 3
    assert not any(PARAMETER in file.read_text() for file in submit_files)


def test_a_job_cancelled_on_the_cluster_is_not_retried(galaxy, slurm):
    job = galaxy.submit(script="echo std::bad_alloc >&2; sleep 60")
    wait_for_attempt(job, 1)
    slurm.run("scancel", job.attempts[0].env["SLURM_JOB_ID"])
    assert (job.wait().state, job.sizes_gb) == ("error", [10])


def test_ladders_go_on_after_a_restart_with_attempts_on_the_cluster(galaxy, slurm):
    def pause_in(attempt, path):
        return f"[ $ATTEMPT != {attempt} ] || {while_present(path)}"

    with file_present(galaxy.folder / "hold") as hold:
        with ExitStack() as stack:
            while_down = stack.enter_context(file_present(galaxy.folder / "hold_until_down"))
            jobs = {
                "first attempt running": galaxy.submit(need_gb=80, script=pause_in(1, hold)),
                "retry running": galaxy.submit(need_gb=80, script=pause_in(2, hold)),
                "fails while Galaxy is down": galaxy.submit(need_gb=80, script=pause_in(2, while_down)),
                "retry queued": galaxy.submit("held", need_gb=80),
            }
            wait_for_attempt(jobs["retry running"], 2)
            wait_for_attempt(jobs["fails while Galaxy is down"], 2)
            wait_for(lambda: len(record_of(galaxy, jobs["retry queued"]).attempts) == 2, "the retry")
            queued_id = wait_for(lambda: jobs["retry queued"].details["external_id"], "the retry to reach Slurm")
            until_caught = stack.enter_context(trap(galaxy, "recording"))
            jobs["decided but not recorded"] = galaxy.submit(need_gb=80, script="[ $ATTEMPT != 1 ] || kill -9 $$")
            until_caught()
            galaxy.kill()
        galaxy.start()
    slurm.run("scontrol", "update", f"JobId={queued_id}", "StartTime=now")
    outcomes = {name: (job.wait().state, job.sizes_gb, job.output) for name, job in jobs.items()}
    assert outcomes == dict.fromkeys(jobs, ("ok", [10, 20, 40, 80], "attempt 4\n"))
    for job in jobs.values():
        assert [each.env["GALAXY_MEMORY_MB"] for each in job.attempts] == ["50", "100", "200", "400"]
        assert states_of(galaxy, job).count("resubmitted") == 3
        assert not ran_twice_at_once(job)


def test_no_job_runs_twice_if_galaxy_dies_before_it_has_stored_the_schedulers_id(galaxy, slurm):
    def in_state(state):
        return slurm.run("squeue", "--noheader", "--format=%A", f"--states={state}").split()

    with file_present(galaxy.folder / "hold"), trap(galaxy, "storing_the_id", "pause all"):
        running = galaxy.submit(need_gb=20)
        wait_for_attempt(running, 1)
        queued = galaxy.submit(
            "held_once", need_gb=20, script=f"[ $ATTEMPT = 1 ] || {while_present(galaxy.folder / 'go')}"
        )
        [orphan] = wait_for(lambda: in_state("PENDING"), "the job to reach Slurm")
        galaxy.kill()
    with file_present(galaxy.folder / "go"):
        galaxy.start()
        wait_for_attempt(queued, 2)
        slurm.run("scontrol", "update", f"JobId={orphan}", "StartTime=now")
        wait_for(lambda: orphan in in_state("COMPLETED"), "the first submission to end", 60)
    for job in (running, queued):
        assert (job.wait().state, job.sizes_gb, job.output) == ("ok", [10, 20], "attempt 2\n")


@pytest.mark.slow
def test_a_job_killed_at_its_time_limit_gets_more_time_and_no_more_memory(galaxy):
    job = galaxy.run("short_of_time", script="[ $ATTEMPT != 1 ] || sleep 600")
    assert (job.state, job.sizes_gb) == ("ok", [10, 10])
    assert [each.params["job_time"] for each in job.attempts] == ["1", "5"]
    assert record_of(galaxy, job).causes == [Cause.WALLTIME]
