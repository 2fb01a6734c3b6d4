"""The admin's commands agree with a real server."""

import json

import pytest

from tpv_oom.cli import main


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
    story = run_json(capsys, "report", *database, "--job", jobs[1].id)
    assert [attempt["mem"] for attempt in story["attempts"]] == [5, 10, 20]
