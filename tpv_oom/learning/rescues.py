"""A user's job ran out of memory: that user's next similar jobs start at the size that worked."""

from __future__ import annotations

from typing import NamedTuple

from tpv_oom.learning.evidence import UNKNOWN_INPUT, Evidence, similar_inputs

# A success at the raised size proves nothing, so the raise lapses. At worst one job in 21 then fails first.
LASTS_JOBS = 20
# A job that fitted in the size that had failed speaks against the raise: three of them end it.
_DISPROOF_JOBS = 7
MAX_USERS = 100
_MAX_PER_USER = 6


class Rescue(NamedTuple):
    job: Evidence
    failed_bytes: int
    jobs_left: int


class Rescues:
    """Kept apart from the recent jobs, so that other users' traffic does not push yesterday's failure out."""

    __slots__ = ("_by_user",)

    def __init__(self) -> None:
        self._by_user: dict[str | None, tuple[Rescue, ...]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_user)

    def similar(self, user: str | None, input_bytes: int) -> list[Evidence]:
        return [rescue.job for rescue in self._by_user.get(user, ()) if _is_similar(rescue.job, input_bytes)]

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
        if len(self._by_user) > MAX_USERS:
            del self._by_user[next(iter(self._by_user))]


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
