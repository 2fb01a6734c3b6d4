"""Size a retry: the planned step, or the nearest that a destination really gives."""

from dataclasses import replace
from functools import partial
from typing import Any

from galaxy.jobs.mapper import JobMappingException
from tpv.core.entities import Destination, Entity
from tpv.core.explain import ExplainCollector

from tpv_oom.plugin.core.decision import NEARLY_THE_MOST, THE_MOST, asks_for_more, helps_at_the_same_size, too_small_gb
from tpv_oom.plugin.core.record import AT_THE_CEILING, Attempt, Cause, FailedAttempt, Plan, Record
from tpv_oom.plugin.core.sizes import as_number, exceeds, format_gb
from tpv_oom.plugin.mapping.one_job import OneJobMapper, bare, evaluated_request
from tpv_oom.plugin.mapping.size_search import Fit, Search, ceiling_gb

HOPELESS_FACTOR = 2
"""A tool may make do with less than it asks for, but not with less than half."""


class AtCeiling(JobMappingException):
    """No destination gives more than has already failed."""


class IgnoresMem(AtCeiling):
    """A destination would take more `mem`, but would ask its scheduler for no more."""


def size_retry(
    mapper: OneJobMapper, entity: Entity, context: dict[str, Any], record: Record, plan: Plan
) -> list[Destination] | None:
    """Set the entity's `mem` and return its destinations, or None if the configured memory will do."""
    if plan.mem_gb is None:
        return None
    request = evaluated_request(entity, context)
    configured_gb = as_number(request.mem) or 0
    if not plan.must_grow and configured_gb >= plan.mem_gb:
        return None
    search = mapper.search(entity, request, context, above_gb=too_small_gb(record) if plan.must_grow else 0)
    if not search.candidates:
        return None  # Memory is not what is wrong, so TPV's own refusal is the right one.
    if plan.max_mem:
        search.most_gb = min(search.most_gb, ceiling_gb(plan.max_mem, search.candidates))
    search.bounds_requests = plan.must_grow
    fit = (
        _step_up(search, record, plan.mem_gb, plan) if plan.must_grow else search.best_fit(plan.mem_gb, plan.scale_mem)
    )
    if fit is None:
        raise _why_no_more(search)
    reason = "scale_mem" if plan.must_grow else "kept from the attempt before"
    if plan.follows_advice:
        reason += ", past the sizes that were too small for similar jobs"
    if exceeds(plan.mem_gb, fit.given_gb) or not exceeds(search.top_gb, fit.given_gb):
        if plan.must_grow:
            _require_min_step(record, plan, fit)
        reason += AT_THE_CEILING
    mapper.sizing = Attempt(sized_by=reason)
    entity.mem = fit.mem_gb
    context.update(mapper.retry_variable(fit.given_gb))
    if ExplainCollector.from_context(context):
        mapper.rank_as_tpv(entity, mapper.destinations, context)
    bare(entity).evaluate_resources(context)  # A destination's expressions read what this leaves in the context.
    return [offer.destination for offer in fit.offers]


def _step_up(search: Search, record: Record, wanted_gb: float, plan: Plan) -> Fit | None:
    """Return the next size that really gives the job more, or the same size if a retry there can help."""
    last, failed_gb = record.failures[-1], search.above_gb
    search.asks_for_more = partial(asks_for_more, record)
    _require_a_chance(search, last)
    if last.cause is Cause.MEMORY and not last.heap_was_full:  # A larger heap helps on the same node too.
        too_small = (each.given for each in record.failures if each.cause is Cause.MEMORY and not each.heap_was_full)
        unenforced = (each for each in too_small if each.is_only_told or not each.request)
        search.failed_placements = {each.placement for each in unenforced if each.placement}
    fit = search.best_fit(wanted_gb, plan.scale_mem)
    if not fit and search.failed_placements:
        below = {search.placement_at(failed_gb / divisor) for divisor in (2, 8, 1024)}
        if below <= {None, last.given.placement}:  # No size changes anything that we can see, so trust `mem`.
            search.failed_placements, search.repeated = (), None
            fit = search.best_fit(wanted_gb, plan.scale_mem)
    if fit or exceeds(failed_gb, search.most_gb):
        return fit
    helps = partial(helps_at_the_same_size, record)
    again = replace(search, above_gb=failed_gb * 0.99, asks_for_more=helps, failed_placements=(), cut_sizes_gb=[])
    return replace(again, most_gb=failed_gb, bounds_requests=False, repeated=None).best_fit(failed_gb)


def _require_a_chance(search: Search, failure: FailedAttempt) -> None:
    """Raise AtCeiling if the failure asked for far more than the job can have anywhere."""
    needed_gb, top_gb = failure.needed_gb or 0, search.top_gb
    if failure.cause is not Cause.MEMORY or not exceeds(needed_gb, HOPELESS_FACTOR * top_gb):
        return
    fit = replace(search, cut_sizes_gb=[]).best_fit(top_gb)  # The request may be larger than `mem`.
    attempt = fit.offers[0].attempt if fit else None
    offered_gb = (attempt and attempt.mem_gb) or (fit and fit.given_gb) or 0
    most_gb = max(failure.given.mem_gb or 0, offered_gb) or top_gb
    if exceeds(needed_gb, HOPELESS_FACTOR * most_gb):
        raise AtCeiling(f"It asked for {format_gb(needed_gb)}, and this server allows it {format_gb(most_gb)} at most.")


def _why_no_more(search: Search) -> AtCeiling:
    if search.refusal or search.was_too_large or not (repeated := search.repeated) or not repeated.requested_gb:
        return AtCeiling(search.refusal or THE_MOST)
    size = format_gb(repeated.requested_gb)
    return IgnoresMem(f"{THE_MOST} {repeated.destination} would give it {size}, and none gives more.")


def _require_min_step(record: Record, plan: Plan, fit: Fit) -> None:
    """Raise AtCeiling if a last attempt at the ceiling would have too little more to be worth a run."""
    failed, attempt = record.failures[-1].given, fit.offers[0].attempt or Attempt()
    pairs = [(attempt.requested_gb, failed.requested_gb), (attempt.reserved_gb, failed.reserved_gb)]
    steps = [now / before for now, before in pairs if now and before] or [fit.given_gb / record.base_sizes_gb[-1]]
    if plan.min_step > 1 and exceeds(plan.min_step, max(steps)) and not helps_at_the_same_size(record, attempt):
        limit = f" The limit is {format_gb(attempt.requested_gb)}." if attempt.requested_gb else ""
        raise AtCeiling(NEARLY_THE_MOST + limit)
