"""Spare a whole site's simulation most of TPV's time, which goes into copying and merging entities again."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from tpv.core import entities
from tpv.core.mapper import EntityToDestinationMapper

_SHARED = (str, int, float, type(None), entities.Rule)
"""TPV changes no rule once it is loaded."""
_KEY_OF_A_CALL: dict[str, Callable[..., Hashable]] = {
    "_find_entities_matching_id": lambda context, section, name, kind: (id(section), name),
    "_EntityToDestinationMapper__apply_default_destination_inheritance": lambda section, context: tuple(
        map(id, section.values())
    ),
}


def tpv_shortcuts() -> ExitStack:
    """Make TPV quicker until the stack is closed. It affects the whole process, and no config may change meanwhile."""
    stack = ExitStack()
    stack.enter_context(patch.object(entities, "copy", SimpleNamespace(deepcopy=_copy, copy=copy.copy)))
    for name, key in _KEY_OF_A_CALL.items():
        if method := getattr(EntityToDestinationMapper, name, None):  # Without it, a simulation is only slower.
            stack.enter_context(patch.object(EntityToDestinationMapper, name, _remembering(method, key)))
    return stack


def _remembering(method: Callable[..., Any], key: Callable[..., Hashable]) -> Callable[..., Any]:
    results: dict[Hashable, Any] = {}

    def remembered(mapper: Any, *arguments: Any) -> Any:
        if (call := key(*arguments)) not in results:
            results[call] = method(mapper, *arguments)
        return results[call]

    return remembered


def _copy(value: Any) -> Any:
    kind = type(value)
    if isinstance(value, _SHARED):
        return value
    if kind is dict:
        return {key: item if type(item) is str else _copy(item) for key, item in value.items()}
    if kind is list:
        return [_copy(item) for item in value]
    if isinstance(value, (entities.Entity, entities.SchedulingTags)):
        twin = copy.copy(value)
        vars(twin).update({name: _copy(item) for name, item in vars(value).items() if name != "evaluator"})
        return twin
    return copy.deepcopy(value)
