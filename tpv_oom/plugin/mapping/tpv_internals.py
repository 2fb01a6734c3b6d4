"""The parts of TPV that are not its public interface: all that we patch, override or reach into.

It imports only what older releases of TPV have too, as rules are refined even where tpv-oom stays out.
"""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from tpv.core import entities
from tpv.core.mapper import EntityToDestinationMapper
from tpv.rules import gateway

from tpv_oom.plugin.core.resubmit_rules import merge_rules

if TYPE_CHECKING:
    from galaxy.app import UniverseApplication
    from galaxy.jobs import JobDestination

_MAPPER = "tpv.core.mapper:EntityToDestinationMapper"
RELIED_ON: tuple[tuple[str, str, str | None], ...] = (
    ("tpv.core.entities", "default_dict_copier", "entity1, entity2, property_name"),
    ("tpv.core.entities:Destination", "evaluate", "context"),
    ("tpv.core.entities:Destination", "evaluate_rules", "context"),
    ("tpv.core.entities:Destination", "evaluate_resources", "context"),
    ("tpv.rules.gateway", "ACTIVE_DESTINATION_MAPPERS", None),
    ("tpv.rules.gateway", "lock_and_load_mapper", "app, referrer, tpv_config"),
    (_MAPPER, "match_combine_evaluate_entities", "context, tool, user"),
    (_MAPPER, "match_and_rank_destinations", "entity, destinations, context"),
    (_MAPPER, "to_galaxy_destination", "destination"),
    (_MAPPER, "_get_common_inherits", "context, entity_list, entity_type"),
    (_MAPPER, "inherit_entities", "entities"),
    (_MAPPER, "lookup_tool_regex", None),
    (_MAPPER, "resource_pools", None),
    ("tpv.core.resource_pool:AllocationStore", "read", "pool, user_id"),
    ("tpv.core.resource_pool:AllocationStore", "admit_many", "user_id, job_id, admissions"),
    ("tpv.core.resource_pool", "PoolAdmission", "pool, req, kind, budget, max_oversize, reserve_pool, drop_job_ids"),
)
"""Each part's owner, name and parameters (None for an attribute), which the handler verifies before it starts."""


_tpvs_copier = entities.default_dict_copier


def refine_rules_in_tpv() -> ExitStack:
    """Make TPV merge resubmit rules by `merge_rules`, in the whole process, until the result is closed."""
    undo = ExitStack()
    undo.callback(setattr, entities, "default_dict_copier", entities.default_dict_copier)
    entities.default_dict_copier = copy_dict
    return undo


def copy_dict(entity1: entities.Entity, entity2: entities.Entity, property_name: str) -> Any:
    if property_name != "resubmit":
        return _tpvs_copier(entity1, entity2, property_name)
    meets_a_job = isinstance(entity1, entities.Destination) and not isinstance(entity2, entities.Destination)
    return merge_rules(entity2.resubmit or {}, entity1.resubmit or {}, meets_a_job)


def loaded_mapper(app: UniverseApplication, referrer: JobDestination | None, configs: Any) -> EntityToDestinationMapper:
    """Return TPV's own mapper for a dynamic environment. TPV replaces it when its files change."""
    return gateway.lock_and_load_mapper(app, (referrer.id if referrer else None) or "tpv_dispatcher", configs)


def active_mappers() -> list[EntityToDestinationMapper]:
    return list(gateway.ACTIVE_DESTINATION_MAPPERS.values())


def inherited_destinations(mapper: EntityToDestinationMapper, context: dict[str, Any]) -> list[entities.Destination]:
    """Return all destinations, with the defaults merged in."""
    defaults = mapper._get_common_inherits(context, mapper.destinations, entities.Destination)
    return [mapper.inherit_entities([*defaults, each]) for each in mapper.destinations.values()]


def release_pool_share(job_id: int, user_id: int | None) -> None:
    """Free a failed attempt's share of TPV's pools. TPV has no call for this, so ask for nothing in its place."""
    from tpv.core.resource_pool import NORMAL, Budget, PoolAdmission, ResourceUsage, StoreUnavailable

    for mapper in active_mappers():
        if user_id is None or mapper.resource_pools is None:
            continue
        store = mapper.resource_pools.store
        try:
            admissions = [
                PoolAdmission(
                    pool=name,
                    req=ResourceUsage(cores=0, mem=0, gpus=0),
                    kind=NORMAL,
                    budget=Budget(cores=None, mem=None, gpus=None),
                    max_oversize=0,
                    reserve_pool=False,
                    drop_job_ids=set(),
                )
                for name in mapper.pools
                if job_id in store.read(name, user_id)
            ]
            if admissions:
                store.admit_many(user_id, job_id, admissions)
        except StoreUnavailable:
            continue  # The retry's own admission replaces the share.
