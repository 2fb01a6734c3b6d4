"""Galaxy's own steps run once, and a job that is given up or cancelled leaves no more than on Galaxy alone."""

from contextlib import suppress

import pytest
from support.galaxy import (
    directories_of,
    file_present,
    let_galaxy_catch_up,
    query,
    states_of,
    stored_files,
    trap,
    wait_for_retry,
    while_present,
)

from tpv_oom.harness.process import wait_for

SHORT_AT_FIRST = "echo loading; echo part > $OUTPUT; [ $GB -ge 10 ] || { echo std::bad_alloc >&2; exit 1; }"


def discovered(galaxy, before, content):
    found = []
    for path in stored_files(galaxy).keys() - before.keys():
        with suppress(FileNotFoundError):  # Galaxy is deleting it.
            found += [path] if path.read_bytes() == content else []
    return found


def test_a_job_that_galaxy_cannot_finish_fails_after_one_try(galaxy):
    before = stored_files(galaxy)
    job = galaxy.run("shell_again", script=r"mkdir found; echo latin > found/$(printf 'caf\351')")
    let_galaxy_catch_up(galaxy)
    assert (job.state, states_of(galaxy, job).count("running")) == ("error", 1)
    assert len(discovered(galaxy, before, b"latin\n")) <= 1


def test_a_database_error_in_galaxys_finish_neither_strands_nor_repeats_the_job(galaxy):
    before = stored_files(galaxy)
    with trap(galaxy, "discovering", "lose the answer"):
        job = galaxy.run("shell_again", script="mkdir found; echo once > found/one")
    assert (job.state, states_of(galaxy, job).count("running")) == ("error", 1)
    assert len(discovered(galaxy, before, b"once\n")) == 1


def test_a_job_that_galaxy_has_finished_stays_green_if_the_answer_is_lost(galaxy):
    with trap(galaxy, "finishing", "lose the answer"):
        job = galaxy.run()
        let_galaxy_catch_up(galaxy)
    assert (job.state, job.output) == ("ok", "attempt 1\n")


@pytest.mark.parametrize("point", [None, "deciding"])
@pytest.mark.parametrize("how", ["purge", "cancel"])
def test_what_a_failing_tool_writes_to_a_purged_or_cancelled_output_is_deleted(galaxy, how, point):
    def stop():
        path = f"histories/{galaxy.history_of()}/contents/{job.dataset['id']}"
        job.cancel() if how == "cancel" else galaxy.api("DELETE", path, {"purge": True})

    before, started = stored_files(galaxy), galaxy.folder / f"started.{how}.{point}"
    with file_present(galaxy.folder / "hold") as hold, trap(galaxy, point or "nowhere") as until_caught:
        script = f"echo std::bad_alloc >&2; echo bytes > $OUTPUT; touch {started}; {while_present(hold)}"
        job = galaxy.submit("shell_legacy", script=f"{script}; echo bytes > $OUTPUT")
        wait_for(started.exists, "the tool to start")
        if point:
            hold.unlink()
            until_caught()
        stop()
        if how == "cancel" and not point:
            job.wait()
    job.wait()
    wait_for(lambda: not discovered(galaxy, before, b"bytes\n"), "the output's bytes to be deleted", 60)
    assert states_of(galaxy, job).count("running") == 1


def test_a_retry_that_is_cancelled_while_it_waits_leaves_nothing(galaxy):
    before = stored_files(galaxy)
    job = galaxy.submit("delayed_and_kept", need_gb=20)
    wait_for_retry(galaxy, job)
    assert len(directories_of(galaxy, job)) == 2
    job.cancel()
    wait_for(lambda: not directories_of(galaxy, job), "its directories to be deleted", 60)
    assert (job.state, stored_files(galaxy).keys() - before.keys()) == ("deleted", set())


def test_a_retry_that_is_given_up_while_it_waits_keeps_its_details_and_fails_its_collection(galaxy):
    with file_present(galaxy.folder / "gate") as gate:
        job = galaxy.submit("shell_gated", script=SHORT_AT_FIRST)
        wait_for_retry(galaxy, job)
        with file_present(galaxy.folder / "refuse"):
            gate.unlink()
            details = job.wait().details
    assert (job.state, details["tool_stdout"], details["exit_code"]) == ("error", "loading\n", 1)
    assert "echo loading" in details["command_line"]
    collection = galaxy.api("GET", f"dataset_collections/{details['output_collections']['found']['id']}")
    assert collection["populated_state"] == "failed"


def test_a_read_only_folder_of_a_failed_attempt_costs_no_retry_and_is_deleted(galaxy):
    folders = "mkdir -p {0}/a/b; touch {0}/a/b/c; chmod 555 {0}/a/b {0}/a {0}; ! touch {0}/a/d 2> /dev/null"
    read_only = " && ".join(folders.format(each) for each in ("${OUTPUT%.dat}_files", "scratch"))
    job = galaxy.run("shell", script=f"[ $GB -ge 10 ] || {{ {read_only} || exit 3; }}; {SHORT_AT_FIRST}")
    assert (job.state, galaxy.api("GET", f"datasets/{job.dataset['id']}/extra_files")) == ("ok", [])
    wait_for(lambda: not directories_of(galaxy, job), "its directories to be deleted", 60)


def test_a_running_retry_no_longer_says_that_it_will_run(galaxy):
    with file_present(galaxy.folder / "hold") as hold:
        job = galaxy.submit(need_gb=10, script=f"[ $ATTEMPT = 1 ] || {while_present(hold)}")
        wait_for(lambda: len(job.attempts) == 2, "the retry")
        assert "10 GB" in job.info
        assert "will run" not in job.info
    assert (job.wait().state, job.info) == ("ok", "")
    assert query(galaxy, "SELECT info FROM job WHERE id = :id", id=job.id) == [(None,)]
