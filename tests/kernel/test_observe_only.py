"""Under `observe_only`, a job ends as it would under Galaxy alone."""

import pytest
from support.guest_jobs import MB, hog, lines, runs

pytestmark = pytest.mark.kernel


@pytest.fixture(scope="module")
def handler_settings():
    return {"observe_only": True}


@runs(f"{hog(80)} | cat > $OUTPUT", on=["slurm_v2", "bare_v2"])
def test_a_killed_pipe_stays_green_and_is_recorded(job):
    assert (job.state, job.journal) == ("ok", [64])
    assert job.output in [lines(count) for count in range(40, 64)]
    assert job.metrics["lost_process"] == 1


@runs(f"{hog(20, seconds=5)} | cat > $OUTPUT", on=["slurm_v2"])
def test_a_job_that_fits_is_only_measured(job):
    assert (job.state, job.output) == ("ok", lines(20))
    assert "lost_process" not in job.metrics
    assert 20 * MB <= job.metrics["need_bytes"] <= 36 * MB
