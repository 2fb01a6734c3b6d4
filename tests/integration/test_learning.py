"""First attempts sized from history, on a real server and across a restart."""

import pytest
from support.galaxy import SAMPLES, record_of

from tpv_oom.harness.api import wait_for


@pytest.fixture
def galaxy(start_galaxy):
    return start_galaxy(
        [SAMPLES / "scale_mem.yml"],
        tools=["hog", "hog_at_the_ceiling", "not_chosen"],
        handler={"learn": ["hog"], "learn_refresh_seconds": 0.2},
    )


def learned_job(galaxy, tool):
    """A job that fits anyway, submitted until the history has been read."""

    def sized_from_history():
        job = galaxy.run(tool)
        return job if job.sizes_gb != [5] else None

    return wait_for(sized_from_history, "a job sized from history", 60)


def test_a_job_starts_at_the_size_that_worked_also_after_a_restart(galaxy):
    assert galaxy.run("not_chosen", need_gb=18).sizes_gb == [5, 10, 20]
    assert galaxy.run(need_gb=18).sizes_gb == [5, 10, 20]
    job = learned_job(galaxy, "hog")
    assert job.sizes_gb == [20]
    first = record_of(galaxy, job).current
    assert first.sized_by.startswith("history: ")
    assert first.configured_mem_gb == 5

    galaxy.kill()
    galaxy.start()
    wait_for(lambda: galaxy.log.count("tpv-oom has read the history") == 2, "the history to be read again", 60)
    assert galaxy.run(need_gb=18).sizes_gb == [20]
    assert galaxy.run("not_chosen", need_gb=18).sizes_gb == [5, 10, 20]
    assert galaxy.run(user="other@example.org").sizes_gb == [5]


def test_the_retry_rules_and_the_ceiling_apply_to_a_learned_size(galaxy):
    assert galaxy.run("hog_at_the_ceiling", need_gb=30).sizes_gb == [5, 10, 20, 40]
    assert learned_job(galaxy, "hog_at_the_ceiling").sizes_gb == [40]
    assert galaxy.run("hog_at_the_ceiling", need_gb=300).sizes_gb == [40, 64]
