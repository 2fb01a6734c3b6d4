"""Hide waiting retries from Galaxy's search for jobs to start.

Galaxy loads and checks every new job about once a second, and only a window of each user's. Thousands of waiting
retries would slow all jobs and fill their users' windows. Only this process's memory hides them: in the database they
are plain new jobs, which a restart, or a Galaxy without us, picks up.
"""

from __future__ import annotations

import copy
import time
from typing import Any

from galaxy.model import Job, User
from sqlalchemy import bindparam
from sqlalchemy.orm import Query

_CHECKS_PER_SECOND = 10
_LONGEST_RECHECK_SECONDS = 300


class _JobQuery(Query[Any]):
    """Only the search for jobs to start joins their users. Galaxy's other queries must stay as they are."""

    parked: list[int]

    def outerjoin(self, target: Any, *arguments: Any, **options: Any) -> Any:
        joined = super().outerjoin(target, *arguments, **options)
        if target is not User or not self.parked:
            return joined
        # Written into the SQL, as databases limit the number of bound values.
        return joined.filter(Job.id.not_in(bindparam(None, self.parked, expanding=True, literal_execute=True)))


class Parking:
    def __init__(self) -> None:
        self._until: dict[int, float] = {}

    def park_until(self, job_id: int, unix_time: float) -> None:
        self._until[job_id] = unix_time

    def park_briefly(self, job_id: int) -> None:
        """For a wait with no known end. The more jobs wait, the less often each is checked."""
        self.park_until(job_id, time.time() + min(len(self._until) / _CHECKS_PER_SECOND, _LONGEST_RECHECK_SECONDS))

    def hiding(self, session: Any) -> Any:
        """A twin of Galaxy's scoped session, whose search for jobs to start leaves the parked ones out."""

        def query(*entities: Any, **options: Any) -> Any:
            if options or not (entities and entities[0] is Job):
                return session.query(*entities, **options)
            found = _JobQuery(entities, session())
            found.parked = self._still_parked()
            return found

        twin = copy.copy(session)
        twin.query = query
        return twin

    def _still_parked(self) -> list[int]:
        now = time.time()
        for job_id, until in list(self._until.items()):
            if until <= now:
                self._until.pop(job_id, None)
        return list(self._until)
