"""Pulsar's `queued_condor` manager, polled and over a message queue, in front of a real HTCondor."""

from functools import cache

import pytest
from support.galaxy import RULES, WITH_SITE_PLUGINS, record_of, wait_for_attempt
from support.htcondor import HTCondor, installation
from support.processes import hold_memory
from support.slurm_site import open_to_slurm, open_umask

from tpv_oom.harness.process import wait_for
from tpv_oom.plugin.core.record import Cause

pytestmark = [
    pytest.mark.real_runner,
    pytest.mark.skipif(not installation(), reason="HTCondor is not installed: run .ci/install-schedulers"),
]

USERS = ("polled@example.org", "queue@example.org")
BOTH_WAYS = pytest.mark.parametrize("user", USERS)
CASES = {
    "fits": {},
    "held twice": {"script": hold_memory(140, "($ENV{GALAXY_MEMORY_MB} > 200 ? 3 : 300)")},
    "never fits": {"script": hold_memory(260, 300)},
    "removed for its time": {"tool": "own_policy", "script": "sleep 300"},
}


def pulsar(kind, **settings):
    managers = {"_default_": {"type": "queued_condor", "min_polling_interval": 1}}
    config = {"conda_auto_init": False, "dependency_resolution": {"resolvers": []}, "managers": managers, **settings}
    return {"load": f"galaxy.jobs.runners.pulsar:{kind}", "pulsar_app_config": config}


RUNNERS = {
    "polled": pulsar("PulsarEmbeddedJobRunner", persistence_directory="polled"),
    "queue": {**pulsar("PulsarEmbeddedMQJobRunner", message_queue_url="memory://"), "amqp_url": "memory://"},
    "postman": {"load": "postman:Postman"},
}


@pytest.fixture(scope="module")
def pool(one_server):
    with HTCondor() as pool, open_umask():
        yield pool
        one_server.stop()


@cache
def path_with_clients(pool):
    """Pulsar keeps a job's files to its own account, and the pool runs jobs as another."""
    path = pool.path_with_clients()
    submit = pool.folder / "bin" / "condor_submit"
    submit.write_text(submit.read_text().replace("exec ", 'chmod -R a+rwx "${1%/*}"; exec ', 1))
    return path


@pytest.fixture
def galaxy(pool, start_galaxy):
    galaxy = start_galaxy(
        [RULES / "pulsar_condor.yml"],
        tools=["hog", "own_policy", "extended"],
        job_config={"runners": RUNNERS},
        env={**pool.env, "PATH": path_with_clients(pool), **WITH_SITE_PLUGINS},
    )
    open_to_slurm(galaxy)
    return galaxy


@cache
def finished_cases(galaxy):
    """They run side by side, which takes a fraction of the time."""
    jobs = {(user, name): galaxy.submit(user=user, **case) for user in USERS for name, case in CASES.items()}
    return {key: job.wait(240) for key, job in jobs.items()}


def requests_of(job):
    return [int(each.params["submit_request_memory"]) for each in job.attempts]


@BOTH_WAYS
@pytest.mark.parametrize(("case", "requests"), [("fits", [64]), ("held twice", [64, 128, 256])])
def test_a_job_that_is_held_for_memory_climbs_until_it_fits(galaxy, user, case, requests):
    job = finished_cases(galaxy)[user, case]
    assert (job.state, requests_of(job), job.output) == ("ok", requests, f"attempt {len(requests)}\n")


@BOTH_WAYS
def test_a_job_that_never_fits_says_so_and_leaves_nothing_held(galaxy, pool, user):
    job = finished_cases(galaxy)[user, "never fits"]
    assert (job.state, record_of(galaxy, job).causes) == ("error", [Cause.MEMORY] * 3)
    assert not pool.run("condor_q", "-constraint", "JobStatus == 5", "-af", "ClusterId").strip()


@BOTH_WAYS
def test_a_holds_reason_arrives_with_extended_metadata_on_pulsars_side(galaxy, user):
    job = galaxy.submit("extended", user=user, script=hold_memory(260, 300)).wait(240)
    assert (job.state, record_of(galaxy, job).causes) == ("error", [Cause.MEMORY] * 3)


@BOTH_WAYS
def test_the_sites_own_policy_still_removes_a_job_which_is_no_success(galaxy, user):
    job = finished_cases(galaxy)[user, "removed for its time"]
    assert (job.state, record_of(galaxy, job).causes) == ("error", [Cause.WALLTIME])


def test_a_job_that_is_held_by_hand_stays_held_and_is_not_memory_once_removed(galaxy, pool):
    finished_cases(galaxy)
    job = galaxy.submit(user=USERS[0], script="echo std::bad_alloc >&2; sleep 300")
    wait_for_attempt(job, 1)
    pool.run("condor_hold", "-reason", "memory usage exceeded request_memory", "-constraint", "RetriedByGalaxy")
    wait_for(lambda: pool.run("condor_q", "-af", "JobStatus").split() == ["5"], "the hold", 60)
    assert galaxy.run(user=USERS[0]).state == "ok"
    assert pool.run("condor_q", "-af", "JobStatus").split() == ["5"]
    pool.run("condor_rm", "-constraint", "RetriedByGalaxy")
    assert (job.wait().state, record_of(galaxy, job).causes) == ("error", [Cause.OTHER])
