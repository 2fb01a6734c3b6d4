"""A retry that waits, or cannot be mapped, troubles no other job."""

import re
from itertools import pairwise

import pytest
from support.galaxy import (
    file_present,
    let_galaxy_catch_up,
    ran_twice_at_once,
    record_of,
    trap,
    wait_for_retry,
)

from tpv_oom.plugin.core.record import Stop


def test_a_delay_is_an_expression_as_in_galaxy(galaxy):
    job = galaxy.run("delayed", need_gb=20)
    assert job.sizes_gb == [5, 10, 20]
    first, second = (after.dispatched_at - before.ended_at for before, after in pairwise(job.attempts))
    assert first >= 2
    assert second >= 4


def test_a_waiting_dataset_says_why_and_with_how_much(galaxy):
    job = galaxy.submit("delayed_for_long", need_gb=20)
    wait_for_retry(galaxy, job)
    said = r"Ran out of memory with 5 GB on attempt 1. It will run again after [-\d :]+ UTC with 10 GB on small_nodes."
    assert re.fullmatch(said, job.info)
    assert job.dataset["state"] in ("new", "queued")
    let_galaxy_catch_up(galaxy)
    assert job.sizes_gb == [5]
    job.cancel()


def test_a_retry_that_is_not_ready_waits_and_keeps_its_factor(galaxy):
    with file_present(galaxy.folder / "gate"):
        job = galaxy.submit("gated", need_gb=20)
        wait_for_retry(galaxy, job)
        assert galaxy.run(need_gb=20).state == "ok"
        assert job.sizes_gb == [5]
    assert (job.wait().state, job.sizes_gb) == ("ok", [5, 10, 20])


@pytest.mark.parametrize(
    ("tool", "reason"),
    [
        ("refused_retry", "No second chances."),
        ("lost_target", "'nowhere', which is not an environment"),
        pytest.param("crashing_retry", "could not be scheduled", marks=pytest.mark.logs_errors),
    ],
)
def test_a_retry_that_cannot_be_mapped_fails_alone(galaxy, tool, reason):
    job = galaxy.run(tool, need_gb=20)
    assert (job.state, job.sizes_gb) == ("error", [5])
    assert job.info.startswith("Ran out of memory after 1 attempt (5 GB).")
    assert reason in job.info
    assert "Cannot allocate memory" in job.details["tool_stderr"]
    let_galaxy_catch_up(galaxy)


def test_a_retry_that_loses_its_destination_while_it_waits_fails_alone(galaxy):
    with file_present(galaxy.folder / "gate") as gate:
        job = galaxy.submit("gated", need_gb=20)
        wait_for_retry(galaxy, job)
        with file_present(galaxy.folder / "refuse"):
            gate.unlink()
            job.wait()
    assert (job.state, job.sizes_gb) == ("error", [5])
    assert job.info.startswith("Ran out of memory after 1 attempt (5 GB).")
    assert "The large nodes are gone." in job.info
    assert "Cannot allocate memory" in job.details["tool_stderr"]
    assert record_of(galaxy, job).ending.stop is Stop.UNMAPPABLE
    let_galaxy_catch_up(galaxy)


def test_ten_jobs_that_fail_at_once_all_finish_within_a_limit_of_two(galaxy):
    jobs = [galaxy.submit("limited", need_gb=20, script="sleep 0.3") for _ in range(10)]
    assert [(job.wait().state, job.sizes_gb) for job in jobs] == [("ok", [5, 10, 20])] * 10
    attempts = [attempt for job in jobs for attempt in job.attempts]
    at_once = [
        sum(other.dispatched_at <= each.dispatched_at < other.ended_at for other in attempts) for each in attempts
    ]
    assert max(at_once) == 2
    assert not any(map(ran_twice_at_once, jobs))


def test_an_admin_stops_all_retries_without_a_restart(galaxy):
    with file_present(galaxy.folder / "gate") as gate:
        waiting = galaxy.submit("gated", need_gb=10)
        wait_for_retry(galaxy, waiting)
        with file_present(galaxy.folder / "data" / "tpv_oom.stop"):
            stopped = galaxy.run(need_gb=10)
            gate.unlink()
            let_galaxy_catch_up(galaxy)
            assert waiting.sizes_gb == [5]
    assert (stopped.state, stopped.sizes_gb) == ("error", [5])
    assert "An administrator has stopped all retries" in stopped.info
    assert (waiting.wait().state, waiting.sizes_gb) == ("ok", [5, 10])


def test_a_retry_that_is_paused_over_quota_keeps_its_factor(galaxy):
    user = "over.quota@example.org"
    galaxy.run(user=user)
    with file_present(galaxy.folder / "gate"):
        job = galaxy.submit("gated", need_gb=20, user=user)
        wait_for_retry(galaxy, job)
        limit = {"name": "tiny", "description": "tiny", "amount": "1 b", "operation": "=", "in_users": [user]}
        quota = galaxy.api("POST", "quotas", limit)
    assert (job.wait().state, job.sizes_gb) == ("paused", [5])
    galaxy.api("DELETE", f"quotas/{quota['id']}")
    galaxy.api("PUT", f"jobs/{job.encoded_id}/resume", user=user)
    assert (job.wait().state, job.sizes_gb, job.output) == ("ok", [5, 10, 20], "attempt 3\n")


def test_a_retry_whose_input_is_deleted_is_paused_as_any_new_job_is(galaxy):
    dataset_id = galaxy.run().dataset["id"]
    path = f"histories/{galaxy.history_of()}/contents/{dataset_id}"
    with file_present(galaxy.folder / "gate"):
        job = galaxy.submit("gated", need_gb=20, inputs={"input": {"src": "hda", "id": dataset_id}})
        wait_for_retry(galaxy, job)
        galaxy.api("PUT", path, {"deleted": True})
        assert (job.wait(60).state, job.sizes_gb) == ("paused", [5])
    galaxy.api("PUT", path, {"deleted": False})
    galaxy.api("PUT", f"jobs/{job.encoded_id}/resume")
    assert (job.wait().state, job.sizes_gb) == ("ok", [5, 10, 20])


def test_a_retry_whose_input_is_purged_fails_as_any_new_job_does(galaxy):
    parked = galaxy.submit("delayed_for_long", need_gb=20)
    wait_for_retry(galaxy, parked)
    dataset_id = galaxy.run().dataset["id"]
    with file_present(galaxy.folder / "gate"):
        job = galaxy.submit("gated", need_gb=20, inputs={"input": {"src": "hda", "id": dataset_id}})
        wait_for_retry(galaxy, job)
        # Galaxy commits "deleted" and then "purged". Its queue would pause any job that it saw between the two.
        with trap(galaxy, "checking_limits") as until_the_queue_stands_still:
            later = galaxy.submit()
            until_the_queue_stands_still()
            galaxy.api("DELETE", f"histories/{galaxy.history_of()}/contents/{dataset_id}", {"purge": True})
        assert (job.wait(60).state, job.sizes_gb) == ("error", [5])
    assert "was deleted before the job started" in job.info
    assert later.wait().state == "ok"
    let_galaxy_catch_up(galaxy)
    parked.cancel()
