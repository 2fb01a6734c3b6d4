"""Find where the learner loses: on the traces under harder conditions, and on made-up tools.

example:
  python benchmarks/replay_stress.py TRACES
"""

from __future__ import annotations

import argparse
import random
import statistics
from collections import Counter, defaultdict, deque
from dataclasses import replace
from pathlib import Path

from tpv_oom.commands.output import print_table
from tpv_oom.learning.baselines import MIN_JOBS
from tpv_oom.learning.learner import Learner, Observation
from tpv_oom.learning.peaks import Tuning
from tpv_oom.learning.replay import LEARNER, SITE, Replay
from tpv_oom.learning.scoring import Score
from tpv_oom.learning.trace import TraceRow, read_trace

GB = 2**30
SHORT_HISTORY_JOBS = 25
OVERLAPPING_JOBS = 50
MADE_UP_JOBS = 1000
MADE_UP_PEAKS_GB = {
    "follows input, 5% noise": lambda chance, index, input_gb: 0.2 + input_gb * chance.gauss(1, 0.05),
    "unrelated to input, even": lambda chance, index, input_gb: chance.uniform(0.1, 2),
    "unrelated to input, long tail": lambda chance, index, input_gb: chance.lognormvariate(-1, 1.2),
    "7% of jobs need 6 times more": lambda chance, index, input_gb: 6 if chance.random() < 0.07 else 1,
    "doubles halfway": lambda chance, index, input_gb: chance.gauss(1, 0.05) * (1 + 2 * index // MADE_UP_JOBS),
    "never varies": lambda chance, index, input_gb: chance.gauss(1, 0.0001),
}


def replayed(rows: list[TraceRow], tuning: Tuning | None = None) -> Replay:
    replay = Replay(Learner(tuning))
    for row in rows:
        replay.add(row)
    return replay


def against_best_baseline(rows: list[TraceRow], tuning: Tuning | None = None) -> str:
    replay = replayed(rows, tuning)
    return f"{replay.waste_ratio:.2f} ({replay.scores[LEARNER].first_attempt_failure_rate:.1%})"


def shuffled(rows: list[TraceRow]) -> list[TraceRow]:
    return random.Random(0).sample(rows, len(rows))


def without_inputs(rows: list[TraceRow]) -> list[TraceRow]:
    return [replace(row, input_bytes=None) for row in rows]


def with_short_histories(rows: list[TraceRow]) -> list[TraceRow]:
    seen: Counter[tuple[str, str]] = Counter()
    renamed = []
    for row in rows:
        renamed.append(replace(row, workflow=f"{row.workflow} {seen[row.workflow, row.tool] // SHORT_HISTORY_JOBS}"))
        seen[row.workflow, row.tool] += 1
    return renamed


def configured_too_small(rows: list[TraceRow]) -> list[TraceRow]:
    """Each tool gets a third of its median peak, so that a usual job takes three attempts."""
    peaks = defaultdict(list)
    for row in rows:
        peaks[row.workflow, row.tool].append(row.peak_bytes)
    sizes = {tool: max(2**20, int(statistics.median(values) / 3)) for tool, values in peaks.items()}
    return [replace(row, requested_bytes=sizes[row.workflow, row.tool]) for row in rows]


def on_a_live_site(rows: list[TraceRow], records_peaks: bool = True, overlap: int = 0) -> str:
    """The learner's requests are enforced, and it hears of each job only `overlap` jobs later."""
    learner, score, running = Learner(), Score(), deque()
    for row in rows:
        tool = f"{row.workflow} {row.tool}"
        prediction = learner.predict(tool, row.input_bytes, row.requested_bytes)
        enough, failed = prediction.request_bytes if prediction else row.requested_bytes, None
        score.add(enough, row.peak_bytes, row.runtime_s)
        while enough < row.peak_bytes:
            enough, failed = 2 * enough, enough
        peak = row.peak_bytes if records_peaks else None
        running.append(Observation(tool, row.input_bytes, peak, enough, failed, configured_bytes=row.requested_bytes))
        if len(running) > overlap:
            learner.observe(running.popleft())
    ratio = score.wasted_gb_hours / replayed(rows).scores[SITE].wasted_gb_hours
    return f"{ratio:.2f} ({score.first_attempt_failure_rate:.1%})"


def without_learning(rows: list[TraceRow]) -> str:
    return f"1.00 ({replayed(rows).scores[SITE].first_attempt_failure_rate:.1%})"


def made_up_trace(peak_gb) -> list[TraceRow]:
    chance = random.Random(0)
    inputs_gb = [chance.lognormvariate(0, 1) for _ in range(MADE_UP_JOBS)]
    return [
        TraceRow("", "tool", int(size * GB), int(peak_gb(chance, index, size) * GB), 3600, 32 * GB)
        for index, size in enumerate(inputs_gb)
    ]


REPLAYS = {
    "as recorded": against_best_baseline,
    f"waits for {MIN_JOBS} jobs": lambda rows: against_best_baseline(rows, Tuning(min_jobs=MIN_JOBS)),
    "shuffled": lambda rows: against_best_baseline(shuffled(rows)),
    f"{SHORT_HISTORY_JOBS} jobs per tool": lambda rows: against_best_baseline(with_short_histories(rows)),
    "no input sizes": lambda rows: against_best_baseline(without_inputs(rows)),
}
LIVE_SITES = {
    "no overlap": on_a_live_site,
    f"{OVERLAPPING_JOBS} jobs overlap": lambda rows: on_a_live_site(rows, overlap=OVERLAPPING_JOBS),
    "too small, no learning": lambda rows: without_learning(configured_too_small(rows)),
    "too small, peaks": lambda rows: on_a_live_site(configured_too_small(rows)),
    "too small, no peaks": lambda rows: on_a_live_site(configured_too_small(rows), records_peaks=False),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", metavar="TRACES", type=Path, help="a folder of traces, named *.csv")
    folder = parser.parse_args().folder
    traces = {path.stem: list(read_trace(path)) for path in sorted(folder.glob("*.csv"))}
    if not traces:
        parser.error(f"{folder} holds no *.csv")
    for title, conditions in (("the best baseline", REPLAYS), ("the configured memory, limits enforced", LIVE_SITES)):
        print(f"Waste relative to {title} (first attempts that fail)")
        print_table(("", *traces), [(name, *map(run, traces.values())) for name, run in conditions.items()])
        print()
    print_table(
        ("made-up peak", "relative to the best baseline"),
        [(name, against_best_baseline(made_up_trace(peak_gb))) for name, peak_gb in MADE_UP_PEAKS_GB.items()],
    )


if __name__ == "__main__":
    main()
