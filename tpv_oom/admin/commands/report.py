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

import argparse
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields
from functools import lru_cache

from tpv_oom.admin.commands import database_options, report_jobs, report_plot
from tpv_oom.admin.commands.output import counted, print_json, print_table, printable, quiet_galaxy, warn
from tpv_oom.admin.reports.post_mortem import examine
from tpv_oom.admin.reports.scoring import LEARNER, RAISED_ONLY, SITE, Replay
from tpv_oom.admin.reports.tally import GREEN_AFTER_KILL, KINDS, LOST, WOULD_RETRY, Counts, Sized, Tally, kinds_of
from tpv_oom.admin.simulation.scenario import Scenario
from tpv_oom.plugin.config_files import read_config_file
from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.core.record import Cause, FailedAttempt
from tpv_oom.plugin.core.sizes import BYTES_PER_GB, exceeds
from tpv_oom.plugin.history.reader import read_jobs
from tpv_oom.plugin.history.stored_job import StoredJob

# All that is known of a job's need is that it was more than the job had.
_JUST_OVER = 1.001
_FAILURES = ("jobs", "memory_failures", "other_failures", "rescued", "lost_at_ceiling", "lost_below_ceiling")
_FIRST_TABLE = (*_FAILURES, "would_retry", "green_after_kill", "failed_gb_hours")
_LOSSES = ("jobs_lost", "lost_to_tool_limit", "users_hit", "memory_gb_hours", "reruns_by_hand")
_WASTE = ("given_gb_hours", "needed_gb_hours", "unused_gb_hours", "unmeasured_gb_hours")
# Any other column is headed by its name, in words and without the unit.
_HEADINGS = {
    "lost_below_ceiling": "lost below",
    "lost_to_tool_limit": "at tool's own limit",
    "failed_gb_hours": "failed GB-hours",
    "memory_gb_hours": "GB-hours burnt",
    "unmeasured_gb_hours": "not measured",
}
_ONLY_IF_ANY = ("other_failures", "lost_below_ceiling", "would_retry", "green_after_kill", "lost_to_tool_limit")
_POLICY_KEYS = {SITE: "configured", RAISED_ONLY: "raised_only", LEARNER: "learned"}
_POLICY_HEADINGS = {SITE: "as configured", RAISED_ONLY: "learn", LEARNER: "learn and learn_lower"}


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
        print_json(_as_json(tally))
    elif args.csv:
        rows = ([tool, *_figures(counts).values()] for tool, counts in tally.tools())
        report_jobs.print_csv(["tool", *(each.name for each in fields(Counts))], rows)
    else:
        _print_text(tally, has_rules=bool(args.job_config))


def _classified_jobs(args: argparse.Namespace) -> Iterator[tuple[StoredJob, dict[str, bool]]]:
    with database_options.open_database(args) as engine:
        rules = _SimulatedRules(args.job_config) if args.job_config else None
        for page in database_options.selected_pages(engine, args):
            for job in examine(engine, page):
                yield job, kinds_of(job, rules_would_retry=rules is not None and rules.would_retry(job))
    if rules:
        rules.warn_of_faults()


def _report_on_job(args: argparse.Namespace) -> None:
    if others := [name for name in ("since", "tool", "csv", "job_config") if getattr(args, name)]:
        raise InputError(f"--job shows one job, so --{others[0].replace('_', '-')} does not apply. Leave it out.")
    with database_options.open_database(args) as engine:
        number = _job_number(args)
        jobs = examine(engine, read_jobs(engine, [number]))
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


def _as_json(tally: Tally) -> dict[str, object]:
    replay = tally.savings.replay
    estimate = {key: _estimate(replay, policy) for policy, key in _POLICY_KEYS.items()}
    return {
        "tools": [{"tool": tool, **_figures(counts)} for tool, counts in tally.tools()],
        "total": _figures(tally.total()),
        "damaged_records": tally.damaged_records,
        "learning": {
            "saved": _figures(tally.savings.sized),
            "would_save": {"scored_jobs": replay.scores[SITE].jobs, **estimate},
        },
    }


def _print_text(tally: Tally, has_rules: bool) -> None:
    total = tally.total()
    if not total.jobs:
        print("There are no jobs to report on.")
        return
    tools = tally.tools()
    _print_counts(_FIRST_TABLE, tools, total)
    if total.jobs_lost:
        print("\nLost for lack of memory:")
        losing = sorted((each for each in tools if each[1].memory_failures), key=lambda each: -each[1].jobs_lost)
        _print_counts(_LOSSES, losing, total)
    if notes := list(_notes(total, has_rules)):
        print("", *notes, sep="\n")
    _print_savings(tally.savings.sized)
    _print_waste(tally, total)
    _print_estimate(tally.savings.replay)


