"""Climb a site's ladders as `simulate` does, but with none of the site's code run, and return the judge's findings."""

from __future__ import annotations

import ast
import copy
import logging
import re
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple

from galaxy.jobs import JobDestination
from galaxy.model import Job
from tpv.core.entities import Entity, EntityWithRules, Rule, SchedulingTags
from tpv.core.mapper import EntityToDestinationMapper

from tpv_oom.core.errors import InputError
from tpv_oom.core.retry import Retry
from tpv_oom.preflight.checks.rule_sets import RuleSets
from tpv_oom.preflight.configs.dispatchers import Setup
from tpv_oom.preflight.configs.tool_patterns import example_id
from tpv_oom.preflight.configs.traced_rules import TracedRules, own_context
from tpv_oom.preflight.expressions import NotCalculable, calculate, fill, is_costly
from tpv_oom.preflight.findings import Finding, own_file
from tpv_oom.preflight.simulation.judge import READS_EARLIER_ATTEMPTS, as_one_line, mentions_a_size
from tpv_oom.preflight.simulation.ladder import Simulator
from tpv_oom.preflight.simulation.scenario import Scenario

_UNKNOWN_SIZE = 4
_ANY_TOOL = Scenario("a-tool-with-no-entry", exit_code=137)
_PLAIN = (int, float, str, dict, list, tuple, Retry)
_VIEWS = {
    "job": ("state", "destination_id", "destination_params"),
    "entity": ("mem", "cores", "gpus", "env", "params"),
    "tool": ("id",),
    "user": ("email",),
}
_FOR_EVERY_HEAP = {"if": '"-Xmx" in str(entity.env)', "env": {"_JAVA_OPTIONS": "-Xmx{int(mem * 1024 * 0.9)}M"}}
_DIFFERS_BY_JOB = re.compile(r"\b(input_size|user|job|tool|helpers|app|resource_params)\b")


class _Case(NamedTuple):
    """A job to try, and what is assumed of it."""

    scenario: Scenario
    condition: str | None = None
    """An `if` that is taken to hold."""
    destination: str | None = None
    """The only one that the job may go to, whatever its tags."""


def forecast(setup: Setup, loaded: Mapping[str, RuleSets], static: Sequence[str], rest: float) -> list[Finding]:
    """Try the `loaded` dispatchers' tools and the `static` environments. `rest` is that of `review`."""
    with ExitStack() as stack:
        # TPV logs whole entities as it ranks, which a server's log should not get for these jobs.
        logger, thread = logging.getLogger("tpv.core.entities"), threading.get_ident()
        logger.addFilter(is_anothers := lambda record: record.thread != thread)
        stack.callback(logger.removeFilter, is_anothers)
        try:
            site = _Forecaster(setup, loaded, rest)
        except InputError:
            return []  # Another check tells of the handler's bad setting.
        findings = [each for name in static for each in site.judge(_Case(replace(_ANY_TOOL, environment=name)))]
        for name, sets in ((name, sets) for name, sets in loaded.items() if sets.rules):
            findings += _with_whole_heaps_as_one(list(site.judge_dispatcher(name, sets)), sets)
    return list({(each.file, each.line, each.key, each.code): each for each in reversed(findings)}.values())


