"""Measure `tpv-oom report` on made-up histories of several sizes: CPU time and peak memory of the whole process.

One database grows from size to size, in the temporary folder. A million jobs take about 1.3 GB there.

example:
  python benchmarks/report_scale.py
  python benchmarks/report_scale.py --postgres --jobs 100000
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from tpv_oom.commands.output import print_table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.history import History, busy_site
from support.postgres import Postgres

TOOLS = [f"toolshed.g2.bx.psu.edu/repos/iuc/suite/tool{number}/1.0" for number in range(200)]
# Linux's own high-water mark: getrusage would also count the memory of the process that started this one.
MEASURED_REPORT = """
import sys, time
from tpv_oom.cli import main
status = main(["report", "--json", "--database", sys.stdin.read()])
peak_kb = open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]
print(time.process_time(), peak_kb)
sys.exit(status)
"""


def measure(url: str, jobs: int) -> list[str]:
    output = subprocess.check_output([sys.executable, "-c", MEASURED_REPORT], input=url, text=True)
    report, _, costs = output.rstrip().rpartition("\n")
    if (counted := json.loads(report)["total"]["jobs"]) != jobs:
        raise SystemExit(f"Wrong answer: {counted} jobs, not {jobs}")
    seconds, peak_kb = map(float, costs.split())
    return [f"{jobs:,}", f"{seconds:.1f}", f"{1e6 * seconds / jobs:.0f}", f"{peak_kb / 1024:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, nargs="+", default=[100_000, 1_000_000], help="the sizes to measure")
    parser.add_argument("--postgres", action="store_true", help="use a throwaway PostgreSQL server, not SQLite")
    args = parser.parse_args()
    with ExitStack() as stack:
        if args.postgres:
            url = stack.enter_context(Postgres()).create_database("galaxy")
        else:
            url = f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/universe.sqlite"
        history, jobs, stored, rows = History(url), busy_site(max(args.jobs), TOOLS), 0, []
        for size in sorted(args.jobs):
            history.extend(islice(jobs, size - stored))
            stored = size
            if args.postgres:
                history.execute("ANALYZE")  # A real server has long since done this.
            rows.append(measure(url, size))
    print_table(("jobs", "CPU s", "µs per job", "peak MB"), rows, right=range(4))


if __name__ == "__main__":
    main()
