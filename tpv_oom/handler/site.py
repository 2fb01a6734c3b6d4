"""What one handler process shares among its jobs. Nothing here grows with the number of jobs that have ended."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

from tpv_oom.core.advice import Advisor
from tpv_oom.core.breaker import Breaker
from tpv_oom.core.record import Record
from tpv_oom.core.settings import Settings
from tpv_oom.diagnosis import load_signs
from tpv_oom.handler.outages import Database, patiently
from tpv_oom.handler.waiting import WaitingRetries

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")
Counter = Callable[[str, dict[str, str]], None]


class Site:
    def __init__(self, settings: Settings, stop_file: str, database: Database, counter: Counter) -> None:
        self.settings = settings
        self.stop_file = stop_file
        self.database = database
        self.signs = load_signs(settings.signs_files)
        self.breaker = Breaker(settings.breaker_jobs, settings.breaker_seconds)
        self.waiting = WaitingRetries()
        self.advisor: Advisor | None = None
        self.stopping = threading.Event()
        self.report_once = lru_cache(maxsize=1000)(self._report)
        self._counter = counter

    def now(self) -> float:
        return time.time()

    def patiently(self, step: Callable[[], _Result]) -> _Result:
        return patiently(step, self.database, self.stopping.wait)

    def retries_are_stopped(self) -> bool:
        return os.path.exists(self.stop_file)

    def count(self, event: str, tool_id: str, record: Record | None = None) -> None:
        """Send a counter, tagged with the tool and with the record's last attempt, last cause and ending."""
        tags = {"tool": tool_id}
        if record and record.failures:
            tags.update(cause=record.failures[-1].cause.value, destination=record.attempts[-1].destination or "")
        if record and record.ending:
            tags.update(reason=record.ending.stop.value)
        try:
            self._counter(f"tpv_oom.{event}", tags)
        except Exception as error:
            self.report_once(f"statsd did not take a counter: {error!r}")

    @staticmethod
    def _report(problem: str) -> None:
        log.error("tpv-oom: %s", problem)
