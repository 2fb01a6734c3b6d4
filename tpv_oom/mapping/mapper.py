"""TPV's mapper, with `mem` replaced after the tool's rules have run and before a destination is chosen."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from galaxy.jobs import JobDestination
from galaxy.jobs.mapper import JobMappingException, JobNotReadyException
from tpv.core.entities import Destination, Entity, EntityWithRules
from tpv.core.explain import ExplainCollector
from tpv.core.mapper import EntityToDestinationMapper

from tpv_oom.core.decision import asks_for_more, too_small_gb
from tpv_oom.core.errors import InputError
from tpv_oom.core.record import AT_THE_CEILING, Attempt, Plan, Record
from tpv_oom.core.request import read_request, with_request
from tpv_oom.core.retry import FIRST_ATTEMPT, memory_factor, retry_of
from tpv_oom.core.sizes import as_number, exceeds, format_gb, format_number, parse_ceiling, tidy
from tpv_oom.mapping.advice import Advisor
from tpv_oom.mapping.fitting import Fit, Search
from tpv_oom.mapping.limits import ceiling_gb, tpv_limit_gb
from tpv_oom.mapping.side_effects import has_side_effects
from tpv_oom.mapping.whole_numbers import FIRST_MEM, for_a_retry

log = logging.getLogger(__name__)

FACTOR_PARAMETER = "SCALING_FACTOR"
_ATTEMPT_ATTRIBUTE = "tpv_oom_attempt"
_AS_CONFIGURED = Attempt()
_INHERITED_ATTRIBUTE = "tpv_oom_destinations"


class AtCeiling(JobMappingException):  # type: ignore[misc]
    """No destination gives more than has already failed."""


class IgnoresMem(AtCeiling):
    """A destination would take more `mem`, but would ask its scheduler for no more."""


def map_job(
    stock: EntityToDestinationMapper, record: Record | None, advisor: Advisor | None, **arguments: Any
) -> JobDestination:
    """Map one job with `stock`'s rules. `arguments` are those of TPV's `map_to_destination`."""
    mapper = _SizingMapper(stock, record, advisor)
    try:
        return mapper.map_to_destination(**arguments)
    except JobNotReadyException:
        raise
    except Exception as error:
        if mapper.was_advised:  # Advice must never cost a job its run.
            log.debug("tpv-oom maps the job again without its history, after: %r", error)
            return map_job(stock, record, None, **arguments)
        if isinstance(error, InputError):
            raise JobMappingException(str(error)) from error
        raise


def sizes_of(destination: JobDestination, job_config: Any = None) -> Attempt:
    """What a destination gives a job. Unless `map_job` made it, `mem` is what the shared TPV database notes."""
    attempt: Attempt | None = getattr(destination, _ATTEMPT_ATTRIBUTE, None)
    if attempt is None:
        mem_gb, cores, gpus = (as_number(destination.params.get(f"tpv_{name}")) for name in ("mem", "cores", "gpus"))
        attempt = Attempt(destination.id, mem_gb, cores, gpus)
    return _with_its_request(attempt, destination, job_config)


def _with_its_request(attempt: Attempt, destination: Destination | JobDestination, job_config: Any) -> Attempt:
    loads = (each.get("load") for each in getattr(job_config, "runner_plugins", ()) if each["id"] == destination.runner)
    runner = str(next(loads, destination.runner))
    return with_request(attempt, read_request(destination.params or {}, destination.env or (), runner))


def _as_evaluated(destination: Destination) -> Attempt:
    # 38.0 stays a float, as that is how the site's templates print it.
    mem_gb, cores, gpus = map(as_number, (destination.mem, destination.cores, destination.gpus))
    is_float = mem_gb and isinstance(destination.mem, float)
    return Attempt(destination.dest_name, float(destination.mem) if is_float else mem_gb, cores, gpus)


def stands_in_for_retry(value: object) -> bool:
    """Whether a site's own `retry` variable is a stand-in for ours, and not something else of that name."""
    return isinstance(value, Mapping) and (not value or not vars(FIRST_ATTEMPT).keys().isdisjoint(value))


