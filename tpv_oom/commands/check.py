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
from dataclasses import asdict

from tpv_oom.commands.output import print_json, printable
from tpv_oom.commands.wording import counted, print_any_text
from tpv_oom.preflight.checks.findings import ERROR
from tpv_oom.preflight.configs.files import read_config_file
from tpv_oom.preflight.configs.quiet import quiet_galaxy


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="TPV files in load order, or a job config or galaxy.yml to follow"
    )
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def run(args: argparse.Namespace) -> int:
    files = [read_config_file(source) for source in args.files]
    with quiet_galaxy():
        from tpv_oom.preflight.checks.review import review
        from tpv_oom.preflight.configs.dispatchers import read_setup

        setup = read_setup(files)
        findings = review(setup)
    errors = sum(each.severity == ERROR for each in findings)
    warnings = len(findings) - errors
    has_job_config = setup.job_config is not None
    if args.json:
        summary = {"errors": errors, "warnings": warnings, "job_config_checked": has_job_config}
        print_json({"findings": [asdict(each) for each in findings], **summary})
    else:
        print_any_text()
        for each in findings:
            print(printable(f"{each.place}: {each.severity}: {each.message} [{each.code}]"))
            print(printable(f"    fix: {each.fix}"), end="\n\n" if each is findings[-1] else "\n")
        print(f"{counted(errors, 'error')}, {counted(warnings, 'warning')}")
        if not has_job_config:
            print("Give the job config to check the rest of the set-up too.")
    return 1 if errors else 0
