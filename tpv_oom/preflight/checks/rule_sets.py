"""The resubmit rules that each tool ends up with, once TPV has merged files, parents, users and destinations."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, TypeVar

from tpv.core.entities import Destination, Entity, EntityWithRules, TagType, Tool

from tpv_oom.config_files.entries import Entry, Keys, plain_copy
from tpv_oom.core.rules import merge_rules
from tpv_oom.preflight.checks.layout import Layout
from tpv_oom.preflight.checks.one_rule import WrittenRule
from tpv_oom.preflight.configs.tool_patterns import PatternIndex, example_id
from tpv_oom.preflight.configs.traced_rules import TracedRules

_MARK = "tpv_oom_rule_"
_NAME = "tpv_oom_name"
_Entity = TypeVar("_Entity", bound=EntityWithRules)

Layers = tuple[Entity, ...]
"""A TPV entity, then any `rules` item, user, role or destination that brings further resubmit rules."""


@dataclass(frozen=True)
class ToolRules:
    """The rules of a tool's job, for one way in which it can be mapped."""

    tool_name: str | None
    """None for all the tools that have no entry."""
    layers: Layers
    rules: tuple[WrittenRule, ...]
    """In the order in which the handler tries them."""


class RuleSets:
    """A dispatcher's files as TPV loads them, until `cleanup` is closed. Making one can raise TpvRefuses."""

    def __init__(
        self, layout: Layout, written: Sequence[WrittenRule], read: Callable[[Entry], WrittenRule], cleanup: ExitStack
    ) -> None:
        self._written, self._read, self._owners = written, read, list(layout.rules.values())
        self._by_numbers: dict[tuple[int, ...], WrittenRule] = {}
        self.traced = TracedRules(layout.files, cleanup, partial(_numbered, written))
        self.config, self.default_name = self.traced.mapper.config, self.traced.mapper.default_inherits
        self.destinations = list(self.traced.destinations.values())
        self._named = [
            name for name, tool in self.config.tools.items() if not tool.abstract and name != self.default_name
        ]
        self._index = PatternIndex(self._named)
        self.by_tool = list(self._rules_by_tool())
        self.rules = self._merged_rules()
        """Each rule with the section and the name of its entity. One that refines another is as it is once merged."""

    def rules_of(self, *layers: Entity) -> tuple[WrittenRule, ...]:
        merged: dict[str, dict[str, Any]] = {}
        for layer in layers:
            merged = merge_rules(merged, _by_name(layer.resubmit.values()), isinstance(layer, Destination))
        return tuple(filter(None, map(self._rule_for, merged.values())))

    def merged(self, rules: Sequence[Mapping[str, Any]]) -> list[Any]:
        """Return the rules that a server would give a job, of all those that TPV has kept for it here."""
        numbers = {f"{_MARK}{number}" for number, owner in enumerate(self._owners) if owner[0] == "destinations"}
        jobs = _by_name(rule for rule in rules if numbers.isdisjoint(rule))
        return list(merge_rules(jobs, _by_name(rule for rule in rules if not numbers.isdisjoint(rule)), True).values())

    def entries_for(self, tool_id: str) -> list[Tool]:
        """Return the default tool and each entry that matches the id. A wide pattern thus reaches the narrow ones."""
        names = (self.default_name or "", *self._index.matching(tool_id))
        return [self.config.tools[name] for name in names if name in self.config.tools]

    def possible_tags(self, tool_id: str) -> set[str]:
        """Return each tag that a job of this tool could ask for, whoever runs it and whichever rules hold."""
        owners = (*self.entries_for(tool_id), *self.config.roles.values(), *self.config.users.values())
        tags = (tag for owner in owners for each in (owner, *owner.rules.values()) for tag in each.tpv_tags.tags)
        return {"tool_type_default", *(tag.value for tag in tags if tag.tag_type is not TagType.REJECT)}

    def _rules_by_tool(self) -> Iterator[ToolRules]:
        people = [*self._with_default(self.config.roles), *self._with_default(self.config.users)]
        people = [each for each in people if not each.abstract or each.id == self.default_name]
        extras = _distinct([layers for each in people for layers in _with_rules(each) if layers[-1].resubmit])
        places = _distinct([layers for each in self.destinations for layers in _with_rules(each)]) or [()]
        # Each of them once, and not every pair, which would be millions on a large site.
        others = [*places, *((*extra, *places[0]) for extra in extras)]
        for name, tool in self._tools():
            for layers in ((*own, *other) for own in _with_rules(tool) for other in others):
                yield ToolRules(name, layers, self.rules_of(*layers))

    def _merged_rules(self) -> dict[WrittenRule, Keys]:
        merged = {numbers: rule for numbers, rule in self._by_numbers.items() if len(numbers) > 1}
        refining = {n for numbers in merged for n in numbers if "condition" not in self._written[n].entry.value}
        alone = {(n,): rule for n, rule in enumerate(self._written) if n not in refining or (n,) in self._by_numbers}
        return {rule: self._owners[numbers[-1]] for numbers, rule in (alone | merged).items()}

    def _rule_for(self, merged: Mapping[str, Any]) -> WrittenRule | None:
        """Return the rule for what TPV has merged, at the place of the last rule that went into it."""
        numbers = tuple(int(key.removeprefix(_MARK)) for key in merged if key.startswith(_MARK))
        if numbers and numbers not in self._by_numbers:
            rule = last = self._written[numbers[-1]]
            if len(numbers) > 1:
                values = {key: value for key, value in merged.items() if not key.startswith((_MARK, _NAME))}
                rule = self._read(last.entry.with_value(values))
                rule.inherited_keys = values.keys() - last.entry.value.keys()
            self._by_numbers[numbers] = rule
        return self._by_numbers.get(numbers)

    def _tools(self) -> Iterator[tuple[str | None, Tool]]:
        default = self.config.tools.get(self.default_name or "")
        yield None, default or Tool()
        for name in self._named:
            matches = self.entries_for(example) if (example := example_id(name)) else [default, self.config.tools[name]]
            yield name, reduce(_inherited, filter(None, matches))

    def _with_default(self, entities: Mapping[str, _Entity]) -> list[_Entity]:
        default = entities.get(self.default_name or "")
        return [_inherited(default, each) if default else each for each in entities.values()]


