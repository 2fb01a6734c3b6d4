"""Show what tpv-oom is doing now: each handler's mode, the retries, open breakers and the stop switch.

It reads Galaxy's database, the stop file, and the file that each handler keeps beside that. It changes nothing.

example:
  $ tpv-oom status --galaxy-config config/galaxy.yml
  $ tpv-oom status --database postgresql:///galaxy --stop-file /srv/galaxy/var/tpv_oom.stop --prometheus

The exit status is 0 whatever it shows, and 2 if the database could not be read.
"""

import argparse
import os
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from sqlalchemy import Engine, Row, func, select

from tpv_oom.admin.commands.database_options import GalaxyConfig, add_source_options, galaxy_config_file, open_database
from tpv_oom.admin.commands.output import print_any_text, print_json, print_table, printable, utc, warn
from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.core.record import Attempt, Plan, Record, read_record
from tpv_oom.plugin.core.sizes import format_gb
from tpv_oom.plugin.history.handler_status import HandlerStatus, read_status, status_folder
from tpv_oom.plugin.history.reader import job, read_params, read_rows

STOPPED = "stopped"
"""The mode of a handler that no longer writes its file."""

# Only a record with a failure has this key. It spares us the parameters of all the jobs on their first attempt.
_MARK = b"cause"
_IN_FLIGHT = ("new", "queued", "running", "finishing")
_MODES = {
    "active": "active",
    "observing": "only observing",
    "staying_out": "STAYING OUT",
    STOPPED: "NOT RUNNING",
    "unknown": "unknown: restart it on this version of tpv-oom",
}
_HELP = {
    "tpv_oom_handlers": "1 for each handler, with its mode.",
    "tpv_oom_retries": "All retries that wait or run.",
    "tpv_oom_waiting_retries": "Retries that wait, by what holds them.",
    "tpv_oom_running_retries": "Retries that a runner has.",
    "tpv_oom_overdue_seconds": "The longest that a retry has been due.",
    "tpv_oom_breakers": "All open breakers.",
    "tpv_oom_open_breakers": "Open breakers, by tool.",
    "tpv_oom_stop_switch": "1 while the stop file exists.",
    "tpv_oom_blind_spots": "Things that this command could not see.",
}
_PROMETHEUS_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_INFLUX_ESCAPES = str.maketrans({",": r"\,", "=": r"\=", " ": r"\ "})
# Influx has no escape for a backslash in a tag, and in these places its parsers take it for one.
_AMBIGUOUS_BACKSLASH = re.compile(r"\\(?=[\\,= ]|\Z)")

_Labels = Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Retry:
    job: int
    tool: str
    user_id: int | None
    handler: str | None
    attempt: int
    mem_gb: float | None
    is_requested: bool
    """False if `mem_gb` is only TPV's `mem`, which no request is known to pass on."""


@dataclass(frozen=True, slots=True)
class WaitingRetry(Retry):
    due_at: float
    held_by: str


@dataclass(frozen=True, slots=True)
class RunningRetry(Retry):
    destination: str | None
    state: str


@dataclass(frozen=True, slots=True)
class HandlerBreaker:
    tool: str
    user_id: int | None
    handler: str
    open_until: float


@dataclass(frozen=True, slots=True)
class HandlerMode:
    handler: str
    mode: str
    reason: str | None
    seen_at: float | None


@dataclass
class Snapshot:
    """`status --json` prints these fields as they are. All times in them are Unix times."""

    time: float
    waiting: list[WaitingRetry] = field(default_factory=list)
    running: list[RunningRetry] = field(default_factory=list)
    breakers: list[HandlerBreaker] | None = None
    """None if no handler's file could be read."""
    stop_switch: bool | None = None
    """None if it cannot be seen."""
    stop_file: str | None = None
    handlers: list[str] = field(default_factory=list)
    """Those whose files were read."""
    modes: list[HandlerMode] = field(default_factory=list)
    cannot_see: list[str] = field(default_factory=list)


