"""What we change in Galaxy's queues of new and of cancelled jobs."""

import copy
import inspect
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, ClassVar, cast

from galaxy.jobs import JobDestination, JobWrapper
from galaxy.jobs.handler import JOB_ERROR, JOB_WAIT, JobHandlerQueue, JobHandlerStopQueue
from galaxy.model import Job, User
from sqlalchemy import bindparam
from sqlalchemy.orm import Query

from tpv_oom.plugin.core.record import PARAMETER, Record, read_record
from tpv_oom.plugin.galaxy_patches import claims, workspace
from tpv_oom.plugin.galaxy_patches.patches import Call, Patches, replace, replaces
from tpv_oom.plugin.galaxy_patches.retrying_wrapper import RetryingWrapper, one_step
from tpv_oom.plugin.galaxy_patches.wrapper import AttemptWrapper
from tpv_oom.plugin.handler.pickup import Outcome, pick_up

log = logging.getLogger(__name__)

_Verdict = tuple[str, JobDestination | None]


@dataclass(eq=False)
class NewJobs(Patches[JobHandlerQueue]):
    """Each job gets our wrapper. A retry goes through `pickup`, and is left out of Galaxy's search while it waits."""

    OWNER = "galaxy.jobs.handler:JobHandlerQueue"
    _runners_left_to_galaxy: frozenset[str]

    def apply(self, undo: ExitStack) -> None:
        super().apply(undo)
        methods = (each for _, each in inspect.getmembers(JobHandlerQueue, inspect.isfunction))
        if any({"sa_session", "query", "outerjoin", "User"} <= set(each.__code__.co_names) for each in methods):
            replace(self.target, "sa_session", self._session_without_parked_jobs(), undo)
        else:
            log.warning("tpv-oom cannot leave waiting retries out of this Galaxy's search for jobs. Many will slow it.")

    @replaces(while_observing=True)
    def job_wrapper(self, call: Call, job: Job) -> AttemptWrapper:
        kind = AttemptWrapper if self.site.settings.observe_only else RetryingWrapper
        options = {name: value for name, value in call.options.items() if name != "job"}
        return kind(self.site, self._runners_left_to_galaxy, job, self.target, *call.args[1:], **options)

    @replaces("_JobHandlerQueue__verify_job_ready", while_observing=True)
    def verify_job_ready(self, call: Call, job: Job, job_wrapper: JobWrapper) -> _Verdict:
        """Put `pick_up` before Galaxy's checks of a job. Galaxy guards no later step against a hold or an error."""
        verdicts: list[_Verdict] = []

        def is_within_limits() -> bool:
            verdicts.append(call())
            return bool(verdicts[0][0] != JOB_WAIT)

        if isinstance(job_wrapper, AttemptWrapper) and job_wrapper.needs_pickup() and job_wrapper.tool:
            with one_step():
                outcome = pick_up(self.site, job_wrapper.tracked, is_within_limits)
            if outcome is not Outcome.GALAXY_DECIDES:
                return JOB_WAIT if outcome is Outcome.WAITS else JOB_ERROR, None
        if not verdicts:
            is_within_limits()
        return verdicts[0]

    @replaces()
    def _check_job_at_startup(self, call: Call, job: Job) -> None:
        claims.find_submitted_job(self.target, job)
        call()

    def _session_without_parked_jobs(self) -> object:
        """Return a twin of the queue's scoped session, whose search for jobs to start leaves the parked ones out.

        Galaxy loads and checks every new job about once a second, and only a window of each user's. Thousands of
        waiting retries would slow all jobs and fill their users' windows. In the database they are plain new jobs.
        """
        session, site = self.target.sa_session, self.site

        def query(*entities: Any, **options: Any) -> object:
            if options or not (entities and entities[0] is Job):
                return session.query(*entities, **options)
            found = _JobQuery(entities, session())
            found.parked = site.waiting.parked(site.now())
            return found

        twin: Any = copy.copy(session)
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


@dataclass(eq=False)
class StoppedJobs(Patches[JobHandlerStopQueue]):
    """Only a runner cleans up after a cancelled job, and no runner has a retry that waits."""

    OWNER = "galaxy.jobs.handler:JobHandlerStopQueue"
    _cleaner: ClassVar = ThreadPoolExecutor(1, "tpv-oom cleaner")
    _new_jobs: JobHandlerQueue

    @replaces(while_observing=True)
    def _check_jobs(self, call: Call, jobs_to_check: list[tuple[Job, str | None]]) -> None:
        call()
        for job, _ in jobs_to_check:
            if job.state in (Job.states.DELETED, Job.states.ERROR) and PARAMETER in (job.destination_params or {}):
                self._cleaner.submit(self._clean_up, job.id)  # This thread holds a transaction, and must not wait.

    def _clean_up(self, job_id: int) -> None:
        app = self.target.app
        try:
            with app.model.session() as session:
                job = session.get_one(Job, job_id)
                record = read_record(job.destination_params) or Record()
                if record.is_waiting:
                    cast(AttemptWrapper, self._new_jobs.job_wrapper(job)).tracked.clean_up_after_cancel()
                elif record.failures and job.get_destination_configuration({}, app.config, "cleanup_job") != "never":
                    workspace.delete_archives(app.object_store, job, record)
        except Exception:
            log.exception("(%s) tpv-oom could not delete the files of a cancelled retry", job_id)
