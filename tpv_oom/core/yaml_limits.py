"""Refuse YAML that is too large or too deep to load quickly, before anything is built from it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import ruamel.yaml
import yaml

from tpv_oom.core.errors import InputError

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
MAX_BYTES = 2 * 1024**2
MAX_DEPTH = 40
MAX_VALUES = 200_000
"""With every alias written out. A mapping's plain keys are not counted."""


@dataclass
class _Extent:
    """How much a list or mapping holds."""

    values: int = 1
    depth: int = 0
    items: int = 0
    is_mapping: bool = False
    is_open: bool = False


def require_within_limits(content: bytes, source: str, most_bytes: int = MAX_BYTES) -> None:
    """Raise InputError, naming `source`, the line and the limit, if the YAML is past a limit.

    The check stops at the first syntax error, which is left for the caller's own load to report.
    """
    if len(content) > most_bytes:
        limit = f"{most_bytes // 1024**2} MB" if most_bytes >= 1024**2 else f"{most_bytes // 1024} KiB"
        raise InputError(f"{source}: it is larger than {limit}.", "Split it into several files.")
    try:
        _require_small(yaml.parse(content, Loader=LOADER), yaml, source)
    except yaml.YAMLError:
        # TPV reads with ruamel, which is far slower, and takes some text that libyaml refuses.
        with suppress(ruamel.yaml.error.YAMLError):
            _require_small(ruamel.yaml.YAML(typ="safe", pure=True).parse(content), ruamel.yaml.events, source)


def _require_small(events: Iterator[Any], kinds: ModuleType, source: str) -> None:
    for line, depth, values in _measure(events, kinds):
        if depth > MAX_DEPTH:
            raise InputError(
                f"{source}:{line}: values nest more than {MAX_DEPTH} deep, or an alias holds itself.", "Flatten them."
            )
        if values > MAX_VALUES:
            raise InputError(
                f"{source}:{line}: with its aliases written out, the file has more than {MAX_VALUES:,} values.",
                "Use fewer aliases within aliases, or split the file.",
            )


def _measure(events: Iterator[Any], kinds: ModuleType) -> Iterator[tuple[int, int, int]]:
    """Yield, for each value, its line, the depth that it reaches and the number of values so far."""
    parents = [_Extent()]
    anchored: dict[str | None, _Extent] = {}
    scalar = _Extent()
    values = 0
    for event in events:
        parent = parents[-1]
        if isinstance(event, kinds.CollectionEndEvent):
            parents.pop().is_open = False
            _add(parent, to=parents[-1])
        elif isinstance(event, kinds.NodeEvent):
            if isinstance(event, kinds.AliasEvent):
                extent = anchored.get(event.anchor, scalar)
            elif isinstance(event, kinds.CollectionStartEvent):
                extent = _Extent(is_mapping=isinstance(event, kinds.MappingStartEvent), is_open=True)
                anchored[event.anchor] = extent
            else:
                extent = anchored[event.anchor] = scalar
            parent.items += 1
            if extent is scalar and parent.is_mapping and parent.items % 2:
                continue
            values += extent.values
            holds_itself = extent.is_open and isinstance(event, kinds.AliasEvent)
            depth = MAX_DEPTH + 1 if holds_itself else len(parents) - 1 + extent.depth
            yield (event.start_mark.line + 1 if event.start_mark else 1), depth, values
            if extent.is_open:
                parents.append(extent)
            else:
                _add(extent, to=parent)


def _add(child: _Extent, to: _Extent) -> None:
    to.values += child.values
    to.depth = max(to.depth, child.depth + 1)