def take_snapshot(engine: Engine, stop_file: Path | None, now: float) -> Snapshot:
    snapshot = Snapshot(now)
    retries = _retries(engine, snapshot.cannot_see)
    handlers, statuses = {row.handler for row, _ in retries if row.handler}, {}
    if stop_file:
        snapshot.stop_file, snapshot.stop_switch = str(stop_file), _stop_switch(stop_file, snapshot.cannot_see)
        statuses = _statuses(status_folder(stop_file), handlers, snapshot.cannot_see)
    snapshot.handlers = list(statuses)
    for handler, status in statuses.items():
        mode, reason = (STOPPED, None) if status.has_stopped(now) else (status.mode, status.reason)
        snapshot.modes.append(HandlerMode(handler, mode, reason, status.written_at))
    stopped = {each.handler for each in snapshot.modes if each.mode == STOPPED}
    if statuses:
        snapshot.breakers = [
            HandlerBreaker(breaker.tool, breaker.user_id, handler, breaker.open_until)
            for handler, status in statuses.items()
            for breaker in status.breakers
            if breaker.open_until > now and handler not in stopped
        ]
    for row, record in retries:
        which = row.id, row.tool_id or "", row.user_id, row.handler, len(record.failures) + 1
        # A retry that was mapped, but that a restart kept from its runner, is new again.
        if record.is_waiting or row.state == "new":
            plan = record.plan or Plan()
            held_by = "delay" if now < plan.not_before else _hold(row, snapshot.stop_switch, statuses, stopped)
            failed = record.failures[-1].given
            is_requested = bool(plan.expected_gb or (failed.requested_gb and failed.requested_gb == failed.base_gb))
            snapshot.waiting.append(WaitingRetry(*which, _planned_gb(plan), is_requested, plan.not_before, held_by))
        else:
            given = record.current or Attempt()
            snapshot.running.append(
                RunningRetry(*which, given.mem_gb, bool(given.requested_gb), given.destination, row.state)
            )
    return snapshot


def _retries(engine: Engine, cannot_see: list[str]) -> list[tuple[Row[Any], Record]]:
    """Return the retries that wait or run, oldest first, from one query."""
    params = job.c.destination_params
    place = func.instr(params, _MARK) if engine.name == "sqlite" else func.pg_catalog.position(params, _MARK)
    query = select(job.c.id, job.c.tool_id, job.c.user_id, job.c.state, job.c.handler, params)
    retries, damaged = [], []
    # With ORDER BY, a planner may walk the whole table by id.
    for row in sorted(read_rows(engine, query.where(job.c.state.in_(_IN_FLIGHT), place > 0))):
        try:
            if (record := read_record(read_params(row.destination_params))) and record.failures and not record.ending:
                retries.append((row, record))
        except InputError as error:
            damaged.append(f"Job {row.id}: {error}")
    if damaged:
        cannot_see.append(f"Jobs whose records cannot be read are left out ({len(damaged):,}). {damaged[0]}")
    return retries


def _stop_switch(stop_file: Path, cannot_see: list[str]) -> bool | None:
    try:
        stop_file.stat()
    except OSError as error:
        # Without its folder, this may not be the disk that the handlers see.
        if isinstance(error, FileNotFoundError) and stop_file.parent.is_dir():
            return False
        cannot_see.append(f"The stop switch is unknown. {stop_file.parent}: {error.strerror}.")
        return None
    return True


