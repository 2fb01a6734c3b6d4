"""A user's job ran out of memory: that user's next similar jobs start at the size that worked."""

from __future__ import annotations

from collections import OrderedDict
from typing import NamedTuple

from tpv_oom.learning.evidence import UNKNOWN_INPUT, Evidence, similar_inputs

# A success at the raised size proves nothing, so the raise lapses. At worst one job in 21 then fails first.
LASTS_JOBS = 20
# A job that fitted in the size that had failed speaks against the raise: three of them end it.
_DISPROOF_JOBS = 7
MAX_USERS = 100
_MAX_PER_USER = 6
# Schedulers round sizes, so an attempt this close to the configured memory had it.
_AS_CONFIGURED = 0.99
_PEAK_MARGIN = 1.1


class Rescue(NamedTuple):
    job: Evidence
    failed_bytes: int
    jobs_left: int


class Rescues:
    """Kept apart from the recent jobs, so that other users' traffic does not push yesterday's failure out."""

    __slots__ = ("_by_user",)

    def __init__(self) -> None:
        self._by_user: OrderedDict[str | None, tuple[Rescue, ...]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._by_user)

    def floor(self, user: str | None, input_bytes: int, configured_bytes: int) -> tuple[int, int]:
        """The least that this user's job should start with, and the number of failed jobs behind that."""
        sizes = [
            _start_bytes(rescue, configured_bytes)
            for rescue in self._by_user.get(user, ())
            if _is_similar(rescue.job, input_bytes)
        ]
        return max(sizes, default=0), len(sizes)

    def update(self, job: Evidence, failed_bytes: int) -> None:
        earlier = self._by_user.get(job.user, ())
        if not earlier and failed_bytes <= 0:
            return
        kept = [aged for rescue in earlier if (aged := _age(rescue, job, failed_bytes)).jobs_left > 0]
        if failed_bytes > 0:
            kept.append(Rescue(job, failed_bytes, LASTS_JOBS))
        if not kept:
            del self._by_user[job.user]
            return
        self._by_user[job.user] = tuple(kept[-_MAX_PER_USER:])
        self._by_user.move_to_end(job.user)
        if len(self._by_user) > MAX_USERS:
            self._by_user.popitem(last=False)


def _start_bytes(rescue: Rescue, configured_bytes: int) -> int:
    worked_bytes = rescue.job.raise_bytes
    if not worked_bytes:
        return configured_bytes  # No size is known to work, but its like should not be lowered.
    if rescue.failed_bytes >= configured_bytes * _AS_CONFIGURED:
        return worked_bytes
    # Only a lowered request failed. Its retry had the configured memory, which may be many times the need.
    return min(worked_bytes, int(rescue.job.need_bytes * _PEAK_MARGIN))


def _age(rescue: Rescue, job: Evidence, failed_bytes: int) -> Rescue:
    if not _is_similar(rescue.job, job.input_bytes):
        return rescue
    if failed_bytes > 0 and job.raise_bytes >= rescue.job.raise_bytes and _is_twin(rescue.job, job):
        return rescue._replace(jobs_left=0)  # The new one takes its place, so a batch does not crowd out the rest.
    disproved = 0 < job.fitted_bytes <= rescue.failed_bytes
    return rescue._replace(jobs_left=rescue.jobs_left - (_DISPROOF_JOBS if disproved else 1))


def _is_similar(job: Evidence, input_bytes: int) -> bool:
    smallest, largest = similar_inputs(job.input_bytes)
    return input_bytes == UNKNOWN_INPUT or smallest <= input_bytes <= largest


def _is_twin(job: Evidence, other: Evidence) -> bool:
    return job.input_bytes.bit_length() == other.input_bytes.bit_length()
