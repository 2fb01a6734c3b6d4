"""Score the learner on a trace of finished jobs, beside the site's own requests and three known methods.

A trace is a CSV file with the columns workflow, tool, input_bytes, peak_bytes, runtime_s and requested_bytes: one job
per row, oldest first. It may also have submitted_at, inputs, parameters, input_count, cores and need_bytes, which
takes the place of the peak. Each policy sizes a job knowing only the jobs that had ended by its submitted_at, or else
all the rows above it. Waste is memory allocated but not used; a failed attempt is charged in full for the job's whole
run time, and the next has twice the memory.

example:
  $ tpv-oom export --database postgresql:///galaxy > trace.csv
  $ tpv-oom replay trace.csv --decisions decisions.csv

The exit status is 0 whichever policy wins, and 2 if the trace could not be scored.
"""

import argparse
import os

from tpv_oom.admin.commands.output import counted, print_json, print_table, warn
from tpv_oom.admin.reports.scoring import LEARNER, SITE, Replay
from tpv_oom.admin.reports.trace import read_trace
from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.core.settings import Settings, parse_settings
from tpv_oom.plugin.learning.learner import Learner

_DESCRIPTIONS = {
    SITE: "the site's own requests",
    "percentile": "running 95th percentile",
    "maximum": "running maximum plus 10%",
    "regression": "line on input size, plus an offset",
    LEARNER: "tpv-oom, with lowering on",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", metavar="TRACE.csv", help="the jobs, oldest first")
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    parser.add_argument(
        "--decisions", metavar="FILE", help="write the learner's requests as CSV: row (from 0), first_request_bytes"
    )
    parser.add_argument(
        "--failure-rate",
        "--learn-failure-rate",
        metavar="SHARE",
        default=Settings().learn_failure_rate,
        help="the share of first attempts that may fail, as the setting learn_failure_rate (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> int:
    try:
        settings = parse_settings({"learn_failure_rate": args.failure_rate})
    except InputError as error:
        raise InputError(str(error).replace("learn_failure_rate", "--failure-rate", 1)) from None
    if args.decisions and os.path.exists(args.decisions) and os.path.samefile(args.trace, args.decisions):
        raise InputError(f"{args.decisions}: --decisions would overwrite the trace. Name another file.")
    replay = Replay(Learner(settings.learn_failure_rate))
    requests, incomplete_jobs = [], 0
    for job in read_trace(args.trace):
        requests.append(replay.add(job, job.used_bytes or 0))
        incomplete_jobs += None in (job.used_bytes, job.runtime_s, job.configured_bytes)
    if not requests:
        raise InputError(f"{args.trace}: there are no jobs below the header. Add one row per finished job.")
    if args.decisions is not None:  # Only now, so that a refused trace leaves no half of a file.
        with open(args.decisions, "w", encoding="ascii") as file:
            file.write("row,first_request_bytes\n")
            file.writelines(f"{row},{request}\n" for row, request in enumerate(requests))
    if incomplete_jobs:
        warn(
            f"{args.trace}: peak_bytes, runtime_s or requested_bytes is empty in {incomplete_jobs:,} "
            f"of {replay.scores[SITE].jobs:,} rows. It is scored as 0; delete those rows for a fair comparison."
        )
    if not args.json:
        _print_scores(replay)
        return 0
    figures = ("wasted_gb_hours", "first_attempt_failures", "first_attempt_failure_rate")
    policies = {policy: {name: getattr(score, name) for name in figures} for policy, score in replay.scores.items()}
    summary = {"best_baseline": replay.best_baseline, "waste_ratio": replay.waste_ratio}
    print_json({"jobs": len(requests), "incomplete_jobs": incomplete_jobs, "policies": policies, **summary})
    return 0


def _print_scores(replay: Replay) -> None:
    rows = [
        (policy, f"{score.wasted_gb_hours:.1f}", f"{score.first_attempt_failure_rate:.1%}", _DESCRIPTIONS[policy])
        for policy, score in replay.scores.items()
    ]
    print_table(("policy", "GB-hours wasted", "fail first", ""), rows, right=(1, 2))
    if (ratio := replay.waste_ratio) is not None:
        jobs, best = counted(replay.scores[SITE].jobs, "job"), replay.best_baseline
        print(f"\nOn {jobs}, the learner wastes {ratio:.2f} times as much as the best baseline ({best}).")
