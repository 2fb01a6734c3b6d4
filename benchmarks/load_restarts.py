"""Send jobs to a real Slurm, half of which fail twice, and SIGKILL Galaxy three times on the way.

usage: python benchmarks/load_restarts.py [JOBS]

Both servers run the recipe on PostgreSQL, one after the other: with tpv-oom, and Galaxy alone.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.galaxy import SAMPLES, query, ran_twice_at_once
from support.postgres import Postgres
from support.slurm import Slurm
from support.slurm_site import CLI_RUNNER, open_to_slurm, open_umask

from tpv_oom.harness import Galaxy
from tpv_oom.harness.galaxy import write_yaml
from tpv_oom.harness.process import wait_for

KILLS = 3
LADDERS = {1: [5], 20: [5, 10, 20]}
ON_SLURM = {
    "destinations": {"nodes": {"runner": "cli", "params": {"shell_plugin": "LocalShell", "job_plugin": "Slurm"}}}
}


def run(galaxy, count):
    open_to_slurm(galaxy)
    jobs = []
    for batch in range(KILLS):
        numbers = range(batch, count, KILLS)
        jobs += [(galaxy.submit(need_gb=need_gb), need_gb) for need_gb in (list(LADDERS)[each % 2] for each in numbers)]
        # Half of this batch's attempts have started, so its jobs are in all states.
        started = 2 * len(jobs) - len(numbers)
        wait_for(lambda: is_idle(galaxy) or sum(len(job.attempts) for job, _ in jobs) >= started, "progress")  # noqa: B023
        in_flight = unfinished(galaxy)
        galaxy.kill()
        print(f"  killed with {in_flight} jobs in flight", flush=True)
        galaxy.start()
    wait_for(lambda: is_idle(galaxy), "all jobs to end", 1800)
    return {
        "ended ok": sum(job.state == "ok" for job, _ in jobs),
        "right ladder": sum(job.sizes_gb == LADDERS[need_gb] for job, need_gb in jobs),
        "clean output": sum(job.state == "ok" and job.output.count("\n") == 1 for job, _ in jobs),
        "ran twice at once": sum(ran_twice_at_once(job) for job, _ in jobs),
        "wrong": [job for job, need_gb in jobs if job.sizes_gb != LADDERS[need_gb]][:10],
    }


def unfinished(galaxy):
    return query(galaxy, "SELECT count(*) FROM job WHERE state NOT IN ('ok', 'error')")[0][0]


def is_idle(galaxy):
    return not unfinished(galaxy)


def main(count=200):
    with Postgres() as postgres, Slurm() as slurm, open_umask():
        rules = slurm.folder / "on_slurm.yml"
        write_yaml(rules, ON_SLURM)
        for name, ours in (("tpv-oom", True), ("stock", False)):
            print(f"{name}, {count} jobs:", flush=True)
            with Galaxy(
                [SAMPLES / "recipe.yml", rules],
                rules_module="tpv_oom.rules" if ours else "tpv.rules",
                handler=ours,
                job_config={"runners": CLI_RUNNER},
                galaxy_config={"database_connection": postgres.create_database(name)},
                env=slurm.env,
            ) as galaxy:
                for what, figure in run(galaxy, count).items():
                    print(f"  {what}: {figure}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
