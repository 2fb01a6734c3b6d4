"""Whether the rules that each tool ends up with give it more memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cache

from tpv_oom.mapping.limits import destination_limit_gb
from tpv_oom.preflight.checks.findings import ERROR, WARNING, Finding, error, finding, warning
from tpv_oom.preflight.checks.growth import can_grow, uses_a_recipe
from tpv_oom.preflight.checks.one_rule import WrittenRule
from tpv_oom.preflight.checks.order import check_order, takes_memory_failures
from tpv_oom.preflight.checks.rule_sets import Case, RuleSets
from tpv_oom.preflight.configs.tpv_loading import ENTITY_SECTIONS

ToolNames = Collection[str | None]


def check_ladders(sets: RuleSets, comes_back: Callable[[WrittenRule], bool], is_whole: bool) -> Iterator[Finding]:
    """`comes_back`: a rule's retry is mapped by these same files. `is_whole`: no other file can add to them."""
    yield from check_order(case.rules for case in sets.cases)
    yield from _check_reach(sets, is_whole)
    yield from _check_percentages(sets)

    destinations_grow = any(map(can_grow, sets.destinations))
    takes_memory = cache(takes_memory_failures)

    def keeps_its_memory(rule: WrittenRule, case: Case) -> bool:
        if rule.has("scale_mem") or rule.findings or not rule.is_for_memory or destinations_grow:
            return False
        return comes_back(rule) and takes_memory(rule, case.rules) and not any(map(can_grow, case.layers))

    for rule, tools in _affected(sets, keeps_its_memory).items():
        yield _same_memory(rule, tools, sets)
    for rule, tools in _affected(sets, _scales_twice).items():
        message = (
            f"scale_mem and the site's own recipe would both scale the memory of {_count(tools)}: twice over, "
            "as the recipe also acts on each retry that is not for memory, and max_mem does not hold it."
        )
        fix = "Remove the recipe: write mem as its first size, and delete the parameter or rule that raises it."
        yield error("scales-twice", rule.entry["scale_mem"], message, fix)
    if is_whole and not any(each.mem or _sets_mem_by_rule(each) for each in sets.destinations):
        for rule, tools in _affected(sets, _has_nothing_to_scale).items():
            message = f"There is no mem for scale_mem to multiply for {_count(tools)}, unless a tool declares ram_min."
            yield warning(
                "no-memory",
                rule.entry["scale_mem"],
                message,
                f"Give the tool {sets.mapper.default_inherits or 'default'} a mem.",
            )


def _affected(sets: RuleSets, test: Callable[[WrittenRule, Case], bool]) -> dict[WrittenRule, ToolNames]:
    tools: dict[WrittenRule, dict[str | None, None]] = defaultdict(dict)
    for case in sets.cases:
        for rule in case.rules:
            if case.tool_name not in tools.get(rule, ()) and test(rule, case):
                tools[rule][case.tool_name] = None
    return dict(tools)


def _scales_twice(rule: WrittenRule, case: Case) -> bool:
    return rule.has("scale_mem") and any(map(uses_a_recipe, case.layers))


def _has_nothing_to_scale(rule: WrittenRule, case: Case) -> bool:
    return rule.has("scale_mem") and not any(each.mem or _sets_mem_by_rule(each) for each in case.layers)


def _sets_mem_by_rule(entity: object) -> bool:
    return any(rule.mem or rule.execute for rule in getattr(entity, "rules", {}).values())


def _same_memory(rule: WrittenRule, tools: ToolNames, sets: RuleSets) -> Finding:
    message = f"{rule.name} would retry {_count(tools)} with the same memory"
    fix = "Add scale_mem: 2 to the rule, with rules_module: tpv_oom.rules."
    if any(uses_a_recipe(tool) for tool in sets.config.tools.values()):
        message += ", as a tool's own mem replaces the recipe"
        fix = "Replace the recipe by scale_mem: 2 in the rule, with rules_module: tpv_oom.rules."
    return error("same-memory", rule.entry, f"{message}.", fix)


def _count(tools: ToolNames) -> str:
    names = [name for name in tools if name is not None]
    if not names:
        return "every tool that has no entry"
    counted = f"1 tool ({names[0]})" if len(names) == 1 else f"{len(names)} tools (such as {names[0]})"
    return f"{counted} and all that have no entry" if None in tools else counted


def _check_reach(sets: RuleSets, is_whole: bool) -> Iterator[Finding]:
    """Rules under an entity that no job ever gets."""
    in_use = {rule for case in sets.cases for rule in case.rules}
    sections = {section: getattr(sets.config, section) for section in ENTITY_SECTIONS}
    parents = {(section, each.inherits) for section, entities in sections.items() for each in entities.values()}
    default = sets.mapper.default_inherits
    for rule in sets.rules:
        section, name = sets.owner_of(rule)
        entities = sections[section]
        if name == default or (section, name) in parents:
            continue
        if name == "default" and section != "destinations":
            message = "No job inherits from `default`, as global.default_inherits does not name it, so none is retried."
            fix = "Add `global: {default_inherits: default}`, here or in an earlier file."
            if default:
                message = f"No job inherits from `default`, as this site's default is `{default}`, so none is retried."
                fix = f"Put the rule under `{default}`."
            yield finding(ERROR if is_whole or default else WARNING, "not-inherited", rule.entry, message, fix)
        elif rule not in in_use and getattr(entities.get(name), "abstract", False):
            message = f"`{name}` is abstract and nothing inherits from it, so this rule applies to no job."
            yield warning("not-inherited", rule.entry, message, f"Add `inherits: {name}` where it should apply.")


def _check_percentages(sets: RuleSets) -> Iterator[Finding]:
    if not sets.destinations or any(destination_limit_gb(each) for each in sets.destinations):
        return
    for rule in sets.rules:
        if rule.values.get("max_mem", "").endswith("%"):
            message = "max_mem is a percentage, but no destination has a memory limit, so each retry fails."
            fix = "Set max_accepted_mem on the destinations, or give max_mem in GB."
            yield error("no-limit", rule.entry["max_mem"], message, fix)
