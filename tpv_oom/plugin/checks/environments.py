"""Check a job config: where its rules send retries, and whether failures reach the handler."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import cast

from tpv_oom.plugin.checks.findings import CODES, Finding, error, finding, refused, warning
from tpv_oom.plugin.checks.job_config import HANDLER_LOAD, OUR_RULES, STOCK_RULES, Dispatcher, JobConfig
from tpv_oom.plugin.checks.rule_checks import RULE_KEYS, WrittenRule, check_order, read_rule, unknown_key
from tpv_oom.plugin.core.errors import InputError, did_you_mean, nearest
from tpv_oom.plugin.core.resubmit_rules import galaxy_understands
from tpv_oom.plugin.core.settings import Settings, parse_settings
from tpv_oom.plugin.diagnosis.signs import load_signs

_FUNCTION = "map_tool_to_destination"
_RUNNERS = "galaxy.jobs.runners."
_END_JOBS_THEMSELVES = ("aws", "chronos", "godocker")

RulesByRunner = Mapping[str, Sequence[WrittenRule]]
"""For each runner that gets jobs, the rules that those can have."""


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


def check_handler_setup(
    job_config: JobConfig, dispatchers: Mapping[str, Dispatcher], rules: Sequence[WrittenRule], by_runner: RulesByRunner
) -> Iterator[Finding]:
    yield from _check_dispatchers(job_config, dispatchers)
    yield from _check_handler(job_config) if job_config.handler_id else [_not_listed(job_config, rules)]
    yield from _check_runners(job_config, by_runner)


def settings_of(job_config: JobConfig | None) -> Settings:
    """Return the handler's settings, or the defaults if they cannot be read."""
    with suppress(InputError):
        return parse_settings(job_config.handler_settings().value if job_config else {})
    return Settings()


def _check_handler(job_config: JobConfig) -> Iterator[Finding]:
    for item in job_config.handler_settings():
        try:
            signs_files = parse_settings({item.key: item.value}).signs_files
        except InputError as refusal:
            yield refused("bad-setting", item, refusal, "Galaxy will not start.")
            continue
        try:
            if signs_files:
                load_signs(signs_files)
        except InputError as refusal:
            message = f"The handler will not start unless the server can read this: {refusal}"
            is_absent = isinstance(refusal.__cause__, OSError)
            yield finding("bad-setting", item, message, "Mend the path or the file.", is_error=not is_absent)
    for code in (each for each in settings_of(job_config).ignore_findings if each not in CODES):
        entry = job_config.handler_settings()["ignore_findings"]
        yield warning("bad-setting", entry, f"No finding has the code {code}.", did_you_mean(code, CODES))
    for process, plugins in job_config.parsed.handler_runner_plugins.items():
        if cast(str, job_config.handler_id) not in plugins:
            entry = job_config.written["handling"]["processes"][process]["plugins"]
            message = f"{process} loads only the runners in its plugins list, so tpv-oom never sees its jobs fail."
            yield error("handler-left-out", entry, message, f"Add {job_config.handler_id} to the list.")
    if not job_config.parsed.app.config.track_jobs_in_database:
        setting = job_config.galaxy_section["track_jobs_in_database"]
        entry = job_config.written["handling"]["assign"] if setting.value is None else setting
        message = "Jobs are tracked in memory, so the tpv-oom handler will not start."
        yield error("handler-left-out", entry, message, "Remove mem-self and track_jobs_in_database: false.")


def _check_runners(job_config: JobConfig, by_runner: RulesByRunner) -> Iterator[Finding]:
    modules = {name: load.partition(":")[0].strip() for name, load in job_config.runner_loads.items()}
    hiding = {name for name, each in modules.items() if each.removeprefix(_RUNNERS) in _END_JOBS_THEMSELVES}
    elsewhere = {rule for name, rules in by_runner.items() if name not in hiding for rule in rules}
    for name in modules:
        entry = job_config.written["runners"][name]
        if name == job_config.handler_id and name in by_runner:
            message = f"Jobs are sent to {name}, which is the tpv-oom handler and runs none, so they fail."
            yield error("runner", entry, message, "Give that environment or TPV destination a real runner.")
        elif name in hiding:
            is_lost = not elsewhere.issuperset(by_runner.get(name, ()))
            message = f"Failures on the runner {name} never reach the handler, as it ends failed jobs by itself. "
            message += "Its jobs are not retried."
            yield finding("runner", entry, message, "Run the jobs that need retries on another runner.", is_lost)


def _check_dispatchers(job_config: JobConfig, dispatchers: Mapping[str, Dispatcher]) -> Iterator[Finding]:
    for name, environment in job_config.environments.items():
        if mistake := job_config.why_tpv_is_not_reached(environment):
            yield refused("dispatcher", job_config.environment_entry(name), mistake, "Its jobs fail.")
    for name, dispatcher in dispatchers.items():
        params, module = job_config.params_entry(job_config.environments[name]), dispatcher.rules_module
        if module and module not in (OUR_RULES, STOCK_RULES):
            if meant := nearest(module, (OUR_RULES, STOCK_RULES), cutoff=0.75):
                message = f"Galaxy finds no rules in `{module}`, so every job sent to {name} fails."
                yield error("dispatcher", params["rules_module"], message, f"Did you mean {meant}?")
        elif not (function := params["function"]).value:
            message = f"{name} names no function, and dynamic_tpv supplies none in XML or beside `params`. Jobs fail."
            fix = f"Write the runner dynamic, with function: {_FUNCTION} and rules_module: {OUR_RULES}."
            yield warning("dispatcher", params, message, fix)
        elif module and function.value != _FUNCTION:
            message = f"{module} has no function `{function.value}`, so every job sent here fails."
            yield error("dispatcher", function, message, f"Write {_FUNCTION}.")


def _not_listed(job_config: JobConfig, rules: Sequence[WrittenRule]) -> Finding:
    runners, names = job_config.written["runners"], {load: name for name, load in job_config.runner_loads.items()}
    if load := nearest(HANDLER_LOAD, names, cutoff=0.8):
        message = f"The tpv-oom handler is not listed: `{load}` is not its name."
        return error("handler-not-listed", runners[names[load]]["load"], message, f"Did you mean {HANDLER_LOAD}?")
    if not all(galaxy_understands(rule.entry.value) for rule in rules):
        report, effect = error, "Galaxy's own handler cannot apply the rules that use our keys or names"
    elif any(rule.is_in_tpv for rule in rules):
        report, effect = error, "TPV's rules are lost on a restart, and before Galaxy 26.1 after the first retry"
    else:
        report, effect = warning, "jobs are retried only in Galaxy's own way"
    message = f"The tpv-oom handler is not listed under runners, so {effect}."
    return report("handler-not-listed", runners, message, f"Add a runner tpv_oom with load: {HANDLER_LOAD}")
