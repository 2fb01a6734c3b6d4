"""Galaxy's own gcp_batch runner, with a client that runs jobs here. No cloud is used."""

import json
from functools import cache

import pytest
from support.galaxy import GALAXY_RELEASE, record_of, states_of

from tpv_oom.core.causes import Cause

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
