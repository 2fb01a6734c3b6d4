"""Score the learner and the baselines on every trace in a folder, and apart on the tools that were held out.

example:
  python benchmarks/replay_traces.py TRACES --failure-rate 0.02
"""

from __future__ import annotations

import argparse
import time
from collections import defaultdict
from pathlib import Path

from tpv_oom.admin.commands.output import print_table
from tpv_oom.admin.reports.scoring import LEARNER, SITE, Replay
from tpv_oom.admin.reports.trace import read_trace
from tpv_oom.plugin.learning.learner import Learner
from tpv_oom.plugin.learning.observations import Observation

# The learner's constants were chosen on these tools, and on all of chipseq and iwd.
TUNED_ON = {"usegalaxy-eu": {"bowtie2", "kraken2", "fastqc"}, "usegalaxy-org": {"bowtie2"}}


def scores(name: str, rows: list[Observation], failure_rate: float) -> tuple[str, ...]:
    replay, started = Replay(Learner(failure_rate)), time.process_time()
    for row in rows:
        replay.add(row, row.used_bytes or 0)
    return (
        name,
        replay.best_baseline,
        f"{len(rows):,}",
        f"{replay.waste_ratio or 0:.2f}",
        *(f"{replay.scores[policy].first_attempt_failure_rate:.1%}" for policy in (LEARNER, SITE)),
        f"{1e6 * (time.process_time() - started) / len(rows):.0f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", metavar="TRACES", type=Path, help="a folder of traces, named *.csv")
    parser.add_argument("--failure-rate", type=float, default=0.05)
    parser.add_argument("--parts", action="store_true", help="also score the tuned and the held-out tools apart")
    args = parser.parse_args()
    table = []
    for path in sorted(args.folder.glob("*.csv")):
        parts: dict[str, list[Observation]] = defaultdict(list)
        for row in read_trace(path):
            parts[path.stem].append(row)
            if args.parts and (tuned := TUNED_ON.get(path.stem)):
                parts["  tuned on" if row.tool in tuned else "  held out"].append(row)
                parts[f"  {row.tool}"].append(row)
        table += [scores(name, rows, args.failure_rate) for name, rows in parts.items()]
    header = ("trace", "best baseline", "jobs", "waste / best", "fail first", "site's fail first", "µs per job")
    print_table(header, table, right=range(2, len(header)))


if __name__ == "__main__":
    main()
