"""Run every check on a job config and its TPV files."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial

from tpv_oom.preflight.checks import environments, handler_setup
from tpv_oom.preflight.checks.findings import ERROR, WARNING, Finding, error, finding, problem_and_fix, warning
from tpv_oom.preflight.checks.growth import check_first_sizes
from tpv_oom.preflight.checks.ladders import check_ladders
from tpv_oom.preflight.checks.layout import read_layout
from tpv_oom.preflight.checks.one_rule import WrittenRule, read_rule
from tpv_oom.preflight.checks.requests import check_requests
from tpv_oom.preflight.checks.rule_sets import RuleSets, rule_sets
from tpv_oom.preflight.checks.tpv_values import check_values, variables_of
from tpv_oom.preflight.configs.dispatchers import Dispatcher, Setup
from tpv_oom.preflight.configs.files import is_url
from tpv_oom.preflight.configs.tpv_loading import TpvRefuses


def review(setup: Setup) -> list[Finding]:
    """In the order of the files and their lines."""
    checks = _Review(setup)
    findings = list(checks.run())
    # A mistake in an inherited key is reported where that key is written.
    inherited = {
        (rule.entry.file, ".".join(rule.entry[key].keys)) for rule in checks.rules for key in rule.inherited_keys
    }
    findings = [each for each in findings if (each.file, each.key) not in inherited]
    # An alias, or a file that two environments share, repeats a finding.
    distinct = {(each.place, each.message): each for each in reversed(findings)}
    files = list(dict.fromkeys(each.file for each in findings))
    return sorted(distinct.values(), key=lambda each: (files.index(each.file), each.line or 0, each.code, each.message))


class _Review:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._max_attempts = handler_setup.settings_of(setup.job_config).max_attempts
        self._static_rules = environments.read_static_rules(setup.job_config) if setup.job_config else {}
        self.rules: list[WrittenRule] = []
        self._rules_by_runner: dict[str, list[WrittenRule]] = defaultdict(list)

    def run(self) -> Iterator[Finding]:
        for dispatcher in self._setup.dispatchers.values():
            yield from self._check_dispatcher(dispatcher)
        if job_config := self._setup.job_config:
            for name, rules in self._static_rules.items():
                self._rules_by_runner[str(job_config.environments[name].runner)] += rules
                yield from self._check_rules(rules, name)
            yield from environments.check_static_rules(job_config, self._static_rules)
            yield from handler_setup.check_dispatchers(self._setup)
            yield from handler_setup.check_handler(job_config, self.rules)
            yield from handler_setup.check_runners(job_config, self._rules_by_runner)
        yield from self._check_first_failure()

    def _check_dispatcher(self, dispatcher: Dispatcher) -> Iterator[Finding]:
        for entry, refusal in dispatcher.unreadable:
            problem, fix = problem_and_fix(refusal)
            if is_url(entry.value):
                yield warning("unreadable", entry, f"{problem} The checks that need all files are skipped.", fix)
            else:
                yield error("unreadable", entry, f"{problem} Every job sent to {dispatcher.name} fails.", fix)

        files = dispatcher.files
        defaults = filter(None, (file["global"]["default_inherits"].value for file in reversed(files)))
        default_name = str(next(defaults, "default"))
        layouts = [read_layout(file, default_name) for file in files]
        read = partial(read_rule, is_in_tpv=True, variables=variables_of(files))
        rules = [read(entry) for layout in layouts for entry in layout.rules]
        found = [each for layout in layouts for each in layout.findings]
        is_whole = self._setup.job_config is not None and not dispatcher.unreadable
        yield from found
        yield from check_first_sizes(files)
        with ExitStack() as stack:
            try:
                sets = None if dispatcher.unreadable else stack.enter_context(rule_sets(files, rules, read))
            except TpvRefuses as refused:
                sets = None
                yield from _unexplained(refused, found + [each for rule in rules for each in rule.findings])
            if sets:
                rules = sets.rules
                yield from self._check_loaded(sets, dispatcher.name, is_whole)
        destinations = [each.key for file in files for each in file["destinations"]]
        yield from self._check_rules(rules, dispatcher.name, destinations)
        yield from check_values(dispatcher, rules, is_whole)

    def _check_loaded(self, sets: RuleSets, home: str, is_whole: bool) -> Iterator[Finding]:
        if sets.rules:
            yield from check_ladders(sets, lambda rule: environments.comes_back(rule, self._setup, home), is_whole)
        if any(rule.has("scale_mem") or rule.is_for_memory for rule in sets.rules):
            runners = self._setup.job_config.runners if self._setup.job_config else {}
            yield from check_requests(sets, {name: str(runner.get("load")) for name, runner in runners.items()})
        general = [rule for rule in sets.rules if sets.owner_of(rule)[0] != "destinations"]
        for destination in sets.destinations:
            self._rules_by_runner[destination.runner] += (*general, *sets.rules_of(destination))

    def _check_rules(
        self, rules: Sequence[WrittenRule], home: str, destinations: Sequence[str] = ()
    ) -> Iterator[Finding]:
        self.rules += rules
        job_config = self._setup.job_config
        for rule in rules:
            yield from rule.findings
            if job_config:
                yield from environments.check_target(rule, self._setup, home, destinations)
            if rule.is_unbounded and (
                job_config is None or environments.can_repeat(rule, home, job_config, self._static_rules)
            ):
                yield self._unbounded(rule)

    def _unbounded(self, rule: WrittenRule) -> Finding:
        entry, runs = rule.entry["condition"], f"up to {self._max_attempts} times (max_attempts)"
        if rule.has_a_counted_cause:
            message = f"{rule.name} also holds for failures that it does not count, so such a job runs {runs}."
            return warning("other-causes", entry, message, "Name the cause too, as in `memory_limit_reached and`.")
        message = f"{rule.name} has no bound on attempts, so a job that always fails runs {runs}."
        return warning("unbounded", entry, message, "Add `and attempt <= 3` to the condition.")

    def _check_first_failure(self) -> Iterator[Finding]:
        if not self.rules or not all(rule.situations for rule in self.rules):
            return
        if not any(each["attempt"] == 1 for rule in self.rules for each in rule.situations or ()):
            is_whole = self._setup.job_config and not any(each.unreadable for each in self._setup.dispatchers.values())
            message = "No rule holds for a job's first failure, so there is no later attempt for this one to act on."
            fix = "attempt is the number of the attempt that failed, from 1. Write attempt <= 3 for three retries."
            entry = self.rules[0].entry["condition"]
            yield finding(ERROR if is_whole else WARNING, "never-true", entry, message, fix)


def _unexplained(refused: TpvRefuses, found: Sequence[Finding]) -> Iterator[Finding]:
    """Leave out what another check has already put in better words."""
    explained = [(each.file, f"{each.key}.") for each in found if each.severity == ERROR]
    for refusal in refused.refusals:
        key = ".".join(refusal.entry.keys) + "."
        if not any(file == refusal.entry.file and key.startswith(above) for file, above in explained):
            message = f"TPV cannot load this file, so every job that it maps fails: {refusal.reason}."
            yield error("tpv-refuses", refusal.entry, message, refusal.fix)