def _print_waste(tally: Tally, total: Counts) -> None:
    if total.given_gb_hours is None:
        print("\nThe memory given and needed is unknown: no successful job has a size and a run time.")
        return
    print("\nMemory of the attempts that succeeded, in GB-hours:")
    _print_counts(_WASTE, tally.tools_by_waste(), total)
    if total.jobs_with_peak_only:
        jobs = counted(total.jobs_with_peak_only, "job")
        print(f"For {jobs} with no recorded need, the peak stands in. It counts the page cache, so more may be unused.")


def _print_counts(columns: Sequence[str], tools: Sequence[tuple[str, Counts]], total: Counts) -> None:
    names = [name for name in columns if name not in _ONLY_IF_ANY or getattr(total, name)]
    headings = [_HEADINGS.get(name, name.removesuffix("_gb_hours").replace("_", " ")) for name in names]
    rows = [
        [*(_cell(counts.shown(name)) for name in names), tool or "(no tool)"]
        for tool, counts in [*tools, ("(all tools)", total)]
    ]
    print_table([*headings, "tool"], rows, right=range(len(names)))


def _notes(total: Counts, has_rules: bool) -> Iterator[str]:
    if green := total.green_after_kill:
        yield f"{counted(green, 'job')} lost a process for lack of memory and still ended green."
        yield "The output may be incomplete. Without observe_only, such a job is retried or failed."
    if jobs := total.lost_to_tool_limit:
        yield f"{counted(jobs, 'job')} hit a limit in the tool itself, such as a fixed Java heap. Raise that limit."
    if failures := total.unrecorded_memory_failures:
        yield f"{counted(failures, 'memory failure')} had no record of ours, and showed in what Galaxy stored."
    if total.would_retry or has_rules:
        yield f"With tpv-oom active, {counted(total.would_retry, 'job')} would have been retried."
    if total.unrecorded_memory_failures and not has_rules:
        yield "To see how many of the unrecorded failures your rules would retry, add --job-config FILE."
    gpu, time = total.gpu_memory_failures, total.walltime_failures
    if gpu or time:
        yield f"Of the other failures, {gpu:,} ran out of GPU memory and {time:,} out of time."
    if attempts := total.failures_of_unknown_size:
        yield f"The GB-hours leave out {counted(attempts, 'attempt')} of unknown size or run time."
    if jobs := total.jobs_without_request:
        yield f"For {counted(jobs, 'job')}, no request for memory can be read."
        yield "The GB-hours take TPV's mem instead, which those jobs may not have been given."
    for kind, jobs in {LOST: total.jobs_lost, WOULD_RETRY: total.would_retry, GREEN_AFTER_KILL: green}.items():
        if jobs:
            yield f"To list the {counted(jobs, kind + ' job')}, use the same options with: tpv-oom report --jobs {kind}"


def _print_savings(sized: Sized) -> None:
    if sized.raised or sized.lowered:
        effect = f"{'saved' if sized.saved_gb_hours >= 0 else 'cost'} {abs(sized.saved_gb_hours):,.1f} GB-hours"
        print(f"\nLearning raised {counted(sized.raised, 'job')} and lowered {sized.lowered:,}.")
        print(f"It avoided {counted(sized.failures_avoided, 'failure')} and caused {sized.failures_caused:,}.")
        print(f"It {effect} on the {counted(sized.scored_jobs, 'job')} that can be scored.")


def _print_estimate(replay: Replay) -> None:
    if not (jobs := replay.scores[SITE].jobs):
        print("\nWhat learning would save is unknown: no job has a size, a run time, and a measurement or a rescue.")
        return
    print(f"\nWhat learning would save on the {counted(jobs, 'job')} whose need is known:")
    rows = []
    for policy, heading in _POLICY_HEADINGS.items():
        wasted, saved, failures = _estimate(replay, policy).values()
        rows.append((heading, _cell(wasted), _cell(saved), f"{failures / jobs:.1%}"))
    print_table(("", "GB-hours wasted", "saved", "fail first"), rows, right=(1, 2, 3))


def _estimate(replay: Replay, policy: str) -> dict[str, float]:
    score = replay.scores[policy]
    return {
        "wasted_gb_hours": round(score.wasted_gb_hours, 6),
        "saved_gb_hours": round(replay.scores[SITE].wasted_gb_hours - score.wasted_gb_hours, 6),
        "first_attempt_failures": score.first_attempt_failures,
    }


def _figures(counts: Counts | Sized) -> dict[str, float | None]:
    return {name: value and round(value, 6) for name, value in asdict(counts).items()}


def _cell(value: float | None) -> str:
    if value is None:
        return "unknown"
    return f"{value:,.1f}" if isinstance(value, float) else f"{value:,}"
