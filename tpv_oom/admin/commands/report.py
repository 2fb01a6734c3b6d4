"""Count, per tool, the jobs that ran out of memory, were rescued or were lost, and the memory that went unused.

It reads Galaxy's database, PostgreSQL or SQLite, and changes nothing. A tool's versions count as one tool.
Failures that tpv-oom did not record are diagnosed from what Galaxy stored, so it also works before the install.

example:
  $ tpv-oom report --database postgresql:///galaxy --since 30d --plot losses.png
  $ tpv-oom report --database postgresql:///galaxy --since 30d --job-config job_conf.yml
  $ tpv-oom report --galaxy-config config/galaxy.yml --since 7d --jobs lost --csv > lost.csv
  $ tpv-oom report --galaxy-config config/galaxy.yml --job 4711

The exit status is 0 whatever the report says, and 2 if it could not be made.
"""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from tpv_oom.admin.commands import database_options, report_jobs, report_plot, report_tools
from tpv_oom.admin.commands.output import counted, print_any_text, print_json, printable, quiet_galaxy, warn
from tpv_oom.admin.reports.post_mortem import PostMortem
from tpv_oom.admin.reports.tally import KINDS, Tally, kinds_of
from tpv_oom.admin.simulation.scenario import Scenario
from tpv_oom.plugin.config_files.config_file import read_config_file
from tpv_oom.plugin.core.causes import Cause
from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.core.record import FailedAttempt
from tpv_oom.plugin.core.sizes import BYTES_PER_GB, exceeds
from tpv_oom.plugin.history.reader import read_jobs
from tpv_oom.plugin.history.stored_job import StoredJob

# All that is known of a job's need is that it was more than the job had.
_JUST_OVER = 1.001


