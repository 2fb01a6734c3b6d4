"""Live learning: a thread feeds the learner from the database, and mapping asks only the learner."""

from __future__ import annotations

import logging
import re
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from itertools import chain, islice
from typing import TYPE_CHECKING

from sqlalchemy import Engine
from sqlalchemy.exc import DBAPIError

from tpv_oom.plugin.core.decision import Advice
from tpv_oom.plugin.core.record import Cause, FailedAttempt, Record, Stop
from tpv_oom.plugin.core.settings import Settings
from tpv_oom.plugin.core.sizes import int_if_whole
from tpv_oom.plugin.history.reader import PAGE_JOBS, IdSet, explain, job_pages, read_jobs
from tpv_oom.plugin.history.stored_job import ERROR_STATES, OK, StoredJob, live_inputs, submission_of, total_bytes
from tpv_oom.plugin.learning.learner import Learner
from tpv_oom.plugin.learning.observations import Observation, to_bytes, tool_key

if TYPE_CHECKING:
    from galaxy.model import Job

log = logging.getLogger(__name__)

MOST_JOBS = 100_000
"""A pass looks at no more than this many of the jobs that changed last."""
MOST_JOBS_OF_A_TOOL = 1000
"""Of these it gives only each tool's latest, as the learner would forget the others."""
# A job's time is set before its transaction commits, and by the clock of another host.
_OVERLAP = timedelta(minutes=10)
_ENDED = (OK, *ERROR_STATES)
_JOBS_AT_A_TIME = 100
# The thread shares Python's lock with mapping, so it rests this many times as long as it has worked.
_REST_PER_WORK = 6
_STOP_WAIT_SECONDS = 5
_REMEMBERED_JOBS = 50_000


