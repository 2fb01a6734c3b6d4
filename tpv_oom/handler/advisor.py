"""Live learning: a thread feeds the learner from the database, and mapping asks only the learner."""

from __future__ import annotations

import logging
import re
import threading
import time
from functools import lru_cache
from typing import Any

from sqlalchemy import Engine
from sqlalchemy.exc import DBAPIError

from tpv_oom.core.settings import Settings
from tpv_oom.history.faults import explain
from tpv_oom.history.follower import Follower
from tpv_oom.history.inputs import live_input_bytes
from tpv_oom.history.site_learner import SiteLearner
from tpv_oom.history.stored_job import to_bytes, to_gb, user_key
from tpv_oom.mapping.advice import Advice

log = logging.getLogger(__name__)

# The thread shares Python's lock with mapping, so it rests this many times as long as it has worked.
_REST_PER_WORK = 12
_STOP_WAIT_SECONDS = 5


class HistoryAdvisor:
    """Gives no advice until the history has been read, or while it cannot be."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        self._settings = settings
        self._patterns = [re.compile(pattern) for pattern in settings.learn]
        self._is_chosen = lru_cache(maxsize=20_000)(self._matches_a_pattern)
        self._learner = SiteLearner()
        self._forget_predictions()
        self._follower = Follower(engine, self._is_chosen)
        self._is_up_to_date = False
        self._reading_has_failed = False
        self._advising_has_failed = False
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="tpv-oom history", daemon=True)

    def start(self) -> None:
        if self._patterns and not self._settings.observe_only:
            self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(_STOP_WAIT_SECONDS)

    def has_history(self, tool_id: str) -> bool:
        if not (self._is_up_to_date and tool_id and self._is_chosen(tool_id)):
            return False
        return self._learner.knows(tool_id) if self._settings.learn_lower else self._learner.has_run_short(tool_id)

    def advise(self, job: Any, tool_id: str, configured_gb: float) -> Advice | None:
        try:
            return self._advise(job, tool_id, configured_gb)
        except Exception:
            if not self._advising_has_failed:
                self._advising_has_failed = True
                log.exception("tpv-oom could not size a job from history, so its configured memory stands")
            return None

    def refresh(self) -> None:
        """Learn from the jobs that have ended since the last call. Only one thread may call this."""
        try:
            jobs = self._learn()
        except Exception as error:
            self._is_up_to_date = False
            if not self._reading_has_failed:
                self._reading_has_failed = True
                log.error(
                    "tpv-oom cannot read the history, so the configured memory stands until it can. The database: %s",
                    explain(error),
                    exc_info=not isinstance(error, DBAPIError),
                )
            return
        self._forget_predictions()
        if not self._is_up_to_date and not self._stopping.is_set():
            self._is_up_to_date, self._reading_has_failed = True, False
            log.info("tpv-oom has read the history: %s jobs, %s tools", jobs, len(self._learner.tools()))

    def _matches_a_pattern(self, tool_id: str) -> bool:
        return any(pattern.match(tool_id) for pattern in self._patterns)

    def _advise(self, job: Any, tool_id: str, configured_gb: float) -> Advice | None:
        configured_bytes = to_bytes(configured_gb)
        if not configured_bytes or not self.has_history(tool_id) or getattr(job, "dynamic_tool_id", None):
            return None
        user = user_key(getattr(job, "user_id", None))
        prediction = self._predict(tool_id, live_input_bytes(job), configured_bytes, user)
        return Advice(to_gb(prediction.request_bytes), prediction.reason) if prediction else None

    def _forget_predictions(self) -> None:
        # Galaxy maps a job that is not ready again and again. A new cache, so that no old answer lands in it late.
        predict = self._learner.predict if self._settings.learn_lower else self._learner.predict_raise
        self._predict = lru_cache(maxsize=1000)(predict)

    def _follow(self) -> None:
        self.refresh()
        while not self._stopping.wait(self._settings.learn_refresh_seconds):
            self.refresh()

    def _learn(self) -> int:
        jobs, rested_at = 0, time.thread_time()
        for batch in self._follower.newly_ended():
            for job in batch:
                if observation := job.observation():
                    self._learner.observe(observation)
                    jobs += 1
            if self._stopping.wait((time.thread_time() - rested_at) * _REST_PER_WORK):
                break
            rested_at = time.thread_time()
        return jobs
