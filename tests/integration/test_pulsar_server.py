"""Two Pulsar servers, 0.15.14 and the newest, take jobs from RabbitMQ and submit them to a Slurm that kills them."""

from contextlib import ExitStack
from functools import cache

import pytest
from support import rabbitmq
from support.galaxy import RULES, TOOLS, ran_twice_at_once, record_of, states_of, wait_for_attempt, while_present
from support.processes import hold_memory
from support.pulsar import METRICS, FrontDoor, Pulsar, with_peak
from support.slurm import Slurm
from support.slurm_site import open_to_slurm, open_umask

from tpv_oom.harness.process import wait_for
from tpv_oom.plugin.core.record import Cause

RELEASES = {"old": "0.15.14", "newest": "newest"}
IS_INSTALLED = rabbitmq.SERVER.exists() and all(map(Pulsar.available, RELEASES.values()))
pytestmark = [
    pytest.mark.real_runner,
    pytest.mark.skipif(not Slurm.available(), reason="Slurm is not installed: run .ci/install-services"),
    pytest.mark.skipif(not IS_INSTALLED, reason="RabbitMQ or Pulsar is not installed: run .ci/install-remote-parts"),
]
ON_BOTH = pytest.mark.parametrize("server", RELEASES)

FIRST_TIME = "[ $ATTEMPT != 1 ] || "
# Fits the third attempt's 200 MB.
HOG = hold_memory(130, "($ENV{ATTEMPT} < 3 ? 600 : 1)")
# Slurm says these only where it has cgroups. There it kills one process, and the job goes on.
OOM_KILL = (
    "slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch. Some of the step tasks have been OOM Killed."
)
WARNING = "slurmstepd: error: Exceeded job memory limit at some point."
CASES = {
    "fits": {"script": f"echo '{WARNING}' >> ../metadata/job_stderr"},
    "killed twice": {"script": HOG},
    "never fits": {"script": f"echo loading the index >&2; {hold_memory(250, 600)}"},
    "exit code 0": {"script": FIRST_TIME + f"echo '{OOM_KILL}' >> ../metadata/job_stderr"},
    "exit code 137": {"tool": "exits_137"},
    "refused": {"script": FIRST_TIME + f"{{ {with_peak(5000)}; echo std::bad_alloc >&2; sleep 3; exit 1; }}"},
    "long stderr": {"script": FIRST_TIME + "{ seq 300000 >&2; sleep 3; echo std::bad_alloc >&2; exit 1; }"},
    "only stderr tells": {"tool": "fails_by_stderr"},
    "broken": {"script": "echo no such column >&2; exit 1"},
}


@pytest.fixture(scope="module")
def slurm():
    with Slurm(cpus=6) as slurm:
        yield slurm


@pytest.fixture(scope="module")
def amqp_url():
    with rabbitmq.rabbitmq() as url:
        yield url


@pytest.fixture(scope="module")
def front_door():
    with FrontDoor() as door:
        yield door


@pytest.fixture(scope="module")
def pulsars(slurm, amqp_url, one_server):
    # The newest sends the streams while the job runs. The old one has no such setting.
    live = {"send_stdout_update": True, "stdout_update_interval": 1}
    with ExitStack() as stack:
        servers = [Pulsar("old", RELEASES["old"], slurm, amqp_url), Pulsar("newest", "newest", slurm, amqp_url, **live)]
        started = {each.name: stack.enter_context(each) for each in servers}
        with open_umask():
            yield started
            one_server.stop()


@pytest.fixture
def galaxy(start_galaxy, pulsars, amqp_url, front_door):
    runner = {
        "load": "galaxy.jobs.runners.pulsar:PulsarMQJobRunner",
        "amqp_url": amqp_url,
        "galaxy_url": front_door.url,
    }
    galaxy = start_galaxy(
        [RULES / "pulsar_server.yml"],
        tools=["hog", *sorted((TOOLS / "remote").glob("*.xml"))],
        job_config={"runners": {name: {**runner, "manager": name} for name in pulsars}},
        galaxy_config={"job_metrics": METRICS},
        env={f"STAGING_{name.upper()}": str(each.staging_directory) for name, each in pulsars.items()},
    )
    open_to_slurm(galaxy)
    front_door.lead_to(galaxy)
    yield galaxy
    for each in pulsars.values():
        print(each.name, each.log[-5000:])  # Shown if the test fails.


def submit(galaxy, server, **case):
    return galaxy.submit(user=f"{server}@example.org", **case)


@cache
def finished_cases(galaxy):
    """They run side by side, which takes a fraction of the time."""
    jobs = {(server, name): submit(galaxy, server, **case) for server in RELEASES for name, case in CASES.items()}
    return {key: job.wait(300) for key, job in jobs.items()}


