"""Print the ladder that a tool's job would climb, with no server. Galaxy's retries run the same code.

example:
  $ tpv-oom simulate --tool bwa_mem --need 18 job_conf.yml
  attempt  memory  cores  request      destination  result
        1    5 GB      1  --mem=5120   small        out of memory
        2   10 GB      1  --mem=10240  small        out of memory
        3   20 GB      1  --mem=20480  large        ok

  ok: Attempt 3 succeeds.
  tool: bwa_mem
  matched: default, at tpv.yml:4

--all tries every tool that the configs name, and lists those that need attention.
With neither --need nor --causes, every attempt runs out of memory.
The exit status is 0 however the ladder ends, 1 if it met a fault in the rules, and 2 if it could not run.
"""

import argparse
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from tpv_oom.admin.commands.check import print_by_reason
from tpv_oom.admin.commands.output import counted, print_json, print_table, printable, progress_bar, quiet_galaxy
from tpv_oom.admin.simulation.scenario import FAILURES, FLAGS, Ladder, Scenario, SimulatedAttempt
from tpv_oom.plugin.config_files import read_config_file
from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.core.record import Cause
from tpv_oom.plugin.core.sizes import as_number, format_gb, format_number, int_if_whole, parse_ceiling
from tpv_oom.plugin.galaxy_patches.compatibility import incompatibilities

_RESULTS = {cause.value: cause.outcome.removeprefix("ran ") for cause in Cause}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="TPV files in load order, or a job config or galaxy.yml")
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("--tool", metavar="ID", help="the tool's id; its short or versionless name will do")
    which.add_argument("--all", action="store_true", help="try every tool that the configs name")
    add("--need", metavar="GB", help="an attempt with less than this runs out of memory; 18 or 500MB")
    add("--causes", default="", metavar="LIST", help=f"how the first attempts fail, from: {','.join(FAILURES)}")
    add("--reported", metavar="GB", help="the size that each memory failure's message says it asked for")
    add("--seconds", default="0", metavar="N", help="how long each attempt runs")
    add("--exit-code", type=int, metavar="N", help="the exit code of each failure; unknown if left out")
    add("--user", metavar="EMAIL", help="the job's user; anonymous if left out")
    add("--role", action="append", default=[], metavar="NAME", help="a role of the user; may be repeated")
    add("--history-tag", action="append", default=[], metavar="NAME", help="a tag of the history; may be repeated")
    add("--input-size", metavar="GB", help="the size of the job's input")
    add("--param", action="append", default=[], metavar="NAME=VALUE", help="a tool parameter, as in mode|kind=fast")
    add("--tool-type", default="default", metavar="TYPE", help="such as interactive or manage_data")
    add("--environment", metavar="ID", help="where the job starts, if not where the job config sends it")
    add("--json", action="store_true", help="print the ladder as JSON, with each attempt's params and env")


def run(args: argparse.Namespace) -> int:
    scenario = _scenario(args)
    files = [read_config_file(source) for source in args.files]
    terminal = sys.stderr
    with quiet_galaxy():
        if problems := incompatibilities():
            raise InputError(f"tpv-oom cannot work in this environment: {problems[0]}.")
        from tpv_oom.admin.simulation.ladder import Simulator
        from tpv_oom.admin.simulation.offline_site import read_setup
        from tpv_oom.admin.simulation.whole_site import named_tools, simulate_all, simulate_one

        site = Simulator(read_setup(files))
        if args.all:
            tools = named_tools(site)
            ladders = list(progress_bar(terminal, iterable=simulate_all(site, scenario, tools), total=len(tools)))
        else:
            ladders = [simulate_one(site, scenario)]
    if args.json:
        entries = list(map(asdict, ladders))
        result = {"tools": entries} if args.all else entries[0]
        print_json(result, default=str)  # YAML has dates, and JSON has none.
    elif args.all:
        _print_site(ladders)
    else:
        _print_ladder(ladders[0])
    return 1 if any(ladder.errors for ladder in ladders) else 0


def _scenario(args: argparse.Namespace) -> Scenario:
    failures = tuple(args.causes.replace(",", " ").split())
    if unknown := [failure for failure in failures if failure not in FAILURES]:
        raise InputError(f"--causes: {unknown[0]!r} is not a cause. Choose from {', '.join(FAILURES)}.")
    if (seconds := as_number(args.seconds)) is None or seconds < 0:
        raise InputError(f"--seconds: {args.seconds!r} is not a duration. Write seconds, such as 3600.")
    if not args.all and not args.tool.strip():
        raise InputError("--tool: it is empty. Give the tool's id.")
    return Scenario(
        tool_id=(args.tool or "").strip(),
        need_gb=_gb("--need", args.need),
        failures=failures,
        reported_gb=_gb("--reported", args.reported),
        seconds=seconds,
        exit_code=args.exit_code,
        tool_type=args.tool_type,
        tool_params=_tool_params(args.param),
        user_email=args.user,
        roles=tuple(args.role),
        history_tags=tuple(args.history_tag),
        input_gb=_gb("--input-size", args.input_size),
        environment=args.environment,
    )


