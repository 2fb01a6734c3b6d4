"""Check that the learner's constants are not fitted to the traces.

For each trace, choose the constants that do best on the others, then score them on that trace, beside the defaults
and the whole grid's range.

example:
  python benchmarks/replay_holdout.py TRACES
"""

from __future__ import annotations

import argparse
import itertools
import statistics
from pathlib import Path
from typing import NamedTuple

from tpv_oom.commands.output import print_table
from tpv_oom.learning.learner import Learner
from tpv_oom.learning.peaks import Tuning
from tpv_oom.learning.replay import LEARNER, Replay
from tpv_oom.learning.trace import TraceRow, read_trace

GRID = [
    Tuning(min_jobs, neighbours, margin, trend_scatter)
    for min_jobs, neighbours, margin, trend_scatter in itertools.product(
        (3, 5), (16, 32, 64), (0.35, 0.7, 1.4), (0.5, 0.7, 0.9)
    )
]
MOST_FAILURES = 0.05


class Result(NamedTuple):
    waste_ratio: float
    failure_rate: float

    def __str__(self) -> str:
        return f"{self.waste_ratio:.2f} ({self.failure_rate:.1%})"


def score(rows: list[TraceRow], tuning: Tuning) -> Result:
    replay = Replay(Learner(tuning))
    for row in rows:
        replay.add(row)
    return Result(replay.waste_ratio, replay.scores[LEARNER].first_attempt_failure_rate)


def choose(training: list[dict[Tuning, Result]]) -> Tuning:
    """The least waste among the constants that break the failure limit on the fewest traces."""
    return min(
        GRID,
        key=lambda tuning: (
            sum(results[tuning].failure_rate > MOST_FAILURES for results in training),
            statistics.geometric_mean(results[tuning].waste_ratio for results in training),
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", metavar="TRACES", type=Path, help="a folder of traces, named *.csv")
    folder = parser.parse_args().folder
    traces = {path.stem: list(read_trace(path)) for path in sorted(folder.glob("*.csv"))}
    if len(traces) < 2:
        parser.error(f"{folder} holds fewer than two *.csv")
    results = {name: {tuning: score(rows, tuning) for tuning in GRID} for name, rows in traces.items()}
    table = []
    for name, held_out in results.items():
        chosen = choose([other for other in results.values() if other is not held_out])
        ratios = [result.waste_ratio for result in held_out.values()]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        table.append((name, score(traces[name], Tuning()), held_out[chosen], spread, chosen))
    print("Waste relative to the best baseline (first attempts that fail)")
    print_table(("held out", "defaults", "chosen on the rest", f"all {len(GRID)} settings", "choice"), table)


if __name__ == "__main__":
    main()
