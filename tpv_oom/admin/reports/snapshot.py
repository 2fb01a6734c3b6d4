"""Read what tpv-oom is doing now from the database, the stop file and the handlers' files."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlalchemy import Engine, Row, func, select

from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.core.record import Attempt, Plan, Record, read_record
from tpv_oom.plugin.history.handler_status import HandlerStatus, read_status, status_folder
from tpv_oom.plugin.history.reader import job, read_params, read_rows

STOPPED = "stopped"
"""The mode of a handler that no longer writes its file."""

# Only a record with a failure has this key. It spares us the parameters of all the jobs on their first attempt.
_MARK = b"cause"
_IN_FLIGHT = ("new", "queued", "running", "finishing")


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