class Advisor:
    """Sizes jobs from history, once it has been read. Galaxy's own threads ask, so no answer may wait or raise."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        self._settings = settings
        patterns = [re.compile(pattern) for pattern in settings.learn if not settings.observe_only]
        self._is_chosen = lru_cache(20_000)(lambda tool_id: any(each.match(tool_id) for each in patterns if tool_id))
        self._learner = Learner(settings.learn_failure_rate, settings.learn_lower, rounds_up=True)
        # Galaxy maps a job that has to wait again and again.
        self._given: OrderedDict[tuple[int, str, float], Advice | None] = OrderedDict()
        self._follower = Follower(engine, self._is_chosen)
        self._is_up_to_date = self._reading_has_failed = self._advising_has_failed = False
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="tpv-oom history", daemon=True)

    def start(self) -> None:
        if self._settings.learn and not self._settings.observe_only:
            self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(_STOP_WAIT_SECONDS)

    def has_history(self, tool_id: str) -> bool:
        return self._is_up_to_date and self._is_chosen(tool_id) and self._learner.knows(tool_id)

    def advise(self, job: Job, tool_id: str, configured_gb: float) -> Advice | None:
        """Return the size of a first attempt, or None if the configured memory stands."""
        with self._logging_faults():
            if self.has_history(tool_id) and not job.dynamic_tool_id:
                if (key := (job.id, tool_id, configured_gb)) not in self._given:
                    self._given[key] = self._learner.predict(_as_observation(job, tool_id, configured_gb))
                    if len(self._given) > _REMEMBERED_JOBS:
                        self._given.popitem(last=False)
                return self._given.get(key)
        return None

    def after_failure(self, job: Job, record: Record, failure: FailedAttempt) -> Advice | None:
        """Note the job's last failure, and return the least that its retry should get. It can be asked again."""
        with self._logging_faults():
            if (seen := self._shortage(job, record, failure)) and (advice := self._learner.after_failure(seen)):
                return replace(advice, mem_gb=int_if_whole(round(advice.mem_gb, 8)))
        return None

    def after_loss(self, job: Job, record: Record) -> bool:
        """Note a job that is not retried, and return whether its rerun will ask for a step more, the ceiling aside."""
        with self._logging_faults():
            is_tool_limit = record.ending and record.ending.stop is Stop.TOOL_LIMIT
            if not is_tool_limit and (seen := self._shortage(job, record, record.failures[-1])):
                self._learner.after_loss(seen)
                return True
        return False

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
        if not self._is_up_to_date and not self._stopping.is_set():
            self._is_up_to_date, self._reading_has_failed = True, False
            log.info("tpv-oom has read the history: %s jobs, %s tools", jobs, len(self._learner))

    def _shortage(self, job: Job, record: Record, failure: FailedAttempt) -> Observation | None:
        """Return the job with the size that failed, if it ran out of memory and its tool is learned."""
        if failure.cause is not Cause.MEMORY or not self._is_chosen(job.tool_id) or job.dynamic_tool_id:
            return None
        first = (*record.failures, failure)[0].given
        seen = _as_observation(job, str(job.tool_id), first.configured_mem_gb or first.base_gb)
        return replace(seen, failed_bytes=to_bytes(failure.given.base_gb)) if failure.given.base_gb else None

    @contextmanager
    def _logging_faults(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            if not self._advising_has_failed:
                self._advising_has_failed = True
                log.exception("tpv-oom could not size a job from history, so the rules alone size it")

    def _follow(self) -> None:
        while not self._stopping.is_set():
            self.refresh()
            self._stopping.wait(self._settings.learn_refresh_seconds)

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


class Follower:
    """Follows the jobs that end, and gives each once."""

    def __init__(self, engine: Engine, wants_tool: Callable[[str], bool]) -> None:
        self._engine = engine
        self._wants_tool = wants_tool
        self._given = IdSet()  # It forgets none, as Galaxy may touch a job's row long after its end.
        self._since: datetime | None = None
        self._awaiting_metrics: set[int] = set()

    def newly_ended(self) -> Iterator[list[StoredJob]]:
        """Yield one pass, oldest first, in small batches that may be empty. After an error, the next pass fills in."""
        started = datetime.now(timezone.utc).replace(tzinfo=None)
        newest, ids = None, []
        counts: Counter[str] = Counter()
        pages = job_pages(self._engine, self._since or datetime(1970, 1, 1), descending=True)
        for number, row in enumerate(islice(chain.from_iterable(pages), MOST_JOBS), 1):
            newest = newest or datetime.fromisoformat(str(row.key))
            if row.state in _ENDED and row.id not in self._given and row.tool_id and self._wants_tool(row.tool_id):
                counts[tool := tool_key(row.tool_id)] += 1
                if counts[tool] <= MOST_JOBS_OF_A_TOOL:
                    ids.append(row.id)
                else:
                    self._given.add(row.id)
            if number % PAGE_JOBS == 0:
                yield []
        ids = [*self._awaiting_metrics.difference(ids), *reversed(ids)]
        for start in range(0, len(ids), _JOBS_AT_A_TIME):
            yield list(filter(self._take, read_jobs(self._engine, ids[start : start + _JOBS_AT_A_TIME])))
        if newest:
            # One row from the future must not hide the present.
            self._since = min(newest, started) - _OVERLAP

    def _take(self, ended: StoredJob) -> bool:
        # Galaxy can commit a job's final state before its metrics.
        if self._since and ended.runtime_s is None and ended.id not in self._awaiting_metrics:
            self._awaiting_metrics.add(ended.id)
            return False
        self._awaiting_metrics.discard(ended.id)
        self._given.add(ended.id)
        return True


def _as_observation(job: Job, tool_id: str, configured_gb: float | None) -> Observation:
    inputs = live_inputs(job)
    return Observation(
        tool_id,
        total_bytes(inputs),
        user=job.user_id,
        configured_bytes=to_bytes(configured_gb),
        submission=submission_of(inputs, [(each.name, each.value) for each in job.parameters]),
        id=job.id,
    )
