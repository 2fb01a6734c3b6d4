"""Run every static check on a job config and its TPV files. A server runs these beside its work, and logs them."""

import logging
import os
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from galaxy.structured_app import MinimalManagerApp

from tpv_oom.plugin.checks.environments import Environments, check_handler_setup, settings_of
from tpv_oom.plugin.checks.findings import Finding, finding, is_published, own_file, refused, warning
from tpv_oom.plugin.checks.job_config import Dispatcher, Setup, local_paths, running_job_config, setup_of
from tpv_oom.plugin.checks.rule_checks import WrittenRule
from tpv_oom.plugin.checks.tpv_files import Layout
from tpv_oom.plugin.config_files import is_url
from tpv_oom.plugin.core.resubmit_rules import names_in

log = logging.getLogger(__name__)

THREAD_NAME = "tpv-oom-check"
_NO_DIGITS = str.maketrans("", "", "0123456789")


def for_the_admin(findings: Sequence[Finding], setup: Setup) -> list[Finding]:
    """Return the findings in order and once each, with fixes for a file that the admin edits."""
    files = list(dict.fromkeys(each.file for each in findings))
    once = {(each.place, each.column, each.message): _with_an_override(each, setup) for each in reversed(findings)}
    return sorted(once.values(), key=lambda each: (files.index(each.file), each.line or 0, each.column or 0, each.code))


class Review:
    """The findings that need neither TPV's loader nor any of the site's code to be run."""

    def __init__(self, setup: Setup) -> None:
        self._job_config, self._dispatchers = setup.job_config, setup.dispatchers
        self._environments = Environments(setup.job_config, setup.dispatchers) if setup.job_config else None
        self._rules_by_runner: dict[str, list[WrittenRule]] = defaultdict(list)
        self.rules: list[WrittenRule] = []
        findings = list(self._run())
        # A mistake in an inherited key is reported where that key is written.
        inherited = {
            (each.entry.file, each.entry[key].dotted_keys) for each in self.rules for key in each.inherited_keys
        }
        self.findings = for_the_admin([each for each in findings if (each.file, each.key) not in inherited], setup)

    def _run(self) -> Iterator[Finding]:
        for dispatcher in self._dispatchers.values():
            yield from self._check_dispatcher(dispatcher)
        if self._job_config and self._environments:
            for name, rules in self._environments.static_rules.items():
                self._rules_by_runner[str(self._job_config.environments[name].runner)] += rules
                yield from self._check_rules(rules, name)
            yield from self._environments.check()
            yield from check_handler_setup(self._job_config, self._dispatchers, self.rules, self._rules_by_runner)
        attempts = [{each["attempt"] for each in rule.situations} for rule in self.rules]
        if attempts and all(each and 1 not in each for each in attempts):
            is_whole = bool(self._job_config) and not any(each.unreadable for each in self._dispatchers.values())
            message = "No rule holds for a job's first failure, so there is no later attempt for this one to act on."
            fix = "attempt is the number of the attempt that failed, from 1. Write attempt <= 3 for three retries."
            yield finding("never-true", self.rules[0].entry["condition"], message, fix, is_error=is_whole)

    def _check_dispatcher(self, dispatcher: Dispatcher) -> Iterator[Finding]:
        for entry, refusal in dispatcher.unreadable:
            if is_url(entry.value):
                yield refused("unreadable", entry, refusal, "The checks that need all files are skipped.", False)
            else:
                yield refused("unreadable", entry, refusal, f"Every job sent to {dispatcher.name} fails.")
        layout = Layout(dispatcher, is_whole=self._job_config is not None and not dispatcher.unreadable)
        rules = list(layout.read_rules())
        destinations = [each for file in layout.files for each in file["destinations"]]
        yield from layout.findings
        yield from self._check_rules(rules, dispatcher.name, [each.key for each in destinations])
        for destination in destinations:
            own = (
                rule for rule in rules if "destinations" not in rule.entry.keys or destination.key in rule.entry.keys
            )
            self._rules_by_runner[str(destination["runner"].value)] += own

    def _check_rules(self, rules: list[WrittenRule], home: str, destinations: Sequence[str] = ()) -> Iterator[Finding]:
        self.rules += rules
        for rule in rules:
            yield from rule.findings
            if self._environments:
                yield from self._environments.check_target(rule, home, destinations)
            if not rule.is_unbounded or (self._environments and not self._environments.can_repeat(rule, home)):
                continue
            entry, most = rule.entry["condition"], settings_of(self._job_config).max_attempts
            runs = f"up to {most} times (max_attempts)"
            if rule.has_a_counted_cause:
                message = f"{rule.name} also holds for failures that it does not count, so such a job runs {runs}."
                yield warning("other-causes", entry, message, "Name the cause too, as in `memory_limit_reached and`.")
            else:
                message = f"{rule.name} has no bound on attempts, so a job that always fails runs {runs}."
                yield warning("unbounded", entry, message, _with_a_bound(rule.condition))


def _with_a_bound(condition: str | None) -> str:
    if not condition:
        return "Give it the condition `attempt <= 3`."
    if names_in(condition) & {"or", "if"}:  # The bound would otherwise hold for its last part only.
        return "Put the condition in brackets, and add `and attempt <= 3` after them."
    return "Add `and attempt <= 3` to the condition."


def _with_an_override(found: Finding, setup: Setup) -> Finding:
    """Return the finding with a fix for the admin's own file, if it is in a file that the admin does not edit."""
    for files in (each.files for each in setup.dispatchers.values()):
        is_in_anothers = any(file.file == found.file and is_published(file) for file in files)
        if is_in_anothers and (place := own_file(found.file, files)) and place not in found.fix:
            return replace(found, fix=f"{found.fix} To override it, write {found.key} anew in {place}.")
    return found


def log_findings(app: MinimalManagerApp) -> None:
    """Check `app`'s job config and its TPV files in a thread. Returns at once, and never raises."""
    try:
        checks = vars(app).setdefault("tpv_oom_checks", _Checks())
        threading.Thread(target=checks.run, args=(app,), name=THREAD_NAME, daemon=True).start()
    except Exception:
        log.exception("tpv-oom could not start to check the resubmit rules")


class _Checks:
    """Remembers only what it has logged, and which files it read; the rules themselves are dropped after each run."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._logged: set[tuple[str, ...]] = set()
        self._stamps: dict[str, object] | None = None

    def run(self, app: MinimalManagerApp) -> None:
        with self._lock:
            try:
                if self._stamps is None or self._stamps != _stamps(self._stamps):
                    self._check(app)
            except Exception as error:
                if self._is_new(repr(error)):
                    log.warning("tpv-oom could not check the resubmit rules; they apply all the same", exc_info=True)

    def _check(self, app: MinimalManagerApp) -> None:
        job_config = running_job_config(app)
        self._stamps = _stamps(local_paths(job_config))
        ignored = settings_of(job_config).ignore_findings
        for each in Review(setup_of(job_config, folders=())).findings:
            words = each.message.translate(_NO_DIGITS)  # Line numbers move with any edit above them.
            if each.code not in ignored and self._is_new(each.file, each.key, each.code, words):
                log.warning(
                    "tpv-oom: %s: %s: %s Fix: %s [%s]", each.place, each.severity, each.message, each.fix, each.code
                )

    def _is_new(self, *identity: str) -> bool:
        is_new = identity not in self._logged
        self._logged.add(identity)
        return is_new


def _stamps(paths: Iterable[str]) -> dict[str, object]:
    return {path: os.path.exists(path) and (os.path.getmtime(path), os.path.getsize(path)) for path in paths}
