"""The state handler. It runs in the thread of the runner whose job failed."""

from __future__ import annotations

import copy
import logging
import random
import time
from typing import Any

from galaxy.jobs.runners.state_handlers import resubmit as galaxy_resubmit
from galaxy.jobs.runners.state_handlers._safe_eval import safe_eval
from galaxy.model import Job

from tpv_oom.core import messages
from tpv_oom.core.decision import Decision, decide
from tpv_oom.core.record import Record, Stop, without_record
from tpv_oom.core.rules import galaxy_understands
from tpv_oom.handler import evidence, job_rows, pulsar
from tpv_oom.handler.site import BREAKER_IS_OPEN, Site
from tpv_oom.handler.wrapper import AttemptWrapper
from tpv_oom.mapping import pools

log = logging.getLogger(__name__)

_CANCELLED = (Job.states.DELETING, Job.states.DELETED)
# The breaker counts ladders that the tool lost, not those that the site cut short.
_LOST = (Stop.NO_RULE, Stop.CEILING, Stop.NO_MORE_MEMORY, Stop.UNMAPPABLE, Stop.MAX_ATTEMPTS)


def on_failure(site: Site, app: Any, runner: Any, job_state: Any) -> None:
    wrapper = job_state.job_wrapper
    if not isinstance(wrapper, AttemptWrapper):  # One task of a job that Galaxy has split.
        galaxy_resubmit.failure(app, runner, job_state)
        return
    try:
        _handle(site, wrapper, runner, job_state)
    except Exception:
        log.exception("(%s) tpv-oom failed; the job fails in Galaxy's usual way", wrapper.job_id)
        wrapper.sa_session.rollback()
        site.count("fault")


def _handle(site: Site, wrapper: AttemptWrapper, runner: Any, job_state: Any) -> None:
    record = wrapper.record_of_running_attempt()
    if record is None or not evidence.is_retriable(job_state) or not _is_still_wanted(site, wrapper, job_state):
        return
    output = wrapper.output = wrapper.output or evidence.read_output(job_state, wrapper.full_status)
    facts = evidence.facts_of(job_state)
    failure = evidence.failed_attempt(site, job_state, record, output, facts)
    failed_params = without_record(wrapper.get_job().destination_params)
    decision = decide(record, failure, facts, failed_params, site.settings, safe_eval, wrapper.try_mapping)
    for problem in decision.problems:
        site.report_once(problem)

    if wrapper.is_outlived():  # Another report of this failure came first, and `facts` may count its retry.
        job_state.runner_state_handled = True
        return
    if site.settings.observe_only and _galaxy_takes_it(site, runner, job_state, record):
        log.info("(%s) tpv-oom only observes, and Galaxy resubmitted the job itself", wrapper.job_id)
        return
    decision = _apply_site_switches(site, wrapper, decision)
    if not _is_still_wanted(site, wrapper, job_state):
        return
    if decision.record.ending:
        _announce(site, wrapper, decision)
        wrapper.end_ladder(decision.record)
    elif job_rows.close_attempt(wrapper, decision.record, messages.while_waiting(decision)):
        job_state.runner_state_handled = True
        _announce(site, wrapper, decision)
        _requeue(site, wrapper, runner, job_state, decision)
    else:
        # A cancel, or another report of this failure, came first.
        job_state.runner_state_handled = wrapper.is_outlived() or job_rows.stored_state(wrapper) in _CANCELLED


def _is_still_wanted(site: Site, wrapper: AttemptWrapper, job_state: Any) -> bool:
    state = job_rows.stored_state(wrapper)
    if site.settings.observe_only:
        return state in job_rows.DISPATCHED
    if state in job_rows.DISPATCHED:
        if not job_rows.outputs_were_deleted(wrapper):
            return True
        job_rows.cancel(wrapper)
    elif state not in _CANCELLED:
        return False
    # Galaxy's way of finishing the job would turn the cancel into an error.
    job_state.runner_state_handled = True
    wrapper.cleanup(delete_files=wrapper.cleanup_job != "never")
    return False