class _SizingMapper(EntityToDestinationMapper):  # type: ignore[misc]
    """Lives for one mapping and borrows all of `stock`'s state: one copy of the rules, and nothing to reload."""

    def __init__(self, stock: EntityToDestinationMapper, record: Record | None, advisor: Advisor | None) -> None:
        self.__dict__.update(vars(stock))
        self._stock = stock
        self._record = record
        self._advisor = advisor
        self._sizing = _AS_CONFIGURED
        sites_own = (stock.global_context or {}).get("retry")
        self._may_set_retry = sites_own is None or stands_in_for_retry(sites_own)
        self.was_advised = False

    def match_combine_evaluate_entities(self, context: dict[str, Any], tool: Any, user: Any) -> EntityWithRules:
        context.update(self._retry_variable())
        return super().match_combine_evaluate_entities(context, tool, user)

    def match_and_rank_destinations(
        self, entity: Entity, destinations: dict[str, Destination], context: dict[str, Any]
    ) -> list[Destination]:
        ranked = None
        if not ExplainCollector.from_context(context):
            # TPV spends most of a large site's mapping on destinations that the job's tags rule out.
            open_to_it = (each for each in self._inherited(context) if entity.tpv_tags.match(each.tpv_dest_tags))
            destinations = self._only(each for each in open_to_it if not each.abstract)
        if self._record and self._record.plan:
            context[FIRST_MEM] = self._record.attempts[0].base_gb
            ranked = self._size_retry(entity, context, self._record, self._record.plan)
            return ranked or self._rank_for_a_retry(destinations, entity, context)
        if self._advisor and self._advisor.has_history(context["tool"].id):
            ranked = self._size_from_history(entity, context, self._advisor)
        return ranked or list(super().match_and_rank_destinations(entity, destinations, context) or ())

    def _rank_for_a_retry(
        self, destinations: dict[str, Destination], entity: Entity, context: dict[str, Any]
    ) -> list[Destination]:
        return [for_a_retry(each) for each in super().match_and_rank_destinations(entity, destinations, context) or ()]

    def to_galaxy_destination(self, destination: Destination) -> JobDestination:
        mapped = super().to_galaxy_destination(destination)
        attempt = replace(
            _as_evaluated(destination),
            sized_by=self._sizing.sized_by,
            configured_mem_gb=self._sizing.configured_mem_gb,
        )
        setattr(mapped, _ATTEMPT_ATTRIBUTE, attempt)
        is_retry = self._record and self._record.plan
        if FACTOR_PARAMETER not in mapped.params and (is_retry or _scaling_rules([destination])):
            factor = memory_factor(self._record, attempt.mem_gb)
            mapped.params = {**mapped.params, FACTOR_PARAMETER: format_number(factor)}
        return mapped

    def _retry_variable(self, mem_gb: float | None = None) -> dict[str, object]:
        return {"retry": retry_of(self._record, mem_gb)} if self._may_set_retry else {}

    def _size_retry(
        self, entity: Entity, context: dict[str, Any], record: Record, plan: Plan
    ) -> list[Destination] | None:
        if plan.mem_gb is None:
            return None
        request = _evaluated_request(entity, context)
        configured_gb = as_number(request.mem) or 0
        if not plan.must_grow and configured_gb >= plan.mem_gb:
            return None
        search = self._search(entity, request, context, above_gb=too_small_gb(record) if plan.must_grow else 0)
        if not search.candidates:
            return None  # Memory is not what is wrong, so TPV's own refusal is the right one.
        if plan.max_mem:
            search.most_gb = min(search.most_gb, ceiling_gb(plan.max_mem, search.candidates))
        if plan.must_grow:
            search.asks_for_more = partial(asks_for_more, record)
        fit = search.best_fit(plan.mem_gb, plan.scale_mem)
        if fit is None:
            raise _why_no_more(search)
        reason = "scale_mem" if plan.must_grow else "kept from the attempt before"
        if exceeds(plan.mem_gb, fit.given_gb) or not exceeds(search.top_gb, fit.given_gb):
            _require_min_step(record, plan, fit)
            reason += AT_THE_CEILING
        self._sizing = Attempt(sized_by=reason)
        entity.mem = fit.mem_gb
        context.update(self._retry_variable(fit.given_gb))
        if ExplainCollector.from_context(context):
            super().match_and_rank_destinations(entity, self.destinations, context)
        _bare(entity).evaluate_resources(context)  # A destination's expressions read what this leaves in the context.
        return [offer.destination for offer in fit.offers]

    def _size_from_history(self, entity: Entity, context: dict[str, Any], advisor: Advisor) -> list[Destination] | None:
        params = entity.params or {}
        if any(name == FACTOR_PARAMETER or "destination_params" in str(each) for name, each in params.items()):
            return None  # The recipe climbs from its own first size, and would step back below ours.
        is_plain = entity.min_mem is None and entity.max_mem is None
        configured_gb = (is_plain and as_number(entity.mem)) or as_number(_evaluated_request(entity, context).mem)
        if not configured_gb or not (advice := advisor.advise(context["job"], context["tool"].id, configured_gb)):
            return None
        self.was_advised = True
        if advice.mem_gb < configured_gb and (has_side_effects(context["tool"]) or not _scaling_rules([entity])):
            return None  # Nothing would rescue a job that turned out to need more.

        size_gb = tidy(advice.mem_gb)
        if size_gb > configured_gb:
            request = _evaluated_request(entity, context)
            most_gb = min(
                tpv_limit_gb(request, self.pools, context["user"]),
                self._rules_ceiling_gb(request, [entity, *self.destinations.values()], context),
            )
            size_gb = tidy(min(size_gb, max(most_gb, configured_gb)))
        configured, entity.mem = entity.mem, size_gb
        context.update(entity.context or {})
        ranked: list[Destination] = super().match_and_rank_destinations(_bare(entity), self.destinations, context)
        if not ranked and size_gb > configured_gb:
            search = self._search(entity, request, context, above_gb=configured_gb)
            search.most_gb = size_gb
            if fit := search.best_fit(size_gb):
                entity.mem, ranked = fit.mem_gb, [offer.destination for offer in fit.offers]
                entity.evaluate_resources(context)
        if not ranked:
            entity.mem = configured
        elif entity.mem != configured_gb:
            self._sizing = Attempt(sized_by=f"history: {advice.reason}", configured_mem_gb=configured_gb)
        return ranked

    def _rules_ceiling_gb(self, request: Entity, holders: Iterable[Entity], context: dict[str, Any]) -> float:
        """The lowest `max_mem` of any rule that could apply, as no failure has picked one."""
        lowest_gb = math.inf
        for text in {str(rule["max_mem"]) for rule in _scaling_rules(holders) if rule.get("max_mem")}:
            if "{" in text:
                text = self.loader.eval_code_block(text, {**context, **_resources(request)}, as_f_string=True)
            max_mem = parse_ceiling(text)
            candidates = self._candidates(request, context) if max_mem.is_percentage else []
            lowest_gb = min(lowest_gb, ceiling_gb(max_mem, candidates))
        return lowest_gb

    def _search(self, entity: Entity, request: Entity, context: dict[str, Any], above_gb: float) -> Search:
        quiet = {name: value for name, value in context.items() if name != ExplainCollector.CONTEXT_KEY}
        candidates, job_config = self._candidates(request, context), context["app"].job_config
        return Search(
            entity,
            candidates,
            rank=partial(self._rank_for_a_retry, self._only(candidates)),
            context_for=lambda size_gb: {**quiet, **self._retry_variable(size_gb)},
            describe=lambda evaluated: _with_its_request(_as_evaluated(evaluated), evaluated, job_config),
            above_gb=above_gb,
            most_gb=tpv_limit_gb(request, self.pools, context["user"]),
        )

    def _candidates(self, request: Entity, context: dict[str, Any]) -> list[Destination]:
        """The destinations that would take the job, memory aside."""
        any_memory = request.model_copy(update={"mem": None})
        return [each for each in self._inherited(context) if each.matches(any_memory, context)]

    def _only(self, chosen: Iterable[Destination]) -> dict[str, Destination]:
        """Those destinations as TPV loaded them, and the default, which TPV looks for among them."""
        names = {self.default_inherits, *(each.id for each in chosen)}
        return {name: each for name, each in self.destinations.items() if name in names}

    def _inherited(self, context: dict[str, Any]) -> list[Destination]:
        """All destinations, with the defaults merged in. They are kept with the rules, and only to be read."""
        if _INHERITED_ATTRIBUTE not in vars(self._stock):
            defaults = self._get_common_inherits(context, self.destinations, Destination)
            inherited = [self.inherit_entities([*defaults, each]) for each in self.destinations.values()]
            setattr(self._stock, _INHERITED_ATTRIBUTE, inherited)
        return list(getattr(self._stock, _INHERITED_ATTRIBUTE))


