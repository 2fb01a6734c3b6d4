"""The resubmit rules that each tool ends up with, once TPV has merged files, parents, users and destinations."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tpv.core.entities import Destination, Entity, Tool
from tpv.core.mapper import EntityToDestinationMapper

from tpv_oom.checking.one_rule import WrittenRule
from tpv_oom.configs.entries import Entry, plain_copy
from tpv_oom.configs.tpv_loading import passing_mapper

_MARK = "tpv_oom_rule_number"


@dataclass(frozen=True)
class Case:
    """One way in which a tool's job can be mapped."""

    tool_name: str | None
    """None for all the tools that have no entry."""
    layers: tuple[Entity, ...]
    """The tool, then any `rules` item, user, role or destination that brings further resubmit rules."""
    rules: tuple[WrittenRule, ...]
    """In the order in which the handler tries them."""


class RuleSets:
    def __init__(self, files: Sequence[Entry], rules: Sequence[WrittenRule], mapper: EntityToDestinationMapper) -> None:
        self.files = files
        self.rules = rules
        self.mapper = mapper
        self.config = self.mapper.config

    @cached_property
    def destinations(self) -> list[Destination]:
        default = self._default(self.config.destinations)
        return [each.inherit(default) for each in self.config.destinations.values() if not each.abstract]

    @cached_property
    def cases(self) -> list[Case]:
        people = [
            each.inherit(self._default(section))
            for section in (self.config.roles, self.config.users)
            for each in section.values()
            if not each.abstract or each is self._default(section)
        ]
        extras = _distinct([layers for each in people for layers in _with_rules(each) if layers[-1].resubmit])
        places = _distinct([layers for each in self.destinations for layers in _with_rules(each)]) or [()]
        # Each of them once, and not every pair, which would be millions on a large site.
        others = [*places, *((*extra, *places[0]) for extra in extras)]
        return [
            Case(name, layers, self.rules_of(*layers))
            for name, tool in self._tools()
            for own in _with_rules(tool)
            for layers in ((*own, *other) for other in others)
        ]

    def rules_of(self, *layers: Entity) -> tuple[WrittenRule, ...]:
        merged = {name: rule for layer in layers for name, rule in layer.resubmit.items()}
        return tuple(self.rules[int(rule[_MARK])] for rule in merged.values() if _MARK in rule)

    def owner_of(self, rule: WrittenRule) -> tuple[str, str]:
        """The section and the entity under which a rule is written."""
        top = next(file for file in self.files if rule.entry.is_within(file))
        section, name, *_ = rule.entry.keys[len(top.keys) :]
        return section, name

    def _tools(self) -> Iterator[tuple[str | None, Tool]]:
        default = self._default(self.config.tools)
        base = [default] if default else []
        yield None, default or Tool()
        concrete = {name: tool for name, tool in self.config.tools.items() if not tool.abstract and tool is not default}
        patterns = {name: re.compile(name) for name in concrete}
        for name in concrete:
            # Every entry that matches a tool's id applies to it, so a wide pattern reaches the narrow ones.
            tool_id = re.sub(r"\.[*+]", "x", name).replace("\\", "").strip("^$")
            matches = [tool for other, tool in concrete.items() if other == name or patterns[other].match(tool_id)]
            yield name, self.mapper.inherit_entities([*base, *matches])

    def _default(self, section: dict[str, Any]) -> Any:
        return section.get(self.mapper.default_inherits)


@contextmanager
def rule_sets(files: Sequence[Entry], rules: Sequence[WrittenRule]) -> Iterator[RuleSets]:
    """Raises TpvRefuses."""
    with passing_mapper([_marked(file, rules) for file in files]) as mapper:
        yield RuleSets(files, rules, mapper)


def _marked(file: Entry, rules: Sequence[WrittenRule]) -> Entry:
    """A copy in which each rule carries its number through TPV's merging."""
    copy = file.holding(plain_copy(file.value))
    numbers = {rule.entry.keys: number for number, rule in enumerate(rules) if rule.entry.is_within(file)}
    for entry in list(copy.descendants()) if numbers else ():
        if entry.keys in numbers and entry.is_mapping:
            entry.value[_MARK] = numbers[entry.keys]
    return copy


def _with_rules(entity: Any) -> list[tuple[Entity, ...]]:
    return [(entity,), *((entity, rule) for rule in entity.rules.values() if rule.resubmit)]


def _distinct(choices: list[tuple[Entity, ...]]) -> list[tuple[Entity, ...]]:
    """One of those that bring the same resubmit rules."""
    by_rules = {repr([layer.resubmit for layer in layers if layer.resubmit]): layers for layers in reversed(choices)}
    return list(by_rules.values())