def _galaxy_takes_it(site: Site, runner: Any, job_state: Any, record: Record) -> bool:
    """While we only observe, the rules that worked without us go on working."""
    if pulsar.is_hidden_from_galaxy(job_state):
        return False
    job_state.job_destination = copy.copy(job_state.job_destination)
    job_state.job_destination.resubmit = [rule for rule in record.rules if galaxy_understands(rule)]
    galaxy_resubmit.failure(site.app, runner, job_state)
    return bool(job_state.runner_state_handled)


def _apply_site_switches(site: Site, wrapper: AttemptWrapper, decision: Decision) -> Decision:
    if site.settings.observe_only:
        return decision.stopped(Stop.OBSERVE_ONLY, "" if decision.record.ending else messages.would_retry(decision))
    if decision.record.ending:
        return decision
    if site.retries_are_stopped():
        return decision.stopped(Stop.SWITCHED_OFF, "An administrator has stopped all retries for now.")
    if site.breaker.is_open(wrapper.breaker_key, time.time()):
        return decision.stopped(BREAKER_IS_OPEN.stop, BREAKER_IS_OPEN.detail)
    return decision


def _announce(site: Site, wrapper: AttemptWrapper, decision: Decision) -> None:
    record = decision.record
    log.info("(%s) tpv-oom: %s %s", wrapper.job_id, wrapper.get_job().tool_id, messages.for_the_log(decision))
    cause = record.failures[-1].cause.value
    if record.ending:
        site.count("stopped", cause=cause, reason=record.ending.stop.value)
    else:
        site.count("retried", cause=cause)
    if len(record.failures) == 1:
        return
    if not record.ending:
        site.breaker.retry_failed(wrapper.breaker_key, wrapper.job_id, time.time())
    elif record.ending.stop in _LOST and site.breaker.ladder_lost(wrapper.breaker_key, wrapper.job_id, time.time()):
        log.warning(
            "tpv-oom: the breaker is open for the tool %s and the user %s: %s jobs in a row failed all their retries. "
            "Their jobs are not retried for %s s, or until a retry succeeds.",
            *wrapper.breaker_key,
            site.settings.breaker_jobs,
            site.settings.breaker_seconds,
        )


def _requeue(site: Site, wrapper: AttemptWrapper, runner: Any, job_state: Any, decision: Decision) -> None:
    wrapper.attempt_record = decision.record
    try:
        pulsar.clear_remote_attempt(runner, job_state)
        record = wrapper.clear_failed_attempt()
        pools.release(wrapper.job_id, wrapper.user_id)
        handler = _handler_for(site, decision.rule.handler) if decision.rule and decision.rule.handler else None
        if record.plan:
            site.parking.park_until(wrapper.job_id, record.plan.not_before)
        job_rows.requeue(wrapper, record, handler)
    except Exception as error:
        log.exception("(%s) tpv-oom could not prepare the retry", wrapper.job_id)
        wrapper.sa_session.rollback()
        wrapper.fail(wrapper.abandon_retry(Stop.UNMAPPABLE, f"The retry could not be prepared: {error}"))
    finally:
        wrapper.retire()
    if sleeper := getattr(wrapper.queue, "sleeper", None):
        sleeper.wake()  # Or the retry would wait for Galaxy's next look at new jobs.


def _handler_for(site: Site, name: str) -> str | None:
    """What to store as the job's handler, for an id or a tag. A job given to one that does not exist would be lost."""
    if members := site.app.job_config.handlers.get(name):
        handlers_take_jobs_by_tag = getattr(site.app.job_manager.job_handler.job_queue, "job_grabber", None)
        return name if handlers_take_jobs_by_tag else str(random.choice(members))
    if any(process.server_name == name for process in site.app.database_heartbeat.get_active_processes(600)):
        return name
    site.report_once(f"A rule names the handler {name!r}, which is not configured or running. Its jobs stay here.")
    return None
