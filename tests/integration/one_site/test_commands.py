"""The admin's commands agree with a real server."""

import json
from pathlib import Path

import pytest
from support.galaxy import file_present, wait_for_attempt, wait_for_retry, while_present

from tpv_oom.cli import main
from tpv_oom.harness.process import wait_for


def run_json(capsys, *arguments):
    main([*map(str, arguments), "--json"])
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("tool", "need_gb"),
    [("picard", 30), ("many_attempts", 300), ("capped_by_destination", 300), ("tagged", 40), ("refused_retry", 10)],
)
def test_simulate_prints_the_ladder_that_the_server_climbs(galaxy, capsys, tool, need_gb):
    job = galaxy.run(tool, need_gb=need_gb)
    ladder = run_json(capsys, "simulate", "--tool", tool, "--need", need_gb, galaxy.folder / "job_conf.yml")
    simulated = [(each["mem"], each["destination"]) for each in ladder["attempts"]]
    assert simulated == [(each.mem_gb, each.destination) for each in job.attempts]
    assert ladder["outcome"] == {"ok": "ok", "error": "failed"}[job.state]


def test_report_counts_what_the_server_did(galaxy, capsys):
    jobs = [galaxy.run("reported", need_gb=need_gb) for need_gb in (1, 20, 300)]
    database = ("--galaxy-config", galaxy.folder / "galaxy.yml")
    [tool] = run_json(capsys, "report", *database, "--tool", "reported")["tools"]
    assert [tool[name] for name in ("jobs", "memory_failures", "rescued", "lost_at_ceiling")] == [3, 6, 1, 1]
    story = run_json(capsys, "report", *database, "--job", jobs[1].encoded_id)
    assert [attempt["mem"] for attempt in story["attempts"]] == [5, 10, 20]
    for kind, job in (("rescued", jobs[1]), ("lost", jobs[2])):
        [listed] = run_json(capsys, "report", *database, "--tool", "reported", "--since", "1h", "--jobs", kind)["jobs"]
        ran = (job.id, job.state, job.sizes_gb, job.attempts[-1].destination)
        assert (listed["job"], listed["state"], listed["sizes_gb"], listed["destination"]) == ran


def test_a_job_whose_rule_ends_at_the_ceiling_was_lost_there_in_every_view(galaxy, capsys):
    job = galaxy.run("reported_rule_ends", need_gb=300)
    assert job.sizes_gb == [5, 10, 20]
    report, tool = ("report", "--galaxy-config", galaxy.folder / "galaxy.yml"), ("--tool", "reported_rule_ends")
    assert run_json(capsys, *report, *tool)["total"]["lost_at_ceiling"] == 1
    assert run_json(capsys, *report, "--job", job.id)["ending"]["stop"] == "ceiling"
    assert [each["stop"] for each in run_json(capsys, *report, *tool, "--jobs", "lost")["jobs"]] == ["ceiling"]


def test_report_diagnoses_jobs_that_had_no_rules_and_finds_a_rerun(galaxy, capsys):
    report = ("report", "--galaxy-config", galaxy.folder / "galaxy.yml", "--tool", "static_plain")
    before = run_json(capsys, *report)["total"]
    data = {"input": {"src": "hda", "id": galaxy.run().dataset["id"]}}
    galaxy.run("static_plain", need_gb=20, inputs=data)
    galaxy.run("static_plain", inputs=data)
    galaxy.run("static_plain", script="kill -9 $$")
    galaxy.run("static_plain", script="echo 'CUDA out of memory. Tried to allocate 2.00 GiB' >&2; exit 1")
    galaxy.run("static_plain", script="echo 'no such column' >&2; exit 1")
    after = run_json(capsys, *report)["total"]
    expected = {"unrecorded_memory_failures": 2, "gpu_memory_failures": 1, "other_failures": 2, "reruns_by_hand": 1}
    assert {name: after[name] - before[name] for name in expected} == expected


def test_status_shows_what_the_server_is_doing(galaxy, capsys):
    def shown(part, job):
        status = run_json(capsys, "status", "--galaxy-config", galaxy.folder / "galaxy.yml")
        return next((each for each in status[part] if each["job"] == job.id), None), status

    delayed = galaxy.submit("delayed_for_long", need_gb=20)
    wait_for_retry(galaxy, delayed)
    retry, status = shown("waiting", delayed)
    assert (retry["tool"], retry["attempt"], retry["mem_gb"], retry["held_by"]) == ("delayed_for_long", 2, 10, "delay")
    assert 400 < retry["due_at"] - status["time"] <= 600
    assert f"To stop all retries, create {status['stop_file']}" in galaxy.log
    delayed.cancel()
    assert shown("waiting", delayed)[0] is None

    with file_present(galaxy.folder / "keep_running") as file:
        job = galaxy.submit(need_gb=8, script=f'[ "$GALAXY_MEMORY_MB" = 5120 ] || {while_present(file)}')
        wait_for_attempt(job, 2)
        retry, _ = shown("running", job)
        assert (retry["attempt"], retry["mem_gb"], retry["destination"]) == (2, 10, "small_nodes")
    assert job.wait().state == "ok"
    assert shown("running", job)[0] is None


def test_status_tells_what_holds_a_retry_that_is_due(galaxy, capsys):
    def status():
        return run_json(capsys, "status", "--galaxy-config", galaxy.folder / "galaxy.yml")

    def holds():
        return [each["held_by"] for each in status()["waiting"] if each["job"] == job.id]

    with file_present(galaxy.folder / "gate"):
        job = galaxy.submit("gated", need_gb=8)
        wait_for(lambda: holds() == ["rule"], "status to show the rule's hold", 60)
        assert status()["cannot_see"] == []
        with file_present(Path(status()["stop_file"])):
            assert (holds(), status()["stop_switch"]) == (["stop_switch"], True)
    assert (job.wait().state, holds()) == ("ok", [])