@ON_BOTH
def test_a_job_that_fits_is_unaffected_by_a_warning(galaxy, server):
    job = finished_cases(galaxy)[server, "fits"]
    assert (job.state, job.output, [each.runner for each in job.attempts]) == ("ok", "attempt 1\n", [server])


@ON_BOTH
def test_a_job_that_slurm_kills_escalates_until_it_fits(galaxy, server):
    job = finished_cases(galaxy)[server, "killed twice"]
    assert (job.state, job.output) == ("ok", "attempt 3\n")
    assert [each.env["SLURM_MEM_PER_NODE"] for each in job.attempts] == ["50", "100", "200"]
    assert all("exceeded" in each.evidence.lower() for each in record_of(galaxy, job).failures)
    assert "error" not in states_of(galaxy, job)


@ON_BOTH
def test_a_job_that_never_fits_says_so_and_keeps_its_stderr(galaxy, server):
    job = finished_cases(galaxy)[server, "never fits"]
    assert (job.state, job.dataset["state"]) == ("error", "error")
    assert job.info.startswith("Ran out of memory after 3 attempts")
    assert "loading the index" in job.details["tool_stderr"]


@ON_BOTH
@pytest.mark.parametrize("case", ["exit code 0", "exit code 137", "long stderr", "only stderr tells"])
def test_a_failure_that_the_message_hides_escalates(galaxy, server, case):
    job = finished_cases(galaxy)[server, case]
    assert (job.state, record_of(galaxy, job).causes) == ("ok", [Cause.MEMORY])
    assert job.output in ("attempt 2\n", "10\n")
    assert not job.details["tool_stderr"]


@ON_BOTH
def test_the_peak_and_the_stderr_of_a_failed_attempt_are_recorded(galaxy, server):
    job = finished_cases(galaxy)[server, "refused"]
    [failure] = record_of(galaxy, job).failures
    assert (job.state, failure.peak_bytes, failure.stderr_tail) == ("ok", 5000, "std::bad_alloc\n")


def test_the_newest_sends_its_streams_as_files(galaxy, pulsars):
    # Alone, as a busy Pulsar may never see so short a job running.
    job = submit(galaxy, "newest", tool="fails_by_stderr").wait()
    assert (job.state, record_of(galaxy, job).causes) == ("ok", [Cause.MEMORY])
    assert f"bytes of live output for job {job.id} " in pulsars["newest"].log


@ON_BOTH
def test_another_failure_is_not_retried(galaxy, server):
    job = finished_cases(galaxy)[server, "broken"]
    assert (job.state, job.sizes_gb, job.details["tool_stderr"]) == ("error", [5], "no such column\n")


def test_a_job_cancelled_on_the_cluster_is_no_success_and_is_not_retried(galaxy, slurm):
    jobs = [submit(galaxy, server, script="echo std::bad_alloc >&2; sleep 600") for server in RELEASES]
    for job in jobs:
        wait_for_attempt(job, 1)
        slurm.run("scancel", job.attempts[0].env["SLURM_JOB_ID"])
    assert [(job.wait(120).state, job.sizes_gb) for job in jobs] == [("error", [5])] * 2


def test_a_ladder_outlasts_a_restart_of_galaxy_and_then_of_pulsar(galaxy, pulsars, slurm, front_door):
    def let_slurm_kill(attempt):
        (galaxy.folder / f"hold.{attempt}").unlink()
        wait_for(lambda: not slurm.run("squeue", "--noheader", "--states=R,CG"), "Slurm to kill the attempts", 120)

    for attempt in (1, 2):
        (galaxy.folder / f"hold.{attempt}").touch()
    script = f"{while_present(galaxy.folder / 'hold.$ATTEMPT')}; {HOG}"
    jobs = [submit(galaxy, server, script=script) for server in RELEASES]
    wait_for(lambda: all(job.attempts and job.state == "running" for job in jobs), "the first attempts", 120)
    galaxy.kill()
    let_slurm_kill(1)
    galaxy.start()
    front_door.lead_to(galaxy)

    wait_for(lambda: all(len(job.attempts) == 2 and job.state == "running" for job in jobs), "the retries", 120)
    for pulsar in pulsars.values():
        pulsar.kill()
    let_slurm_kill(2)
    for pulsar in pulsars.values():
        pulsar.start()

    for job in jobs:
        assert (job.wait(120).state, job.sizes_gb, job.output) == ("ok", [5, 10, 20], "attempt 3\n")
        assert record_of(galaxy, job).causes == [Cause.MEMORY] * 2
        assert not ran_twice_at_once(job)
