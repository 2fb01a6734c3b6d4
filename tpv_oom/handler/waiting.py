"""The retries that wait in this process: what holds each, and when to look at it again."""

from __future__ import annotations

from tpv_oom.history.handler_status import Hold

_CHECKS_PER_SECOND = 10
_LONGEST_RECHECK_SECONDS = 300


class WaitingRetries:
    """Shared by threads with no lock: each change is one operation on a dict, and readers copy first."""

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
