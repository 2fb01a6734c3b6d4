"""Cancels, late reports and our own faults, at the worst moments."""

import pytest
from support.galaxy import (
    file_present,
    let_galaxy_catch_up,
    log_lines_of,
    states_of,
    trap,
    wait_for_attempt,
    wait_for_retry,
    while_present,
)

from tpv_oom.harness.api import wait_for


def cancel_job(galaxy, job):
    job.cancel()


def delete_output(galaxy, job):
    galaxy.api("DELETE", f"histories/{galaxy.history_of()}/contents/{job.dataset['id']}", {"stop_job": True})


def delete_output_only(galaxy, job):
    galaxy.api("PUT", f"histories/{galaxy.history_of()}/contents/{job.dataset['id']}", {"deleted": True})


def purge_output(galaxy, job):
    galaxy.api("DELETE", f"histories/{galaxy.history_of()}/contents/{job.dataset['id']}", {"purge": True})


CANCELS = pytest.mark.parametrize("cancel", [cancel_job, delete_output, delete_output_only, purge_output])


def assert_stays_cancelled(galaxy, job, attempts):
    job.wait(60)
    let_galaxy_catch_up(galaxy)
    assert (job.state, len(job.attempts)) == ("deleted", attempts)


@CANCELS
@pytest.mark.parametrize("point", ["deciding", "recording", "clearing", "requeueing"])
def test_a_cancel_during_a_failure_holds(galaxy, cancel, point):
    with trap(galaxy, point) as until_caught:
        job = galaxy.submit(need_gb=20)
        until_caught()
        cancel(galaxy, job)
    assert_stays_cancelled(galaxy, job, attempts=1)


@CANCELS
def test_a_cancel_during_a_delay_holds(galaxy, cancel):
    with file_present(galaxy.folder / "gate"):
        job = galaxy.submit("gated", need_gb=20)
        wait_for_retry(galaxy, job)
        cancel(galaxy, job)
    assert_stays_cancelled(galaxy, job, attempts=1)


@CANCELS
def test_a_cancel_just_as_the_retry_is_dispatched_holds(galaxy, cancel):
    with file_present(galaxy.folder / "gate") as gate:
        job = galaxy.submit("gated", need_gb=20)
        wait_for_retry(galaxy, job)
        with trap(galaxy, "dispatching") as until_caught:
            gate.unlink()
            until_caught()
            cancel(galaxy, job)
    assert_stays_cancelled(galaxy, job, attempts=1)


def test_a_job_cancelled_while_it_runs_is_not_retried_whatever_it_printed(galaxy):
    job = galaxy.submit(need_gb=20, script="if [ $ATTEMPT = 2 ]; then echo std::bad_alloc >&2; sleep 60; fi")
    wait_for_attempt(job, 2)
    job.cancel()
    assert_stays_cancelled(galaxy, job, attempts=2)


def test_a_late_report_for_the_first_attempt_leaves_the_second_alone(galaxy):
    with file_present(galaxy.folder / "hold") as hold:
        job = galaxy.submit(need_gb=10, script=f"[ $ATTEMPT = 1 ] || {while_present(hold)}")
        wait_for_attempt(job, 2)
        with file_present(galaxy.folder / f"repeat.{job.id}") as request:
            wait_for(lambda: not request.exists(), "the repeated reports", 60)
        assert job.state == "running"
    assert (job.wait().state, job.sizes_gb, job.output) == ("ok", [5, 10], "attempt 2\n")
    assert states_of(galaxy, job).count("resubmitted") == 1


@pytest.mark.logs_errors
@pytest.mark.parametrize("point", ["deciding", "recording"])
def test_a_fault_of_ours_is_logged_and_the_job_fails_as_usual(galaxy, point):
    with trap(galaxy, point, "raise"):
        job = galaxy.run(need_gb=20)
    assert (job.state, job.sizes_gb) == ("error", [5])
    assert "Cannot allocate memory" in job.details["tool_stderr"]
    assert "the job fails in Galaxy's usual way" in log_lines_of(galaxy, job)[-1]


@pytest.mark.logs_errors
@pytest.mark.parametrize("point", ["clearing", "requeueing"])
def test_a_retry_that_cannot_be_prepared_ends_in_a_visible_error(galaxy, point):
    with trap(galaxy, point, "raise"):
        job = galaxy.run(need_gb=20)
    assert (job.state, job.sizes_gb) == ("error", [5])
    assert f"The retry could not be prepared: sabotage while {point}" in job.info
    assert "Cannot allocate memory" in job.details["tool_stderr"]