class _Forecaster(Simulator):
    def __init__(self, setup: Setup, loaded: Mapping[str, RuleSets], rest: float) -> None:
        super().__init__(setup)
        self._loaded, self._rest = loaded, rest
        self._evaluators = {name: _Calculator(sets.traced) for name, sets in loaded.items()}
        self._case = _Case(_ANY_TOOL)
        self._reached: set[str] = set()

    def judge_dispatcher(self, name: str, sets: RuleSets) -> Iterator[Finding]:
        self._reached.clear()
        for case in _cases(sets):
            yield from self.judge(case._replace(scenario=replace(case.scenario, environment=name)))
        if self._evaluators[name].may_steer_jobs:
            for each in [each for each in sets.traced.destinations if each not in self._reached]:
                yield from self.judge(_Case(replace(_ANY_TOOL, environment=name), destination=each))

    def judge(self, case: _Case) -> list[Finding]:
        self._case = case
        for each in self._evaluators.values():
            each.assumed, each.is_sure = case.condition, True
        with suppress(InputError):  # Other checks tell of a file that cannot be loaded.
            started = time.thread_time()
            ladder = self.climb(case.scenario)
            time.sleep(self._rest * (time.thread_time() - started))
            if not ladder.attempts and not case.scenario.user_email:  # Some sites refuse anonymous jobs.
                return self.judge(case._replace(scenario=replace(case.scenario, user_email="user@example.org")))
            self._reached.update(str(each.destination) for each in ladder.attempts)
            is_sure = all(each.is_sure for each in self._evaluators.values())
            return [each for each in ladder.findings if is_sure or each.code == "scales-twice"]
        return []

    def evaluate(self, expression: str, variables: dict[str, Any]) -> object:
        if any(map(is_costly, ast.walk(ast.parse(expression)))):
            raise NotCalculable
        return super().evaluate(expression, variables)

    def rules(self, name: str) -> TracedRules:
        if name not in self._loaded:
            raise InputError(f"{name} is not loaded.")
        return self._loaded[name].traced

    def rule_arguments(self, scenario: Scenario) -> dict[str, Any]:
        """Return all that TPV itself reads of a job. A server's own objects stay out of it."""
        tool = SimpleNamespace(id=scenario.tool_id, all_ids=[], tool_type="default", dynamic_tool=None)
        roles = [SimpleNamespace(name=name, deleted=False) for name in scenario.roles]
        user = scenario.user_email and SimpleNamespace(id=1, email=scenario.user_email, all_roles=lambda: roles)
        job = Job()
        job.state = Job.states.NEW.value
        return {"app": SimpleNamespace(job_config=self.app.job_config), "tool": tool, "user": user, "job": job}

    def mapper(self, name: str) -> EntityToDestinationMapper:
        """Return a mapper with no pools, and only the destinations that the job's tags may open, as each takes time."""
        sets, case = self._loaded[name], self._case
        mapper, tags = copy.copy(self.rules(name).mapper), sets.possible_tags(case.scenario.tool_id)
        chosen = {
            key for key, each in sets.traced.destinations.items() if tags >= set(each.tpv_dest_tags.require or ())
        }
        mapper.pools = {}
        mapper.destinations = {
            key: each for key, each in mapper.destinations.items() if key in chosen or key == sets.default_name
        }
        if only := sets.traced.destinations.get(case.destination or ""):
            opened = {"tpv_dest_tags": SchedulingTags(accept=list(tags)), "min_accepted_mem": None}
            mapper.destinations = {only.id: only.model_copy(update=opened)}
        return mapper

    def after_mapping(self, name: str, destination: JobDestination) -> None:
        destination.resubmit = self._loaded[name].merged(destination.resubmit)


class _Calculator:
    """Evaluates the plain expressions in one dispatcher's rules, in TPV's place, and assumes the rest."""

    def __init__(self, rules: TracedRules) -> None:
        rules.instead = self
        self.assumed: str | None = None
        self.is_sure = True
        """Whether all the code that decides on memory could be calculated."""
        written: dict[str, set[str]] = defaultdict(set)
        for holder in rules.holders:
            for key in ("if", "rank", "execute", "max_mem", "mem", "cores"):
                written[key] |= {str(holder[key].value)} if isinstance(holder[key].value, str) else set()
            if "destinations" in holder.keys and mentions_a_size(str(holder.value)):
                written["sizing"] |= {str(holder["if"].value), str(holder["mem"].value)}
        self._conditions, self._ranks = written["if"], written["rank"]
        self._sizing = written["sizing"] | written["max_mem"] | set(filter(mentions_a_size, written["execute"]))
        sizes_differ = any(map(_DIFFERS_BY_JOB.search, written["mem"] | written["cores"]))
        self.may_steer_jobs = bool(written["rank"] or written["execute"] or sizes_differ)

    def __call__(self, code: str, context: dict[str, Any], as_f_string: bool = False, exec_only: bool = False) -> Any:
        plain = {name: value for name, value in context.items() if value is None or isinstance(value, _PLAIN)}
        values: dict[str, object] = {**plain, "input_size": 0}
        for name, fields in _VIEWS.items():
            if context.get(name) and name in code:
                values[name] = SimpleNamespace(**{each: getattr(context[name], each, None) for each in fields})
        if as_f_string:
            return fill(code, values)
        with suppress(NotCalculable):
            if not exec_only:
                return code == self.assumed or calculate(code, values)
        self.is_sure &= code not in self._sizing
        if code in self._ranks:
            return context["candidate_destinations"]
        return None if exec_only or code in self._conditions else _UNKNOWN_SIZE


