"""Whether failures reach the handler, and jobs reach the rule plugin."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from tpv_oom.core.errors import InputError
from tpv_oom.core.rules import galaxy_understands
from tpv_oom.core.runners import why_runner_cannot_work
from tpv_oom.core.settings import Settings, parse_settings
from tpv_oom.diagnosis import load_signs
from tpv_oom.preflight.checks.findings import ERROR, WARNING, Finding, error, finding, problem_and_fix, warning
from tpv_oom.preflight.checks.one_rule import WrittenRule
from tpv_oom.preflight.configs.dispatchers import OUR_RULES, STOCK_RULES, Setup, why_tpv_is_not_reached
from tpv_oom.preflight.configs.entries import nearest
from tpv_oom.preflight.configs.job_config import HANDLER_LOAD, JobConfig

_FUNCTION = "map_tool_to_destination"

RulesByRunner = Mapping[str, Sequence[WrittenRule]]
"""For each runner that gets jobs, the rules that those can have."""


def check_handler(job_config: JobConfig, rules: Sequence[WrittenRule]) -> Iterator[Finding]:
    if job_config.handler_id is None:
        yield _not_listed(job_config, rules)
        return
    yield from _check_settings(job_config)
    for process, plugins in job_config.parsed.handler_runner_plugins.items():
        if job_config.handler_id not in plugins:
            entry = job_config.written["handling"]["processes"][process]["plugins"]
            message = f"{process} loads only the runners in its plugins list, so tpv-oom never sees its jobs fail."
            yield error("handler-left-out", entry, message, f"Add {job_config.handler_id} to the list.")
    if not job_config.parsed.app.config.track_jobs_in_database:
        setting = job_config.galaxy_section["track_jobs_in_database"]
        entry = job_config.written["handling"]["assign"] if setting.value is None else setting
        message = "Jobs are tracked in memory, so the tpv-oom handler will not start."
        yield error("handler-left-out", entry, message, "Remove mem-self and track_jobs_in_database: false.")


def settings_of(job_config: JobConfig | None) -> Settings:
    try:
        return parse_settings(job_config.handler_settings().value) if job_config else Settings()
    except InputError:
        return Settings()


def check_runners(job_config: JobConfig, rules_by_runner: RulesByRunner) -> Iterator[Finding]:
    reasons = {name: why_runner_cannot_work(str(runner.get("load"))) for name, runner in job_config.runners.items()}
    elsewhere = {rule for name, rules in rules_by_runner.items() if not reasons.get(name) for rule in rules}
    for name, reason in reasons.items():
        entry = job_config.written["runners"][name]
        if name == job_config.handler_id and name in rules_by_runner:
            message = f"Jobs are sent to {name}, which is the tpv-oom handler and runs none, so they fail."
            yield error("runner", entry, message, "Give that environment or TPV destination a real runner.")
        elif reason:
            is_lost = any(rule not in elsewhere for rule in rules_by_runner.get(name, ()))
            message = f"Failures on the runner {name} never reach the handler, as {reason}. Its jobs are not retried."
            fix = "Run the jobs that need retries on another runner."
            yield finding(ERROR if is_lost else WARNING, "runner", entry, message, fix)


def check_dispatchers(setup: Setup) -> Iterator[Finding]:
    assert setup.job_config
    for name, environment in setup.job_config.environments.items():
        if refusal := why_tpv_is_not_reached(environment, setup.job_config):
            problem, fix = problem_and_fix(refusal)
            yield error("dispatcher", setup.job_config.environment_entry(name), f"{problem} Its jobs fail.", fix)
    for name, dispatcher in setup.dispatchers.items():
        environment = setup.job_config.environments[name]
        params = setup.job_config.params_entry(environment)
        module = dispatcher.rules_module
        if module and module not in (OUR_RULES, STOCK_RULES):
            if meant := nearest(module, (OUR_RULES, STOCK_RULES), cutoff=0.75):
                message = f"Galaxy finds no rules in `{module}`, so every job sent to {name} fails."
                yield error("dispatcher", params["rules_module"], message, f"Did you mean {meant}?")
        elif not environment.params.get("function"):
            message = f"{name} names no function, and dynamic_tpv supplies none in XML or beside `params`. Jobs fail."
            fix = f"Write the runner dynamic, with function: {_FUNCTION} and rules_module: {OUR_RULES}."
            yield warning("dispatcher", params, message, fix)
        elif module and environment.params["function"] != _FUNCTION:
            message = f"{module} has no function `{environment.params['function']}`, so every job sent here fails."
            yield error("dispatcher", params["function"], message, f"Write {_FUNCTION}.")


def _not_listed(job_config: JobConfig, rules: Sequence[WrittenRule]) -> Finding:
    loads = {str(runner.get("load")): name for name, runner in job_config.runners.items()}
    if (load := nearest(HANDLER_LOAD, loads, cutoff=0.8)) is not None:
        message = f"The tpv-oom handler is not listed: `{load}` is not its name."
        entry = job_config.written["runners"][loads[load]]["load"]
        return error("handler-not-listed", entry, message, f"Did you mean {HANDLER_LOAD}?")
    if not all(galaxy_understands(rule.entry.value) for rule in rules):
        severity, effect = ERROR, "Galaxy's own handler cannot apply the rules that use our keys or names"
    elif any(rule.is_in_tpv for rule in rules):
        severity, effect = ERROR, "TPV's rules are lost on a restart, and before Galaxy 26.1 after the first retry"
    else:
        severity, effect = WARNING, "jobs are retried only in Galaxy's own way"
    message = f"The tpv-oom handler is not listed under runners, so {effect}."
    fix = f"Add a runner tpv_oom with load: {HANDLER_LOAD}"
    return finding(severity, "handler-not-listed", job_config.written["runners"], message, fix)


def _check_settings(job_config: JobConfig) -> Iterator[Finding]:
    settings = job_config.handler_settings()
    for item in settings:
        try:
            parsed = parse_settings({item.key: item.value})
        except InputError as refusal:
            problem, fix = problem_and_fix(refusal)
            yield error("bad-setting", item, f"{problem} Galaxy will not start.", fix)
            continue
        if parsed.signs_files:
            try:
                load_signs(parsed.signs_files)
            except (InputError, OSError) as refusal:
                message = f"The handler will not start unless the server can read this: {refusal}"
                is_absent = isinstance(refusal, OSError) or isinstance(refusal.__cause__, OSError)
                yield finding(
                    WARNING if is_absent else ERROR, "bad-setting", item, message, "Mend the path or the file."
                )
