"""Find mistakes in resubmit rules before users' jobs do.

example:
  $ tpv-oom check job_conf.yml
  tpv.yml:9: error: A condition has no name `memory_limit_reach`, so the rule is skipped. [unknown-name]
      fix: Did you mean memory_limit_reached?

  1 error, 0 warnings

It simulates the ladders, so it runs the Python in your TPV files.
A rule that cannot do what it says is an error; a risk is a warning.
The exit status is 0 if there is no error, 1 if there is one, and 2 if the files could not be checked.
"""

from __future__ import annotations

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

from tpv_oom.admin.commands.output import counted, print_json, printable, progress_bar, quiet_galaxy
from tpv_oom.admin.simulation.scenario import SiteCheck
from tpv_oom.plugin.checks.findings import CODES, ERROR, Finding, error, warning
from tpv_oom.plugin.config_files import Entry, read_config_file
from tpv_oom.plugin.core.errors import InputError, did_you_mean
from tpv_oom.plugin.galaxy_patches.compatibility import incompatibilities, runner_incompatibilities, untested_galaxy

if TYPE_CHECKING:
    from tpv_oom.plugin.checks.job_config import JobConfig

_UPGRADE = "Install a Galaxy and a TPV that this tpv-oom supports, or upgrade tpv-oom."
_MOST_NAMES = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="TPV files in load order, or a job config or galaxy.yml to follow"
    )
    parser.add_argument(
        "--ignore", action="append", default=[], metavar="CODE", help="leave out findings of this code; may be repeated"
    )
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def run(args: argparse.Namespace) -> int:
    ignored = ",".join(args.ignore).replace(",", " ").split()
    for code in (each for each in ignored if each not in CODES):
        raise InputError(f"--ignore: no finding has the code {code}.", did_you_mean(code, CODES))
    files = [read_config_file(source) for source in args.files]
    terminal, result, job_config = sys.stderr, SiteCheck([]), None
    with quiet_galaxy():
        if not (problems := incompatibilities()):  # An incompatible TPV cannot read the rules for us.
            from tpv_oom.admin.simulation.offline_site import read_setup
            from tpv_oom.admin.simulation.whole_site import check_site

            setup = read_setup(files)
            is_hidden = args.json and not terminal.isatty()
            result = check_site(setup, lambda cases: progress_bar(terminal, iterable=cases, disable=is_hidden))
            job_config = setup.job_config
        result.findings += _about_the_installation(Entry(files[0].top.file), problems, job_config)
    findings = result.findings = [each for each in result.findings if each.code not in ignored]
    errors = sum(each.severity == ERROR for each in findings)
    warnings = len(findings) - errors
    if args.json:
        print_json({**asdict(result), "errors": errors, "warnings": warnings, "job_config_checked": bool(job_config)})
        return 1 if errors else 0
    for each in findings:
        print(printable(f"{each.place}: {each.severity}: {each.message} [{each.code}]"))
        print(printable(f"    fix: {each.fix}"), end="\n\n" if each is findings[-1] else "\n")
    print(f"{counted(errors, 'error')}, {counted(warnings, 'warning')}")
    if skipped := result.not_simulated:
        print(f"\n{len(skipped):,} of {counted(len(skipped) + result.simulated, 'ladder')} could not be simulated:")
        print_by_reason((each["name"], each["reason"]) for each in skipped)
    if not job_config and not problems:
        print("Give the job config to check the rest of the set-up too.")
    return 1 if errors else 0


def print_by_reason(names_and_reasons: Iterable[tuple[str, str]]) -> None:
    """Print each reason once, with the names that it holds for. Of very many, only the first are printed."""
    by_reason: dict[str, list[str]] = defaultdict(list)
    for name, reason in names_and_reasons:
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        more = [f"and {len(names) - _MOST_NAMES:,} more, which --json names"] if names[_MOST_NAMES:] else []
        print(f"  {printable(reason)}", *map(printable, (*names[:_MOST_NAMES], *more)), sep="\n      ")


def _about_the_installation(place: Entry, problems: Iterable[str], job_config: JobConfig | None) -> Iterator[Finding]:
    for problem in problems:
        yield error("not-active", place, f"tpv-oom would not be active, and no job would grow: {problem}.", _UPGRADE)
    if untested := untested_galaxy():
        yield warning("untested-galaxy", place, untested, "Try your rules on a test server first.")
    if not job_config:
        return
    reasons = runner_incompatibilities(job_config.runner_loads.values())
    for name, load in job_config.runner_loads.items():
        if load in reasons:
            message = f"The runner {name} would be left to Galaxy, and its jobs would not grow: {reasons[load]}."
            yield warning("runner", job_config.written["runners"][name], message, _UPGRADE)
