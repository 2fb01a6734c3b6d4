"""Measure `tpv-oom report` on made-up histories of several sizes: CPU time and peak memory of the whole process.

One database grows from size to size, in the temporary folder. A million jobs take about 1.3 GB there.
The ratios are to the same command on the smallest history. With --lists, every job was rescued and so is listed.

example:
  python benchmarks/report_scale.py
  python benchmarks/report_scale.py --lists --jobs 10000 1000000
  python benchmarks/report_scale.py --postgres --jobs 100000
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

from tpv_oom.admin.commands.output import print_table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.history import History, busy_site, ladder
from support.postgres import Postgres

TOOLS = [f"toolshed.g2.bx.psu.edu/repos/iuc/suite/tool{number}/1.0" for number in range(200)]
RESCUED = ladder(8, 16, peak_gb=12)
# Linux's own high-water mark: getrusage would also count the memory of the process that started this one.
MEASURED_REPORT = """
import sys, time
from tpv_oom.cli import main
status = main(["report", *sys.argv[1:], "--database", sys.stdin.read()])
peak_kb = open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]
print(time.process_time(), peak_kb)
sys.exit(status)
"""
# Each command, and how to find the number of jobs in its output.
SUMMARY = {"--json": lambda text: json.loads(text)["total"]["jobs"]}
LISTS = {f"--jobs rescued {form}".strip(): lambda text: text.count("/repos/") for form in ("", "--json", "--csv")}


def measure(url: str, options: str) -> tuple[str, float, float]:
    """Return the command's output, its CPU seconds and its peak in MB."""
    output = subprocess.check_output([sys.executable, "-c", MEASURED_REPORT, *options.split()], input=url, text=True)
    report, _, costs = output.rstrip().rpartition("\n")
    seconds, peak_kb = map(float, costs.split())
    return report, seconds, peak_kb / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, nargs="+", default=[100_000, 1_000_000], help="the sizes to measure")
    parser.add_argument("--postgres", action="store_true", help="use a throwaway PostgreSQL server, not SQLite")
    parser.add_argument("--lists", action="store_true", help="measure --jobs in its three forms, not the summary")
    args = parser.parse_args()
    with ExitStack() as stack:
        if args.postgres:
            url = stack.enter_context(Postgres()).create_database("galaxy")
        else:
            url = f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/universe.sqlite"
        history, jobs, stored, rows = History(url), busy_site(max(args.jobs), TOOLS), 0, []
        if args.lists:
            jobs = cycle([replace(RESCUED, tool=tool) for tool in TOOLS])
        baselines = {}
        for size in sorted(args.jobs):
            history.extend(islice(jobs, size - stored))
            stored = size
            if args.postgres:
                history.execute("ANALYZE")  # A real server has long since done this.
            for options, count in (LISTS if args.lists else SUMMARY).items():
                output, seconds, peak_mb = measure(url, options)
                if count(output) != size:
                    raise SystemExit(f"Wrong answer: {options} has {count(output)} jobs, not {size}")
                each_us = 1e6 * seconds / size
                first_us, first_mb = baselines.setdefault(options, (each_us, peak_mb))
                figures = (f"{each_us:.0f}", f"{each_us / first_us:.2f}", f"{peak_mb:.0f}", f"{peak_mb / first_mb:.2f}")
                rows.append((options, f"{size:,}", *figures))
    print_table(("options", "jobs", "CPU µs per job", "ratio", "peak MB", "ratio"), rows, right=range(1, 6))


if __name__ == "__main__":
    main()
