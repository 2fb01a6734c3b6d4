"""Time tpv_oom.rules against stock TPV on the first attempt of every tool in the shared TPV database.

    python benchmarks/mapping_cost.py PATH/TO/tpv-shared-database/tools.yml

Both map each job back to back, taking turns to go first. The exit status is 1 if ours takes over 1.05 times as long.
"""

from __future__ import annotations

import argparse
import gc
import re
import statistics
import sys
import threading
import time

from tpv_oom.admin.commands.output import quiet_galaxy

MOST_RATIO = 1.05
RULE = {"condition": "memory_limit_reached and attempt <= 3", "destination": "tpv_dispatcher", "scale_mem": 2}
SITE = {
    "tools": {"default": {"abstract": True, "resubmit": {"more_memory": RULE}}},
    "destinations": {
        "small": {"inherits": "tpvdb_slurm", "max_accepted_mem": 32},
        "large": {"inherits": "tpvdb_slurm", "scheduling": {"accept": ["singularity"]}},
    },
}
# What the database's tools read from a job.
TOOL_PARAMS = {"kraken2_database": "standard"}


def prepare(database: str) -> tuple[list, list[dict]]:
    """Return the two rule functions, and the arguments with which Galaxy would call them for each tool."""
    from galaxy.jobs.mapper import JobMappingException
    from tpv.rules import gateway

    from tpv_oom import rules
    from tpv_oom.admin.simulation.offline_site import OfflineApp, rule_arguments
    from tpv_oom.admin.simulation.scenario import Scenario
    from tpv_oom.plugin.checks.review import THREAD_NAME

    app = OfflineApp()
    app.config.watch_job_rules = "false"
    configs = [database, SITE]
    jobs = []
    for pattern, entry in gateway.lock_and_load_mapper(app, "tpv_dispatcher", configs).config.tools.items():
        if entry.abstract:
            continue
        scenario = Scenario(re.sub(r"\.\*", "1.0", pattern).replace("\\", ""), input_gb=0.4, tool_params=TOOL_PARAMS)
        job = rule_arguments(app, scenario)
        job.update(tpv_configs=configs)
        try:
            rules.map_tool_to_destination(**job)  # Also fills the caches that both share.
        except JobMappingException:
            continue
        jobs.append(job)
    for thread in threading.enumerate():
        if thread.name == THREAD_NAME:
            thread.join()
    return [gateway.map_tool_to_destination, rules.map_tool_to_destination], jobs


def one_round(mappers: list, jobs: list[dict], number: int) -> list[float]:
    """Return each mapper's CPU seconds."""
    seconds = [0.0, 0.0]
    for index, job in enumerate(jobs):
        for which in (0, 1) if (index + number) % 2 else (1, 0):
            start = time.process_time()
            mappers[which](**job)
            seconds[which] += time.process_time() - start
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("database", help="the shared database's tools.yml")
    parser.add_argument("--rounds", type=int, default=10)
    args = parser.parse_args()
    with quiet_galaxy():
        mappers, jobs = prepare(args.database)
    gc.collect()
    gc.freeze()  # A full collection of Galaxy's modules would land on one mapper by chance.

    print(f"{len(jobs)} tools; CPU ms per job\nround  stock   ours  ratio")
    ratios = []
    for number in range(1, args.rounds + 1):
        with quiet_galaxy():
            stock, ours = one_round(mappers, jobs, number)
        ratios.append(ours / stock)
        print(f"{number:5}  {stock / len(jobs) * 1000:5.2f}  {ours / len(jobs) * 1000:5.2f}  {ratios[-1]:5.3f}")
    median = statistics.median(ratios)
    print(f"median ratio {median:.3f} (from {min(ratios):.3f} to {max(ratios):.3f})")
    return 0 if median <= MOST_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
