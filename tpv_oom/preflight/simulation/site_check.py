"""Simulate one job for each different ladder that a site has, and gather the findings for `check`."""

from __future__ import annotations

import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from tpv.core.entities import Entity, Rule

from tpv_oom.core.errors import InputError
from tpv_oom.preflight.checks.findings import ERROR, Finding, distinct
from tpv_oom.preflight.checks.review import for_the_admin, review
from tpv_oom.preflight.configs.dispatchers import Setup
from tpv_oom.preflight.configs.tool_patterns import PatternIndex, example_id
from tpv_oom.preflight.simulation.ladder import Simulator
from tpv_oom.preflight.simulation.ladder_findings import READS_EARLIER_ATTEMPTS, THIS_TOOL, mentions_a_size
from tpv_oom.preflight.simulation.scenario import Ladder, Scenario, SiteCheck
from tpv_oom.preflight.simulation.traced_rules import MARK, TracedRules
from tpv_oom.preflight.simulation.whole_site import climb_or_explain

_ANY_TOOL = Scenario("a-tool-with-no-entry", exit_code=137, input_gb=1)
_OTHER_TOOLS = "every tool that has no entry"
_ANY_USER = "user@example.org"
_FEWEST_TO_FOLD = 3


@dataclass
class _Case:
    scenario: Scenario
    names: list[str]
    """The entries whose ladder this is."""


def check_site(setup: Setup, with_progress: Callable[[Sequence[Any]], Iterable[_Case]] = iter) -> SiteCheck:
    """Return the static findings and those of the ladders. This runs the site's Python."""
    result = SiteCheck(review(setup))
    try:
        site = Simulator(setup)
    except InputError as error:
        return replace(result, not_simulated=[{"name": "every tool", "reason": str(error)}])
    found: list[tuple[Finding, _Case]] = []
    reached: set[tuple[str | None, str | None]] = set()
    for case in with_progress(list(_cases(site))):
        if (case.scenario.environment, case.scenario.only_destination or "") in reached:
            continue
        ladder = _climb(site, case.scenario)
        reached.update((case.scenario.environment, each.destination) for each in ladder.attempts)
        found += ((each, case) for each in ladder.findings)
        if ladder.errors or ladder.stop == "not_ready":
            reason = next(iter(ladder.errors), ladder.reason)
            result.not_simulated += ({"name": name, "reason": reason} for name in case.names)
        else:
            result.simulated += len(case.names)
    # A rule with a mistake of its own does nothing that is worth telling.
    mistakes = {(each.file, each.key.rpartition(".")[0]) for each in result.findings if each.severity == ERROR}
    ladders = [each for each in _merged(found) if each.code != "same-memory" or (each.file, each.key) not in mistakes]
    return replace(result, findings=for_the_admin([*result.findings, *ladders], setup))


def _climb(site: Simulator, scenario: Scenario) -> Ladder:
    random.seed(0)  # Large sites rank their destinations at random, and each check should find the same.
    ladder = climb_or_explain(site, scenario)
    if ladder.attempts or scenario.user_email or ladder.needs not in (None, "--user"):
        return ladder
    return _climb(site, replace(scenario, user_email=_ANY_USER))  # Some sites refuse anonymous jobs.


def _cases(site: Simulator) -> Iterator[_Case]:
    job_config = site.setup.job_config
    for name, environment in job_config.environments.items() if job_config else ():
        if environment.resubmit and environment.runner != "dynamic":
            yield _Case(replace(_ANY_TOOL, environment=name), [f"the environment {name}"])
    for name in site.setup.dispatchers:
        scenario, rules = replace(_ANY_TOOL, environment=name), None
        with suppress(InputError):  # The first case then says why.
            rules = site.rules(name)
        if not rules or any(each["resubmit"].value for each in rules.holders):
            yield _Case(scenario, [_OTHER_TOOLS])
            yield from _cases_of(rules, scenario) if rules else ()