def _cases(sets: RuleSets) -> Iterator[_Case]:
    """Yield one job for each way in which the tools, roles and users are sized, and for each of their rules."""
    config, seen = sets.config, set()
    owners: list[tuple[EntityWithRules | None, Scenario]] = [(config.tools.get(sets.default_name or ""), _ANY_TOOL)]
    for field, entities in (("tool_id", config.tools), ("roles", config.roles), ("user_email", config.users)):
        for name, entity in entities.items():
            if not entity.abstract and (example := example_id(name)):
                user = {} if field == "tool_id" else {"user_email": "user@example.org"}
                changes: dict[str, Any] = {**user, field: (example,) if field == "roles" else example}
                owners.append((entity, replace(_ANY_TOOL, **changes)))
    every = (*config.tools.values(), *config.roles.values(), *config.users.values())
    sizings = {id(each): _sizing_of(each) for each in every}
    for owner, scenario in owners:
        layers = filter(None, (owner, *sets.entries_for(scenario.tool_id)))
        if (key := (type(owner), *(sizings[id(each)] for each in layers))) not in seen:
            seen.add(key)
            yield _Case(scenario)
            rules = filter(_may_change_the_size, owner.rules.values() if owner else ())
            yield from (_Case(scenario, str(each.if_condition)) for each in rules)
    for destination in sets.traced.destinations.values():
        rules = filter(_may_change_the_size, destination.rules.values())
        yield from (_Case(_ANY_TOOL, str(each.if_condition), destination.id) for each in rules if each.env)


def _sizing_of(entity: Entity) -> str:
    """Return a text that is the same for entities with the same ladders, and with no size of their own to mend."""
    rules = [(each.if_condition, _sizing_of(each)) for each in getattr(entity, "rules", {}).values()]
    sizes = (entity.cores, entity.mem, entity.gpus, entity.min_mem, entity.max_mem, entity.tpv_tags)
    resubmit = [
        {key: value for key, value in each.items() if "tpv_oom" not in key} for each in entity.resubmit.values()
    ]
    has_a_size = mentions_a_size(_settings_of(entity))
    return repr((sizes, resubmit, own_context(entity), has_a_size and entity.id, rules))


def _settings_of(entity: Entity) -> str:
    return " ".join([str(entity.params), *("=".join(map(str, each.values())) for each in entity.env or ())])


def _may_change_the_size(rule: Rule) -> bool:
    """Return whether some jobs get other sizes or places by this rule. One for retries shows in every ladder."""
    condition = str(rule.if_condition)
    changes = (rule.mem, rule.max_mem, rule.cores, rule.gpus, rule.resubmit, own_context(rule), *rule.tpv_tags.tags)
    has_changes = any(changes) or mentions_a_size(_settings_of(rule))
    return bool(has_changes and _DIFFERS_BY_JOB.search(condition) and not READS_EARLIER_ATTEMPTS.search(condition))


def _with_whole_heaps_as_one(findings: list[Finding], sets: RuleSets) -> Iterator[Finding]:
    """Tell once of the many heaps in a file such as the shared database, with one fix for them all."""
    by_file: dict[str, dict[str, Finding]] = defaultdict(dict)
    for each in findings:
        if each.code == "whole-heap":
            by_file[each.file].setdefault(each.key, each)
        else:
            yield each
    for file, by_key in by_file.items():
        first, *others = by_key.values()
        if others:
            rule = {"tools": {sets.default_name or "default": {"rules": [_FOR_EVERY_HEAP]}}}
            place = own_file(file, sets.traced.files)
            fix = f"To override them all, add to {place}: `{as_one_line(rule)}`." if place else first.fix
            first = replace(first, message=f"{first.message} This file has {len(others)} more of the kind.", fix=fix)
        yield first
