"""Size a first attempt from history, within every limit that a retry would have."""

from __future__ import annotations

from typing import Any

from tpv.core.entities import Destination, Entity

from tpv_oom.core.advice import Advisor
from tpv_oom.core.record import Attempt
from tpv_oom.core.sizes import as_number, denoised, parse_ceiling
from tpv_oom.mapping.limits import ceiling_gb
from tpv_oom.mapping.one_job import FACTOR_PARAMETER, OneJobMapper, bare, evaluated_request, scaling_rules
from tpv_oom.mapping.side_effects import has_side_effects
from tpv_oom.mapping.whole_numbers import FIRST_MEM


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
