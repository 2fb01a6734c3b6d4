"""Attempts sized from history, on a real server and across a restart."""

import pytest
from support.galaxy import SAMPLES, record_of

from tpv_oom.cli import main
from tpv_oom.harness.api import wait_for


@pytest.fixture
def galaxy(start_galaxy):
    return start_galaxy(
        [SAMPLES / "scale_mem.yml"],
        tools=["hog", "not_chosen"],
        handler={"learn": ["hog"], "learn_refresh_seconds": 3600},
    )


def test_retries_learn_at_once_and_each_value_of_a_parameter_starts_at_its_size_after_a_restart(galaxy, capsys):
    ladders = {2: [5], 8: [5, 10], 18: [5, 10, 20], 300: [5, 10, 20, 40, 64]}
    other = galaxy.submit("not_chosen", need_gb=18)
    assert {need: galaxy.run(need_gb=need).sizes_gb for need in ladders} == ladders
    assert other.wait().sizes_gb == [5, 10, 20]

    # The history has not been read since, so only the failures themselves have taught anything.
    skipping = galaxy.run(need_gb=18)
    assert skipping.sizes_gb == [5, 20]
    assert "too small for similar jobs" in record_of(galaxy, skipping).current.sized_by
    assert galaxy.run(need_gb=300).sizes_gb == [64]

    galaxy.kill()
    galaxy.start()
    wait_for(lambda: galaxy.log.count("tpv-oom has read the history") == 2, "the history to be read again", 60)
    jobs = {need: galaxy.submit(need_gb=need) for need in ladders}
    not_chosen, other_user = galaxy.submit("not_chosen", need_gb=8), galaxy.submit(need_gb=8, user="other@example.org")
    assert {need: job.wait().sizes_gb for need, job in jobs.items()} == {2: [5], 8: [10], 18: [20], 300: [64]}
    assert not_chosen.wait().sizes_gb == other_user.wait().sizes_gb == [5, 10]

    assert main(["report", "--database", galaxy.database_url, "--job", str(jobs[18].id)]) == 0
    story = capsys.readouterr().out
    assert "history: the 2 most similar jobs (mainly by parameter need_gb) needed 20 GB" in story
    assert "(configured: 5 GB)" in story
