"""Hold, start or give up a retry. This runs in Galaxy's thread for new jobs, which it must never hold up.

Galaxy treats a retry as any new job, so it passes every check and limit that a new job passes. This is the one place
that holds a retry or gives it up. Once Galaxy has been told that it may start, nothing of ours stops it but a cancel.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto

from tpv_oom.plugin.core.decision import CannotRetry, following_advice, require_growth
from tpv_oom.plugin.core.record import Plan, Record, Stop
from tpv_oom.plugin.handler import phases
from tpv_oom.plugin.handler.failure import advice_after, ending_for, give_up
from tpv_oom.plugin.handler.phases import Phase, Row, TrackedJob
from tpv_oom.plugin.handler.site import Site, is_transient_db_error
from tpv_oom.plugin.history.handler_status import Hold

log = logging.getLogger(__name__)


class Outcome(Enum):
    GALAXY_DECIDES = auto()
    """The job is not a retry, or Galaxy's own checks have had the last word."""
    WAITS = auto()
    ENDED = auto()


def pick_up(site: Site, job: TrackedJob, is_within_limits: Callable[[], bool]) -> Outcome:
    """Finish whatever step the job stopped in, and then let it start, wait or end. Never raises."""
    try:
        try:
            return _pick_up(site, job, is_within_limits)
        except CannotRetry as refusal:
            ending = refusal.ending
        except Exception as error:
            if is_transient_db_error(error) or not job.record.plan:
                raise
            ending = ending_for(site, job, error)
        site.waiting.note_hold(job.id, None, site.now())
        give_up(site, job, job.record, ending)
        return Outcome.ENDED
    except Exception as error:
        is_fault, reason = not is_transient_db_error(error), str(error).partition("\n")[0]
        level = logging.ERROR if is_fault else logging.WARNING
        log.log(level, "(%s) tpv-oom looks at this job again later, after: %s", job.id, reason, exc_info=is_fault)
        site.database.rollback()
        return _wait(site, job, "database")


def _pick_up(site: Site, job: TrackedJob, is_within_limits: Callable[[], bool]) -> Outcome:
    record, phase = job.record, Row("new", job.record).phase
    if phase is Phase.ENDING and not job.has_failed_since(record.failures[-1].ended_at):
        job.fail(record)
        return Outcome.ENDED
    if not record.plan:
        # A first attempt that never reached its scheduler, or a failed job that an admin has made new again.
        phases.start_afresh(job)
        return Outcome.GALAXY_DECIDES
    if site.now() < record.plan.not_before:
        site.waiting.park_until(job.id, record.plan.not_before)
        return Outcome.WAITS
    try:
        return _start_or_wait(site, job, phase, record.plan, is_within_limits)
    except Exception as error:
        if is_transient_db_error(error):
            site.database.rollback()
            _give_up_if_overdue(site, job, record.plan)
        raise


def _start_or_wait(
    site: Site, job: TrackedJob, phase: Phase, plan: Plan, is_within_limits: Callable[[], bool]
) -> Outcome:
    """Make no query for a retry that only Galaxy's limits hold back, as there may be thousands."""
    if not job.is_mapped() and phases.cancel_if_unwanted(job):
        return Outcome.WAITS
    if phase is Phase.RECORDED:
        job.clear_attempt(job.record)
        job.record = phases.requeue(job, job.record)
    hold: Hold | None
    if site.retries_are_stopped():
        hold = None  # `tpv-oom status` sees the file itself.
    elif not _passes_the_breaker(site, job, plan):
        hold = "breaker"
    elif not (job.is_mapped() or _map(site, job, plan)):
        hold = "rule"
    else:
        may_start = is_within_limits()
        if not may_start:
            _give_up_if_overdue(site, job, plan)
        site.waiting.note_hold(job.id, None if may_start else "galaxy_limit", site.now())
        return Outcome.GALAXY_DECIDES
    _give_up_if_overdue(site, job, plan)
    return _wait(site, job, hold)


def _map(site: Site, job: TrackedJob, plan: Plan) -> bool:
    """Map the retry, past the sizes that have since proved too small for similar jobs. False if it must wait."""
    advised = following_advice(job.record, plan, advice_after(site, job, job.record.failures[-1]), site.settings)
    if advised != plan:
        with suppress(CannotRetry):  # Advice must never cost a job its retry.
            return _map_as(job, replace(job.record, plan=advised))
    return _map_as(job, job.record)


def _map_as(job: TrackedJob, record: Record) -> bool:
    if attempt := job.map_retry(record):
        require_growth(record, attempt)
        job.record = record
        job.use_last_mapping()
    return attempt is not None


def _passes_the_breaker(site: Site, job: TrackedJob, plan: Plan) -> bool:
    breaker, key, now = site.breaker, job.breaker_key, site.now()
    if now > plan.not_before + site.settings.max_wait_seconds / 2:
        return True  # The breaker must not be why a retry waits too long and is given up.
    if not breaker.lets_through(key, job.id, now):
        # Nothing tells us of a job that is cancelled or paused, or that another handler finishes.
        ahead = breaker.jobs_let_through(key, now)
        breaker.free_places(key, ahead - job.still_in_flight(ahead), now)
    return breaker.lets_through(key, job.id, now)


def _give_up_if_overdue(site: Site, job: TrackedJob, plan: Plan) -> None:
    limit = site.settings.max_wait_seconds
    # A retry that was dispatched and came back, from a pause over quota for one, has waited only since then.
    if site.now() > plan.not_before + limit and (job.record.is_waiting or site.now() > job.changed_at() + limit):
        raise CannotRetry(Stop.MAX_WAIT, f"The retry waited more than {limit:g} seconds for its turn.")


def _wait(site: Site, job: TrackedJob, hold: Hold | None) -> Outcome:
    site.waiting.note_hold(job.id, hold, site.now())
    site.waiting.park_briefly(job.id, site.now())
    return Outcome.WAITS
