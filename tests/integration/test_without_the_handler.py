"""What Galaxy does alone. These show that the other tests can fail."""

import sys
from pathlib import Path

import pytest
from support.galaxy import GALAXY_RELEASE, RULES, SAMPLES, WITH_SITE_PLUGINS, status_of

from tpv_oom.harness.process import wait_for

OLD_TPV = Path(sys.prefix, "old-tpv")
RECIPE = [SAMPLES / "recipe.yml"]
# Before 26.1 the one retry also loses its environment, so the tool is not told its memory.
STOCK_LADDER = [5, 10, 20, 40] if GALAXY_RELEASE >= (26, 1) else [5, None]


def test_galaxy_before_26_1_stops_after_the_second_attempt(start_galaxy):
    galaxy = start_galaxy(RECIPE, rules_module="tpv.rules", handler=False)
    assert galaxy.run(need_gb=40).sizes_gb == STOCK_LADDER


def test_galaxy_keeps_every_attempts_output_and_misses_a_silent_kill(start_galaxy):
    galaxy = start_galaxy(RECIPE, rules_module="tpv.rules", handler=False)
    assert galaxy.run(need_gb=10).output == "attempt 1\nattempt 2\n"
    # Only the recipe's any_failure rule fires.
    assert len(galaxy.run(script="kill -9 $$").attempts) < 4


@pytest.mark.slow
@pytest.mark.logs_errors
@pytest.mark.skipif(GALAXY_RELEASE < (26, 1), reason="Earlier releases never get that far")
def test_on_galaxy_26_1_a_job_that_outgrows_every_destination_blocks_all_others(start_galaxy, tmp_path):
    rules = tmp_path / "recipe.yml"
    rules.write_text(RECIPE[0].read_text().replace("max_accepted_mem: 64", "max_accepted_mem: 16"))
    galaxy = start_galaxy([rules], rules_module="tpv.rules", handler=False)
    stuck = galaxy.submit(need_gb=40)
    wait_for(lambda: "Exception in monitor_step" in galaxy.log, "Galaxy to trip over the retry", 60)
    other = galaxy.submit()
    steps = galaxy.log.count("Exception in monitor_step")
    wait_for(lambda: galaxy.log.count("Exception in monitor_step") > steps + 10, "ten more tries", 60)
    assert (stuck.state, other.state) == ("resubmitted", "new")


@pytest.mark.logs_errors
def test_if_a_part_of_galaxy_differs_we_say_so_and_galaxy_carries_on(start_galaxy):
    runners = {"later_galaxy": {"load": "later_galaxy:ChangesAPart"}}
    galaxy = start_galaxy(RECIPE, job_config={"runners": runners}, env=WITH_SITE_PLUGINS)
    assert "tpv-oom IS NOT ACTIVE" in galaxy.log
    assert "JobHandlerQueue._JobHandlerQueue__verify_job_ready takes (job, wrapper)" in galaxy.log
    job = galaxy.run(need_gb=40)
    assert status_of(galaxy).mode == "staying_out"
    assert galaxy.log.count("tpv_oom.rules hands all jobs to TPV's own function") == 1
    assert job.sizes_gb == STOCK_LADDER
    assert job.output.startswith("attempt 1\n")


@pytest.mark.logs_errors
@pytest.mark.skipif(not OLD_TPV.is_dir(), reason="`make setup` installs TPV 3.2.1 for this test")
def test_with_a_tpv_that_we_do_not_fit_jobs_run_all_the_same(start_galaxy):
    galaxy = start_galaxy([SAMPLES / "scale_mem.yml"], env={"PYTHONPATH": str(OLD_TPV)})
    assert [(job.state, job.sizes_gb) for job in (galaxy.run(need_gb=1), galaxy.run(need_gb=2))] == [("ok", [5])] * 2
    assert "tpv-oom IS NOT ACTIVE" in galaxy.log
    assert galaxy.log.count("hands all jobs to TPV's own function: it needs TPV 3.3 or later, and 3.2.1") == 1


@pytest.mark.slow
@pytest.mark.skipif(GALAXY_RELEASE < (26, 1), reason="Earlier releases do not map a retry again")
def test_a_rule_reads_the_same_of_a_retry_with_and_without_us(start_galaxy):
    def seen(**options):
        job = start_galaxy([RULES / "sees.yml"], **options).run(script="echo short >&2; [ $ATTEMPT = 3 ] || exit 42")
        assert job.sizes_gb == [4, 8, 16]
        return [{name: text for name, text in each.env.items() if name.startswith("SEEN_")} for each in job.attempts]

    assert seen() == seen(rules_module="tpv.rules", handler=False)
