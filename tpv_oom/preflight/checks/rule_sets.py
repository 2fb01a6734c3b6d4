"""The resubmit rules that each tool ends up with, once TPV has merged files, parents, users and destinations."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tpv.core.entities import Destination, Entity, Tool
from tpv.core.mapper import EntityToDestinationMapper

from tpv_oom.mapping.refinement import merge_rules
from tpv_oom.preflight.checks.one_rule import WrittenRule
from tpv_oom.preflight.configs.entries import Entry, plain_copy
from tpv_oom.preflight.configs.tool_patterns import PatternIndex, example_id
from tpv_oom.preflight.configs.tpv_loading import passing_mapper

_MARK = "tpv_oom_rule_"

ReadRule = Callable[[Entry], WrittenRule]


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
    def __init__(
        self, files: Sequence[Entry], written: Sequence[WrittenRule], read: ReadRule, mapper: EntityToDestinationMapper
    ) -> None:
        self.files = files
        self.mapper = mapper
        self.config = self.mapper.config
        self._written = written
        self._read = read
        self._by_numbers: dict[tuple[int, ...], WrittenRule] = {}

    @cached_property
    def rules(self) -> list[WrittenRule]:
        """Each rule as it is written; but one that refines another, as it is once merged."""
        assert self.cases
        merged = {numbers: rule for numbers, rule in self._by_numbers.items() if len(numbers) > 1}
        refining = {number for numbers in merged for number in numbers if self._written[number].is_conditionless}
        alone = [
            rule for number, rule in enumerate(self._written) if number not in refining or (number,) in self._by_numbers
        ]
        return [*alone, *merged.values()]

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
        merged: dict[str, dict[str, Any]] = {}
        for layer in layers:
            merged = merge_rules(merged, layer.resubmit, isinstance(layer, Destination))
        return tuple(filter(None, map(self._rule_for, merged.values())))

    def owner_of(self, rule: WrittenRule) -> tuple[str, str]:
        """The section and the entity under which a rule is written."""
        top = next(file for file in self.files if rule.entry.is_within(file))
        section, name, *_ = rule.entry.keys[len(top.keys) :]
        return section, name

    def _rule_for(self, merged: Mapping[str, Any]) -> WrittenRule | None:
        """A merged rule has the place of the last rule that went into it."""
        numbers = tuple(int(key.removeprefix(_MARK)) for key in merged if key.startswith(_MARK))
        if numbers and numbers not in self._by_numbers:
            rule = last = self._written[numbers[-1]]
            if len(numbers) > 1:
                values = {key: value for key, value in merged.items() if not key.startswith(_MARK)}
                rule = self._read(last.entry.holding(values))
                rule.inherited_keys = frozenset(values.keys() - last.entry.value.keys())
            self._by_numbers[numbers] = rule
        return self._by_numbers.get(numbers)

    def _tools(self) -> Iterator[tuple[str | None, Tool]]:
        default = self._default(self.config.tools)
        base = [default] if default else []
        yield None, default or Tool()
        concrete = {name: tool for name, tool in self.config.tools.items() if not tool.abstract and tool is not default}
        index = PatternIndex(concrete)
        for name in concrete:
            # Every entry that matches a tool's id applies to it, so a wide pattern reaches the narrow ones.
            matches = index.matching(example) if (example := example_id(name)) else [name]
            yield name, self.mapper.inherit_entities([*base, *map(concrete.get, matches)])

    def _default(self, section: dict[str, Any]) -> Any:
        return section.get(self.mapper.default_inherits)


@contextmanager
def rule_sets(files: Sequence[Entry], rules: Sequence[WrittenRule], read: ReadRule) -> Iterator[RuleSets]:
    """Raises TpvRefuses."""
    with passing_mapper([_marked(file, rules) for file in files]) as mapper:
        yield RuleSets(files, rules, read, mapper)


def _marked(file: Entry, rules: Sequence[WrittenRule]) -> Entry:
    """A copy in which each rule carries its number through TPV's merging."""
    copy = file.holding(plain_copy(file.value))
    numbers = {rule.entry.keys: number for number, rule in enumerate(rules) if rule.entry.is_within(file)}
    for entry in list(copy.descendants()) if numbers else ():
        if entry.keys in numbers and entry.is_mapping:
            entry.value[f"{_MARK}{numbers[entry.keys]}"] = 1
    return copy


def _with_rules(entity: Any) -> list[tuple[Entity, ...]]:
    return [(entity,), *((entity, rule) for rule in entity.rules.values() if rule.resubmit)]


def _distinct(choices: list[tuple[Entity, ...]]) -> list[tuple[Entity, ...]]:
    """One of those that bring the same resubmit rules."""
    by_rules = {repr([layer.resubmit for layer in layers if layer.resubmit]): layers for layers in reversed(choices)}
    return list(by_rules.values())
