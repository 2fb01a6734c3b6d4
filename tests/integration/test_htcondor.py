"""A real HTCondor, reached through Galaxy's `condor` and `htcondor` runners, holds real jobs."""

from functools import cache
from importlib.util import find_spec

import pytest
from support.galaxy import (
    GALAXY_RELEASE,
    RULES,
    SABOTEUR,
    WITH_SITE_PLUGINS,
    file_present,
    let_galaxy_catch_up,
    record_of,
    states_of,
    trap,
    wait_for_attempt,
    while_present,
)
from support.htcondor import HTCondor, installation
from support.processes import hold_memory
from support.slurm_site import open_to_slurm, open_umask

from tpv_oom.harness.process import wait_for
from tpv_oom.plugin.core.record import PARAMETER, Cause

pytestmark = [
    pytest.mark.real_runner,
    pytest.mark.skipif(not installation(), reason="HTCondor is not installed: run .ci/install-schedulers"),
]

HAS_HTCONDOR_RUNNER = GALAXY_RELEASE >= (26, 1) and bool(find_spec("htcondor2"))
needs_htcondor_runner = pytest.mark.skipif(
    not HAS_HTCONDOR_RUNNER, reason="The htcondor runner needs Galaxy 26.1 and the package htcondor"
)
each_runner = pytest.mark.parametrize("runner", ["condor", pytest.param("htcondor", marks=needs_htcondor_runner)])
NAMES = ["condor", "htcondor"] if HAS_HTCONDOR_RUNNER else ["condor"]
RUNNERS = {"condor": {"load": "galaxy.jobs.runners.condor:CondorJobRunner"}, **SABOTEUR}
if HAS_HTCONDOR_RUNNER:
    RUNNERS["htcondor"] = {"load": "galaxy.jobs.runners.htcondor:HTCondorJobRunner"}
    RUNNERS["submit_log"] = {"load": "submit_log:SubmitLog"}

REMOVED, COMPLETED, HELD = 3, 4, 5
FIRST_TIME = "[ $ATTEMPT != 1 ] || "
HELD_ONCE = FIRST_TIME + hold_memory(80, 300)
# What is added to the tool's id, and its script.
CASES = {
    "fits": ("", ""),
    "held twice": ("", hold_memory(140, "($ENV{GALAXY_MEMORY_MB} > 200 ? 3 : 300)")),
    "never fits": ("", f"echo loading the index >&2; {hold_memory(260, 300)}"),
    "removed by the pool": ("_removed", HELD_ONCE),
    "refused": ("", FIRST_TIME + "{ echo std::bad_alloc >&2; exit 1; }"),
    "caps itself": ("", "[ ${GALAXY_MEMORY_MB:-50} -gt 100 ] || { echo std::bad_alloc >&2; exit 1; }"),
    "job killed": ("", FIRST_TIME + "kill -KILL 0"),
    "job terminated": ("", "kill -TERM 0"),
    "broken": ("", "exit 1"),
    "too slow": ("_timed", FIRST_TIME + "sleep 300"),
}
# The code and the reason. Code 34 takes cgroups: tests/kernel has it.
MEMORY_HOLDS = {
    "policy": (26, "Your job used too much RAM"),
}
OTHER_HOLDS = {
    "disk policy": (26, "Disk usage is over the request"),
    "time policy": (26, "The job ran for more than 30 days"),
    "by hand": (1, "memory usage exceeded request_memory"),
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
        tools=["hog", *(name + kind for name in NAMES for kind in ("", "_timed", "_removed"))],
        job_config={"runners": RUNNERS},
        env={**pool.env, "PATH": pool.path_with_clients(), **WITH_SITE_PLUGINS},
    )
    open_to_slurm(galaxy)
    return galaxy


@cache
def finished_cases(galaxy, runner):
    """They run side by side, which takes a fraction of the time."""
    jobs = {name: galaxy.submit(runner + kind, script=script) for name, (kind, script) in CASES.items()}
    return {name: job.wait(240) for name, job in jobs.items()}


