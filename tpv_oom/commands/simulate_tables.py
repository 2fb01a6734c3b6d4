"""What `simulate` prints for people: one ladder, or a whole site's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tpv_oom.commands.output import counted, print_table, printable
from tpv_oom.core.causes import Cause
from tpv_oom.core.sizes import format_gb, format_number
from tpv_oom.preflight.simulation.results import FLAGS, Ladder, SimulatedAttempt

_RESULTS = {cause.value: cause.outcome.removeprefix("ran ") for cause in Cause}


def print_ladder(ladder: Ladder) -> None:
    steps = ladder.attempts
    numbers = {
        "attempt": [str(step.attempt) for step in steps],
        "memory": [_size(step) for step in steps],
        "cores": [_shown(step.cores) for step in steps],
    }
    if any(step.gpus for step in steps):
        numbers["gpus"] = [_shown(step.gpus) for step in steps]
    if any(step.time_factor != 1 for step in steps):
        numbers["time"] = [_shown(step.time_factor, "x") for step in steps]
    if any(step.delay_seconds for step in steps):
        numbers["delay"] = [_shown(step.delay_seconds, " s") for step in steps]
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


def print_site(ladders: Sequence[Ladder]) -> None:
    """Print a line for each tool, then the tools that could not be mapped, and what each flag means."""
    mapped = [ladder for ladder in ladders if ladder.attempts]
    print_table(("memory", "last request", "ends", "flags", "tool"), map(_row, mapped))
    if faulty := [ladder for ladder in ladders if ladder.errors or not ladder.attempts]:
        print()
    for ladder in faulty:
        print(printable(f"{ladder.tool}: {' '.join(ladder.errors) or ladder.reason}"))
    print(f"\n{len(mapped):,} of {counted(len(ladders), 'tool')} mapped.")
    examples = {each.code: each for ladder in reversed(ladders) for each in ladder.findings}
    meanings = {**FLAGS, **{code: f"{each.place}: {each.message} Fix: {each.fix}" for code, each in examples.items()}}
    for flag, count in Counter(flag for ladder in ladders for flag in _flags(ladder)).most_common():
        print(printable(f"{flag}, {counted(count, 'tool')}: {meanings[flag]}"))


def _row(ladder: Ladder) -> tuple[str, ...]:
    sizes = " ".join(format_gb(step.mem).removesuffix(" GB") if step.mem else "-" for step in ladder.attempts)
    request = ladder.attempts[-1].request or "none"
    return f"{sizes} GB", request, ladder.stop or ladder.outcome, ",".join(_flags(ladder)) or "-", ladder.tool


def _flags(ladder: Ladder) -> list[str]:
    return list(dict.fromkeys((*ladder.flags, *(each.code for each in ladder.findings))))


def _size(step: SimulatedAttempt) -> str:
    return "-" if not step.mem else format_gb(step.mem) if step.request else f"({format_gb(step.mem)})"


def _shown(number: float | None, unit: str = "") -> str:
    return "-" if number is None else format_number(number) + unit
