"""Show what tpv-oom is doing now: each handler's mode, the retries, open breakers and the stop switch.

It reads Galaxy's database, the stop file, and the file that each handler keeps beside that. It changes nothing.

example:
  $ tpv-oom status --galaxy-config config/galaxy.yml
  $ tpv-oom status --database postgresql:///galaxy --stop-file /srv/galaxy/var/tpv_oom.stop --prometheus

The exit status is 0 whatever it shows, and 2 if the database could not be read.
"""

from __future__ import annotations

import argparse
import os
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from tpv_oom.commands.database_options import add_source_options, galaxy_config_file, open_database
from tpv_oom.commands.output import print_any_text, print_json, print_table, printable, warn
from tpv_oom.commands.status_metrics import influx_lines, prometheus_lines
from tpv_oom.core.errors import InputError
from tpv_oom.core.sizes import format_gb
from tpv_oom.history.galaxy_config import GalaxyConfig
from tpv_oom.history.handler_status import status_folder
from tpv_oom.history.snapshot import STOPPED, HandlerMode, RunningRetry, Snapshot, WaitingRetry, take_snapshot

_MODES = {
    "active": "active",
    "observing": "only observing",
    "staying_out": "STAYING OUT",
    STOPPED: "NOT RUNNING",
    "unknown": "unknown: restart it on this version of tpv-oom",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_options(parser)
    parser.add_argument("--stop-file", metavar="PATH", help="the handlers' stop file, if galaxy.yml does not tell it")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--prometheus", action="store_true", help="print Prometheus' text format")
    form.add_argument("--influx", action="store_true", help="print Influx's line protocol")


def run(args: argparse.Namespace) -> int:
    as_metrics = prometheus_lines if args.prometheus else influx_lines if args.influx else None
    print_any_text("utf-8" if as_metrics else None)
    cannot_see: list[str] = []
    with open_database(args) as engine:
        snapshot = take_snapshot(engine, _stop_file(args, cannot_see), time.time())
    snapshot.cannot_see += cannot_see
    if args.json:
        print_json(asdict(snapshot))
    elif as_metrics:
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
        return _configured_stop_file(galaxy_config_file(args))
    except (InputError, OSError) as error:
        cannot_see.append(
            f"The stop switch and the handlers' modes, breakers and holds are unknown. {error} Give --stop-file PATH."
        )
        return None


def _configured_stop_file(config_file: Path | None) -> Path:
    if config_file is None:
        raise InputError("They are not in the database, and no --galaxy-config says where they are.")
    paths = GalaxyConfig(config_file).stop_files()
    in_use = [path for path in paths if os.path.exists(status_folder(path)) or os.path.exists(path)]
    likely = in_use or [path for path in paths if os.path.isdir(path.parent)] or paths[:1]
    if len({path.resolve() for path in likely}) > 1:
        raise InputError(f"The stop file could be {' or '.join(map(str, likely))}.")
    return likely[0]


def _print_text(snapshot: Snapshot) -> None:
    switch = {None: "unknown", False: "off", True: "ON, so nothing is retried"}[snapshot.stop_switch]
    print(printable(f"Stop switch: {switch}" + (f" ({snapshot.stop_file})" if snapshot.stop_file else "")))
    if snapshot.modes:
        _print_section(
            "Handlers",
            ("handler", "last seen (UTC)", "mode"),
            [(each.handler, each.seen_at and _utc(each.seen_at), _mode(each)) for each in snapshot.modes],
        )
    else:
        print("\nHandlers: unknown")
    _print_section(
        "Waiting retries",
        ("job", "attempt", "memory", "due (UTC)", "held by", "handler", "tool"),
        [
            (each.job, each.attempt, _size(each), _utc(each.due_at), each.held_by, each.handler, each.tool)
            for each in snapshot.waiting
        ],
    )
    _print_section(
        "Running retries",
        ("job", "attempt", "memory", "state", "destination", "handler", "tool"),
        [
            (each.job, each.attempt, _size(each), each.state, each.destination, each.handler, each.tool)
            for each in snapshot.running
        ],
    )
    if snapshot.breakers is None:
        print("\nOpen breakers: unknown")
    else:
        _print_section(
            "Open breakers",
            ("user", "until (UTC)", "handler", "tool"),
            [
                (each.user_id or "anonymous", _utc(each.open_until), each.handler, each.tool)
                for each in snapshot.breakers
            ],
        )
    if snapshot.cannot_see:
        print("", *map(printable, snapshot.cannot_see), sep="\n")


def _print_section(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(f"\n{title}: {len(rows):,}")
    if rows:
        print_table(header, [["-" if cell is None else cell for cell in row] for row in rows])


def _mode(handler: HandlerMode) -> str:
    return _MODES[handler.mode] + (f": {handler.reason}" if handler.reason else "")


def _size(retry: WaitingRetry | RunningRetry) -> str:
    return format_gb(retry.mem_gb) if retry.mem_gb and retry.is_requested else "unknown"


def _utc(unix_time: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(unix_time))
