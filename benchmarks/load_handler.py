"""What retries cost a handler: the delay to the next dispatch, its memory, and other jobs' waits.

usage: python benchmarks/load_handler.py [JOBS]

Two servers run the recipe side by side on PostgreSQL: one with tpv-oom, and Galaxy alone. JOBS (1000) is the
number of retries that wait. Before that, memory is watched over half as many jobs, which each fail once.
"""

import random
import re
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.galaxy import SAMPLES, query
from support.postgres import Postgres

from tpv_oom.harness import Galaxy, HarnessError
from tpv_oom.harness.galaxy import write_yaml
from tpv_oom.harness.process import wait_for

SAMPLE_SIZE = 20
BATCHES = 5
DELAYED = {"tools": {"delayed": {"resubmit": {"with_more_mem_on_failure": {
    "condition": "memory_limit_reached", "destination": "tpv_dispatcher", "delay": 86400}}}}}  # fmt: skip
# Galaxy's default, which the harness shortens.
MONITOR_SECONDS = 1


def seconds_to_next_dispatch(galaxy):
    # The pause spreads failures evenly over Galaxy's polling interval.
    first, second = galaxy.run(need_gb=10, script=f"[ $ATTEMPT != 1 ] || sleep {random.random():.2f}").attempts
    return second.dispatched_at - first.ended_at


def seconds_to_start(galaxy):
    time.sleep(random.random() * MONITOR_SECONDS)
    submitted = time.time()
    return galaxy.run(user="other@example.org").attempts[0].dispatched_at - submitted


def mean_seconds(servers, measure, samples=SAMPLE_SIZE):
    rounds = [[measure(galaxy) for galaxy in servers] for _ in range(samples)]
    return [statistics.mean(each) for each in zip(*rounds, strict=True)]


def count(galaxy, where):
    return query(galaxy, f"SELECT count(*) FROM job WHERE {where}")[0][0]


def resident_mb(galaxy):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{galaxy.pids[0]}/status").read_text())[1]) / 1024


def memory_after_each_batch(galaxy, jobs):
    readings = []
    for _ in range(BATCHES):
        for _ in range(jobs // BATCHES):
            galaxy.submit(need_gb=10)
        wait_for(lambda: not count(galaxy, "state NOT IN ('ok', 'error')"), "a batch to end", 1800)
        readings.append(round(resident_mb(galaxy)))
    return readings


def fill_with_waiting_retries(galaxy, jobs):
    """Returns how many wait. The more do, the slower stock Galaxy starts the rest, so it gets a time limit."""
    for _ in range(jobs):
        galaxy.submit("delayed", need_gb=10)
    has_failed = "tool_id = 'delayed' AND id IN (SELECT job_id FROM job_state_history WHERE state = 'resubmitted')"
    try:
        wait_for(lambda: time.sleep(2) or count(galaxy, has_failed) == jobs, "the retries to wait", 400)
    except HarnessError as error:
        print(error)
    return count(galaxy, has_failed)


def show(what, ours, stock):
    print(f"{what}: tpv-oom {ours:.2f}, stock {stock:.2f}, ratio {ours / stock:.2f}", flush=True)


def main(jobs=1000):
    with ExitStack() as stack, ThreadPoolExecutor() as both:
        postgres = stack.enter_context(Postgres())
        rules = postgres.folder / "delayed.yml"
        write_yaml(rules, DELAYED)
        servers = [
            stack.enter_context(
                Galaxy(
                    [SAMPLES / "recipe.yml", rules],
                    tools=["hog", "delayed"],
                    rules_module="tpv_oom.rules" if ours else "tpv.rules",
                    handler=ours,
                    galaxy_config={
                        "database_connection": postgres.create_database(f"galaxy_{ours}"),
                        "job_handler_monitor_sleep": MONITOR_SECONDS,
                    },
                )
            )
            for ours in (True, False)
        ]
        mean_seconds(servers, seconds_to_start, samples=2)  # Warms them up.
        show("Seconds from a failure to the next dispatch", *mean_seconds(servers, seconds_to_next_dispatch))
        readings = list(both.map(lambda galaxy: memory_after_each_batch(galaxy, jobs // 2), servers))
        print(f"MB after each {jobs // 2 // BATCHES} jobs: tpv-oom {readings[0]}, stock {readings[1]}", flush=True)

        idle = mean_seconds(servers, seconds_to_start)
        show("Seconds until a new job starts, with no retries waiting", *idle)
        waiting = list(both.map(lambda galaxy: fill_with_waiting_retries(galaxy, jobs), servers))
        busy = mean_seconds(servers, seconds_to_start, samples=SAMPLE_SIZE // 2)
        show(f"The same with {waiting[0]} and {waiting[1]} waiting", *busy)
        show("Times as late", busy[0] / idle[0], busy[1] / idle[1])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
