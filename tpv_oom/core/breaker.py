"""Keep a broken tool from climbing the ladder once for each element of a collection.

The jobs of a collection fail side by side, so counting lost ladders alone would act when all had climbed. Once enough
jobs have failed a retry, those go ahead as scouts and the rest wait for their result.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field

_MOST_KEYS = 10_000


@dataclass
class _Streak:
    """What has happened to one user's retries of one tool since the last rescue."""

    last_news: float
    scouts: set[int] = field(default_factory=set)
    lost: int = 0
    follows_a_rescue: bool = False


class Breaker:
    """Opens after `jobs` lost ladders in a row, and forgets all after `seconds` with no news. 0 jobs: never opens."""

    def __init__(self, jobs: int, seconds: float) -> None:
        self._jobs = jobs
        self._seconds = seconds
        self._streaks: OrderedDict[Hashable, _Streak] = OrderedDict()
        self._lock = threading.Lock()

    def is_open(self, key: Hashable, now: float) -> bool:
        with self._lock:
            streak = self._recent(key, now)
            return streak is not None and 0 < self._jobs <= streak.lost

    def must_wait(self, key: Hashable, job_id: int, now: float) -> bool:
        with self._lock:
            streak = self._recent(key, now)
            if streak is None or streak.follows_a_rescue or job_id in streak.scouts:
                return False
            return 0 < self._jobs <= streak.lost + len(streak.scouts)

    def retry_failed(self, key: Hashable, job_id: int, now: float) -> None:
        """The job goes on to a further step."""
        with self._lock:
            streak = self._recent(key, now) or _Streak(now)
            if job_id in streak.scouts or streak.lost + len(streak.scouts) < self._jobs:
                streak.scouts.add(job_id)
                self._store(key, streak, now)

    def ladder_lost(self, key: Hashable, job_id: int, now: float) -> bool:
        """Returns whether this opened the breaker."""
        with self._lock:
            streak = self._recent(key, now) or _Streak(now)
            streak.scouts.discard(job_id)
            streak.lost += 1
            self._store(key, streak, now)
            return streak.lost == self._jobs

    def rescued(self, key: Hashable, now: float) -> None:
        with self._lock:
            self._store(key, _Streak(now, follows_a_rescue=True), now)

    def _recent(self, key: Hashable, now: float) -> _Streak | None:
        streak = self._streaks.get(key)
        return streak if streak and now - streak.last_news < self._seconds else None

    def _store(self, key: Hashable, streak: _Streak, now: float) -> None:
        streak.last_news = now
        self._streaks[key] = streak
        self._streaks.move_to_end(key)
        if len(self._streaks) > _MOST_KEYS:
            self._streaks.popitem(last=False)