@cache
def held_cases(galaxy, pool, runner):
    """Each has written of a shortage, which alone would have it retried."""
    holds = {**MEMORY_HOLDS, **OTHER_HOLDS}
    script = FIRST_TIME + "sleep 300"
    jobs = {name: galaxy.submit(runner, script=f"echo std::bad_alloc >&2; {script}") for name in holds}
    for name, job in jobs.items():
        wait_for_attempt(job, 1)
        hold(pool, job, *holds[name])
    for name in MEMORY_HOLDS:
        jobs[name].wait(120)
    let_galaxy_catch_up(galaxy)
    return jobs


def hold(pool, job, code, reason):
    cluster = wait_for(lambda: job.details["external_id"], "the job's id")
    if code == 26:
        wait_for(lambda: job.state == "running", "the job's start to be logged", 60)
        pool.run("condor_qedit", cluster, "Requirements=false", f'TestReason="{reason}"')
        pool.run("condor_vacate_job", cluster)
    else:
        pool.run("condor_hold", "-reason", reason, cluster)


def ads(pool, client, job):
    """The requested memory and the status of each of the job's attempts that this client lists."""
    constraint = f'regexp("/galaxy_{job.id}[.]sh$", Cmd) && RetriedByGalaxy'
    lines = pool.run(client, "-constraint", constraint, "-af", "RequestMemory", "JobStatus").splitlines()
    return sorted(tuple(map(int, line.split())) for line in lines)


def history(pool, job):
    wait_for(lambda: not ads(pool, "condor_q", job), f"job {job.id} to leave HTCondor's queue", 60)
    return ads(pool, "condor_history", job)


@each_runner
def test_a_job_that_fits_is_unaffected(galaxy, pool, runner):
    job = finished_cases(galaxy, runner)["fits"]
    assert (job.state, job.output, history(pool, job)) == ("ok", "attempt 1\n", [(64, COMPLETED)])


@each_runner
def test_a_memory_hold_is_removed_and_retried_with_a_larger_request_and_heap(galaxy, pool, runner):
    job = finished_cases(galaxy, runner)["held twice"]
    assert (job.state, job.output) == ("ok", "attempt 3\n")
    assert history(pool, job) == [(64, REMOVED), (128, REMOVED), (256, COMPLETED)]
    assert [each.env["_JAVA_OPTIONS"] for each in job.attempts] == ["-Xmx57M", "-Xmx115M", "-Xmx230M"]
    assert "error" not in states_of(galaxy, job)
    assert all("MemoryUsage > RequestMemory" in each.evidence for each in record_of(galaxy, job).failures)


@each_runner
def test_a_tool_that_caps_itself_is_told_its_retrys_size(galaxy, runner):
    job = finished_cases(galaxy, runner)["caps itself"]
    first = "64" if runner == "htcondor" else None  # That runner sets it by itself.
    assert (job.state, [each.env.get("GALAXY_MEMORY_MB") for each in job.attempts]) == ("ok", [first, "128"])


@each_runner
def test_a_job_that_never_fits_says_so_and_leaves_nothing_held(galaxy, pool, runner):
    job = finished_cases(galaxy, runner)["never fits"]
    assert (job.state, history(pool, job)) == ("error", [(64, REMOVED), (128, REMOVED), (256, REMOVED)])
    assert job.info.startswith("Ran out of memory after 3 attempts")
    assert "loading the index" in job.details["tool_stderr"]


@each_runner
@pytest.mark.parametrize("case", ["removed by the pool", "refused", "job killed"])
def test_other_memory_failures_escalate(galaxy, runner, case):
    job = finished_cases(galaxy, runner)[case]
    assert (job.state, job.output, record_of(galaxy, job).causes) == ("ok", "attempt 2\n", [Cause.MEMORY])


@each_runner
@pytest.mark.parametrize("case", ["broken", "job terminated"])
def test_another_failure_is_an_error_and_is_not_retried(galaxy, runner, case):
    job = finished_cases(galaxy, runner)[case]
    assert (job.state, len(job.attempts)) == ("error", 1)


@each_runner
def test_a_hold_for_time_gets_more_time_and_no_more_memory_if_a_rule_says_so(galaxy, pool, runner):
    job = finished_cases(galaxy, runner)["too slow"]
    assert (job.state, record_of(galaxy, job).causes) == ("ok", [Cause.WALLTIME])
    assert history(pool, job) == [(64, REMOVED), (64, COMPLETED)]


