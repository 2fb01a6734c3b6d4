"""A job in Galaxy's database, as the phases need it. `phases.TrackedJob` says what each method does."""

from __future__ import annotations

import logging
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timezone
from typing import TYPE_CHECKING, Any, TypeVar, cast

from galaxy.jobs import JobDestination, JobWrapper
from galaxy.jobs.mapper import JobMappingException, JobRunnerMapper
from galaxy.model import (
    HistoryDatasetAssociation,
    HistoryDatasetCollectionAssociation,
    Job,
    JobStateHistory,
    LibraryDatasetDatasetAssociation,
)
from galaxy.tool_util.parser.stdio import StdioErrorLevel, ToolStdioExitCode
from galaxy.util import string_as_bool
from sqlalchemy import false, func, select, update
from sqlalchemy.exc import DBAPIError
from tpv.core.mapper import EntityToDestinationMapper

from tpv_oom.plugin.core import messages
from tpv_oom.plugin.core.breaker import BreakerKey
from tpv_oom.plugin.core.decision import CannotRetry
from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.core.record import Attempt, Record, Stop, read_record, with_record
from tpv_oom.plugin.galaxy_patches import workspace
from tpv_oom.plugin.galaxy_patches.job_files import Output, Result
from tpv_oom.plugin.handler.phases import IN_FLIGHT_STATES, Phase, Row
from tpv_oom.plugin.handler.site import Site, WriteRefused, is_transient_db_error
from tpv_oom.plugin.mapping.attempts import Mapped, as_resubmitted, attempt_or_wait, begin_attempt
from tpv_oom.plugin.mapping.mapper import map_job
from tpv_oom.plugin.mapping.retry_size import AtCeiling
from tpv_oom.plugin.mapping.tpv_internals import active_mappers, release_pool_share

if TYPE_CHECKING:
    from galaxy.app import UniverseApplication

log = logging.getLogger(__name__)

_Value = TypeVar("_Value")


