"""Count, per tool, the jobs that ran out of memory, were rescued or were lost, and what learning saves.

It reads Galaxy's database, PostgreSQL or SQLite, and changes nothing. A tool's versions count as one tool.

example:
  $ tpv-oom report --database postgresql:///galaxy --since 30d --plot losses.png
  $ tpv-oom report --galaxy-config config/galaxy.yml --job 4711

The exit status is 0 whatever the report says, and 2 if it could not be made.
"""

from __future__ import annotations

import argparse
import re

from tpv_oom.commands import report_job, report_plot, report_tools
from tpv_oom.commands.database_options import add_database_options, open_database, selected_jobs
from tpv_oom.commands.output import print_json
from tpv_oom.commands.wording import print_any_text
from tpv_oom.core.errors import InputError
from tpv_oom.history.reader import read_jobs
from tpv_oom.history.tally import Tally


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_database_options(parser)
    parser.add_argument("--job", metavar="ID", help="tell the story of one job, by its number in Galaxy's log")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--csv", action="store_true", help="print the tools as CSV that is safe in a spreadsheet")
    parser.add_argument("--plot", metavar="FILE", help="draw the tools that lose most, as .png, .svg or .pdf")


def run(args: argparse.Namespace) -> int:
    print_any_text("utf-8" if args.csv else None)
    if args.job is None:
        _report_on_tools(args)
    else:
        _report_on_job(args)
    return 0


def _report_on_tools(args: argparse.Namespace) -> None:
    if args.plot is not None:
        report_plot.check_before_reading(args.plot)
    tally = Tally()
    for job in selected_jobs(args):
        tally.add(job)
    if args.plot is not None:
        report_plot.draw(tally.tools(), args.plot)
    if args.json:
        print_json(report_tools.as_json(tally))
    elif args.csv:
        report_tools.print_csv(tally)
    else:
        report_tools.print_text(tally)


def _report_on_job(args: argparse.Namespace) -> None:
    if others := [f"--{name}" for name in ("since", "tool", "csv", "plot") if getattr(args, name)]:
        raise InputError(f"--job tells of one job, so {others[0]} does not apply. Leave it out.")
    if not re.fullmatch(r"[0-9]{1,15}", args.job):
        raise InputError(
            "--job: this is not a job's number. Take it from Galaxy's log, or have Galaxy decode an API id "
            "at /api/configuration/decode/ID."
        )
    with open_database(args) as engine:
        jobs = read_jobs(engine, [int(args.job)])
    if not jobs:
        raise InputError(f"--job: this database has no job {args.job}. Check the number and the database.")
    if args.json:
        print_json(report_job.as_json(jobs[0]))
    else:
        report_job.print_story(jobs[0])
