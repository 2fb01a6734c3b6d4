"""What one handler process shares among its jobs, and its status file. Nothing grows with the jobs that have ended."""

import logging
import os
import re
import threading
import time
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, TypeVar

from tpv_oom.plugin.core.breaker import Breaker
from tpv_oom.plugin.core.record import Record
from tpv_oom.plugin.core.settings import Settings
from tpv_oom.plugin.diagnosis.signs import load_signs
from tpv_oom.plugin.handler.db_outages import Database, retry_on_db_error
from tpv_oom.plugin.history.advisor import Advisor
from tpv_oom.plugin.history.handler_status import (
    HandlerStatus,
    Hold,
    Mode,
    OpenBreaker,
)

log = logging.getLogger(__name__)

_CHECKS_PER_SECOND = 10
_LONGEST_RECHECK_SECONDS = 300
_Result = TypeVar("_Result")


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
        return retry_on_db_error(step, self.database, self.stopping.wait)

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
