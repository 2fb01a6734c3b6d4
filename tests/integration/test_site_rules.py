"""A rule that fires on Galaxy alone fires with us, and the breaker only slows retries."""

import pytest
from support.galaxy import RULES, SAMPLES, file_present, record_of, status_of, wait_for_attempt, while_present

from tpv_oom.harness.process import wait_for
from tpv_oom.plugin.core.record import Cause


def static(mem_gb, condition=None, target=None):
    env = [{"name": "TPV_OOM_MEM_GB", "value": str(mem_gb)}, {"name": "GALAXY_MEMORY_MB", "value": str(mem_gb * 1024)}]
    return {
        "runner": "local",
        "env": env,
        "resubmit": [{"condition": condition, "environment": target}] if target else [],
    }


ENVIRONMENTS = {
    "one_cluster": static(8, "any_failure and attempt <= 2", "another_cluster"),
    "another_cluster": static(8),
    "narrow": static(8, "memory_limit_reached", "wide"),
    "wide": static(4, "memory_limit_reached", "large"),
    "large": static(32),
}
ROUTED = ("one_cluster", "narrow")
SHORTAGES = ["kill -9 $$", "{ echo 'bash: fork: Cannot allocate memory' >&2; exit 254; }"]


@pytest.fixture
def galaxy(start_galaxy):
    return start_galaxy(
        [SAMPLES / "scale_mem.yml", RULES / "site_rules.yml"],
        tools=["broken", "held_by_the_breaker", "by_exit_code", "at_the_ceiling", "no_container", *ROUTED],
        handler={"breaker_jobs": 3},
        job_config={
            "execution": {"environments": ENVIRONMENTS},
            "tools": [{"id": name, "environment": name} for name in ROUTED],
        },
    )


@pytest.mark.parametrize("tool", ["one_cluster", "at_the_ceiling"])
def test_a_rule_for_any_failure_fires_after_a_shortage_with_no_more_memory(galaxy, tool):
    for job in [galaxy.submit(tool, script=f"[ $ATTEMPT != 1 ] || {shortage}") for shortage in SHORTAGES]:
        assert (job.wait().state, job.sizes_gb) == ("ok", [8, 8])
        assert record_of(galaxy, job).causes == [Cause.MEMORY]


def test_a_static_chain_goes_on_past_a_step_that_is_no_larger(galaxy):
    job = galaxy.run("narrow", need_gb=20)
    assert (job.state, job.sizes_gb) == ("ok", [8, 4, 32])


def test_a_rule_that_compares_the_exit_code_fires_when_the_job_left_none(galaxy):
    jobs_stderr = "/proc/$(cut -d' ' -f5 /proc/$$/stat)/fd/2"
    kill = f"echo 'slurmstepd: error: Detected 1 oom_kill event in StepId=5.batch.' >> {jobs_stderr}; kill -9 0"
    job = galaxy.run("by_exit_code", script=f"[ $ATTEMPT != 1 ] || {{ {kill}; }}")
    assert (job.state, job.sizes_gb) == ("ok", [5, 10])
    assert record_of(galaxy, job).failures[0].exit_code is None


def test_dockers_fixed_limit_does_not_hold_a_job_that_docker_did_not_run(galaxy):
    job = galaxy.run("no_container", need_gb=20)
    assert (job.state, job.sizes_gb) == ("ok", [5, 10, 20])
    assert [attempt.requested_gb for attempt in record_of(galaxy, job).attempts] == [5, 10, 20]


def test_an_open_breaker_slows_retries_and_ends_no_job(galaxy):
    lost = [galaxy.submit("broken", script="exit 42") for _ in range(3)]
    assert {(job.wait().state, len(job.attempts)) for job in lost} == {("error", 4)}
    assert galaxy.log.count("the breaker is open for the tool broken") == 1
    [breaker] = wait_for(lambda: status_of(galaxy).breakers, "the status file", 30)
    assert breaker.tool == "broken"
    with file_present(galaxy.folder / "hold") as hold:
        script = f"[ $ATTEMPT = 1 ] || {while_present(hold)}"
        jobs = [galaxy.submit("broken", need_gb=10, script=script) for _ in range(5)]
        wait_for(lambda: list(status_of(galaxy).holds.values()).count("breaker") == 3, "three jobs to be held", 60)
        assert galaxy.run("broken", need_gb=10, user="other@example.org").sizes_gb == [5, 10]
        assert sorted(len(job.attempts) for job in jobs) == [1, 1, 1, 2, 2]
    assert [(job.wait().state, job.sizes_gb) for job in jobs] == [("ok", [5, 10])] * 5
    wait_for(lambda: not status_of(galaxy).breakers, "the breaker to close", 30)


def test_others_take_the_place_of_cancelled_jobs_that_the_breaker_let_through(galaxy):
    def held():
        return [job for job in jobs if status_of(galaxy).holds.get(job.id) == "breaker"]

    with file_present(galaxy.folder / "hold") as hold:
        script = f"[ $ATTEMPT != 3 ] || {while_present(hold)}"
        jobs = [galaxy.submit("held_by_the_breaker", need_gb=20, script=script) for _ in range(4)]
        [waiting] = wait_for(held, "the breaker to hold a job", 60)
        for job in jobs:
            if job is not waiting:
                job.cancel()
        wait_for_attempt(waiting, 3)
    assert (waiting.wait().state, waiting.sizes_gb) == ("ok", [5, 10, 20])
