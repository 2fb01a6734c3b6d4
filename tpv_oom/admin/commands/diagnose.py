"""Say why a failed job died: memory, gpu_memory, walltime or other. Galaxy's retries use the same diagnosis.

example:
  $ echo 'Error: cannot allocate vector of size 7.5 Gb' | tpv-oom diagnose -
  cause:    memory
  evidence: Error: cannot allocate vector of size 7.5 Gb
  needed:   at least 7.5 GiB

The exit status is 0 for any diagnosis, and 2 if none could be made.
"""

import argparse
import sys

from tpv_oom.admin.commands.output import print_json, warn
from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.diagnosis.facts import AttemptFacts
from tpv_oom.plugin.diagnosis.judge import judge
from tpv_oom.plugin.diagnosis.signs import MemoryPattern, compile_site_pattern, load_signs
from tpv_oom.plugin.diagnosis.text import read_ends


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="the job's output, of any size; - for standard input")
    parser.add_argument("--exit-code", type=int, metavar="N", help="the job's exit code; negative for a signal")
    parser.add_argument("--json", action="store_true", help="print cause, evidence and needed_gb as JSON")
    parser.add_argument(
        "--signs", action="append", default=[], metavar="FILE", help="add a YAML table of signs; may be repeated"
    )
    parser.add_argument(
        "--memory-regex",
        action="append",
        default=[],
        metavar="RE",
        help="a tool's own out-of-memory message; may be repeated",
    )


def run(args: argparse.Namespace) -> int:
    signs = load_signs(args.signs)
    patterns = _usable_patterns(args.memory_regex)
    output = read_ends(sys.stdin.buffer if args.file == "-" else args.file)
    diagnosis = judge(AttemptFacts(exit_code=args.exit_code, tool_streams=(output,)), signs, patterns)
    if args.json:
        print_json({"cause": diagnosis.cause.value, "evidence": diagnosis.evidence, "needed_gb": diagnosis.needed_gb})
        return 0
    print(f"cause:    {diagnosis.cause.value}")
    print(f"evidence: {diagnosis.evidence}")
    if diagnosis.needed_gb is not None and diagnosis.needed_gb >= 0.01:
        print(f"needed:   at least {round(diagnosis.needed_gb, 2):g} GiB")
    return 0


def _usable_patterns(patterns: list[str]) -> list[MemoryPattern]:
    """Return the patterns that compile. As in a rule, a bad pattern is reported and disables only itself."""
    usable = []
    for pattern in patterns:
        try:
            usable.append(compile_site_pattern(pattern))
        except InputError as error:
            warn(f"{error} Going on without it.")
    return usable