@each_runner
@pytest.mark.parametrize("case", MEMORY_HOLDS)
def test_any_hold_for_memory_escalates(galaxy, pool, runner, case):
    job = held_cases(galaxy, pool, runner)[case]
    assert (job.state, history(pool, job)) == ("ok", [(64, REMOVED), (128, COMPLETED)])


@each_runner
@pytest.mark.parametrize("case", OTHER_HOLDS)
def test_no_other_hold_is_taken_for_memory(galaxy, pool, runner, case):
    job = held_cases(galaxy, pool, runner)[case]
    if runner == "condor" or case == "by hand":  # As without tpv-oom, these stay held.
        wait_for(lambda: ads(pool, "condor_q", job) == [(64, HELD)], "the hold", 60)
        assert record_of(galaxy, job).failures == ()
        pool.run("condor_rm", job.details["external_id"])
    assert (job.wait(120).state, history(pool, job)) == ("error", [(64, REMOVED)])
    assert record_of(galaxy, job).causes == [Cause.WALLTIME if case == "time policy" else Cause.OTHER]
    assert "memory" not in job.info


@needs_htcondor_runner
def test_the_record_is_in_no_submit_description(galaxy):
    finished_cases(galaxy, "htcondor")
    descriptions = (galaxy.folder / "submit_descriptions").read_text()
    assert "request_memory = 256" in descriptions
    assert PARAMETER not in descriptions


@each_runner
def test_a_cancel_removes_the_retry(galaxy, pool, runner):
    job = galaxy.submit(runner, script=f"{HELD_ONCE}; sleep 300")
    wait_for_attempt(job, 2)
    job.cancel()
    assert history(pool, job) == [(64, REMOVED), (128, REMOVED)]
    assert (job.wait().state, len(job.attempts)) == ("deleted", 2)


def test_no_retry_starts_while_the_held_job_cannot_be_removed_and_one_that_is_released_runs_on(galaxy, pool):
    condor_rm = pool.folder / "bin" / "condor_rm"
    working = condor_rm.read_text()
    condor_rm.write_text("#!/bin/sh\necho the schedd is away >&2\nexit 1\n")
    try:
        removed, released = (galaxy.submit("condor", script=HELD_ONCE) for _ in range(2))
        for job in (removed, released):
            wait_for(lambda job=job: f"({job.id}) tpv-oom could not remove" in galaxy.log, "the refusal", 120)
        let_galaxy_catch_up(galaxy)
        assert (ads(pool, "condor_q", removed), record_of(galaxy, removed).failures) == ([(64, HELD)], ())
        # What a site's own script does.
        pool.run("condor_qedit", released.details["external_id"], "RequestMemory=192")
        pool.run("condor_release", released.details["external_id"])
    finally:
        condor_rm.write_text(working)
    assert (removed.wait(120).state, history(pool, removed)) == ("ok", [(64, REMOVED), (128, COMPLETED)])
    assert (released.wait(120).state, history(pool, released)) == ("ok", [(192, COMPLETED)])


def test_ladders_go_on_after_a_restart_and_no_job_is_submitted_twice(galaxy, pool):
    with file_present(galaxy.folder / "until_down") as until_down:
        script = f"{while_present(until_down)}; {HELD_ONCE}"
        held_meanwhile = [galaxy.submit(name, script=script) for name in NAMES]
        for job in held_meanwhile:
            wait_for_attempt(job, 1)
        with trap(galaxy, "recording") as until_caught:
            removed_but_not_recorded = galaxy.submit("condor", script=HELD_ONCE)
            until_caught()
            with trap(galaxy, "storing_the_id", "pause all"):
                id_not_stored = [galaxy.submit(name, script=script) for name in NAMES]
                for job in id_not_stored:
                    wait_for_attempt(job, 1)
                galaxy.kill()
    galaxy.start()
    for job in (*held_meanwhile, removed_but_not_recorded, *id_not_stored):
        assert (job.wait(120).state, job.output) == ("ok", "attempt 2\n")
        assert history(pool, job) == [(64, REMOVED), (128, COMPLETED)]
