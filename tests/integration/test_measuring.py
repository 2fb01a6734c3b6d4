"""The job's record where Galaxy builds or collects a job in another way. Galaxy's real metadata step runs."""

import pytest
from support.galaxy import RULES, TOOLS, record_of

from tpv_oom.plugin.core.record import Cause

pytestmark = pytest.mark.slow

PULSAR = {
    "load": "galaxy.jobs.runners.pulsar:PulsarEmbeddedJobRunner",
    "pulsar_app_config": {"conda_auto_init": False, "dependency_resolution": {"resolvers": []}},
}
KILLED_PIPE = "sh -c 'echo one; [ $TPV_OOM_MEM_GB -ge 10 ] || kill -9 $$; echo two' | cat > $OUTPUT"


@pytest.mark.parametrize("site", ["remote_eval", "pulsar_extended"])
def test_a_killed_stage_is_seen(start_galaxy, site):
    galaxy = start_galaxy(
        [RULES / "measuring.yml"],
        tools=[TOOLS / "shell.xml"],
        job_config={"runners": {"pulsar": PULSAR}},
        quick_metadata=False,
    )
    job = galaxy.submit("shell", script=KILLED_PIPE, user=f"{site}@example.org").wait(240)
    assert (job.state, job.output, record_of(galaxy, job).causes) == ("ok", "one\ntwo\n", [Cause.MEMORY])
    assert "tpv_oom" not in job.details["command_line"]
