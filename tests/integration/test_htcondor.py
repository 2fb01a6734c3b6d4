"""A real HTCondor, reached through Galaxy's own runners, holds real jobs."""

from functools import cache
from importlib.util import find_spec

import pytest
from support.galaxy import GALAXY_RELEASE, RULES, WITH_SITE_PLUGINS, record_of, states_of, wait_for_attempt
from support.htcondor import HTCondor, installation
from support.processes import hold_memory
from support.slurm_site import open_to_slurm, open_umask

from tpv_oom.core.causes import Cause
from tpv_oom.core.record import PARAMETER
from tpv_oom.harness.api import wait_for

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(GALAXY_RELEASE < (26, 1), reason="Galaxy has the htcondor runner since 26.1"),
    pytest.mark.skipif(not find_spec("htcondor2"), reason="Galaxy's htcondor runner needs the package htcondor"),
    pytest.mark.skipif(not installation(), reason="condor_master is not on the PATH: see support/install-htcondor"),
]

RUNNERS = {
    "htcondor": {"load": "galaxy.jobs.runners.htcondor:HTCondorJobRunner"},
    "condor": {"load": "galaxy.jobs.runners.condor:CondorJobRunner"},
    "submit_log": {"load": "submit_log:SubmitLog"},
}
REMOVED, COMPLETED, HELD = 3, 4, 5
FIRST_TIME = "[ $ATTEMPT != 1 ] || "
CASES = {
    "fits": {},
    "held twice": {"script": hold_memory(150, "($ENV{GALAXY_MEMORY_MB} > 200 ? 3 : 60)")},
    "never fits": {"script": f"echo loading the index >&2; {hold_memory(300, 60)}"},
    "refused": {"script": FIRST_TIME + "{ echo std::bad_alloc >&2; exit 1; }"},
    "job killed": {"script": FIRST_TIME + "kill -KILL 0"},
    "broken": {"script": "exit 1"},
}


@pytest.fixture(scope="module")
def pool(one_server):
    with HTCondor() as pool, open_umask():
        yield pool
        one_server.stop()


@pytest.fixture
def galaxy(pool, start_galaxy):
    galaxy = start_galaxy(
        [RULES / "htcondor.yml"],
        tools=["hog", "old_runner"],
        job_config={"runners": RUNNERS},
        env={**pool.env, "PATH": pool.path_with_clients(), **WITH_SITE_PLUGINS},
    )
    open_to_slurm(galaxy)
    return galaxy


@cache
def finished_cases(galaxy):
    """They run side by side, which takes a fraction of the time."""
    jobs = {name: galaxy.submit(**case) for name, case in CASES.items()}
    return {name: job.wait(120) for name, job in jobs.items()}


def ads(pool, client, job):
    """The requested memory and the status of each of the job's attempts that this client lists."""
    constraint = f'regexp("/galaxy_{job.id}[.]sh$", Cmd)'
    lines = pool.run(client, "-constraint", constraint, "-af", "RequestMemory", "JobStatus").splitlines()
    return sorted(tuple(map(int, line.split())) for line in lines)


def history(pool, job):
    wait_for(lambda: not ads(pool, "condor_q", job), f"job {job.id} to leave HTCondor's queue", 60)
    return ads(pool, "condor_history", job)


def test_a_job_that_fits_is_unaffected(galaxy, pool):
    job = finished_cases(galaxy)["fits"]
    assert (job.state, job.output, history(pool, job)) == ("ok", "attempt 1\n", [(64, COMPLETED)])


def test_a_memory_hold_escalates_and_the_held_job_is_removed(galaxy, pool):
    job = finished_cases(galaxy)["held twice"]
    assert (job.state, job.output) == ("ok", "attempt 3\n")
    assert history(pool, job) == [(64, REMOVED), (128, REMOVED), (256, COMPLETED)]
    assert [each.env["GALAXY_MEMORY_MB"] for each in job.attempts] == ["64", "128", "256"]
    assert "error" not in states_of(galaxy, job)


def test_a_job_that_never_fits_says_so_and_leaves_nothing_held(galaxy, pool):
    job = finished_cases(galaxy)["never fits"]
    assert (job.state, history(pool, job)) == ("error", [(64, REMOVED), (128, REMOVED), (256, REMOVED)])
    assert job.info.startswith("Ran out of memory after 3 attempts")
    assert "loading the index" in job.details["tool_stderr"]


@pytest.mark.parametrize("case", ["refused", "job killed"])
def test_a_memory_failure_with_no_hold_escalates(galaxy, case):
    job = finished_cases(galaxy)[case]
    assert (job.state, job.output, record_of(galaxy, job).causes) == ("ok", "attempt 2\n", [Cause.MEMORY])


def test_another_failure_is_not_retried(galaxy):
    job = finished_cases(galaxy)["broken"]
    assert (job.state, len(job.attempts)) == ("error", 1)


def test_the_record_is_in_no_submit_description(galaxy):
    finished_cases(galaxy)
    descriptions = (galaxy.folder / "submit_descriptions").read_text()
    assert "request_memory = 256" in descriptions
    assert PARAMETER not in descriptions


def test_a_cancel_removes_the_retry(galaxy, pool):
    job = galaxy.submit(script=f"{FIRST_TIME}{hold_memory(100, 60)}; sleep 60")
    wait_for_attempt(job, 2)
    job.cancel()
    assert history(pool, job) == [(64, REMOVED), (128, REMOVED)]
    assert (job.wait().state, len(job.attempts)) == ("deleted", 2)


def test_the_old_condor_runner_retries_a_tools_failure_but_never_sees_a_hold(galaxy, pool):
    held = galaxy.submit("old_runner", script=hold_memory(100, 60))
    wait_for(lambda: ads(pool, "condor_q", held) == [(64, HELD)], "the hold", 60)
    refused = galaxy.run("old_runner", **CASES["refused"])
    assert (refused.state, history(pool, refused)) == ("ok", [(64, COMPLETED), (128, COMPLETED)])
    assert held.state in ("queued", "running")
    assert (ads(pool, "condor_q", held), record_of(galaxy, held).failures) == ([(64, HELD)], ())
