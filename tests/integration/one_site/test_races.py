"""Cancels, late reports and our own faults, at the worst moments."""

from contextlib import ExitStack

import pytest
from support.galaxy import (
    file_present,
    let_galaxy_catch_up,
    log_lines_of,
    query,
    record_of,
    states_of,
    trap,
    wait_for_attempt,
    wait_for_retry,
    while_present,
)

from tpv_oom.harness.process import wait_for
from tpv_oom.plugin.core.record import Stop

TRANSITIONS = ("deciding", "recording", "clearing", "requeueing", "mapping", "dispatching", "preparing")


def cancel_job(galaxy, job):
    job.cancel()


def delete_output_only(galaxy, job):
    galaxy.api("DELETE", f"histories/{galaxy.history_of()}/contents/{job.dataset['id']}")


def purge_output(galaxy, job):
    galaxy.api("DELETE", f"histories/{galaxy.history_of()}/contents/{job.dataset['id']}", {"purge": True})


CANCELS = pytest.mark.parametrize("cancel", [cancel_job, delete_output_only, purge_output])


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
        wait_for(lambda: job.state == "running", "Galaxy to see the retry run", 60)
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
@pytest.mark.parametrize(
    ("point", "action", "stop", "advice"),
    [
        ("clearing", "fill the disk", Stop.DISK_ERROR, "(No space left on device). Ask your administrator to check"),
        ("requeueing", "raise", Stop.FAULT, "Your administrator finds the cause in Galaxy's log."),
    ],
)
def test_a_retry_that_cannot_be_prepared_ends_with_its_own_reason(galaxy, point, action, stop, advice):
    with trap(galaxy, point, action):
        job = galaxy.run(need_gb=20)
    assert (job.state, job.sizes_gb, record_of(galaxy, job).ending.stop) == ("error", [5], stop)
    assert advice in job.info
    assert "sabotage" not in str(job.details)
    assert "Cannot allocate memory" in job.details["tool_stderr"]


@pytest.mark.parametrize("action", ["lose the database", "lose the answer"])
@pytest.mark.parametrize("point", [*TRANSITIONS, "storing_the_id"])
def test_a_step_that_the_database_interrupts_is_finished(galaxy, point, action):
    with trap(galaxy, point, action) as until_caught:
        job = galaxy.submit("named_config_file", need_gb=20)
        until_caught()
        job.wait()
    assert (job.state, job.sizes_gb, job.output) == ("ok", [5, 10, 20], "attempt 3\n")
    assert states_of(galaxy, job).count("resubmitted") == 2
    assert "SELECT" not in str(job.details)


@pytest.mark.parametrize("point", ["checking_limits", "dispatching"])
def test_a_hold_that_begins_while_galaxy_dispatches_a_retry_does_not_fail_it(galaxy, point):
    with file_present(galaxy.folder / "gate") as gate:
        job = galaxy.submit("gated", need_gb=10)
        wait_for_retry(galaxy, job)
        with ExitStack() as stop:
            with trap(galaxy, point) as until_caught:
                gate.unlink()
                until_caught()
                stop.enter_context(file_present(galaxy.folder / "data" / "tpv_oom.stop"))
            let_galaxy_catch_up(galaxy)
    assert (job.wait().state, job.sizes_gb) == ("ok", [5, 10])


def test_a_failed_job_that_an_admin_makes_new_again_climbs_afresh(galaxy):
    job = galaxy.run("max_mem_as_size", need_gb=10, script="[ $ATTEMPT != 1 ]")
    assert job.state == "error"
    let_galaxy_catch_up(galaxy)  # It deletes a job's directory after it has shown the job as final.
    query(galaxy, "UPDATE job SET state = 'new' WHERE id = :id RETURNING id", id=job.id)
    assert (job.wait().state, job.sizes_gb) == ("ok", [5, 5, 10])