def _cases_of(rules: TracedRules, any_job: Scenario) -> Iterator[_Case]:
    """Yield a case for each way in which tools, roles and users are sized, for their rules and for each destination."""
    config, default = rules.mapper.config, rules.mapper.default_inherits
    for section in (config.tools, config.roles, config.users):
        sizings = {name: _sizing_of(each) for name, each in section.items() if not each.abstract or name == default}
        index = PatternIndex(name for name in sizings if name != default)
        alike: dict[object, _Case] = {}
        for name in sizings:
            example = example_id(name) or name
            if section is config.tools:
                scenario, title = (
                    (any_job, _OTHER_TOOLS) if name == default else (replace(any_job, tool_id=example), name)
                )
            elif section is config.roles:
                scenario, title = replace(any_job, user_email=_ANY_USER, roles=(example,)), f"the role {name}"
            else:
                scenario, title = replace(any_job, user_email=example), f"the user {name}"
            key = sizings[name], *map(sizings.get, index.matching(example))
            is_new = key not in alike
            alike.setdefault(key, _Case(scenario, [])).names.append(title)
            if is_new:
                yield from [alike[key]] if scenario is not any_job else ()
                yield from _with_each_rule(scenario, title, section[name].rules.values())
    # Only a rule's code, or a size that differs between jobs, leads a job where no other case has gone.
    code = [each[key].value for each in rules.holders for key in ("rank", "execute")]
    sizes = [each[key].value for each in rules.holders for key in ("mem", "cores")]
    for name, destination in rules.destinations.items():
        scenario, title = replace(any_job, only_destination=name), f"the destination {name}"
        if any(code) or re.search(r"\b(input_size|user|job|tool|helpers|app|resource_params)\b", str(sizes)):
            yield _Case(scenario, [title])
        yield from _with_each_rule(scenario, title, (each for each in destination.rules.values() if each.env))


def _with_each_rule(scenario: Scenario, name: str, rules: Iterable[Rule]) -> Iterator[_Case]:
    """Yield the job with each `if` forced that gives some jobs other sizes or places."""
    for rule in rules:
        condition, context = str(rule.if_condition), _own_context(rule)
        changes = (rule.mem, rule.max_mem, rule.cores, rule.gpus, rule.resubmit, context, *rule.tpv_tags.tags)
        # One that reads the earlier attempts or the size shows in every ladder.
        is_always_tried = re.search(rf"{READS_EARLIER_ATTEMPTS}|\bmem\b|^(True|False)$", condition)
        if (any(changes) or mentions_a_size(str(_settings_of(rule)))) and not (is_always_tried or rule.fail):
            yield _Case(replace(scenario, assumed_if=condition), [f"{name}, if {' '.join(condition.split())[-60:]}"])


def _sizing_of(entity: Entity) -> str:
    """Return a text that is the same for entities with the same ladders, and with no size of their own to mend."""
    settings = _settings_of(entity)
    own = {name: value for name, value in vars(entity).items() if name not in ("id", "inherits", "evaluator")}
    own.update(context=_own_context(entity), params=None, env=[each for each in settings if "{" in each])
    own.update(rules=list(map(_sizing_of, getattr(entity, "rules", {}).values())))
    return repr((own, any(map(mentions_a_size, settings)) and entity.id))


def _settings_of(entity: Entity) -> list[str]:
    params = (f"{name}={value}" for name, value in (entity.params or {}).items())
    return [*params, *("=".join(map(str, each.values())) for each in entity.env or ())]


def _own_context(entity: Entity) -> dict[str, Any]:
    return {name: value for name, value in (entity.context or {}).items() if not name.startswith(MARK)}


def _merged(found: Sequence[tuple[Finding, _Case]]) -> Iterator[Finding]:
    """Yield each finding once, with the tools that have it. Many heaps in a file that share a fix are one finding."""
    names: dict[Finding, dict[str, None]] = defaultdict(dict)
    for each, case in found:
        names[each].update(dict.fromkeys(() if case.scenario.assumed_if and names[each] else case.names))
    alike: dict[object, list[Finding]] = defaultdict(list)
    for each in distinct(names):
        counted = replace(each, message=each.message.replace(THIS_TOOL, _counted(list(names[each]))))
        alike[(each.file, each.fix) if each.code == "whole-heap" else each].append(counted)
    for first, *others in alike.values():
        if len(others) + 1 < _FEWEST_TO_FOLD:
            yield from (first, *others)
        else:
            yield replace(first, message=f"{first.message} This file has {len(others)} more, with the same fix.")


def _counted(names: list[str]) -> str:
    if not (tools := [each for each in names if each != _OTHER_TOOLS]):
        return _OTHER_TOOLS
    counted = f"1 tool ({tools[0]})" if len(tools) == 1 else f"{len(tools)} tools (such as {tools[0]})"
    return f"{counted} and all that have no entry" if len(tools) < len(names) else counted