def _numbered(rules: Sequence[WrittenRule], file: Entry) -> Entry:
    """Return a copy in which each rule has its number, and a name of its own.

    TPV then keeps them all, in order, and `rules_of` merges them. So the check needs no patch of a server's TPV.
    """
    copy = file.with_value(plain_copy(file.value))
    numbers = {rule.entry.keys: number for number, rule in enumerate(rules) if rule.entry.lines is file.lines}
    for block in [each for each in copy.descendants() if each.key == "resubmit" and each.is_mapping]:
        for name in list(block.value):
            if (number := numbers.get(block[name].keys)) is not None:
                block.value[f"{_MARK}{number}"] = {**block.value.pop(name), _NAME: name, f"{_MARK}{number}": 1}
    return copy


def _by_name(rules: Iterable[Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    return reduce(merge_rules, ({str(rule.get(_NAME)): rule} for rule in rules), {})


def _inherited(parent: _Entity, child: _Entity) -> _Entity:
    """Return what TPV makes of the two. A rule that both have comes twice, as the child's copy counts too."""
    merged = child.inherit(parent)
    rules = (*parent.resubmit.values(), *child.resubmit.values())
    merged.resubmit = {str(position): rule for position, rule in enumerate(rules)}
    return merged


def _with_rules(entity: EntityWithRules) -> list[Layers]:
    return [(entity,), *((entity, rule) for rule in entity.rules.values() if rule.resubmit)]


def _distinct(choices: list[Layers]) -> list[Layers]:
    """Keep one of the choices that bring the same resubmit rules."""
    by_rules = {repr([layer.resubmit for layer in layers if layer.resubmit]): layers for layers in reversed(choices)}
    return list(by_rules.values())
