"""TPV's mapper, with `mem` replaced after the tool's rules have run and before a destination is chosen."""

import logging
from typing import Any

from galaxy.jobs.mapper import JobMappingException, JobNotReadyException
from galaxy.model import User
from galaxy.tools import Tool
from tpv.core.entities import Destination, Entity, EntityWithRules
from tpv.core.mapper import EntityToDestinationMapper

from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.core.record import Attempt, Record
from tpv_oom.plugin.core.sizes import as_number, denoised, parse_ceiling
from tpv_oom.plugin.history.advisor import Advisor
from tpv_oom.plugin.mapping.attempts import Mapped, has_side_effects
from tpv_oom.plugin.mapping.one_job import FACTOR_PARAMETER, OneJobMapper, bare, evaluated_request, scaling_rules
from tpv_oom.plugin.mapping.retry_size import size_retry
from tpv_oom.plugin.mapping.size_search import FIRST_MEM, ceiling_gb

log = logging.getLogger(__name__)


def map_job(
    stock: EntityToDestinationMapper, record: Record | None, advisor: Advisor | None, **arguments: Any
) -> Mapped:
    """Map one job with `stock`'s rules. `arguments` are those of TPV's `map_to_destination`."""
    mapper = _SizingMapper(stock, record, advisor)
    try:
        return Mapped(mapper.map_to_destination(**arguments), mapper.sizing, arguments.get("resource_params"))
    except JobNotReadyException:
        raise
    except Exception as error:
        if mapper.was_advised:  # Advice must never cost a job its run.
            log.debug("tpv-oom maps the job again without its history, after: %r", error)
            return map_job(stock, record, None, **arguments)
        if isinstance(error, InputError):
            raise JobMappingException(str(error)) from error
        raise


class _SizingMapper(OneJobMapper):
    def __init__(self, stock: EntityToDestinationMapper, record: Record | None, advisor: Advisor | None) -> None:
        super().__init__(stock, record)
        self._advisor = advisor

    def match_combine_evaluate_entities(
        self, context: dict[str, Any], tool: Tool, user: User | None
    ) -> EntityWithRules:
        context.update(self.retry_variable())
        return super().match_combine_evaluate_entities(context, tool, user)

    def match_and_rank_destinations(
        self, entity: Entity, destinations: dict[str, Destination], context: dict[str, Any]
    ) -> list[Destination]:
        ranked = None
        if self.record and self.record.plan:
            context[FIRST_MEM] = self.record.attempts[0].base_gb
            ranked = size_retry(self, entity, context, self.record, self.record.plan)
            return ranked or self.rank_for_a_retry(destinations, entity, context)
        if self._advisor and self._advisor.has_history(context["tool"].id):
            ranked = size_from_history(self, entity, context, self._advisor)
        return ranked or self.rank_as_tpv(entity, destinations, context)


def size_from_history(
    mapper: OneJobMapper, entity: Entity, context: dict[str, Any], advisor: Advisor
) -> list[Destination] | None:
    """Set the entity's `mem` and return its destinations, or nothing if the configured memory stands."""
    params = entity.params or {}
    if any(name == FACTOR_PARAMETER or "destination_params" in str(each) for name, each in params.items()):
        return None  # The recipe climbs from its own first size, and would step back below ours.
    is_plain = entity.min_mem is None and entity.max_mem is None
    configured_gb = (is_plain and as_number(entity.mem)) or as_number(evaluated_request(entity, context).mem)
    if not configured_gb or not (advice := advisor.advise(context["job"], context["tool"].id, configured_gb)):
        return None
    mapper.was_advised = True
    if advice.mem_gb < configured_gb and (has_side_effects(context["tool"]) or not scaling_rules([entity])):
        return None  # Nothing would rescue a job that turned out to need more.

    context.update(entity.context or {})
    configured, size_gb, ranked = entity.mem, denoised(advice.mem_gb), []
    if size_gb < configured_gb:
        entity.mem = size_gb
        ranked = mapper.rank_as_tpv(bare(entity), mapper.destinations, context)
    else:
        request, context[FIRST_MEM] = evaluated_request(entity, context), configured_gb
        search = mapper.search(entity, request, context, above_gb=configured_gb)
        if advice.is_too_small:
            rules = scaling_rules([entity]) or scaling_rules(search.candidates)
            size_gb = denoised(size_gb * min((as_number(rule["scale_mem"]) or 1 for rule in rules), default=1))
        # No failure has picked a rule, so the lowest `max_mem` of any applies.
        known = {**context, "mem": request.mem, "cores": request.cores, "gpus": request.gpus}
        all_rules = scaling_rules([entity, *mapper.destinations.values()])
        for text in {str(rule["max_mem"]) for rule in all_rules if rule.get("max_mem")}:
            max_mem = parse_ceiling(mapper.loader.eval_code_block(text, known, as_f_string=True))
            search.most_gb = min(search.most_gb, ceiling_gb(max_mem, search.candidates))
        if size_gb > configured_gb and (fit := search.best_fit(size_gb)):
            entity.mem, ranked = fit.mem_gb, [offer.destination for offer in fit.offers]
            bare(entity).evaluate_resources(context)
    if ranked:
        mapper.sizing = Attempt(sized_by=f"history: {advice.reason}", configured_mem_gb=configured_gb)
    else:
        entity.mem = configured
    return ranked