class GalaxyJob:
    def __init__(self, site: Site, wrapper: JobWrapper, job: Job, left_to_galaxy: frozenset[str] = frozenset()) -> None:
        """`left_to_galaxy` names the runners whose jobs we have no part in."""
        self.id = job.id
        self.breaker_key = BreakerKey(str(job.tool_id), job.user_id, None if job.user_id else job.session_id)
        self.record = Record()
        try:
            self.record = read_record(job.destination_params) or self.record
        except InputError as error:
            log.error("(%s) tpv-oom cannot read this job's earlier attempts: %s", job.id, error)
        self.result: Result | None = None
        """Set once the attempt has ended."""
        self.has_looked_for_rules = False
        self._runners_left_to_galaxy = left_to_galaxy
        self.clear_remote_files: Callable[[], None] = lambda: None
        self.site = site
        self.wrapper = wrapper
        self._last_mapping: JobDestination | None = None
        self._by_tpv: Mapped | None = None
        self._at_ceiling: AtCeiling | None = None

    def read(self) -> Row:
        query = select(Job.state, Job.destination_params).where(Job.id == self.id)
        state, params = self.wrapper.sa_session.execute(query).one()
        with suppress(InputError):
            return Row(state, read_record(params))
        return Row(state, None)

    def galaxy_job(self) -> Job:
        return self.wrapper.get_job()

    def lock(self) -> Row:
        """Hold the job's row until the next commit. This is a write, as SQLite locks for nothing else."""
        lock = update(Job).where(Job.id == self.id).values(update_time=Job.update_time)
        self.wrapper.sa_session.execute(lock, execution_options={"synchronize_session": False})
        return self.read()

    @contextmanager
    def locked(self) -> Iterator[Row]:
        session = self.wrapper.sa_session
        try:
            row, job = self.lock(), self.wrapper.get_job()
            session.refresh(job)
            yield row
            session.commit()
        except BaseException as error:
            self.site.database.rollback()
            if isinstance(error, DBAPIError):
                raise WriteRefused(error.orig) from error
            raise

    def store(self, record: Record | None) -> None:
        job = self.wrapper.get_job()
        job.destination_params = with_record(job.destination_params, record) if record else None

    def detach(self, info: str) -> None:
        job, result = self._without_runner_and_streams(), self.result
        job.destination_id, job.info = None, info
        if result:  # In case the retry never runs.
            job.set_streams(result.output.tool_stdout, "", job_stdout=result.output.job_stdout)
        # Galaxy counts attempts by these rows.
        entry = JobStateHistory(job)
        entry.state = Job.states.RESUBMITTED
        job.state_history.append(entry)

    def make_new(self, handler: str | None) -> None:
        job = self.wrapper.get_job()
        if handler and (name := self._handler_for(handler)):
            job.set_handler(name)
        job.set_state(Job.states.NEW)
        job.update_output_states(self.wrapper.app.application_stack.supports_skip_locked())

    def cancel(self) -> None:
        self._without_runner_and_streams().mark_deleted(track_jobs_in_database=True)

    def is_wanted(self) -> bool:
        job, session = self.wrapper.get_job(), self.wrapper.sa_session
        datasets = [output.dataset_id for output in workspace.outputs(job)]
        # Outputs that the tool has yet to discover have no dataset, only a collection.
        collections = [
            each.dataset_collection_instance.collection_id for each in job.output_dataset_collection_instances
        ]
        hda, ldda = HistoryDatasetAssociation, LibraryDatasetDatasetAssociation
        hdca = HistoryDatasetCollectionAssociation
        left = (
            select(hda.id).where(hda.dataset_id.in_(datasets), func.coalesce(hda.deleted, false()) == false()),
            select(ldda.id).where(ldda.dataset_id.in_(datasets), func.coalesce(ldda.deleted, false()) == false()),
            select(hdca.id).where(hdca.collection_id.in_(collections), func.coalesce(hdca.deleted, false()) == false()),
        )
        return not (datasets or collections) or any(session.scalar(query.limit(1)) for query in left)

    def clear_attempt(self, record: Record) -> None:
        self.clear_remote_files()
        workspace.clear_attempt(self.wrapper, record)
        release_pool_share(self.id, self.wrapper.user_id)

    def map_retry(self, record: Record) -> Attempt | None:
        if len(record.failures) > len(self.record.failures):  # The failure is new, so the tool has just run.
            workspace.require_unchanged_input(self.wrapper)
        before, self.record = self.record, record  # Galaxy calls `map_with_tpv` within this.
        try:
            return attempt_or_wait(lambda: self.mapped_to(self._map_afresh()), self.wrapper.app.job_config)
        except CannotRetry as refusal:
            if is_transient_db_error(refusal):
                raise WriteRefused("A rule could not reach the database.") from refusal
            raise
        finally:
            self.record, self._at_ceiling = before, None

    def map_with_tpv(self, stock: EntityToDestinationMapper, **arguments: Any) -> JobDestination:
        """Map the attempt for `tpv_oom.rules`, and keep the sizes, which Galaxy does not pass on."""
        if self._at_ceiling:  # After any error, Galaxy asks once more without the resources of the tool's form.
            raise self._at_ceiling
        try:
            self._by_tpv = map_job(stock, self.record, self.site.advisor, **arguments)
        except AtCeiling as error:
            self._at_ceiling = error
            raise
        return self._by_tpv.destination

    def mapped_to(self, destination: JobDestination) -> Mapped:
        """Return the destination with TPV's sizes, if TPV chose it. A site's own rule may have changed it since."""
        if (chosen := self._by_tpv) and chosen.destination.id == destination.id:
            return chosen._replace(destination=destination)
        has_our_rules = destination.resubmit or self.record.plan
        return Mapped(destination, form=self.wrapper.get_resource_parameters() if has_our_rules else None)

    def is_mapped(self) -> bool:
        return hasattr(self.wrapper.job_runner_mapper, "cached_job_destination")

    def use_last_mapping(self) -> None:
        assert self._last_mapping
        self.wrapper.job_runner_mapper.cached_job_destination = self._last_mapping

    def fail(self, record: Record) -> None:
        self.record = record
        self.wrapper.fail(messages.dataset_info(record) or "The job failed.")

    def changed_at(self) -> float:
        changed = self.wrapper.get_job().update_time
        return changed.replace(tzinfo=timezone.utc).timestamp() if changed else 0

    def has_failed_since(self, unix_time: float) -> bool:
        errors = (entry for entry in self.wrapper.get_job().state_history if entry.state == Job.states.ERROR)
        return any(entry.create_time.replace(tzinfo=timezone.utc).timestamp() >= unix_time for entry in errors)

    def still_in_flight(self, job_ids: Iterable[int]) -> set[int]:
        query = select(Job.id).where(Job.id.in_(list(job_ids)), Job.state.in_(IN_FLIGHT_STATES))
        return set(self.wrapper.sa_session.scalars(query))

    @property
    def attempt_record(self) -> Record | None:
        """The job's record, or None for a job in which we have no part."""
        return self.record if self.record.attempts else None

    def takes_part(self) -> bool:
        """Tell whether a dispatched job is ours. One that started before we were installed may have rules too."""
        if not (self.attempt_record or self.has_looked_for_rules):
            self.has_looked_for_rules = True
            if self.is_mapped() and self.wrapper.job_destination.resubmit:
                self.record = self.begun_at(self.wrapper.job_destination)
        return self.attempt_record is not None

    @property
    def is_measured(self) -> bool:
        is_on = self.site.settings.measure and self.wrapper.job_destination.runner not in self._runners_left_to_galaxy
        return is_on and self.attempt_record is not None and not self._is_exempt()

    @property
    def may_lose_processes(self) -> bool:
        """Whether the tool may lose processes: the site says so, it declares 137 harmless, or it is interactive."""
        if self._is_exempt() or (self.wrapper.tool and self.wrapper.tool.produces_entry_points):
            return True
        ranges = self.wrapper.tool.stdio_exit_codes if self.wrapper.tool else ()

        def covering(code: int) -> list[ToolStdioExitCode]:
            return [each for each in ranges if each.range_start <= code <= each.range_end]

        # An open range, such as Select's `2:`, says nothing of kills. A gap between other codes does.
        is_named = any(each.range_start > 127 or each.range_end < 255 for each in covering(137))
        is_left_out = bool(covering(136) and covering(138) and not covering(137))
        return is_left_out or (is_named and all(each.error_level < StdioErrorLevel.FATAL for each in covering(137)))

    def clean_up_after_cancel(self) -> None:
        """Delete the files of a cancelled job that no runner has, as Galaxy does for one that it stops on a runner."""
        with self.locked() as row:  # This waits for the cancel's own transaction.
            if row.phase not in (Phase.CANCELLED, Phase.ENDED):
                return
        self.keep_from_being_mapped()
        workspace.purge_outputs(self.wrapper)
        self.wrapper.sa_session.commit()
        if self.wrapper.cleanup_job != "never":
            JobWrapper.cleanup(self.wrapper)
            workspace.delete_archives(self.wrapper.object_store, self.galaxy_job(), row.record or Record())

    def begun_at(self, destination: JobDestination) -> Record:
        """Return the record with an attempt at `destination` begun, or an empty one if we have no part in the job."""
        if not self.attempt_record and destination.runner in self._runners_left_to_galaxy:
            return Record()
        try:
            mapped, wrapper = self.mapped_to(destination), self.wrapper
            begun = begin_attempt(self.attempt_record, mapped, wrapper.app.job_config, wrapper.tool, active_mappers())
        except Exception:
            log.exception("(%s) tpv-oom could not record this attempt; the job runs all the same", self.id)
            return self.record
        return begun if self.attempt_record or begun.rules or begun.attempts[-1].sized_by else Record()

    def _is_exempt(self) -> bool:
        return not string_as_bool(self.wrapper.job_destination.params.get("tpv_oom_measure", True))

    def has_failures_to_report(self) -> bool:
        record = self.record
        return bool(record.failures) and not (record.ending and record.ending.stop is Stop.OBSERVE_ONLY)

    def keep_from_being_mapped(self) -> None:
        """Give the job a stand-in destination, or Galaxy would map the retry just to end it."""
        if not self.is_mapped():
            self.wrapper.job_runner_mapper.cached_job_destination = JobDestination(id="__fail__")

    def last_output(self) -> Output:
        """Return the attempt's output or, for a retry that ends before it runs, what is left of the one before."""
        job, record = self.galaxy_job(), self.record
        if self.result or record.current:
            return self.result.output if self.result else Output()
        last = record.failures[-1]
        return Output(job.tool_stdout or "", last.stderr_tail, job.job_stdout, exit_code=last.exit_code)

    def log_errors(self, step: Callable[[], _Value]) -> _Value | None:
        """Run `step`. On an error, log it and return None, unless it is a transient error of the database."""
        try:
            return step()
        except Exception as error:
            if is_transient_db_error(error):
                raise
            log.exception("(%s) tpv-oom failed; the job goes on in Galaxy's usual way", self.id)
            self.site.count("fault", self.breaker_key.tool_id)
            return None

    def _without_runner_and_streams(self) -> Job:
        job = self.wrapper.get_job()
        job.job_runner_name = job.job_runner_external_id = None
        # Galaxy ends a cancelled job that has any stderr as an error.
        job.tool_stdout = job.tool_stderr = job.job_stdout = job.job_stderr = job.job_messages = job.exit_code = None
        return job

    def _map_afresh(self) -> JobDestination:
        """Evaluate the plan's environment, or else the tool's own, through any chain of dynamic ones."""
        wrapper, target = self.wrapper, self.record.plan.target if self.record.plan else None
        job_config = wrapper.app.job_config
        if target is not None and target not in job_config.destinations:
            raise JobMappingException(f"a rule sends it to {target!r}, which is not an environment of the job config.")
        assert wrapper.tool
        environment = job_config.get_destination(target) if target else wrapper.tool.get_job_destination()
        self._by_tpv = None
        mapper = JobRunnerMapper(wrapper, wrapper.queue.dispatcher.url_to_destination, job_config)
        with as_resubmitted(wrapper.get_job(), self.record, environment):
            self._last_mapping = mapper.cache_job_destination(environment)
        return self._last_mapping

    def _handler_for(self, name: str) -> str | None:
        """Return what to store as the job's handler, for an id or a tag. One that does not exist would lose the job."""
        app = cast("UniverseApplication", self.wrapper.app)
        if members := app.job_config.handlers.get(name):
            handlers_take_jobs_by_tag = getattr(self.wrapper.queue, "job_grabber", None)
            return name if handlers_take_jobs_by_tag else str(random.choice(members))
        if any(process.server_name == name for process in app.database_heartbeat.get_active_processes(600)):
            return name
        self.site.report_once(
            f"A rule names the handler {name!r}, which is not configured or running. Its jobs stay here."
        )
        return None