def add_arguments(parser: argparse.ArgumentParser) -> None:
    database_options.add_database_options(parser)
    what = parser.add_mutually_exclusive_group()
    what.add_argument(
        "--job", metavar="ID", help="show each attempt of one job, by its number or the id that users see"
    )
    what.add_argument("--jobs", choices=KINDS, help="list the jobs behind a count, oldest first")
    what.add_argument("--plot", metavar="FILE", help="draw what the tools lose and waste, as .png, .svg or .pdf")
    parser.add_argument(
        "--job-config",
        action="append",
        metavar="FILE",
        help="count the unrecorded failures that these rules would have retried; needs Galaxy; repeat for TPV files",
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--csv", action="store_true", help="print CSV that is safe in a spreadsheet")


def run(args: argparse.Namespace) -> int:
    print_any_text("utf-8" if args.csv else None)
    if args.job is not None:
        _report_on_job(args)
    elif args.jobs:
        jobs = (job for job, kinds in _classified_jobs(args) if kinds[args.jobs])
        report_jobs.print_list(jobs, is_json=args.json, is_csv=args.csv)
    else:
        _report_on_tools(args)
    return 0


def _report_on_tools(args: argparse.Namespace) -> None:
    if args.plot is not None:
        report_plot.check_before_reading(args.plot)
    tally = Tally()
    for job, kinds in _classified_jobs(args):
        tally.add(job, kinds)
    if args.plot is not None:
        report_plot.draw(tally, args.plot)
    if args.json:
        print_json(report_tools.as_json(tally))
    elif args.csv:
        report_tools.print_csv(tally)
    else:
        report_tools.print_text(tally, has_rules=bool(args.job_config))


def _classified_jobs(args: argparse.Namespace) -> Iterator[tuple[StoredJob, dict[str, bool]]]:
    with database_options.open_database(args) as engine:
        rules = _SimulatedRules(args.job_config) if args.job_config else None
        post_mortem = PostMortem(engine)
        for page in database_options.selected_pages(engine, args):
            for job in post_mortem.examine(page):
                yield job, kinds_of(job, rules_would_retry=rules is not None and rules.would_retry(job))
    if rules:
        rules.warn_of_faults()
    if post_mortem.lacked_state_history:
        warn("some failed jobs have no run time among their metrics. To time them, grant SELECT on job_state_history.")


def _report_on_job(args: argparse.Namespace) -> None:
    if others := [name for name in ("since", "tool", "csv", "job_config") if getattr(args, name)]:
        raise InputError(f"--job shows one job, so --{others[0].replace('_', '-')} does not apply. Leave it out.")
    with database_options.open_database(args) as engine:
        number = _job_number(args)
        jobs = PostMortem(engine).examine(read_jobs(engine, [number]))
    if not jobs:
        raise InputError(f"--job: this database has no job {number}. Check the number and the database.")
    if args.json:
        print_json(report_jobs.as_json(jobs[0]))
    else:
        print(*(printable(line).rstrip() for line in report_jobs.story(jobs[0])), sep="\n")


def _job_number(args: argparse.Namespace) -> int:
    """Return the number that `--job` names. An id has 16 characters or more, even if all are digits."""
    text = args.job.strip()
    if re.fullmatch(r"[0-9]{1,15}", text):
        return int(text)
    if not re.fullmatch(r"([0-9a-fA-F]{16}){1,2}", text):
        raise InputError("--job: this is not a job's number or id. Write one such as 4711 or f2db41e1fa331b3e.")
    if not (config_file := database_options.galaxy_config_file(args)):
        raise InputError("--job: this is not a job's number, and decoding an id takes --galaxy-config FILE. Add that.")
    return database_options.GalaxyConfig(config_file).decode_id(text)


class _SimulatedRules:
    """Asks a site's rules whether they would have retried a failed job. Of `report`, only this needs Galaxy."""

    def __init__(self, sources: Sequence[str]) -> None:
        """Load the files as `simulate` does. Raises InputError if they cannot be used."""
        files = [read_config_file(source) for source in sources]
        with quiet_galaxy():
            from tpv_oom.admin.simulation.ladder import Simulator
            from tpv_oom.admin.simulation.offline_site import read_setup

            self._simulator = Simulator(read_setup(files))
            self._simulator.load_all()
        self._try = lru_cache(maxsize=10_000)(self._simulate)
        self._undecided = 0
        self._first_fault = ""

    def would_retry(self, job: StoredJob) -> bool:
        """Return whether the rules retry a job that met a limit: for memory, with more than the job had."""
        failure = job.unrecorded
        if not failure or not failure.is_retriable or failure.attempt.cause is Cause.OTHER:
            return False
        is_retried, fault = self._try(job.tool_id, job.input_bytes, failure.attempt)
        if fault and not is_retried:
            self._undecided += 1
            self._first_fault = self._first_fault or f"Job {job.id}: {fault}"
        return is_retried

    def warn_of_faults(self) -> None:
        if self._undecided:
            jobs = counted(self._undecided, "job")
            warn(f"'would retry' leaves out {jobs} for which `tpv-oom simulate` meets a fault. {self._first_fault}")

    def _simulate(self, tool_id: str, input_bytes: int | None, failed: FailedAttempt) -> tuple[bool, str | None]:
        too_small_gb = failed.given.mem_gb if failed.cause is Cause.MEMORY else None
        scenario = Scenario(
            tool_id,
            failures=(failed.cause.value,),
            need_gb=too_small_gb and too_small_gb * _JUST_OVER,
            # The job may have had more than the rules give it here. Its ladder would have started from that.
            reported_gb=too_small_gb,
            seconds=failed.seconds,
            exit_code=failed.exit_code,
            input_gb=None if input_bytes is None else input_bytes / BYTES_PER_GB,
            # Nearly all jobs have a user, and many sites' rules read one or refuse a job without.
            user_email="user@example.org",
        )
        try:
            with quiet_galaxy():
                ladder = self._simulator.climb(scenario)
        except InputError as error:
            return False, str(error)
        is_retried = any(not step.mem or exceeds(step.mem, too_small_gb or 0) for step in ladder.attempts[1:])
        return is_retried, next(iter(ladder.errors), None)
