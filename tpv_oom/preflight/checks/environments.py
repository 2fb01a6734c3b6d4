"""Where rules send their retries, and the rules of the job config's own environments."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from tpv_oom.mapping.mapper import sizes_of
from tpv_oom.preflight.checks.findings import Finding, error, warning
from tpv_oom.preflight.checks.one_rule import RULE_KEYS, WrittenRule, read_rule, unknown_key
from tpv_oom.preflight.checks.order import check_order, takes_memory_failures
from tpv_oom.preflight.configs.dispatchers import OUR_RULES, STOCK_RULES, USUAL_NAME, Setup
from tpv_oom.preflight.configs.entries import Entry, nearest
from tpv_oom.preflight.configs.job_config import JobConfig

StaticRules = Mapping[str, Sequence[WrittenRule]]
"""By environment."""


def read_static_rules(job_config: JobConfig) -> StaticRules:
    defaults = job_config.parsed.default_resubmits
    setting = job_config.galaxy_section["default_job_resubmission_condition"]
    default_rules = [read_rule(setting.holding(rule), is_in_tpv=False) for rule in defaults]
    rules = {}
    for name, environment in job_config.environments.items():
        written = job_config.environment_entry(name)["resubmit"].holding(environment.resubmit)
        if environment.runner == "dynamic":
            continue
        if environment.resubmit == defaults:
            rules[name] = default_rules
        elif isinstance(written.value, list):
            rules[name] = [read_rule(rule, is_in_tpv=False) for rule in written if rule.is_mapping]
    return rules


def check_static_rules(job_config: JobConfig, static_rules: StaticRules) -> Iterator[Finding]:
    yield from _check_shapes(job_config)
    yield from check_order(static_rules.values())
    for name, rules in static_rules.items():
        has_known_memory = sizes_of(job_config.environments[name], job_config.parsed).mem_gb is not None
        for rule in rules:
            stays = rule.values.get(rule.target.key, name) == name
            if rule.has("scale_mem") and not (has_known_memory and _is_for_tpv(rule, job_config)):
                message = f"scale_mem needs a size that can be read from {name}, and a retry that goes to TPV."
                fix = "Move the rule to a TPV file, or remove scale_mem and send the job to a larger environment."
                yield error("no-effect", rule.entry["scale_mem"], message, fix)
            elif stays and rule.is_for_memory and takes_memory_failures(rule, rules):
                message = f"This rule would retry every tool on {name} with the same memory."
                yield error("same-memory", rule.entry, message, "Send the job to an environment with more.")


def check_target(rule: WrittenRule, setup: Setup, home: str, tpv_destinations: Sequence[str] = ()) -> Iterator[Finding]:
    """`home` is the environment that gave the job this rule."""
    assert setup.job_config
    parsed, entry = setup.job_config.parsed, rule.target
    handler = rule.values.get("handler")
    if handler and handler not in parsed.handlers:
        message = (
            f"The job config has no handler `{handler}`. Unless one of that name runs, retries stay where they are."
        )
        meant = nearest(handler, parsed.handlers)
        fix = f"Did you mean {meant}?" if meant else "List it under handling.processes, or remove the key."
        yield warning("unknown-handler", rule.entry["handler"], message, fix)

    target = rule.values.get(entry.key) if rule.has(entry.key) else home
    if target is None:
        return
    if target not in parsed.destinations:
        message = f"The job config has no environment `{target}`, so each retry fails."
        fix = f"Did you mean {nearest(target, parsed.destinations, cutoff=0)}?"
        if target in tpv_destinations:
            fix = f"That is a TPV destination. Write {home}, and TPV chooses among its destinations."
        yield error("unknown-target", entry, message, fix)
    elif rule.has("scale_mem") or rule.has("scale_time"):
        yield from _check_scaling(rule, target, setup)


def comes_back(rule: WrittenRule, setup: Setup, home: str) -> bool:
    """Whether the retry is mapped by the environment that mapped the failed attempt."""
    target = rule.values.get(rule.target.key) if rule.has(rule.target.key) else home
    return target == (home if setup.job_config else USUAL_NAME)


def can_repeat(rule: WrittenRule, home: str, job_config: JobConfig, static_rules: StaticRules) -> bool:
    """A rule needs no bound if it leads to static environments that never lead back."""
    seen: set[str] = set()
    pending = [(rule, home)]
    while pending:
        step, source = pending.pop()
        if step.has(step.target.key) and step.target.key not in step.values:
            return True
        for environment in job_config.parsed.destinations.get(step.values.get(step.target.key, source), ()):
            if environment.id == home or environment.runner == "dynamic":
                return True
            if environment.id not in seen:
                seen.add(environment.id)
                pending += [(onward, environment.id) for onward in static_rules.get(environment.id, ())]
    return False


def _is_for_tpv(rule: WrittenRule, job_config: JobConfig) -> bool:
    return any(each.runner == "dynamic" for each in job_config.parsed.destinations.get(rule.target.value, ()))


def _check_scaling(rule: WrittenRule, target: str, setup: Setup) -> Iterator[Finding]:
    assert setup.job_config
    entry = rule.entry["scale_mem" if rule.has("scale_mem") else "scale_time"]
    for environment in setup.job_config.parsed.destinations[target]:
        dispatcher = setup.dispatchers.get(environment.id)
        if environment.runner != "dynamic" and rule.is_in_tpv:
            message = f"{entry.key} has no effect, as the retry goes to {environment.id}, which TPV does not size."
            yield error("no-effect", entry, message, f"Send the retry to TPV's environment, or remove {entry.key}.")
        elif dispatcher and dispatcher.rules_module == STOCK_RULES:
            written = setup.job_config.environment_entry(environment.id)
            fix = f"Set rules_module: {OUR_RULES} at {written['rules_module']}."
            if written["runner"].value == "dynamic_tpv":
                fix = (
                    f"dynamic_tpv always means {STOCK_RULES}. At {written['runner']} write runner: dynamic, "
                    f"type: python, function: map_tool_to_destination and rules_module: {OUR_RULES}."
                )
            message = f"{environment.id} uses {STOCK_RULES}, which ignores {entry.key}, so the job gets no more."
            yield error("stock-rules", entry, message, fix)


def _check_shapes(job_config: JobConfig) -> Iterator[Finding]:
    for attribute in job_config.unread_attributes:
        if attribute.key in RULE_KEYS:
            message = f"Galaxy drops `{attribute.key}` from a <resubmit> element, so it has no effect."
            fix = "Write destination." if attribute.key == "environment" else "Write the rule in a TPV file or in YAML."
            yield error("no-effect", attribute, message, fix)
        else:
            yield unknown_key(attribute)
    for name, environment in job_config.environments.items():
        entry = job_config.environment_entry(name)
        rules = environment.resubmit
        if rules and not (isinstance(rules, list) and all(isinstance(rule, Mapping) for rule in rules)):
            message = "In a job config, resubmit must be a list of rules. Galaxy retries no job by this one."
            yield error("wrong-shape", entry["resubmit"], message, "Start each rule with `- condition:`, unnamed.")
        elif environment.runner == "dynamic" and rules and rules != job_config.parsed.default_resubmits:
            message = f"Jobs only pass through {name}, and get the rules of where they run. These never apply."
            yield error("wrong-level", entry["resubmit"], message, "Move them to the TPV files, or to where jobs run.")
        yield from _check_params(job_config.params_entry(environment))
    written = job_config.written
    for stray in (written["resubmit"], written["execution"]["resubmit"], job_config.environment_entry("resubmit")):
        if stray.key == "resubmit" and stray.value and stray["runner"].value is None:
            message = "Galaxy does not look for resubmit here, so no job is retried by these rules."
            yield error("wrong-level", stray, message, "Put it under an environment, level with `runner`.")


def _check_params(params: Entry) -> Iterator[Finding]:
    for item in params:
        if item.key == "resubmit":
            message = "Galaxy takes this resubmit for a parameter, so no job is retried by it."
            yield error("wrong-level", item, message, "Put it beside params, not under it.")
        elif isinstance(item.value, (list, dict)) and nearest(item.key, ["resubmit"], cutoff=0.7):
            message = f"Galaxy takes `{item.key}` for a parameter, so no job is retried by it."
            yield error("unknown-key", item, message, "Did you mean resubmit?")
