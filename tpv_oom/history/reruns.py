"""Find the jobs that users ran again by hand after losing them for lack of memory.

Galaxy stores no link from a rerun to its original. So a rerun is a job of the same user and tool, on the same input
datasets, that was created after the lost job's end.
"""

from __future__ import annotations

from tpv_oom.history.stored_job import StoredJob
from tpv_oom.learning.jobs import tool_key


class RerunFinder:
    """Feed it jobs oldest first. It remembers each lost job until that is run again."""

    def __init__(self) -> None:
        self._ends: dict[tuple[int, str, int], list[float]] = {}

    def is_rerun(self, job: StoredJob) -> bool:
        """Tell whether the job repeats a lost one. A lost job has at most one rerun, which may in turn be lost."""
        created_at = job.submission.submitted_at
        if not (job.user_id and job.input_ids and created_at and job.changed_at):
            return False
        # A job can have thousands of inputs, so only their hash is kept.
        ends = self._ends.pop(work := (job.user_id, tool_key(job.tool_id), hash(job.input_ids)), [])
        if is_rerun := bool(ends) and min(ends) <= created_at:
            ends.remove(min(ends))
        if job.was_lost_to_memory:
            ends.append(job.changed_at)
        if ends:
            self._ends[work] = ends
        return is_rerun
