"""Find the tools whose work reaches beyond their outputs, and the rules that were written for them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from tpv.core.entities import EntityWithRules
from tpv.core.mapper import EntityToDestinationMapper

from tpv_oom.plugin.core.record import RawRule
from tpv_oom.plugin.core.resubmit_rules import merge_rules

if TYPE_CHECKING:
    from galaxy.tools import Tool

_TOOL_TYPES = frozenset(
    {
        "interactive",
        "manage_data",
        "data_source",
        "data_source_async",
        "data_destination",
        "export_history",
        "import_history",
        "set_metadata",
    }
)
_TOOL_IDS = frozenset({"upload1", "__DATA_FETCH__", "export_remote"})
_UNRELATED_TOOL_ID = "an-unrelated-tool"


def has_side_effects(tool: Tool) -> bool:
    tool_id = str(tool.id)
    return tool.tool_type in _TOOL_TYPES or tool_id in _TOOL_IDS or tool_id.startswith(("__EXPORT_", "__IMPORT_"))


def own_rules(rules: Sequence[RawRule], tool_id: str, mappers: Iterable[EntityToDestinationMapper]) -> list[RawRule]:
    """Return those of a destination's `rules` that a TPV entry for this very tool declares."""
    declared = [rule for mapper in mappers for rule in _declared_rules(mapper, tool_id)]
    return [rule for rule in rules if any(_is_same(written, rule) for written in declared)]


def _declared_rules(mapper: EntityToDestinationMapper, tool_id: str) -> Iterable[RawRule]:
    tools = mapper.config.tools
    for pattern, entity in tools.items():
        matcher = mapper.lookup_tool_regex(pattern)
        if pattern == mapper.default_inherits or not matcher.match(tool_id) or matcher.match(_UNRELATED_TOOL_ID):
            continue
        # The loader has already merged in whatever `inherits` names.
        ancestors = []
        ancestor = entity.inherits
        while ancestor in tools and ancestor not in ancestors:
            ancestors.append(ancestor)
            ancestor = tools[ancestor].inherits
        default = tools.get(mapper.default_inherits or "")
        inherited = (
            [rule for _, rule in _all_rules(default)] if default and mapper.default_inherits in ancestors else []
        )
        for name, rule in _all_rules(entity):
            if rule not in inherited:
                yield merge_rules(default.resubmit if default else {}, {name: rule})[name]


def _all_rules(entity: EntityWithRules) -> list[tuple[str, RawRule]]:
    return [named for holder in (entity, *entity.rules.values()) for named in holder.resubmit.items()]


def _is_same(written: RawRule, evaluated: RawRule) -> bool:
    """Return whether TPV could make `evaluated` of `written`, by renaming its target and filling in f-strings."""
    renamed = {("environment" if key == "destination" else key): value for key, value in written.items()}
    return renamed.keys() == evaluated.keys() and all(
        "{" in str(value) or str(value) == str(evaluated[key]) for key, value in renamed.items()
    )
