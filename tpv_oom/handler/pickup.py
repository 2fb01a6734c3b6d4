"""Map a job when Galaxy picks it up as new. A retry thus passes every check and limit that a new job passes."""

from __future__ import annotations

import logging
import time
from typing import TYPE_CHECKING, Any, NoReturn

from galaxy.jobs import JobDestination
from galaxy.jobs.mapper import JobMappingException, JobNotReadyException, JobRunnerMapper
from tpv.rules.gateway import ACTIVE_DESTINATION_MAPPERS

from tpv_oom.core.decision import CannotRetry, require_growth
from tpv_oom.core.record import PARAMETER, Plan, Record, Stop, without_record
from tpv_oom.handler import job_rows
from tpv_oom.handler.site import BREAKER_IS_OPEN
from tpv_oom.mapping.attempts import attempt_at, begin_attempt, refusal
from tpv_oom.mapping.resubmitted import as_resubmitted

if TYPE_CHECKING:
    from tpv_oom.handler.wrapper import AttemptWrapper

log = logging.getLogger(__name__)


class PickupMapper(JobRunnerMapper):  # type: ignore[misc]
    job_wrapper: AttemptWrapper

    def __init__(self, wrapper: AttemptWrapper) -> None:
        super().__init__(wrapper, wrapper.queue.dispatcher.url_to_destination, wrapper.app.job_config)
        self.is_fresh = False
        """The destination comes from the rules, and not from the database."""
        self.awaits_dispatch = False

    @property
    def cached_job_destination(self) -> JobDestination:
        return self._destination

    @cached_job_destination.setter
    def cached_job_destination(self, destination: JobDestination) -> None:
        # Runners write their parameters into submit files, so they never see the record.
        if PARAMETER in (destination.params or {}):
            destination.params = without_record(destination.params)
        self._destination = destination

    @property
    def is_mapped(self) -> bool:
        return hasattr(self, "_destination")

    def get_job_destination(self, params: Any) -> JobDestination:
        record = self.job_wrapper.attempt_record
        if self.is_mapped:
            if self.awaits_dispatch and record and record.plan:  # Galaxy's own limits hold it back.
                self._hold_if_needed(record, record.plan)
                self._give_up_if_overdue(record, record.plan)
            return self._destination
        if record and record.plan:
            return self._map_retry(record, record.plan)
        if record and not self.job_wrapper.site.settings.observe_only:
            job_rows.restore_params(self.job_wrapper, record)
        destination = super().get_job_destination(params)
        self.is_fresh = True
        return destination

    def cache_job_destination(self, raw_job_destination: JobDestination | None) -> JobDestination:
        destination = super().cache_job_destination(raw_job_destination)
        self.is_fresh = destination is not raw_job_destination
        return destination

    def record_for(self, destination: JobDestination, record: Record | None) -> Record | None:
        """The record with an attempt at `destination` begun. None for a job in which we have no part."""
        wrapper = self.job_wrapper
        # While we only observe, Galaxy's own handler must go on seeing the rules of tools with side effects.
        tool = None if wrapper.site.settings.observe_only else wrapper.tool
        begun = begin_attempt(record, destination, self.job_config, tool, list(ACTIVE_DESTINATION_MAPPERS.values()))
        return begun if record or begun.rules or begun.attempts[-1].sized_by else None

    def _map_retry(self, record: Record, plan: Plan) -> JobDestination:
        wrapper = self.job_wrapper
        if time.time() < plan.not_before:
            wrapper.site.parking.park_until(wrapper.job_id, plan.not_before)
            raise JobNotReadyException()
        if job_rows.outputs_were_deleted(wrapper):
            job_rows.cancel(wrapper)
            raise JobNotReadyException()
        self._hold_if_needed(record, plan)
        try:
            if not plan.cleaned:
                record = wrapper.clear_failed_attempt()
                job_rows.save_record(wrapper, record)
            destination = map_afresh(wrapper, record)
            require_growth(record, attempt_at(destination, self.job_config))
        except JobNotReadyException:
            self._wait(record, plan)
        except CannotRetry as error:
            self._give_up(error.ending.stop, error.ending.detail)
        except Exception as error:
            if not isinstance(error, JobMappingException):
                log.exception("(%s) tpv-oom could not map the retry", wrapper.job_id)
                wrapper.sa_session.rollback()
            ending = refusal(error).ending
            self._give_up(ending.stop, ending.detail)
        self.cached_job_destination = destination
        self.is_fresh = self.awaits_dispatch = True
        return destination

    def _hold_if_needed(self, record: Record, plan: Plan) -> None:
        """Galaxy calls this about once a second for each retry that its limits hold back, so it makes no query."""
        wrapper, site, now = self.job_wrapper, self.job_wrapper.site, time.time()
        if site.breaker.is_open(wrapper.breaker_key, now):
            self._give_up(BREAKER_IS_OPEN.stop, BREAKER_IS_OPEN.detail)
        if site.retries_are_stopped() or site.breaker.must_wait(wrapper.breaker_key, wrapper.job_id, now):
            self._wait(record, plan)

    def _wait(self, record: Record, plan: Plan) -> NoReturn:
        self._give_up_if_overdue(record, plan)
        self.job_wrapper.site.parking.park_briefly(self.job_wrapper.job_id)
        raise JobNotReadyException()

    def _give_up_if_overdue(self, record: Record, plan: Plan) -> None:
        limit = self.job_wrapper.site.settings.max_wait_seconds
        if record.is_waiting and time.time() > plan.not_before + limit:
            self._give_up(Stop.MAX_WAIT, f"The retry waited more than {limit:g} seconds for its turn.")

    def _give_up(self, stop: Stop, detail: str) -> NoReturn:
        self.awaits_dispatch = False
        raise JobMappingException(self.job_wrapper.abandon_retry(stop, detail))


def map_afresh(wrapper: AttemptWrapper, record: Record) -> JobDestination:
    """Evaluate an environment, through any chain of dynamic ones. None stands for the tool's own."""
    job_config, target = wrapper.app.job_config, record.plan and record.plan.target
    if target is not None and target not in job_config.destinations:
        raise JobMappingException(f"a rule sends it to {target!r}, which is not an environment of the job config.")
    mapper = JobRunnerMapper(wrapper, wrapper.queue.dispatcher.url_to_destination, job_config)
    environment = job_config.get_destination(target) if target else wrapper.tool.get_job_destination()
    with as_resubmitted(wrapper.get_job(), record, environment):
        return mapper.cache_job_destination(environment)