def _statuses(folder: Path, handlers: set[str], cannot_see: list[str]) -> dict[str, HandlerStatus]:
    try:
        paths, reason = sorted(path for path in folder.iterdir() if path.suffix == ".json"), "It is empty"
    except OSError as error:
        paths, reason = [], str(error.strerror)
    if not paths:
        unknown = "The handlers' modes, breakers and holds are unknown."
        cannot_see.append(f"{unknown} {folder}: {reason}. Each handler writes a file there when it starts.")
    statuses = {}
    for path in paths:
        try:
            status = read_status(path)
            statuses[status.handler] = status
        except InputError as error:
            cannot_see.append(f"One handler's mode, breakers and holds are unknown. {error}")
    if paths and (missing := handlers - statuses.keys()):
        names = ", ".join(sorted(missing))
        cannot_see.append(f"The breakers and holds of {names} are unknown: no file in {folder} tells them.")
    return statuses


def _hold(row: Row[Any], stop_switch: bool | None, statuses: Mapping[str, HandlerStatus], stopped: set[str]) -> str:
    """Return what holds a retry that is due. Only its own handler knows: another's file may be out of date."""
    if stop_switch:
        return "stop_switch"
    if row.handler in stopped:
        return "handler"
    status = statuses.get(row.handler)
    if status and row.id in status.holds:
        return status.holds[row.id]
    return "nothing" if status and stop_switch is not None else "unknown"


def _planned_gb(plan: Plan) -> float | None:
    """Return what the trial mapping gave or, if there was none, the size that the rule asks for."""
    if plan.expected_gb:
        return plan.expected_gb
    if plan.mem_gb and plan.max_mem and not plan.max_mem.is_percentage:
        return min(plan.mem_gb, plan.max_mem.amount)
    return plan.mem_gb


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_options(parser)
    parser.add_argument("--stop-file", metavar="PATH", help="the handlers' stop file, if galaxy.yml does not tell it")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--prometheus", action="store_true", help="print Prometheus' text format")
    form.add_argument("--influx", action="store_true", help="print Influx's line protocol")


def run(args: argparse.Namespace) -> int:
    as_metrics = _prometheus_lines if args.prometheus else _influx_lines if args.influx else None
    cannot_see: list[str] = []
    with open_database(args) as engine:
        snapshot = take_snapshot(engine, _stop_file(args, cannot_see), time.time())
    snapshot.cannot_see += cannot_see
    if args.json:
        print_json(asdict(snapshot))
    elif as_metrics:
        print_any_text("utf-8")
        print(*as_metrics(snapshot), sep="\n")
        for message in snapshot.cannot_see:
            warn(message)
    else:
        _print_text(snapshot)
    return 0


def _stop_file(args: argparse.Namespace, cannot_see: list[str]) -> Path | None:
    if args.stop_file:
        if "://" in args.stop_file or os.path.isdir(args.stop_file):
            raise InputError("--stop-file: this is not a file's path. Write one such as /srv/galaxy/var/tpv_oom.stop.")
        return Path(args.stop_file)
    try:
        if config_file := galaxy_config_file(args):
            return GalaxyConfig(config_file).stop_file()
        reason = "They are not in the database, and no --galaxy-config says where they are."
    except (InputError, OSError) as error:
        reason = str(error)
    unknown = "The stop switch and the handlers' modes, breakers and holds are unknown."
    cannot_see.append(f"{unknown} {reason} Give --stop-file PATH.")
    return None


def _print_text(snapshot: Snapshot) -> None:
    switch = {None: "unknown", False: "off", True: "ON, so nothing is retried"}[snapshot.stop_switch]
    print(printable(f"Stop switch: {switch}" + (f" ({snapshot.stop_file})" if snapshot.stop_file else "")))
    handlers = [
        (each.handler, utc(each.seen_at), _MODES[each.mode] + (f": {each.reason}" if each.reason else ""))
        for each in snapshot.modes
    ]
    _print_section("Handlers", ("handler", "last seen (UTC)", "mode"), handlers or None)
    waiting = [_retry_row(each, utc(each.due_at), each.held_by) for each in snapshot.waiting]
    _print_section("Waiting retries", ("job", "attempt", "memory", "due (UTC)", "held by", "handler", "tool"), waiting)
    running = [_retry_row(each, each.state, each.destination) for each in snapshot.running]
    _print_section("Running retries", ("job", "attempt", "memory", "state", "destination", "handler", "tool"), running)
    breakers = [
        (each.user_id or "anonymous", utc(each.open_until), each.handler, each.tool) for each in snapshot.breakers or ()
    ]
    header = ("user", "until (UTC)", "handler", "tool")
    _print_section("Open breakers", header, None if snapshot.breakers is None else breakers)
    if snapshot.cannot_see:
        print("", *map(printable, snapshot.cannot_see), sep="\n")


