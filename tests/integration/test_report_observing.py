"""Under `observe_only`, the report names the jobs that an admin must look at."""

import json
import time

from support.galaxy import SAMPLES, TOOLS, query

from tpv_oom.cli import main

SLURM_SAW_A_KILL = "echo 'slurmstepd: error: Detected 1 oom_kill event in StepId=5.batch.' >> /proc/$PPID/fd/2"


def test_the_lists_name_the_damaged_job_and_the_one_that_would_be_retried(start_galaxy, capsys):
    def listed(kind):
        assert main(["report", "--galaxy-config", str(galaxy.folder / "galaxy.yml"), "--jobs", kind, "--json"]) == 0
        return json.loads(capsys.readouterr().out)["jobs"]

    galaxy = start_galaxy(
        [SAMPLES / "scale_mem.yml"], tools=["hog", TOOLS / "shell.xml"], handler={"observe_only": True}
    )
    started = time.time()
    healthy, short, broken = galaxy.run(), galaxy.run(need_gb=10), galaxy.run(script="exit 1")
    damaged = galaxy.run("shell", script=f"echo one > $OUTPUT; {SLURM_SAW_A_KILL}")
    assert [job.state for job in (healthy, short, broken, damaged)] == ["ok", "error", "error", "ok"]

    [green] = listed("green-after-kill")
    [(user_id,)] = query(galaxy, "SELECT user_id FROM job WHERE id = :id", id=damaged.id)
    expected = {"job": damaged.id, "tool": "shell", "user_id": user_id, "destination": "small_nodes", "sizes_gb": [5]}
    assert {name: green[name] for name in expected} == expected
    assert started < green["ended_at"] < time.time()
    assert [[each["job"] for each in listed(kind)] for kind in ("lost", "would-retry", "rescued")] == [
        [short.id],
        [short.id],
        [],
    ]
