"""Score the learner and the baselines on every trace in a folder.

example:
  python benchmarks/replay_traces.py TRACES --chart docs/learning-method.png
"""

from __future__ import annotations

import argparse
from pathlib import Path

from tpv_oom.commands.output import print_table
from tpv_oom.learning.replay import LEARNER, Replay
from tpv_oom.learning.trace import read_trace

GOAL_WASTE_RATIO = 0.75
GOAL_FAILURE_PERCENT = 5
COLOURS = {"site": "#444444", "percentile": "#56b4e9", "maximum": "#0072b2", "regression": "#009e73"}
MARKERS = {"site": "s", "percentile": "^", "maximum": "v", "regression": "D"}


def replay_file(path: Path) -> Replay:
    replay = Replay()
    for row in read_trace(path):
        replay.add(row)
    return replay


def print_scores(replays: dict[str, Replay]) -> None:
    rows = [
        (
            name,
            f"{replay.scores[LEARNER].jobs:,}",
            *(f"{s.wasted_gb_hours:,.2f} ({s.first_attempt_failure_rate:.1%})" for s in replay.scores.values()),
            f"{replay.waste_ratio:.2f}",
        )
        for name, replay in replays.items()
    ]
    header = ("trace", "jobs", *Replay().scores, "learner / best")
    print("GB-hours wasted (first attempts that fail)")
    print_table(header, rows, right=range(1, len(header)))


def draw(replays: dict[str, Replay], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.9), layout="constrained")
    waste, failures = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    policies = list(Replay().scores)
    for index, policy in enumerate(policies):
        places = [place + (index - len(policies) // 2) * 0.14 for place in range(len(replays))]
        style = {"color": COLOURS.get(policy, "#d55e00"), "marker": MARKERS.get(policy, "o"), "zorder": 3}
        style["s"] = 70 if policy == LEARNER else 28
        ratios = [
            replay.scores[policy].wasted_gb_hours / replay.scores[replay.best_baseline].wasted_gb_hours
            for replay in replays.values()
        ]
        waste.scatter(ratios, places, label=policy, **style)
        failures.scatter([100 * r.scores[policy].first_attempt_failure_rate for r in replays.values()], places, **style)
    waste.set_xscale("log")
    waste.set_xticks(ticks := (0.3, 1, 3, 10, 30, 100), map(str, ticks))
    waste.minorticks_off()
    waste.set_yticks(range(len(replays)), replays)
    waste.set_ylim(len(replays) - 0.5, -0.5)
    waste.set_xlabel(f"Waste, relative to the best baseline (log scale; dashed: {GOAL_WASTE_RATIO})")
    failures.set_xlabel(f"First attempts that fail, % (dashed: {GOAL_FAILURE_PERCENT})")
    for axes, goal in ((waste, GOAL_WASTE_RATIO), (failures, GOAL_FAILURE_PERCENT)):
        axes.axvline(goal, color="grey", linestyle="--", linewidth=1)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(left=False)
        for place in range(0, len(replays), 2):
            axes.axhspan(place - 0.5, place + 0.5, color="#f2f2f2", zorder=0)
    figure.legend(loc="outside upper center", ncols=len(policies), frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", metavar="TRACES", type=Path, help="a folder of traces, named *.csv")
    parser.add_argument("--chart", metavar="PNG", type=Path, help="draw the scores too (needs matplotlib 3.7)")
    args = parser.parse_args()
    replays = {path.stem: replay_file(path) for path in sorted(args.folder.glob("*.csv"))}
    if not replays:
        parser.error(f"{args.folder} holds no *.csv")
    print_scores(replays)
    if args.chart:
        draw(replays, args.chart)


if __name__ == "__main__":
    main()
