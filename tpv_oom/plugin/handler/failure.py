"""Handle a failed attempt: diagnose, decide, record, clear and requeue, in the thread of the job's runner."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from tpv_oom.plugin.core import messages
from tpv_oom.plugin.core.decision import Advice, CannotRetry, Decision, decide
from tpv_oom.plugin.core.record import LOST, Ending, FailedAttempt, Record, Stop, without_record
from tpv_oom.plugin.core.resubmit_rules import Evaluate, Facts
from tpv_oom.plugin.handler import phases
from tpv_oom.plugin.handler.phases import Phase, TrackedJob
from tpv_oom.plugin.handler.site import GaveUp, Site, is_transient_db_error

log = logging.getLogger(__name__)


class Report(Protocol):
    """What a runner has reported of a failed attempt."""

    @property
    def evaluate(self) -> Evaluate: ...

    def diagnose(self) -> tuple[FailedAttempt, Facts]: ...


def handle_failure(site: Site, job: TrackedJob, report: Report) -> bool:
    """Retry the job, or record why not. Return False if Galaxy is to fail it. Never raises."""
    try:
        decision = site.retry_on_db_error(
            lambda: None if phases.cancel_if_unwanted(job) else _decide(site, job, report)
        )
        if decision is None or not _record(site, job, decision := _under_site_settings(site, decision)):
            return site.retry_on_db_error(lambda: _is_dealt_with(job))
    except Exception:
        _log_fault(site, job)
        return False
    if decision.record.ending:
        return False
    try:
        site.retry_on_db_error(lambda: job.clear_attempt(decision.record))
        if decision.record.plan:
            site.waiting.park_until(job.id, decision.record.plan.not_before)
        site.retry_on_db_error(
            lambda: phases.requeue(job, decision.record, decision.rule.handler if decision.rule else None)
        )
    except Exception as error:
        ending = ending_for(site, job, error)
    else:
        return True
    try:
        site.retry_on_db_error(lambda: give_up(site, job, decision.record, ending))
    except Exception:
        log.exception("(%s) tpv-oom could not end the job. It goes on when Galaxy next starts", job.id)
    return True


def observe_failure(site: Site, job: TrackedJob, report: Report, galaxy_resubmits: Callable[[], bool]) -> None:
    """Log and record what `handle_failure` would do, unless Galaxy's own handler takes the job. Never raises."""
    try:
        decision = _decide(site, job, report)
    except Exception:
        _log_fault(site, job)
        decision = None
    try:
        if galaxy_resubmits():
            log.info("(%s) tpv-oom only observes, and Galaxy resubmitted the job itself", job.id)
        elif decision:
            detail = "" if decision.record.ending else messages.would_retry(decision)
            _record(site, job, decision.stopped(Stop.OBSERVE_ONLY, detail, would_retry=not decision.record.ending))
    except Exception:
        _log_fault(site, job)


def advice_after(site: Site, job: TrackedJob, failure: FailedAttempt) -> Advice | None:
    """Return the least that similar jobs' failures suggest for the retry, if learning is on."""
    return site.advisor.after_failure(job.galaxy_job(), job.record, failure) if site.advisor else None


def give_up(site: Site, job: TrackedJob, record: Record, ending: Ending) -> None:
    """End a job whose retry was already decided, and say why."""
    if ended := phases.record_ending(job, record, replace(ending, help_text=site.settings.help_text or "")):
        job.fail(ended)
        log.warning("(%s) tpv-oom: the retry is abandoned (%s). %s", job.id, ending.stop.value, ending.detail)
        site.count("stopped", job.breaker_key.tool_id, ended)


def ending_for(site: Site, job: TrackedJob, error: Exception) -> Ending:
    """Log an error that stops a retry, and return what the user is told of it: never its query, path or traceback."""
    if isinstance(error, CannotRetry):
        return error.ending
    log.error("(%s) tpv-oom could not prepare the retry", job.id, exc_info=error)
    site.database.rollback()
    if isinstance(error, OSError) and not is_transient_db_error(error):
        return Ending(
            Stop.DISK_ERROR,
            f"Its files could not be cleared for a retry ({error.strerror or 'storage error'}). "
            "Ask your administrator to check the disk or object store.",
        )
    site.count("fault", job.breaker_key.tool_id)
    if isinstance(error, GaveUp):
        return Ending(Stop.FAULT, str(error))
    return Ending(Stop.FAULT, "The retry could not be prepared. Your administrator finds the cause in Galaxy's log.")


def _decide(site: Site, job: TrackedJob, report: Report) -> Decision | None:
    row = job.read()
    if row.phase is not Phase.RUNNING or row.attempt_is_already_handled(job.record):
        return None
    failure, facts = report.diagnose()
    params = without_record(job.galaxy_job().destination_params)
    advice = advice_after(site, job, failure)
    decision = decide(job.record, failure, facts, params, site.settings, report.evaluate, job.map_retry, advice=advice)
    for problem in decision.problems:
        site.report_once(problem)
    ending = decision.record.ending
    if ending and site.advisor and site.advisor.after_loss(job.galaxy_job(), decision.record) and decision.had_room:
        return decision.ended(replace(ending, rerun_gets_more=True))
    return decision


def _under_site_settings(site: Site, decision: Decision) -> Decision:
    ending = decision.record.ending
    if not ending and site.retries_are_stopped():
        ending = Ending(Stop.SWITCHED_OFF, "An administrator has stopped all retries for now.")
    return decision.ended(replace(ending, help_text=site.settings.help_text or "")) if ending else decision


def _record(site: Site, job: TrackedJob, decision: Decision) -> bool:
    """Store the decision, and tell the log, statsd and the breaker. False if something else came first."""
    record, key = decision.record, job.breaker_key
    if not site.retry_on_db_error(lambda: phases.record_failure(job, record, messages.while_waiting(decision))):
        return False
    log.info("(%s) tpv-oom: %s %s", job.id, key.tool_id, messages.for_the_log(decision))
    site.count("stopped" if record.ending else "retried", key.tool_id, record)
    if len(record.failures) == 1:
        return True
    if not record.ending:
        site.breaker.retry_failed(key, job.id, site.now())
    elif record.ending.stop in LOST and site.breaker.ladder_lost(key, job.id, site.now()):
        log.warning(
            "tpv-oom: the breaker is open for the tool %s and the user %s: %s jobs in a row failed all their retries. "
            "Their retries now run only a few at a time, until one succeeds.",
            key.tool_id,
            key.user_id or f"of session {key.session_id}",
            site.settings.breaker_jobs,
        )
    return True


def _is_dealt_with(job: TrackedJob) -> bool:
    """Tell whether a failure that we did not record must be kept from Galaxy too."""
    row = job.read()
    if row.attempt_is_already_handled(job.record):
        return True
    if row.phase is Phase.CANCELLED:  # Galaxy's way of finishing the job would turn the cancel into an error.
        job.clean_up_after_cancel()
    return row.phase is Phase.CANCELLED


def _log_fault(site: Site, job: TrackedJob) -> None:
    log.exception("(%s) tpv-oom failed; the job fails in Galaxy's usual way", job.id)
    site.database.rollback()
    site.count("fault", job.breaker_key.tool_id)
