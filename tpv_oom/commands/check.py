"""Find mistakes in resubmit rules before users' jobs do.

example:
  $ tpv-oom check job_conf.yml
  tpv.yml:9: error: A condition has no name `memory_limit_reach`, so the rule is skipped. [unknown-name]
      fix: Did you mean memory_limit_reached?

  1 error, 0 warnings

A rule that cannot do what it says is an error; a risk is a warning.
The exit status is 0 if there is no error, 1 if there is one, and 2 if the files could not be checked.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

from tpv_oom.commands.output import counted, print_any_text, print_json, printable, quiet_galaxy
from tpv_oom.config_files.entries import Entry, did_you_mean
from tpv_oom.config_files.reader import ConfigFile, read_config_file
from tpv_oom.core.errors import InputError
from tpv_oom.handler.host.fit import incompatibilities, runner_incompatibilities, untested_galaxy
from tpv_oom.preflight.findings import CODES, ERROR, Finding, error, warning

if TYPE_CHECKING:
    from tpv_oom.preflight.configs.job_config import JobConfig

_UPGRADE = "Install a Galaxy and a TPV that this tpv-oom supports, or upgrade tpv-oom."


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
    with quiet_galaxy():
        findings, has_job_config = _findings(files)
    findings = [each for each in findings if each.code not in ignored]
    errors = sum(each.severity == ERROR for each in findings)
    warnings = len(findings) - errors
    if args.json:
        summary = {"errors": errors, "warnings": warnings, "job_config_checked": has_job_config}
        print_json({"findings": [asdict(each) for each in findings], **summary})
    else:
        print_any_text()
        for each in findings:
            print(printable(f"{each.place}: {each.severity}: {each.message} [{each.code}]"))
            print(printable(f"    fix: {each.fix}"), end="\n\n" if each is findings[-1] else "\n")
        print(f"{counted(errors, 'error')}, {counted(warnings, 'warning')}")
        if not has_job_config and all(each.code != "not-active" for each in findings):
            print("Give the job config to check the rest of the set-up too.")
    return 1 if errors else 0


def _findings(files: list[ConfigFile]) -> tuple[list[Finding], bool]:
    """Return the findings, and whether a job config was checked. No rule can be read by a TPV that we do not fit."""
    findings, has_job_config = [], False
    if not (problems := incompatibilities()):
        from tpv_oom.preflight.checks.review import review
        from tpv_oom.preflight.configs.dispatchers import read_setup

        setup = read_setup(files)
        findings, has_job_config = review(setup), setup.job_config is not None
        findings += _runners_left_to_galaxy(setup.job_config) if setup.job_config else ()
    place = Entry(files[0].top.file)
    for problem in problems:
        message = f"tpv-oom would not be active, and no job would grow: {problem}."
        findings.append(error("not-active", place, message, _UPGRADE))
    if untested := untested_galaxy():
        findings.append(warning("untested-galaxy", place, untested, "Try your rules on a test server first."))
    return findings, has_job_config


def _runners_left_to_galaxy(job_config: JobConfig) -> Iterator[Finding]:
    reasons = runner_incompatibilities(job_config.runner_loads.values())
    for name, load in job_config.runner_loads.items():
        if load in reasons:
            message = f"The runner {name} would be left to Galaxy, and its jobs would not grow: {reasons[load]}."
            yield warning("runner", job_config.written["runners"][name], message, _UPGRADE)
