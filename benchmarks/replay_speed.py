"""Measure the learner's time per job and its memory.

example:
  python benchmarks/replay_speed.py TRACES
"""

from __future__ import annotations

import argparse
import random
import statistics
import time
import tracemalloc
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from tpv_oom.commands.output import print_table
from tpv_oom.learning.learner import MAX_TOOLS, Learner, Observation
from tpv_oom.learning.trace import read_trace

GB = 2**30
BUSY_TOOL_JOBS = 5000


def traced_jobs(folder: Path) -> Iterator[Observation]:
    for path in sorted(folder.glob("*.csv")):
        for row in read_trace(path):
            tool, size = f"{row.workflow} {row.tool}", row.requested_bytes
            yield Observation(tool, row.input_bytes, row.peak_bytes, size, configured_bytes=size)


def busy_tool(failing_share: float) -> Iterator[Observation]:
    chance = random.Random(0)
    for _ in range(BUSY_TOOL_JOBS):
        size, user = chance.randrange(GB, 2 * GB), f"user {chance.randrange(50)}"
        job = Observation("tool", size, chance.randrange(GB, 4 * GB), 4 * GB, user=user, configured_bytes=4 * GB)
        if chance.random() < failing_share:
            job = replace(job, peak_bytes=2 * job.peak_bytes + 4 * GB, enough_bytes=16 * GB, failed_bytes=4 * GB)
        yield job


def microseconds(jobs: Iterable[Observation]) -> tuple[str, str, str]:
    learner, predicting, observing = Learner(), [], []
    for job in jobs:
        start = time.perf_counter()
        learner.predict(job.tool, job.input_bytes, job.configured_bytes, job.user)
        predicted = time.perf_counter()
        learner.observe(job)
        observing.append(time.perf_counter() - predicted)
        predicting.append(predicted - start)
    slowest = statistics.quantiles(predicting, n=100)[-1]
    return tuple(f"{1e6 * s:.0f}" for s in (statistics.median(predicting), slowest, statistics.median(observing)))


def kilobytes_kept(jobs: Iterable[Observation]) -> float:
    learner = Learner()
    tracemalloc.start()
    for job in jobs:
        learner.observe(job)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return kept / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", metavar="TRACES", type=Path, help="a folder of traces, named *.csv")
    folder = parser.parse_args().folder
    if not any(folder.glob("*.csv")):
        parser.error(f"{folder} holds no *.csv")
    histories = {
        "the traces": lambda: traced_jobs(folder),
        "a busy tool": lambda: busy_tool(0),
        "half of its jobs fail": lambda: busy_tool(0.5),
        "the same, without peaks": lambda: (replace(job, peak_bytes=None) for job in busy_tool(0.5)),
    }
    print_table(
        ("history", "predict, median us", "99th percentile", "observe, median us", "tools", "KB kept"),
        [
            (name, *microseconds(jobs()), len({job.tool for job in jobs()}), f"{kilobytes_kept(jobs()):,.0f}")
            for name, jobs in histories.items()
        ],
        right=range(1, 6),
    )
    print(f"\nAt most {MAX_TOOLS:,} tools are kept.")


if __name__ == "__main__":
    main()
