"""Galaxy 26.2 cannot be installed yet, so its changes that concern us are grafted onto the installed release."""

import pytest
from support.galaxy import RULES, SAMPLES, WITH_SITE_PLUGINS, files_in, query, record_of, states_of
from support.pulsar import METRICS, with_peak

from tpv_oom.harness.process import wait_for
from tpv_oom.plugin.core.record import Cause

PULSAR = {"conda_auto_init": False, "dependency_resolution": {"resolvers": []}}
RUNNERS = {
    "later_galaxy": {"load": "later_galaxy:Release262"},
    "judging": {"load": "judging_runner:JudgingRunner"},
    "pulsar": {"load": "galaxy.jobs.runners.pulsar:PulsarEmbeddedJobRunner", "pulsar_app_config": PULSAR},
}


@pytest.fixture
def galaxy(start_galaxy):
    return start_galaxy(
        [SAMPLES / "scale_mem.yml", RULES / "later_galaxy.yml"],
        tools=["hog", "moves", "remote", "loses_its_node"],
        job_config={"runners": RUNNERS},
        galaxy_config={"job_metrics": METRICS, "cleanup_job": "onsuccess"},
        env=WITH_SITE_PLUGINS,
    )


def test_a_job_climbs_and_its_failed_attempts_metrics_are_read(galaxy):
    job = galaxy.run(need_gb=20, script=f"cd ..; {with_peak('${ATTEMPT}000')}")
    assert (job.state, job.sizes_gb, job.output) == ("ok", [5, 10, 20], "attempt 3\n")
    assert [each.peak_bytes for each in record_of(galaxy, job).failures] == [1000, 2000]
    assert "tpv-oom is active" in galaxy.log
    assert "cannot leave waiting retries out" not in galaxy.log


@pytest.mark.parametrize(("need_gb", "kept"), [(20, []), (300, [5, 10, 20, 40])])
def test_each_attempt_runs_and_is_archived_in_its_destinations_own_directory(galaxy, need_gb, kept):
    job, data = galaxy.run("moves", need_gb=need_gb), galaxy.folder / "data"
    assert [each.env["PWD"] for each in job.attempts] == [
        f"{data}/scratch_{size_gb}/000/{job.id}/working" for size_gb in job.sizes_gb
    ]
    assert job.sizes_gb[:3] == [5, 10, 20]

    def left():
        return sorted(int(each.relative_to(data).parts[0][8:]) for each in files_in(data, f"scratch_*/**/000/{job.id}"))

    wait_for(lambda: left() == kept, "the directories to follow cleanup_job", 30)
    assert not files_in(data, f"jobs_directory/**/000/{job.id}")


@pytest.mark.parametrize(("need_gb", "state"), [(10, "ok"), (300, "error")])
def test_a_job_on_pulsar_passes_through_finishing_once(galaxy, need_gb, state):
    job = galaxy.submit("remote", need_gb=need_gb)
    # This release's API cannot show the new state.
    wait_for(lambda: query(galaxy, "SELECT state FROM job WHERE id = :id", id=job.id) == [(state,)], "its end")
    assert states_of(galaxy, job).count("finishing") == 1
    assert job.info.startswith("Ran out of memory after 4 attempts") is (state == "error")


def test_a_new_reason_is_a_name_in_conditions(galaxy):
    job = galaxy.run("loses_its_node", script="[ $ATTEMPT = 2 ] || { echo node_failure > ../verdict; kill -9 $$; }")
    assert (job.state, job.sizes_gb, record_of(galaxy, job).causes) == ("ok", [5, 5], [Cause.OTHER])
