"""Attempts sized from history, on a real server and across a restart."""

import json

import pytest
from support.galaxy import SAMPLES, record_of

from tpv_oom.cli import main
from tpv_oom.harness.process import wait_for


@pytest.fixture
def galaxy(start_galaxy):
    return start_galaxy(
        [SAMPLES / "scale_mem.yml"],
        tools=["picard", "not_chosen"],
        handler={"learn": ["picard"], "learn_refresh_seconds": 3600},
    )


def handler_modes(galaxy, capsys):
    assert main(["status", "--galaxy-config", str(galaxy.folder / "galaxy.yml"), "--json"]) == 0
    return [each["mode"] for each in json.loads(capsys.readouterr().out)["modes"]]


def test_retries_learn_at_once_and_each_value_of_a_parameter_starts_at_its_size_after_a_restart(galaxy, capsys):
    ladders = {2: [8], 12: [8, 16], 30: [8, 16, 32], 300: [8, 16, 32, 64]}
    other = galaxy.submit("not_chosen", need_gb=18)
    assert {need: galaxy.run("picard", need_gb=need).sizes_gb for need in ladders} == ladders
    assert other.wait().sizes_gb == [5, 10, 20]

    # The history has not been read since, so only the failures themselves have taught anything.
    skipping = galaxy.run("picard", need_gb=30)
    assert skipping.sizes_gb == [8, 32]
    assert "too small for similar jobs" in record_of(galaxy, skipping).current.sized_by
    assert galaxy.run("picard", need_gb=300).sizes_gb == [64]

    assert handler_modes(galaxy, capsys) == ["active"]
    galaxy.kill()
    assert handler_modes(galaxy, capsys) == ["stopped"]
    galaxy.start()
    wait_for(lambda: galaxy.log.count("tpv-oom has read the history") == 2, "the history to be read again", 60)
    jobs = {need: galaxy.submit("picard", need_gb=need) for need in ladders}
    not_chosen = galaxy.submit("not_chosen", need_gb=18)
    other_user = galaxy.submit("picard", need_gb=12, user="other@example.org")
    assert {need: job.wait().sizes_gb for need, job in jobs.items()} == {2: [8], 12: [16], 30: [32], 300: [64]}
    assert not_chosen.wait().sizes_gb == [5, 10, 20]
    assert other_user.wait().sizes_gb == [8, 16]

    assert main(["report", "--database", galaxy.database_url, "--job", str(jobs[30].id)]) == 0
    story = capsys.readouterr().out
    assert "history: the 2 most similar jobs (mainly by parameter need_gb) needed 32 GB" in story
    assert "(configured: 8 GB)" in story


def test_a_retry_that_waited_skips_what_has_proved_too_small_since(start_galaxy, tmp_path):
    handler = {"learn": True, "learn_refresh_seconds": 3600, "breaker_jobs": 1}
    galaxy = start_galaxy([SAMPLES / "scale_mem.yml"], tools=["picard"], handler=handler)
    script = f"[ $TPV_OOM_MEM_GB != 32 ] || until [ -e {tmp_path}/go ]; do sleep 0.2; done"
    ahead = galaxy.submit("picard", need_gb=60, script=script)
    wait_for(lambda: ahead.sizes_gb == [8, 16, 32], "the third attempt")
    held = galaxy.submit("picard", need_gb=60, script=script)
    assert wait_for(lambda: (record := record_of(galaxy, held)) and record.plan, "the retry's plan").mem_gb == 32

    (tmp_path / "go").touch()
    assert (ahead.wait().sizes_gb, held.wait().sizes_gb, held.state) == ([8, 16, 32, 64], [8, 64], "ok")
    assert "too small for similar jobs" in record_of(galaxy, held).current.sized_by


def test_a_rerun_of_a_lost_job_starts_one_step_higher_until_the_ceiling(start_galaxy, tmp_path):
    rule = {"condition": "memory_limit_reached and attempt < 2", "destination": "tpv_dispatcher", "scale_mem": 2}
    tools = {"hog": {"mem": 4, "resubmit": {"more": rule | {"max_mem": 48}}}}
    (rules := tmp_path / "rules.yml").write_text(
        json.dumps({"tools": tools, "destinations": {"any": {"runner": "local"}}})
    )
    galaxy = start_galaxy([rules], handler={"learn": True, "learn_refresh_seconds": 3600})
    wait_for(lambda: "tpv-oom has read the history" in galaxy.log, "the history to be read", 60)
    jobs = [galaxy.run(need_gb=100) for _ in range(4)]
    assert [job.sizes_gb for job in jobs] == [[4, 8], [16, 32], [48], [48]]
    assert ["Run it again" in job.info for job in jobs] == [True, True, False, False]
