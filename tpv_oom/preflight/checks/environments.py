"""Where rules send their retries, and the rules of the job config's own environments."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import cast

from tpv_oom.config_files.entries import did_you_mean, nearest
from tpv_oom.mapping.mapper import Mapped, sizes_of
from tpv_oom.preflight.checks.findings import Finding, error, warning
from tpv_oom.preflight.checks.one_rule import RULE_KEYS, WrittenRule, read_rule, unknown_key
from tpv_oom.preflight.checks.rule_sets import check_order
from tpv_oom.preflight.configs.dispatchers import OUR_RULES, STOCK_RULES, Dispatcher
from tpv_oom.preflight.configs.job_config import JobConfig


class Environments:
    """A job config's environments, and the checks that need them. A rule's `home` is the one that gave it to a job."""

    def __init__(self, job_config: JobConfig, dispatchers: Mapping[str, Dispatcher]) -> None:
        self._job_config, self._dispatchers = job_config, dispatchers
        self._by_id_or_tag = job_config.parsed.destinations
        defaults = job_config.parsed.default_resubmits
        setting = job_config.galaxy_section["default_job_resubmission_condition"]
        default_rules = [read_rule(setting.with_value(rule), is_in_tpv=False) for rule in defaults]
        self.static_rules: dict[str, list[WrittenRule]] = {}
        for name, environment in job_config.environments.items():
            if environment.runner != "dynamic" and isinstance(environment.resubmit, list):
                written = job_config.environment_entry(name)["resubmit"].with_value(environment.resubmit)
                own_rules = (read_rule(rule, is_in_tpv=False) for rule in written if rule.is_mapping)
                self.static_rules[name] = default_rules if environment.resubmit == defaults else list(own_rules)

    def check(self) -> Iterator[Finding]:
        yield from _check_shapes(self._job_config)
        yield from check_order(self.static_rules.values())
        for name, rules in self.static_rules.items():
            sizes = sizes_of(Mapped(self._job_config.environments[name]), self._job_config.parsed)
            has_a_size = sizes.mem_gb is not None
            for rule in rules:
                target = rule.target_from(name)
                goes_to_tpv = any(each.runner == "dynamic" for each in self._by_id_or_tag.get(target or "", ()))
                if rule.has("scale_mem") and not (has_a_size and goes_to_tpv):
                    message = f"scale_mem needs a size that can be read from {name}, and a retry that goes to TPV."
                    fix = "Move the rule to a TPV file, or remove scale_mem and send the job to a larger environment."
                    yield error("no-effect", rule.entry["scale_mem"], message, fix)

    def check_target(self, rule: WrittenRule, home: str, tpv_destinations: Sequence[str]) -> Iterator[Finding]:
        handlers, target = self._job_config.parsed.handlers, rule.target_from(home)
        if (handler := rule.values.get("handler")) and handler not in handlers:
            message = f"The job config has no handler `{handler}`. Unless one of that name runs, retries do not move."
            fix = did_you_mean(handler, handlers, "List it under handling.processes, or remove the key.")
            yield warning("unknown-handler", rule.entry["handler"], message, fix)
        if target and target not in self._by_id_or_tag:
            fix = did_you_mean(target, self._by_id_or_tag, cutoff=0)
            if target in tpv_destinations:
                fix = f"That is a TPV destination. Write {home}, and TPV chooses among its destinations."
            message = f"The job config has no environment `{target}`, so each retry fails."
            yield error("unknown-target", rule.target, message, fix)
        elif target and (key := next(filter(rule.has, ("scale_mem", "scale_time")), None)):
            yield from self._check_scaling(rule, key, target)

    def can_repeat(self, rule: WrittenRule, home: str) -> bool:
        """Return whether a job can meet the rule again: not if it leads to static environments that never lead back."""
        seen, targets = set(), [rule.target_from(home)]
        while targets and None not in targets:
            for environment in self._by_id_or_tag.get(cast(str, targets.pop()), ()):
                if (name := cast(str, environment.id)) == home or environment.runner == "dynamic":
                    return True
                if name not in seen:
                    seen.add(name)
                    targets += [each.target_from(name) for each in self.static_rules.get(name, ())]
        return bool(targets)

    def _check_scaling(self, rule: WrittenRule, key: str, target: str) -> Iterator[Finding]:
        for environment in self._by_id_or_tag[target]:
            dispatcher = self._dispatchers.get(cast(str, environment.id))
            if environment.runner != "dynamic" and rule.is_in_tpv:
                message = f"{key} has no effect, as the retry goes to {environment.id}, which TPV does not size."
                yield error("no-effect", rule.entry[key], message, f"Send it to TPV's environment, or remove {key}.")
            elif dispatcher and dispatcher.rules_module == STOCK_RULES:
                written = self._job_config.environment_entry(environment.id)
                fix = f"Set rules_module: {OUR_RULES} at {written['rules_module']}."
                if written["runner"].value == "dynamic_tpv":
                    fix = f"dynamic_tpv always means {STOCK_RULES}. At {written['runner']} write runner: dynamic, "
                    fix += f"type: python, function: map_tool_to_destination and rules_module: {OUR_RULES}."
                message = f"{environment.id} uses {STOCK_RULES}, which ignores {key}, so the job gets no more."
                yield error("stock-rules", rule.entry[key], message, fix)


def _check_shapes(job_config: JobConfig) -> Iterator[Finding]:
    for attribute in job_config.unread_attributes:
        message = f"Galaxy drops `{attribute.key}` from a <resubmit> element, so it has no effect."
        fix = "Write destination." if attribute.key == "environment" else "Write the rule in a TPV file or in YAML."
        yield error("no-effect", attribute, message, fix) if attribute.key in RULE_KEYS else unknown_key(attribute)
    for name, environment in job_config.environments.items():
        entry, rules = job_config.environment_entry(name)["resubmit"], environment.resubmit
        if rules and not (isinstance(rules, list) and all(isinstance(rule, Mapping) for rule in rules)):
            message = "In a job config, resubmit must be a list of rules. Galaxy retries no job by this one."
            yield error("wrong-shape", entry, message, "Start each rule with `- condition:`, unnamed.")
        elif environment.runner == "dynamic" and rules and rules != job_config.parsed.default_resubmits:
            message = f"Jobs only pass through {name}, and get the rules of where they run. These never apply."
            yield error("wrong-level", entry, message, "Move them to the TPV files, or to where jobs run.")
        for item in job_config.params_entry(environment):
            message = f"Galaxy takes `{item.key}` here for a parameter, so no job is retried by it."
            if item.key == "resubmit":
                yield error("wrong-level", item, message, "Put it beside params, not under it.")
            elif isinstance(item.value, (list, dict)) and nearest(item.key, ["resubmit"], cutoff=0.7):
                yield error("unknown-key", item, message, "Did you mean resubmit?")
    written = job_config.written
    for stray in (written["resubmit"], written["execution"]["resubmit"], job_config.environment_entry("resubmit")):
        if stray.key == "resubmit" and stray.value and stray["runner"].value is None:
            message = "Galaxy does not look for resubmit here, so no job is retried by these rules."
            yield error("wrong-level", stray, message, "Put it under an environment, level with `runner`.")
