"""What one handler process shares among its jobs. Nothing here grows with the number of jobs seen."""

from __future__ import annotations

import logging
import os
from functools import lru_cache
from typing import Any

from tpv_oom.core.breaker import Breaker
from tpv_oom.core.record import Ending, Stop
from tpv_oom.core.settings import Settings
from tpv_oom.diagnosis import load_signs
from tpv_oom.handler.parking import Parking
from tpv_oom.mapping.advice import Advisor

log = logging.getLogger(__name__)

BREAKER_IS_OPEN = Ending(
    Stop.BREAKER, "Retries are paused for your jobs with this tool, because its recent retries all failed."
)


class Site:
    def __init__(self, app: Any, settings: Settings) -> None:
        self.app = app
        self.settings = settings
        self.signs = load_signs(settings.signs_files)
        self.breaker = Breaker(settings.breaker_jobs, settings.breaker_seconds)
        self.parking = Parking()
        self.advisor: Advisor | None = None
        self.stop_file = settings.stop_file or os.path.join(app.config.data_dir, "tpv_oom.stop")
        self.report_once = lru_cache(maxsize=1000)(self._report)

    def retries_are_stopped(self) -> bool:
        return os.path.exists(self.stop_file)

    def count(self, event: str, **tags: str) -> None:
        if client := getattr(self.app.execution_timer_factory, "galaxy_statsd_client", None):
            try:
                client.incr(f"tpv_oom.{event}", tags=tags)
            except Exception as error:
                self.report_once(f"statsd did not take a counter: {error!r}")

    @staticmethod
    def _report(problem: str) -> None:
        log.error("tpv-oom: %s", problem)
