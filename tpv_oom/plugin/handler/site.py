"""What one handler process shares among its jobs: its settings, the retries that wait, and its database's outages."""

import logging
import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, TypeVar

from sqlalchemy import Engine, exc, text
from sqlalchemy.orm import scoped_session

from tpv_oom.plugin.core.breaker import Breaker
from tpv_oom.plugin.core.record import Record
from tpv_oom.plugin.core.settings import Settings
from tpv_oom.plugin.diagnosis.signs import load_signs
from tpv_oom.plugin.history.advisor import Advisor
from tpv_oom.plugin.history.handler_status import HandlerStatus, Hold, Mode, OpenBreaker

log = logging.getLogger(__name__)

# A step that fails this often, while the database takes other writes, will not mend. The pauses add up to a minute.
_MOST_TRIES = 17
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 5
_PASSING = (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.PendingRollbackError, exc.TimeoutError)

_Result = TypeVar("_Result")
_CHECKS_PER_SECOND = 10
_LONGEST_RECHECK_SECONDS = 300


class WriteRefused(Exception):
    """The database did not take one of our own transactions, for whatever reason."""


class GaveUp(Exception):
    """A step could not be finished. The message is fit for a user."""


class Database:
    def __init__(self, engine: Engine, session: scoped_session[Any]) -> None:
        self._engine, self._session = engine, session

    def rollback(self) -> None:
        """Drop this thread's transaction. Never raises."""
        with suppress(exc.SQLAlchemyError):
            self._session.rollback()

    def takes_writes(self) -> bool:
        """Try a write that changes no row. A standby that is yet to be promoted answers reads."""
        with suppress(exc.SQLAlchemyError), self._engine.begin() as connection:
            connection.execute(text("UPDATE job SET state = state WHERE id = -1"))
            return True
        return False


def is_transient_db_error(error: BaseException | None) -> bool:
    """Tell whether an error comes from a trouble of the database that may pass. Galaxy and TPV wrap such errors."""
    while error is not None and not isinstance(error, GaveUp):
        if isinstance(error, (WriteRefused, *_PASSING)) or getattr(error, "connection_invalidated", False):
            return True
        error = error.__cause__ or error.__context__
    return False


class WaitingRetries:
    """The retries that wait, and what holds them. It needs no lock, as each change is one operation on a dict."""

    def __init__(self) -> None:
        self._parked_until: dict[int, float] = {}
        self._holds: dict[int, tuple[Hold, float]] = {}

    def park_until(self, job_id: int, unix_time: float) -> None:
        self._parked_until[job_id] = unix_time

    def park_briefly(self, job_id: int, now: float) -> None:
        """Park a job whose wait has no known end. The more jobs wait, the less often each is checked."""
        self.park_until(job_id, now + min(len(self._parked_until) / _CHECKS_PER_SECOND, _LONGEST_RECHECK_SECONDS))

    def parked(self, now: float) -> list[int]:
        self._unpark_due(now)
        return list(self._parked_until)

    def note_hold(self, job_id: int, hold: Hold | None, now: float) -> None:
        if hold:
            self._holds[job_id] = hold, now
        else:
            self._holds.pop(job_id, None)

    def holds(self, now: float) -> dict[int, Hold]:
        """Return what holds each retry. A job that Galaxy no longer offers, such as a cancelled one, drops out."""
        self._unpark_due(now)
        for job_id, (_, noted_at) in list(self._holds.items()):
            if now - noted_at > 2 * _LONGEST_RECHECK_SECONDS:
                self._holds.pop(job_id, None)
        return {job_id: hold for job_id, (hold, _) in list(self._holds.items())}

    def _unpark_due(self, now: float) -> None:
        for job_id, until in list(self._parked_until.items()):
            if until <= now:
                self._parked_until.pop(job_id, None)


class Site:
    def __init__(self, settings: Settings, stop_file: str, database: Database, statsd: Callable[[], Any]) -> None:
        self.settings = settings
        self.stop_file = stop_file
        self.database = database
        self.signs = load_signs(settings.signs_files)
        self.breaker = Breaker(settings.breaker_jobs, settings.breaker_seconds)
        self.waiting = WaitingRetries()
        self.advisor: Advisor | None = None
        self.stopping = threading.Event()
        self.report_once = lru_cache(maxsize=1000)(partial(log.error, "tpv-oom: %s"))
        self._statsd = statsd

    def now(self) -> float:
        return time.time()

    def retry_on_db_error(self, step: Callable[[], _Result]) -> _Result:
        """Run `step` until the database lets it finish.

        The thread waits for as long as the database takes no writes, as it could serve no other job then either.
        """
        tries, pause_seconds = 0, _FIRST_PAUSE_SECONDS
        while tries < _MOST_TRIES:
            try:
                return step()
            except Exception as error:
                if not is_transient_db_error(error):
                    raise
                if pause_seconds == _FIRST_PAUSE_SECONDS:
                    reason = str(error).partition("\n")[0]
                    log.warning("tpv-oom repeats a step that the database interrupted: %s", reason)
            while True:
                self.database.rollback()
                if self.stopping.wait(pause_seconds):
                    raise GaveUp("Galaxy shut down while its database was away.")
                pause_seconds = min(2 * pause_seconds, _LONGEST_PAUSE_SECONDS)
                if self.database.takes_writes():
                    break
            tries += 1
        raise GaveUp("Galaxy's database kept refusing a change to this job. Please tell your administrator.")

    def retries_are_stopped(self) -> bool:
        return os.path.exists(self.stop_file)

    def count(self, event: str, tool_id: str, record: Record | None = None) -> None:
        """Send a counter, tagged with the tool and with the record's last attempt, last cause and ending."""
        tags = {"tool": tool_id}
        if record and record.failures:
            tags.update(cause=record.failures[-1].cause.value, destination=record.attempts[-1].destination or "")
        if record and record.ending:
            tags.update(reason=record.ending.stop.value)
        # Galaxy writes tags into the packet as they are, and statsd has no way to quote.
        tags = {key: re.sub(r"[^\w./+-]", "_", value, flags=re.ASCII) for key, value in tags.items() if value}
        try:
            if client := self._statsd():
                client.incr(f"tpv_oom.{event}", tags=tags)
        except Exception as error:
            self.report_once(f"statsd did not take a counter: {error!r}")

    def status(self, server_name: str) -> HandlerStatus:
        mode: Mode = "observing" if self.settings.observe_only else "active"
        breakers = tuple(
            OpenBreaker(tool=key.tool_id, user_id=key.user_id, open_until=until)
            for key, until in self.breaker.open_until(self.now()).items()
        )
        return HandlerStatus(handler=server_name, mode=mode, breakers=breakers, holds=self.waiting.holds(self.now()))
