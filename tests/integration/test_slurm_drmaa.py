"""A real Slurm, reached through slurm-drmaa and Galaxy's `slurm` and `drmaa` runners, kills real jobs."""

from functools import cache

import pytest
from support.drmaa_site import RUNNERS, needs_slurm_drmaa
from support.galaxy import (
    RULES,
    WITH_SITE_PLUGINS,
    file_present,
    ran_twice_at_once,
    record_of,
    trap,
    wait_for_attempt,
    while_present,
)
from support.processes import hold_memory
from support.slurm import NODE
from support.slurm_accounting import PART, SlurmWithAccounting
from support.slurm_site import galaxy_as_account, open_to_slurm, open_umask

from tpv_oom.harness.process import wait_for
from tpv_oom.plugin.core.record import Cause

pytestmark = [
    pytest.mark.real_runner,
    *needs_slurm_drmaa,
    pytest.mark.skipif(not PART.exists(), reason="slurmdbd is not installed: run .ci/install-schedulers"),
]

NAMES = ["slurm", "drmaa"]
each_runner = pytest.mark.parametrize("runner", NAMES)
FIRST_TIME = "[ $ATTEMPT != 1 ] || "
CASES = {
    "too slow": ("_short_of_time", FIRST_TIME + "sleep 600"),
    "killed twice": ("", hold_memory(130, "($ENV{GALAXY_MEMORY_MB} > 150 ? 3 : 300)")),
    "never fits": ("", f"echo loading the index >&2; {hold_memory(210, 300)}"),
    "refused": ("", FIRST_TIME + "{ echo std::bad_alloc >&2; exit 1; }"),
    "broken": ("", "exit 1"),
}


@pytest.fixture(scope="module")
def slurm(one_server):
    with SlurmWithAccounting() as slurm, open_umask(), galaxy_as_account():
        yield slurm
        one_server.stop()


@pytest.fixture
def galaxy(slurm, start_galaxy):
    galaxy = start_galaxy(
        [RULES / "slurm_drmaa.yml"],
        tools=[name + kind for name in NAMES for kind in ("", "_short_of_time", "_on_a_named_cluster")],
        job_config={"runners": {**RUNNERS, "slurm": {"load": "galaxy.jobs.runners.slurm:SlurmJobRunner"}}},
        env={**slurm.env, **WITH_SITE_PLUGINS},
    )
    open_to_slurm(galaxy)
    return galaxy


@cache
def cases(galaxy):
    """They run side by side, which takes a fraction of the time."""
    return {
        (runner, name): galaxy.submit(runner + kind, script=script)
        for name, (kind, script) in CASES.items()
        for runner in NAMES
    }


def in_state(slurm, state):
    return slurm.run("squeue", "--noheader", "--format=%A", f"--states={state}").split()


@each_runner
def test_a_job_killed_for_its_memory_escalates_until_it_fits(galaxy, runner):
    job = cases(galaxy)[runner, "killed twice"].wait(240)
    assert (job.state, job.output) == ("ok", "attempt 3\n")
    assert [each.env["SLURM_MEM_PER_NODE"] for each in job.attempts] == ["50", "100", "200"]


@each_runner
def test_the_final_message_names_one_cause(galaxy, runner):
    job = cases(galaxy)[runner, "never fits"].wait(240)
    assert (job.state, job.sizes_gb) == ("error", [10, 20, 40])
    assert job.info.startswith("Ran out of memory after 3 attempts")
    assert job.info.endswith("Its output is incomplete. Try a smaller input, or ask your administrator.")
    assert "loading the index" in job.details["tool_stderr"]


@each_runner
def test_of_a_tools_own_failures_only_a_shortage_is_retried(galaxy, runner):
    refused, broken = (cases(galaxy)[runner, name].wait(240) for name in ("refused", "broken"))
    assert (refused.state, refused.sizes_gb) == ("ok", [10, 20])
    assert (broken.state, broken.sizes_gb) == ("error", [10])


