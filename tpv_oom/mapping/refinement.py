"""Let a resubmit rule with no condition refine the inherited rule of its name. TPV alone replaces that rule."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tpv.core import entities

_TARGET_KEYS = ("destination", "environment")
_tpvs_copier = entities.default_dict_copier

Rules = Mapping[str, Mapping[str, Any]]


def merge_rules(inherited: Rules, own: Rules, own_is_a_destinations: bool = False) -> dict[str, dict[str, Any]]:
    """Return the merged rules, by name. A destination's rule outranks a tool's, which can still refine it."""
    merged = {name: dict(rule) for name, rule in inherited.items()}
    for name, rule in own.items():
        earlier = merged.get(name, {})
        if "condition" not in rule:
            merged[name] = _refined(earlier, rule)
        elif own_is_a_destinations and "condition" not in earlier:
            merged[name] = _refined(rule, earlier)
        else:
            merged[name] = dict(rule)
    return merged


def refine_rules_in_tpv() -> None:
    """Make TPV merge rules in this way from now on, as it loads files and as it maps jobs."""
    entities.default_dict_copier = copy_dict


def copy_dict(entity1: entities.Entity, entity2: entities.Entity, property_name: str) -> Any:
    if property_name != "resubmit":
        return _tpvs_copier(entity1, entity2, property_name)
    meets_a_job = isinstance(entity1, entities.Destination) and not isinstance(entity2, entities.Destination)
    return merge_rules(entity2.resubmit or {}, entity1.resubmit or {}, meets_a_job)


def _refined(rule: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    replaced = _TARGET_KEYS if any(key in changes for key in _TARGET_KEYS) else ()
    return {**{key: value for key, value in rule.items() if key not in replaced}, **changes}
