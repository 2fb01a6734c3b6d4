"""Check the resubmit rules that each job ends up with, once TPV has merged files, parents, users and destinations."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import product
from typing import Any

from tpv.core.entities import Destination, Entity, EntityWithRules

from tpv_oom.config_files.entries import Entry, Keys, plain_copy
from tpv_oom.core.rules import merge_rules
from tpv_oom.preflight.checks.findings import Finding, error, finding, warning
from tpv_oom.preflight.checks.one_rule import WrittenRule
from tpv_oom.preflight.checks.situations import FIRST_MEMORY_FAILURE, holds, situations_for
from tpv_oom.preflight.checks.tpv_files import Layout
from tpv_oom.preflight.configs.tool_patterns import PatternIndex, example_id
from tpv_oom.preflight.configs.tpv_loading import ENTITY_SECTIONS, load_mapper, open_destinations

_MARK = "tpv_oom_rule_"
"""With a rule's number, a key that is added to it. A merged rule then has the marks of all that went into it."""

Layers = tuple[Entity, ...]
"""TPV entities and items of their `rules`. A later one overrides an earlier."""
RuleList = Sequence[WrittenRule]
"""A job's rules, in the order in which the handler tries them."""


class RuleSets:
    """A dispatcher's resubmit rules as TPV merges them. Making one can raise TpvRefuses."""

    def __init__(self, layout: Layout, written: RuleList, read: Callable[[Entry], WrittenRule]) -> None:
        self._written, self._read, self._owners = written, read, list(layout.rules.values())
        self._by_numbers: dict[tuple[int, ...], WrittenRule] = {}
        with ExitStack() as cleanup:
            mapper = load_mapper([_marked(file, written) for file in layout.files], cleanup)
            self._config, self._default = mapper.config, mapper.default_inherits or ""
            self.destinations = list(open_destinations(mapper).values())
        self.lists = {self.rules_of(*layers): None for layers in self._ways_to_map()}
        self.rules = self._merged_rules()
        """Each rule with the section and the name of its entity. One that refines another is as it is once merged."""

    def rules_of(self, *layers: Entity) -> RuleList:
        merged: dict[str, dict[str, Any]] = {}
        for layer in layers:
            merged = merge_rules(merged, layer.resubmit, isinstance(layer, Destination))
        return tuple(filter(None, map(self._rule_for, merged.values())))

    def check_inheritance(self, is_whole: bool) -> Iterator[Finding]:
        """Find the rules under an entity that no job ever gets. `is_whole` says that no other file can add to them."""
        in_use, default = {rule for rules in self.lists for rule in rules}, self._default
        sections = {section: getattr(self._config, section) for section in ENTITY_SECTIONS}
        parents = {(section, each.inherits) for section, entities in sections.items() for each in entities.values()}
        for rule, (section, name) in self.rules.items():
            if name == default or (section, name) in parents:
                continue
            if name == "default" and section != "destinations":
                cause = f"this site's default is `{default}`" if default else "global.default_inherits does not name it"
                message = f"No job inherits from `default`, as {cause}, so none is retried."
                fix = "Add `global: {default_inherits: default}`, here or in an earlier file."
                fix = f"Put the rule under `{default}`." if default else fix
                yield finding("not-inherited", rule.entry, message, fix, is_error=is_whole or bool(default))
            elif rule not in in_use and getattr(sections[section].get(name), "abstract", False):
                message = f"`{name}` is abstract and nothing inherits from it, so this rule applies to no job."
                yield warning("not-inherited", rule.entry, message, f"Add `inherits: {name}` where it should apply.")

    def _ways_to_map(self) -> Iterator[Layers]:
        """Yield each tool with each destination, and with each role or user. Every triple would be millions."""
        people = [*self._layers_in(self._config.roles), *self._layers_in(self._config.users)]
        places = [layers for each in self.destinations for layers in _with_items((each,))]
        places = list({self.rules_of(*layers): layers for layers in places}.values()) or [()]
        others = [*places, *((*layers, *places[0]) for layers in people)]
        return ((*tool, *other) for tool, other in product(self._layers_in(self._config.tools), others))

    def _layers_in(self, section: Mapping[str, EntityWithRules]) -> Iterator[Layers]:
        """Yield the default, and each entry that has rules with the wider patterns that match it too."""
        default = [section[self._default]] if self._default in section else []
        having = (name for name, each in section.items() if any(part.resubmit for part in (each, *each.rules.values())))
        names = [name for name in having if name != self._default and not section[name].abstract]
        index = PatternIndex(names)
        yield from _with_items(default)
        for name in names:
            matching = index.matching(example_id(name) or "") or [name]
            yield from _with_items([*default, *(section[each] for each in matching)])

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
                values = {key: value for key, value in merged.items() if not key.startswith(_MARK)}
                rule = self._read(last.entry.with_value(values))
                rule.inherited_keys = values.keys() - last.entry.value.keys()
            self._by_numbers[numbers] = rule
        return self._by_numbers.get(numbers)


def check_order(rule_lists: Iterable[RuleList]) -> Iterator[Finding]:
    """Find the rules that an earlier one hides, as the first rule whose condition holds wins."""
    hidden: dict[WrittenRule, WrittenRule] = {}
    reached: set[WrittenRule] = set()
    for rules in dict.fromkeys(map(tuple, rule_lists)):
        usable = [rule for rule in rules if rule.situations and not rule.findings]
        situations = situations_for(*(rule.condition for rule in usable))
        left = situations.all
        for position, rule in enumerate(usable):
            rest = [each for each in left if not holds(rule.condition, each)]
            if len(rest) < len(left) or not situations.is_complete:
                reached.add(rule)
                yield from _check_first_step(rule, usable[:position])
            else:
                example = situations.where(rule.condition)[0]
                hidden[rule] = next(each for each in usable if holds(each.condition, example))
            left = rest
    for rule, winner in hidden.items():
        if rule not in reached:
            message = f"{rule.name} never applies: the first matching rule wins, and the one at {winner.entry} does."
            fix = "Put this one first, or narrow the other."
            if rule.is_in_tpv:
                fix += f" Inherited rules come first; to replace one, use its name, {winner.entry.key}."
            yield error("hidden-rule", rule.entry, message, fix)


def _check_first_step(rule: WrittenRule, earlier: RuleList) -> Iterator[Finding]:
    if not rule.has("scale_mem") or not holds(rule.condition, FIRST_MEMORY_FAILURE):
        return
    winner = next((each for each in earlier if holds(each.condition, FIRST_MEMORY_FAILURE)), None)
    if winner and not winner.has("scale_mem") and not winner.is_for_memory:
        message = f"The rule at {winner.entry} takes the first memory failure, and retries it without this scale_mem."
        fix = "Put this rule first, or add `not memory_limit_reached` there."
        yield warning("hidden-rule", rule.entry, message, fix)


def _marked(file: Entry, rules: RuleList) -> Entry:
    copy = file.with_value(plain_copy(file.value))
    numbers = {rule.entry.keys: number for number, rule in enumerate(rules) if rule.entry.positions is file.positions}
    for rule in [each for each in copy.descendants() if each.keys in numbers] if numbers else ():
        rule.value[f"{_MARK}{numbers[rule.keys]}"] = 1
    return copy


def _with_items(entities: Sequence[EntityWithRules]) -> Iterator[Layers]:
    """Yield the entities alone, and with each item of their `rules` that has resubmit rules."""
    items = [item for each in entities for item in each.rules.values() if item.resubmit]
    yield tuple(entities)
    yield from ((*entities, *(each for each in items if each.id == item.id)) for item in items)