@each_runner
def test_a_job_cancelled_on_the_cluster_is_not_retried(galaxy, slurm, runner):
    job = galaxy.submit(runner, script="echo std::bad_alloc >&2; sleep 300")
    wait_for_attempt(job, 1)
    slurm.run("scancel", job.attempts[0].env["SLURM_JOB_ID"])
    assert (job.wait().state, job.sizes_gb) == ("error", [10])


@each_runner
def test_a_cancel_in_galaxy_ends_the_retry(galaxy, slurm, runner):
    job = galaxy.submit(runner, need_gb=20, script="[ $ATTEMPT = 1 ] || sleep 300")
    wait_for_attempt(job, 2)
    job.cancel()
    wait_for(lambda: job.attempts[1].env["SLURM_JOB_ID"] in in_state(slurm, "CANCELLED"), "Slurm to cancel it", 60)
    assert (job.wait().state, job.sizes_gb) == ("deleted", [10, 20])


@each_runner
def test_a_job_killed_at_its_time_limit_gets_more_time_and_no_more_memory(galaxy, slurm, runner):
    job = cases(galaxy)[runner, "too slow"].wait(240)
    assert (job.state, job.sizes_gb, record_of(galaxy, job).causes) == ("ok", [10, 10], [Cause.WALLTIME])
    ids = [each.env["SLURM_JOB_ID"] for each in job.attempts]
    limits = [slurm.run("squeue", "--noheader", "--states=all", "--format=%l", "--job", each).strip() for each in ids]
    assert limits == ["1:00", "5:00"]


def test_ladders_go_on_after_a_restart_and_no_job_runs_twice(galaxy, slurm):
    slurm.run("scontrol", "create", "PartitionName=closed", f"Nodes={NODE}", "State=DOWN")
    with file_present(galaxy.folder / "go") as go:
        with file_present(galaxy.folder / "until_down") as until_down:
            script = f"[ $ATTEMPT != 2 ] || {{ {while_present(until_down)}; {hold_memory(130, 300)}; }}"
            killed_meanwhile = [galaxy.submit(name, need_gb=40, script=script) for name in NAMES]
            for job in killed_meanwhile:
                wait_for_attempt(job, 2)
            with trap(galaxy, "storing_the_id", "pause all"):
                running = galaxy.submit("slurm", need_gb=40, script=while_present(go))
                named = galaxy.submit("slurm_on_a_named_cluster", need_gb=40, script=while_present(go))
                wait_for_attempt(running, 1)
                wait_for_attempt(named, 1)
                with file_present(galaxy.folder / "hold"):
                    queued = galaxy.submit("slurm", need_gb=40, script=while_present(go))
                    [orphan] = wait_for(lambda: in_state(slurm, "PENDING"), "the job to reach Slurm")
                galaxy.kill()
        galaxy.start()
        wait_for_attempt(queued, 1)
        assert named.details["external_id"] == f"{named.attempts[0].env['SLURM_JOB_ID']}.test"
        assert running.details["external_id"] == running.attempts[0].env["SLURM_JOB_ID"]
        slurm.run("scontrol", "update", f"JobId={orphan}", "Partition=main")
        wait_for(lambda: orphan in in_state(slurm, "COMPLETED"), "the first submission to end", 60)
    for job in (*killed_meanwhile, running, named, queued):
        assert (job.wait(120).state, job.sizes_gb, job.output) == ("ok", [10, 20, 40], "attempt 3\n")
        assert not ran_twice_at_once(job)


def test_galaxys_own_requeue_after_a_node_failure_works(galaxy, slurm):
    job = galaxy.submit("slurm", script=FIRST_TIME + "sleep 300")
    wait_for_attempt(job, 1)
    slurm.run("scontrol", "update", f"NodeName={NODE}", "State=DOWN", "Reason=test")
    slurm.run("scontrol", "update", f"NodeName={NODE}", "State=RESUME")
    assert job.wait(240).state == "ok"
    assert [each.env["SLURM_MEM_PER_NODE"] for each in job.attempts] == ["50", "50"]
