"""Find the jobs that users ran again by hand after losing them for lack of memory.

Galaxy stores no link from a rerun to its original. So a rerun is a job of the same user and tool, on the same input
datasets, that was created after the lost job's end.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Engine, select

from tpv_oom.history.post_mortem import ExaminedJob
from tpv_oom.history.reader import read_rows
from tpv_oom.history.stored_job import StoredJob
from tpv_oom.history.tables import PAGE_IDS, as_time, history_dataset, job, job_input
from tpv_oom.learning.learner import tool_key

_TIMES = select(job.c.id, job.c.create_time, job.c.update_time).where(job.c.id.in_(PAGE_IDS))
# A copy of a dataset in another history is the same input.
_INPUTS = (
    select(job_input.c.job_id, history_dataset.c.dataset_id)
    .join_from(job_input, history_dataset, job_input.c.dataset_id == history_dataset.c.id)
    .where(job_input.c.job_id.in_(PAGE_IDS))
)


class RerunFinder:
    """Feed it pages oldest first. It remembers each lost job until that is run again."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._losers: set[tuple[int | None, str]] = set()
        self._ends: dict[tuple[int | None, str, int], list[datetime]] = {}

    def reruns_among(self, page: Sequence[ExaminedJob]) -> set[int]:
        """Return the ids of the reruns. A lost job has at most one, which may in turn be lost."""
        self._losers.update(_who(each.stored) for each in page if each.was_lost_to_memory and each.stored.user_id)
        candidates = {each.stored.id: each for each in page if _who(each.stored) in self._losers}
        if not candidates:
            return set()
        inputs = defaultdict(set)
        for job_id, dataset_id in read_rows(self._engine, _INPUTS, ids=list(candidates)):
            inputs[job_id].add(dataset_id)
        reruns = set()
        for job_id, created, ended in sorted(read_rows(self._engine, _TIMES, ids=list(inputs))):
            if not (created and ended):
                continue
            # A job can have thousands of inputs, so only their hash is kept.
            work = (*_who(candidates[job_id].stored), hash(frozenset(inputs[job_id])))
            ends = self._ends.pop(work, [])
            if ends and min(ends) <= as_time(created):
                ends.remove(min(ends))
                reruns.add(job_id)
            if candidates[job_id].was_lost_to_memory:
                ends.append(as_time(ended))
            if ends:
                self._ends[work] = ends
        return reruns


def _who(stored: StoredJob) -> tuple[int | None, str]:
    return stored.user_id, tool_key(stored.tool_id)
