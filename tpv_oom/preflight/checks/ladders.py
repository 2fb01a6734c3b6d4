"""Whether the rules that each tool ends up with give it more memory."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache

from tpv.core.entities import Entity, Rule

from tpv_oom.config_files.entries import Entry
from tpv_oom.core.request import read_request
from tpv_oom.mapping.limits import destination_limit_gb
from tpv_oom.preflight.checks.one_rule import WrittenRule
from tpv_oom.preflight.checks.order import check_order, takes_memory_failures
from tpv_oom.preflight.checks.rule_sets import RuleSets, ToolRules
from tpv_oom.preflight.configs.tpv_loading import ENTITY_SECTIONS
from tpv_oom.preflight.configs.traced_rules import own_context
from tpv_oom.preflight.findings import Finding, error, finding, warning
from tpv_oom.preflight.simulation.judge import READS_EARLIER_ATTEMPTS, uses_a_recipe

_SETS_MEMORY = re.compile(r"mem|xmx", re.IGNORECASE)


def check_ladders(sets: RuleSets, home: str, is_whole: bool) -> Iterator[Finding]:
    """Check the rules of the dispatcher `home`. `is_whole` says that no other file can add to them."""
    yield from check_order(tool.rules for tool in sets.by_tool)
    yield from _check_reach(sets, is_whole)
    destinations_grow, takes_memory = any(map(_can_grow, sets.destinations)), cache(takes_memory_failures)

    def keeps_its_memory(rule: WrittenRule, tool: ToolRules) -> bool:
        if rule.has("scale_mem") or rule.findings or not rule.is_for_memory or rule.target_from(home) != home:
            return False
        return not destinations_grow and takes_memory(rule, tool.rules) and not any(map(_can_grow, tool.layers))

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


def _can_grow(entity: Entity) -> bool:
    """Return whether the entity can give a retry more memory. In doubt it can, as an error must be certain."""
    rules = getattr(entity, "rules", {}).values()
    return (
        any(map(_reads_earlier_attempts, _sizing_expressions(entity)))
        or any(_reads_earlier_attempts(rule.if_condition) and _changes_the_job(rule) for rule in rules)
        or any(map(_can_grow, rules))
    )


def check_first_sizes(holders: Sequence[Entry]) -> Iterator[Finding]:
    """Find `4 * factor if job.destination_params else 1`, in which the 1 is the whole size and not the factor."""
    for entry in (holder["mem"] for holder in holders):
        if "destination_params" in str(entry.value) and _has_a_factor_for_a_size(str(entry.value)):
            message = "The first attempt gets 1 GB: the `else 1` stands for the whole size, not for the factor."
            yield warning("first-size", entry, message, "Write the first size after `else`, as in `else 4`.")


def _has_a_factor_for_a_size(code: str) -> bool:
    with suppress(SyntaxError, ValueError, IndexError):
        match ast.parse(code).body[-1]:
            case ast.Expr(ast.IfExp(_, ast.BinOp(left, ast.Mult(), right), ast.Constant(1))) | ast.Expr(
                ast.IfExp(_, ast.Constant(1), ast.BinOp(left, ast.Mult(), right))
            ):
                return not any(isinstance(each, ast.Constant) and each.value == 1 for each in (left, right))
    return False


def _sizing_expressions(entity: Entity) -> Iterator[object]:
    yield from (entity.mem, entity.min_mem, entity.rank, getattr(entity, "execute", None))
    yield from (getattr(entity, name) for name in ("cores", "gpus") if entity.mem is None or name in str(entity.mem))
    settings = [f"{name} {value}" for name, value in (entity.params or {}).items() if not _is_a_counter(name, value)]
    settings += [" ".join(map(str, variable.values())) for variable in entity.env or ()]
    yield from filter(_SETS_MEMORY.search, settings)


def _is_a_counter(name: str, value: object) -> bool:
    """Return whether this is a recipe's own parameter, which reads itself and which no scheduler reads."""
    return "destination_params" in str(value) and str(name) in str(value) and not read_request({name: 1})


def _changes_the_job(rule: Rule) -> bool:
    sizes = (rule.mem, rule.min_mem, rule.cores)
    return any((*sizes, rule.execute, rule.params, rule.env, own_context(rule), *rule.tpv_tags.tags))


def _reads_earlier_attempts(expression: object) -> bool:
    return bool(READS_EARLIER_ATTEMPTS.search(str(expression)))
