"""One Galaxy with two handler processes on PostgreSQL."""

import pytest
from support.galaxy import (
    RULES,
    SABOTEUR,
    SAMPLES,
    WITH_SITE_PLUGINS,
    let_galaxy_catch_up,
    ran_twice_at_once,
    states_of,
    trap,
    wait_for_retry,
)
from support.postgres import Postgres

from tpv_oom.harness.process import wait_for

pytestmark = pytest.mark.skipif(
    not Postgres.available(), reason="PostgreSQL is not installed: run .ci/install-services"
)

HANDED = ["handed_over", "handed_to_a_tag", "handed_to_nobody"]
WINDOW = 3
HANDLING = {
    "assign": ["db-skip-locked"],
    "max_grab": 1,
    "ready_window_size": WINDOW,
    "default": "handlers",
    "processes": {
        "first": {"tags": ["handlers"]},
        "second": {"tags": ["handlers", "retriers"]},
        # Never started.
        "forgetful": {"tags": ["retriers"], "plugins": ["local"]},
    },
}


@pytest.fixture(scope="module")
def database_url(one_server):
    with Postgres() as postgres:
        yield postgres.create_database("galaxy")
        one_server.stop()


@pytest.fixture
def galaxy(database_url, start_galaxy):
    return start_galaxy(
        [SAMPLES / "scale_mem.yml", RULES / "handlers.yml"],
        tools=["hog", *HANDED, "delayed_for_long"],
        processes=["first", "second"],
        job_config={
            "runners": SABOTEUR,
            "handling": HANDLING,
            "tools": [{"id": tool, "handler": "first"} for tool in HANDED],
        },
        galaxy_config={"database_connection": database_url},
        env=WITH_SITE_PLUGINS,
    )


def test_each_failure_gives_one_retry_that_is_strictly_larger(galaxy):
    jobs = [galaxy.submit(need_gb=20) for _ in range(16)]
    assert [(job.wait().state, job.sizes_gb) for job in jobs] == [("ok", [5, 10, 20])] * len(jobs)
    assert {attempt.handler for job in jobs for attempt in job.attempts} == {"first", "second"}
    assert all(states_of(galaxy, job).count("resubmitted") == 2 for job in jobs)
    assert not any(map(ran_twice_at_once, jobs))


@pytest.mark.parametrize("tool", ["handed_over", "handed_to_a_tag"])
def test_a_rule_hands_the_retry_to_another_handler(galaxy, tool):
    job = galaxy.run(tool, need_gb=20)
    assert (job.state, job.sizes_gb) == ("ok", [5, 10, 20])
    assert [each.handler for each in job.attempts] == ["first", "second", "second"]


@pytest.mark.logs_errors
def test_a_handler_that_does_not_exist_loses_no_job(galaxy):
    job = galaxy.run("handed_to_nobody", need_gb=20)
    assert (job.state, [each.handler for each in job.attempts]) == ("ok", ["first"] * 3)
    assert "A rule names the handler 'nobody'" in galaxy.log


@pytest.mark.parametrize("point", ["recording", "requeueing"])
def test_a_cancel_during_a_failure_holds(galaxy, point):
    with trap(galaxy, point) as until_caught:
        job = galaxy.submit(need_gb=20)
        until_caught()
        job.cancel()
    job.wait()
    let_galaxy_catch_up(galaxy)
    assert (job.state, job.sizes_gb) == ("deleted", [5])


def test_waiting_retries_do_not_fill_their_users_window(galaxy):
    for job in [galaxy.submit("delayed_for_long", need_gb=20) for _ in range(WINDOW + 2)]:
        wait_for_retry(galaxy, job)
    assert galaxy.submit("handed_over").wait(60).state == "ok"


def test_the_admin_is_told_of_a_handler_whose_plugins_leave_us_out(galaxy):
    assert wait_for(lambda: "forgetful loads only the runners in its plugins list" in galaxy.log, "the warning", 60)
