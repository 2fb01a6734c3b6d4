"""Whether the rules that each tool ends up with give it more memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cache

from tpv.core.entities import Entity

from tpv_oom.mapping.limits import destination_limit_gb
from tpv_oom.preflight.checks.growth import can_grow
from tpv_oom.preflight.checks.one_rule import WrittenRule
from tpv_oom.preflight.checks.order import check_order, takes_memory_failures
from tpv_oom.preflight.checks.rule_sets import RuleSets, ToolRules
from tpv_oom.preflight.configs.tpv_loading import ENTITY_SECTIONS
from tpv_oom.preflight.findings import Finding, error, finding, warning
from tpv_oom.preflight.simulation.judge import uses_a_recipe


def check_ladders(sets: RuleSets, home: str, is_whole: bool) -> Iterator[Finding]:
    """Check the rules of the dispatcher `home`. `is_whole` says that no other file can add to them."""
    yield from check_order(tool.rules for tool in sets.by_tool)
    yield from _check_reach(sets, is_whole)
    destinations_grow, takes_memory = any(map(can_grow, sets.destinations)), cache(takes_memory_failures)

    def keeps_its_memory(rule: WrittenRule, tool: ToolRules) -> bool:
        if rule.has("scale_mem") or rule.findings or not rule.is_for_memory or rule.target_from(home) != home:
            return False
        return not destinations_grow and takes_memory(rule, tool.rules) and not any(map(can_grow, tool.layers))

    for rule, tools in _affected(sets, keeps_its_memory):
        cause, fix = "", "Add scale_mem: 2 to the rule"
        if any(uses_a_recipe([each]) for each in sets.traced.holders):
            cause, fix = ", as a tool's own mem replaces the recipe", "Replace the recipe by scale_mem: 2 in the rule"
        message = f"{rule.name} would retry {tools} with the same memory{cause}."
        yield error("same-memory", rule.entry, message, f"{fix}, with rules_module: tpv_oom.rules.")
    scaling = {rule for rule in sets.rules if rule.has("scale_mem")}
    if is_whole and not any(map(_sets_mem, sets.destinations)):
        for rule, tools in _affected(sets, lambda rule, tool: rule in scaling and not any(map(_sets_mem, tool.layers))):
            message = f"There is no mem for scale_mem to multiply for {tools}, unless a tool declares ram_min."
            fix = f"Give the tool {sets.default_name or 'default'} a mem."
            yield warning("no-memory", rule.entry["scale_mem"], message, fix)
    if sets.destinations and not any(map(destination_limit_gb, sets.destinations)):
        for rule in (rule for rule in sets.rules if rule.values.get("max_mem", "").endswith("%")):
            message = "max_mem is a percentage, but no destination has a memory limit, so each retry fails."
            fix = "Set max_accepted_mem on the destinations, or give max_mem in GB."
            yield error("no-limit", rule.entry["max_mem"], message, fix)


def check_pod_ceilings(sets: RuleSets, runner_loads: Mapping[str, str]) -> Iterator[Finding]:
    """Find the Kubernetes destinations on which a ladder can outgrow every node."""
    default = sets.config.tools.get(sets.default_name or "")
    entries = {each.key: each for file in sets.traced.files for each in file["destinations"]}
    for each in sets.destinations:
        params = {*(getattr(default, "params", None) or ()), *(each.params or ())}
        runner = runner_loads.get(str(each.runner), str(each.runner))
        is_kubernetes = "kubernetes" in runner or not params.isdisjoint(("requests_memory", "limits_memory"))
        if is_kubernetes and not destination_limit_gb(each) and not each.mem:
            message = f"{each.id} has no ceiling, and a pod that no Kubernetes node can hold waits for ever."
            fix = "Set max_accepted_mem to what the largest node can give a pod."
            yield warning("no-ceiling", entries[each.id], message, fix)


def _affected(sets: RuleSets, test: Callable[[WrittenRule, ToolRules], bool]) -> Iterator[tuple[WrittenRule, str]]:
    """Yield each rule that meets the test for some tools, with words that count those tools."""
    tools: dict[WrittenRule, dict[str | None, None]] = defaultdict(dict)
    for tool in sets.by_tool:
        for rule in tool.rules:
            if tool.tool_name not in tools.get(rule, ()) and test(rule, tool):
                tools[rule][tool.tool_name] = None
    for rule, affected in tools.items():
        if not (names := list(filter(None, affected))):
            yield rule, "every tool that has no entry"
        else:
            counted = f"1 tool ({names[0]})" if len(names) == 1 else f"{len(names)} tools (such as {names[0]})"
            yield rule, f"{counted} and all that have no entry" if None in affected else counted


def _sets_mem(entity: Entity) -> bool:
    return bool(entity.mem) or any(rule.mem or rule.execute for rule in getattr(entity, "rules", {}).values())


def _check_reach(sets: RuleSets, is_whole: bool) -> Iterator[Finding]:
    """Find the rules under an entity that no job ever gets."""
    in_use, default = {rule for tool in sets.by_tool for rule in tool.rules}, sets.default_name
    sections = {section: getattr(sets.config, section) for section in ENTITY_SECTIONS}
    parents = {(section, each.inherits) for section, entities in sections.items() for each in entities.values()}
    for rule, (section, name) in sets.rules.items():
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