def _print_section(title: str, header: Sequence[str], rows: Sequence[Sequence[object]] | None) -> None:
    print(f"\n{title}: {'unknown' if rows is None else f'{len(rows):,}'}")
    if rows:
        print_table(header, [["-" if cell is None else cell for cell in row] for row in rows])


def _retry_row(retry: Retry, *details: str | None) -> tuple[object, ...]:
    size = format_gb(retry.mem_gb) if retry.mem_gb and retry.is_requested else "unknown"
    return retry.job, retry.attempt, size, *details, retry.handler, retry.tool


def _prometheus_lines(snapshot: Snapshot) -> Iterator[str]:
    for gauge, series in _series(snapshot, _prometheus_labels).items():
        yield from (f"# HELP {gauge} {_HELP[gauge]}", f"# TYPE {gauge} gauge")
        yield from (f"{gauge}{labels} {value}" for labels, value in series.items())


def _influx_lines(snapshot: Snapshot) -> Iterator[str]:
    """Yield lines without a time, which the collector adds."""
    for gauge, series in _series(snapshot, _influx_tags).items():
        yield from (f"{gauge}{tags} value={value}i" for tags, value in series.items())


def _prometheus_labels(labels: _Labels) -> str:
    pairs = ",".join(f'{name}="{text.translate(_PROMETHEUS_ESCAPES)}"' for name, text in labels.items())
    return f"{{{pairs}}}" if pairs else ""


def _influx_tags(labels: _Labels) -> str:
    texts = {name: _AMBIGUOUS_BACKSLASH.sub("/", printable(text)) for name, text in labels.items() if text}
    return "".join(f",{name}={text.translate(_INFLUX_ESCAPES)}" for name, text in texts.items())


def _series(snapshot: Snapshot, write: Callable[[_Labels], str]) -> dict[str, Counter[str]]:
    """Return each gauge's values by their written labels. Samples that are written alike add up."""
    series: dict[str, Counter[str]] = {gauge: Counter() for gauge in _HELP}
    for gauge, labels, value in _samples(snapshot):
        series[gauge][write(labels)] += value
    return series


def _samples(now: Snapshot) -> Iterator[tuple[str, _Labels, int]]:
    """Yield each gauge's labels and value. What cannot be seen has no sample."""
    yield from (("tpv_oom_handlers", {"handler": each.handler, "mode": each.mode}, 1) for each in now.modes)
    yield "tpv_oom_retries", {"state": "waiting"}, len(now.waiting)
    yield "tpv_oom_retries", {"state": "running"}, len(now.running)
    yield from (("tpv_oom_waiting_retries", {"held_by": each.held_by, "tool": each.tool}, 1) for each in now.waiting)
    for each in now.running:
        yield "tpv_oom_running_retries", {"destination": each.destination or "", "tool": each.tool}, 1
    yield "tpv_oom_overdue_seconds", {}, int(max([0, *(now.time - each.due_at for each in now.waiting)]))
    if now.breakers is not None:
        yield "tpv_oom_breakers", {}, len(now.breakers)
        yield from (("tpv_oom_open_breakers", {"tool": each.tool}, 1) for each in now.breakers)
    if now.stop_switch is not None:
        yield "tpv_oom_stop_switch", {}, int(now.stop_switch)
    yield "tpv_oom_blind_spots", {}, len(now.cannot_see)
