"""Slow the retries of a tool that keeps failing them, so that they do not fill the cluster. It never ends a job.

The jobs of a collection fail side by side, so counting lost ladders alone would act when all had climbed. Once enough
jobs have failed a retry, those are let through and the rest wait for their result.
"""

import threading
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

TRICKLE_JOBS = 2
"""How many jobs may climb at once while the breaker is open."""
_MOST_KEYS = 10_000


class BreakerKey(NamedTuple):
    tool_id: str
    user_id: int | None
    session_id: int | None = None
    """Only for a user who is not logged in."""


@dataclass
class _Streak:
    """What has happened to one user's retries of one tool since the last rescue."""

    last_news: float
    let_through: set[int] = field(default_factory=set)
    lost: int = 0
    follows_a_rescue: bool = False
    is_holding: bool = False


class Breaker:
    """Opens after `jobs` lost ladders in a row, and forgets all after `seconds` with no news. 0 jobs: never opens."""

    def __init__(self, jobs: int, seconds: float) -> None:
        self._jobs = jobs
        self._seconds = seconds
        self._streaks: OrderedDict[BreakerKey, _Streak] = OrderedDict()
        self._lock = threading.RLock()

    def open_until(self, now: float) -> dict[BreakerKey, float]:
        """Return the time at which each open breaker closes, if no news comes."""
        with self._lock:
            opened = ((key, streak) for key, streak in self._streaks.items() if 0 < self._jobs <= streak.lost)
            return {key: streak.last_news + self._seconds for key, streak in opened if self._recent(key, now)}

    def lets_through(self, key: BreakerKey, job_id: int, now: float) -> bool:
        """Tell whether a retry may start. While others are held, it takes a free place or waits too."""
        with self._lock:
            streak = self._recent(key, now)
            if streak is None or not streak.is_holding or (streak.follows_a_rescue and streak.lost < self._jobs):
                return True
            return self._admit(streak, job_id)

    def jobs_let_through(self, key: BreakerKey, now: float) -> set[int]:
        with self._lock:
            return set(streak.let_through) if (streak := self._recent(key, now)) else set()

    def free_places(self, key: BreakerKey, job_ids: Iterable[int], now: float) -> None:
        """Stop waiting for jobs that will give no result."""
        with self._lock:
            if streak := self._recent(key, now):
                streak.let_through.difference_update(job_ids)

    def retry_failed(self, key: BreakerKey, job_id: int, now: float) -> None:
        """Note a job that goes on to a further step."""
        with self._lock:
            if self._admit(streak := self._recent(key, now) or _Streak(now), job_id):
                self._store(key, streak, now)

    def ladder_lost(self, key: BreakerKey, job_id: int, now: float) -> bool:
        """Note a job that failed all its retries, and tell whether this opened the breaker."""
        with self._lock:
            streak = self._recent(key, now) or _Streak(now)
            streak.let_through.discard(job_id)
            streak.lost += 1
            self._store(key, streak, now)
            return streak.lost == self._jobs

    def rescued(self, key: BreakerKey, now: float) -> None:
        with self._lock:
            self._store(key, _Streak(now, follows_a_rescue=True), now)

    def _admit(self, streak: _Streak, job_id: int) -> bool:
        places = self._jobs - streak.lost if streak.lost < self._jobs else min(TRICKLE_JOBS, self._jobs)
        if len(streak.let_through) < places:
            streak.let_through.add(job_id)
        return job_id in streak.let_through

    def _recent(self, key: BreakerKey, now: float) -> _Streak | None:
        streak = self._streaks.get(key)
        return streak if streak and now - streak.last_news < self._seconds else None

    def _store(self, key: BreakerKey, streak: _Streak, now: float) -> None:
        streak.last_news = now
        streak.is_holding |= 0 < self._jobs <= streak.lost + len(streak.let_through)
        self._streaks[key] = streak
        self._streaks.move_to_end(key)
        if len(self._streaks) > _MOST_KEYS:
            self._streaks.popitem(last=False)