def _gb(option: str, text: str | None) -> float | None:
    if text is None or as_number(text) == 0:
        return None if text is None else 0
    with suppress(InputError):
        if not (size := parse_ceiling(text)).is_percentage:
            return int_if_whole(size.amount)
    raise InputError(f"{option}: {text!r} is not a size. Write GB as in 18, or a size as in 500MB.")


def _tool_params(pairs: list[str]) -> dict[str, Any]:
    params: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not name or not equals:
            raise InputError(f"--param: {pair!r} has no name or no value. Write NAME=VALUE.")
        *groups, last = name.split("|")
        holder = params
        for group in groups:
            if not isinstance(holder := holder.setdefault(group, {}), dict):
                raise InputError(f"--param: {group} has both a value and parts. Give one or the other.")
        try:
            holder[last] = json.loads(text)
        except ValueError:
            holder[last] = text
    return params


def _print_ladder(ladder: Ladder) -> None:
    steps = ladder.attempts
    numbers = {
        "attempt": [str(step.attempt) for step in steps],
        "memory": [_size(step) for step in steps],
        "cores": [_shown(step.cores) for step in steps],
        "gpus": [_shown(step.gpus) for step in steps if any(each.gpus for each in steps)],
        "time": [_shown(step.time_factor, "x") for step in steps if steps[-1].time_factor != 1],
        "delay": [_shown(step.delay_seconds, " s") for step in steps if any(each.delay_seconds for each in steps)],
    }
    numbers = {name: column for name, column in numbers.items() if column}
    words = {
        "request": [step.request or "none" for step in steps],
        "destination": [str(step.destination) for step in steps],
        "result": [_RESULTS.get(step.result, step.result) for step in steps],
    }
    if steps:
        print_table([*numbers, *words], zip(*numbers.values(), *words.values(), strict=True), range(len(numbers)))
        print()
    print(printable(f"{ladder.outcome}: {ladder.reason}"))
    for error in ladder.errors:
        if error not in ladder.reason:
            print(printable(f"error: {error}"))
    print(printable(f"tool: {ladder.tool}"))
    for entry in ladder.matched:
        print(printable("matched: {id}, at {file}:{line}".format(**entry)))
    if any(step.mem and not step.request for step in steps):
        print("note: A size in brackets is only TPV's mem: no request for it can be read, so nothing may enforce it.")
    for note in ladder.notes:
        print(printable(f"note: {note}"))


def _print_site(ladders: Sequence[Ladder]) -> None:
    """Print the tools that need attention, by their cause, and count the rest."""
    groups: dict[str, list[Ladder]] = defaultdict(list)
    for ladder in (each for each in ladders if each.errors or not each.attempts):
        cause = "Fit nowhere" if "fits-nowhere" in ladder.flags else "Meet a fault or a refusal"
        groups[f"Need {ladder.needs}" if ladder.needs else cause].append(ladder)
    for title, group in sorted(groups.items()):
        print(f"{title} ({counted(len(group), 'tool')}):")
        reasons = ((each.tool, " ".join(each.errors) or each.reason) for each in group)
        print_by_reason((tool, reason.removeprefix("No destinations are available. ")) for tool, reason in reasons)
        print()
    rest = len(ladders) - sum(map(len, groups.values()))
    print(f"{rest:,} of {counted(len(ladders), 'tool')} can be mapped. --json shows every ladder, and --tool one.")
    examples = {each.code: each for ladder in reversed(ladders) for each in ladder.findings}
    meanings = {**FLAGS, **{code: f"{each.place}: {each.message} Fix: {each.fix}" for code, each in examples.items()}}
    flags = (flag for ladder in ladders for flag in {*ladder.flags, *(each.code for each in ladder.findings)})
    for flag, count in sorted(Counter(filter(meanings.get, flags)).items()):
        print(printable(f"{flag}, {counted(count, 'tool')}: {meanings[flag]}"))


def _size(step: SimulatedAttempt) -> str:
    return "-" if not step.mem else format_gb(step.mem) if step.request else f"({format_gb(step.mem)})"


def _shown(number: float | None, unit: str = "") -> str:
    return "-" if number is None else format_number(number) + unit
