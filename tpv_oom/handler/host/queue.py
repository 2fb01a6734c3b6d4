"""What we change in Galaxy's queue of new jobs: a retry goes through `pickup`, and is left out while it waits."""

from __future__ import annotations

import copy
from typing import Any

from galaxy.jobs import JobDestination, JobWrapper
from galaxy.jobs.handler import JOB_ERROR, JOB_WAIT, JobHandlerQueue
from galaxy.model import Job, User
from sqlalchemy import bindparam
from sqlalchemy.orm import Query

from tpv_oom.handler.host.patches import Hook
from tpv_oom.handler.host.retrying_wrapper import one_step
from tpv_oom.handler.host.wrapper import AttemptWrapper
from tpv_oom.handler.pickup import Outcome, pick_up

_Verdict = tuple[str, JobDestination | None]


def job_wrapper(
    kind: type[AttemptWrapper], hook: Hook[JobHandlerQueue], job: Job, use_persisted_destination: bool = False
) -> AttemptWrapper:
    return kind(hook.site, hook.owner, job, use_persisted_destination)


def verify_job_ready(hook: Hook[JobHandlerQueue], job: Job, job_wrapper: JobWrapper) -> _Verdict:
    """Put `pick_up` before Galaxy's checks of a job. Galaxy guards no later step against a hold or an error."""
    verdicts: list[_Verdict] = []

    def is_within_limits() -> bool:
        verdicts.append(hook.original(job, job_wrapper))
        return bool(verdicts[0][0] != JOB_WAIT)

    if isinstance(job_wrapper, AttemptWrapper) and job_wrapper.needs_pickup() and job_wrapper.tool:
        with one_step():
            outcome = pick_up(hook.site, job_wrapper.hosted, is_within_limits)
        if outcome is not Outcome.GALAXY_DECIDES:
            return JOB_WAIT if outcome is Outcome.WAITS else JOB_ERROR, None
    if not verdicts:
        is_within_limits()
    return verdicts[0]


def session_without_parked_jobs(hook: Hook[JobHandlerQueue]) -> object:
    """Return a twin of the queue's scoped session, whose search for jobs to start leaves the parked ones out.

    Galaxy loads and checks every new job about once a second, and only a window of each user's. Thousands of waiting
    retries would slow all jobs and fill their users' windows. Only this process's memory hides them: in the database
    they are plain new jobs, which a restart, or a Galaxy without us, picks up.
    """
    session = hook.original

    def query(*entities: Any, **options: Any) -> object:
        if options or not (entities and entities[0] is Job):
            return session.query(*entities, **options)
        found = _JobQuery(entities, session())
        found.parked = hook.site.waiting.parked(hook.site.now())
        return found

    twin = copy.copy(session)
    twin.query = query
    return twin


class _JobQuery(Query[Any]):
    """Only the search for jobs to start joins their users. Galaxy's other queries must stay as they are."""

    parked: list[int]

    def outerjoin(self, target: Any, *arguments: Any, **options: Any) -> Any:
        joined = super().outerjoin(target, *arguments, **options)
        if target is not User or not self.parked:
            return joined
        # Written into the SQL, as databases limit the number of bound values.
        return joined.filter(Job.id.not_in(bindparam(None, self.parked, expanding=True, literal_execute=True)))
