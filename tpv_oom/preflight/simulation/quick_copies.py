"""Half of TPV's time goes into `copy.deepcopy`. A simulation of a whole site gives it a quicker one."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from tpv.core import entities

_SHARED = frozenset({str, int, float, bool, type(None), entities.Rule})
"""TPV changes no rule once it is loaded."""


@contextmanager
def quick_copies() -> Iterator[None]:
    """Replace TPV's `deepcopy` within the block. It affects the whole process, so it is not for a server."""
    with patch.object(entities, "copy", SimpleNamespace(deepcopy=_copy, copy=copy.copy)):
        yield


def _copy(value: Any) -> Any:
    kind = type(value)
    if kind in _SHARED:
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