def _why_no_more(search: Search) -> AtCeiling:
    if search.refusal or not (repeated := search.repeated) or not repeated.mem_gb:
        return AtCeiling(search.refusal or "That is the most that this server allows for this job.")
    return IgnoresMem(f"{repeated.destination} would give it {format_gb(repeated.mem_gb)}, and none gives more.")


def _require_min_step(record: Record, plan: Plan, fit: Fit) -> None:
    offer = fit.offers[0]
    most_gb, failed_gb = (offer.attempt and offer.attempt.mem_gb) or offer.given_gb, record.failed_sizes_gb[-1]
    if plan.must_grow and plan.min_step > 1 and exceeds(failed_gb * plan.min_step, most_gb):
        raise AtCeiling(f"The most that this server allows for this job, {format_gb(most_gb)}, is too little more.")


def _evaluated_request(entity: Entity, context: dict[str, Any]) -> Entity:
    return _bare(entity).evaluate_resources({**context, **(entity.context or {})})


def _bare(entity: Entity) -> Entity:
    """What matching needs. TPV copies an entity deeply to evaluate it, which costs far less without the rest."""
    return entity.model_copy(update={"env": None, "params": None, "resubmit": {}, "context": None, "rules": {}})


def _resources(request: Entity) -> dict[str, Any]:
    return {"mem": request.mem, "cores": request.cores, "gpus": request.gpus}


def _scaling_rules(holders: Iterable[Entity]) -> list[Mapping[str, Any]]:
    return [rule for holder in holders for rule in holder.resubmit.values() if rule.get("scale_mem")]
