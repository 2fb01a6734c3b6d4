"""Galaxy's own gcp_batch runner, with a client that runs jobs here. No cloud is used."""

import json
from functools import cache

import pytest
from support.galaxy import GALAXY_RELEASE, record_of, states_of

from tpv_oom.plugin.core.record import Cause

pytestmark = pytest.mark.skipif(GALAXY_RELEASE < (26, 1), reason="Before 26.1, no wheel has the whole runner")

CASES = {
    "tool killed": "[ $ATTEMPT = 3 ] || kill -9 $$",
    "script killed": "[ $ATTEMPT = 3 ] || kill -9 0",
    **{code: f"[ $ATTEMPT = 2 ] || {{ echo {code} > ../batch_code; kill -9 0; }}" for code in (50005, 50001, 404)},
}


@cache
def finished_cases(galaxy):
    jobs = {name: galaxy.submit("on_batch", script=script) for name, script in CASES.items()}
    return {name: job.wait() for name, job in jobs.items()}


def requests_of(galaxy, job):
    lines = (galaxy.folder / f"batch.{job.id}").read_text().splitlines()
    return [tuple(json.loads(line).values()) for line in lines]


@pytest.mark.parametrize("case", ["tool killed", "script killed"])
def test_each_retry_gets_a_larger_machine(galaxy, case):
    job = finished_cases(galaxy)[case]
    assert (job.state, job.output) == ("ok", "attempt 3\n")
    assert [machine for machine, _ in requests_of(galaxy, job)] == ["n2-highcpu-8", "n2-highmem-2", "n2-highmem-4"]
    assert "error" not in states_of(galaxy, job)


def test_a_timeout_gets_more_time_on_the_same_machine(galaxy):
    job = finished_cases(galaxy)[50005]
    assert (job.state, requests_of(galaxy, job)) == ("ok", [("n2-highcpu-8", 60), ("n2-highcpu-8", 120)])


@pytest.mark.parametrize(("case", "reason"), [(50001, "preempted"), (404, "deleted")])
def test_a_job_that_is_preempted_or_deleted_fails_and_is_not_memory(galaxy, case, reason):
    job = finished_cases(galaxy)[case]
    assert (job.state, record_of(galaxy, job).causes) == ("error", [Cause.OTHER])
    assert reason in job.info


def run_with_form(galaxy, script, user="admin@example.org", **form):
    inputs = {f"__job_resource|{name}": value for name, value in {"__job_resource__select": "yes", **form}.items()}
    job = galaxy.run("on_batch_form", script=script, inputs=inputs, user=user)
    machines = [machine for machine, _ in requests_of(galaxy, job)]
    assert [each.request for each in record_of(galaxy, job).attempts] == machines
    return job, machines


def test_memory_that_the_user_chose_cannot_grow_so_there_is_no_retry(galaxy):
    job, machines = run_with_form(galaxy, "kill -9 $$", mem=30)
    assert (job.state, machines) == ("error", ["n2-highmem-4"])
    assert job.info.startswith("Ran out of memory after 1 attempt (32 GB)")


@pytest.mark.parametrize(
    ("user", "form", "expected"),
    [
        ("by-request@example.org", {"mem": 30}, ["n2-highcpu-8", "n2-highmem-2"]),
        ("admin@example.org", {"processors": 16}, ["n2-highcpu-16", "n2-highcpu-32"]),
    ],
)
def test_a_retry_grows_where_the_form_does_not_decide_the_memory(galaxy, user, form, expected):
    marker = galaxy.folder / f"ran.{user}"
    job, machines = run_with_form(galaxy, f"[ -e {marker} ] || {{ touch {marker}; kill -9 $$; }}", user, **form)
    assert (job.state, machines) == ("ok", expected)


def test_time_that_the_user_chose_cannot_grow_so_there_is_no_retry(galaxy):
    job, machines = run_with_form(galaxy, "echo 50005 > ../batch_code; kill -9 0", walltime=5)
    assert (job.state, len(machines)) == ("error", 1)
    assert "chosen in the tool's form" in job.info
