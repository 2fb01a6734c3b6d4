"""The checks that need nothing but one resubmit rule."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial

from tpv_oom.core.conditions import COUNT_NAMES, Variables, is_unbounded, names_in
from tpv_oom.core.errors import InputError
from tpv_oom.core.rules import GALAXY_KEYS, OUR_KEYS, parse_factor, parse_min_step
from tpv_oom.core.sizes import as_number, parse_ceiling
from tpv_oom.diagnosis import compile_memory_regex
from tpv_oom.preflight.checks.expressions import check_expression
from tpv_oom.preflight.checks.f_strings import FString, read_f_string
from tpv_oom.preflight.checks.findings import ERROR, WARNING, Finding, error, finding, problem_and_fix, warning
from tpv_oom.preflight.checks.situations import Situations, holds
from tpv_oom.preflight.configs.entries import Entry, nearest

RULE_KEYS = (*GALAXY_KEYS, *OUR_KEYS)
_PARSERS: dict[str, Callable[[str], object]] = {
    "scale_mem": partial(parse_factor, "scale_mem"),
    "scale_time": partial(parse_factor, "scale_time"),
    "max_mem": parse_ceiling,
    "min_step": parse_min_step,
}
_OTHER_WORDS = {"if": "condition", "when": "condition", "target": "destination", "factor": "scale_mem"}
_PYTHON_ESCAPE = re.compile(r"[\x00-\x08]")


@dataclass(eq=False)
class WrittenRule:
    entry: Entry
    is_in_tpv: bool
    values: dict[str, str] = field(default_factory=dict)
    """The text that the handler gets, for each key that is set and has no {fields}."""
    findings: list[Finding] = field(default_factory=list)
    situations: list[Variables] | None = None
    """Failures in which the condition holds. None if it cannot be evaluated here."""
    inherited_keys: frozenset[str] = frozenset()
    """Those that it has from the rule that it refines."""

    @property
    def is_conditionless(self) -> bool:
        return "condition" not in self.entry.value

    @property
    def name(self) -> str:
        return f"The rule {self.entry.key}" if self.is_in_tpv else "This rule"

    @property
    def condition(self) -> str | None:
        return self.values.get("condition")

    @property
    def target(self) -> Entry:
        # TPV renames `destination` over `environment`; Galaxy prefers `environment`.
        first, second = ("destination", "environment") if self.is_in_tpv else ("environment", "destination")
        return self.entry[first] if self.has(first) or not self.has(second) else self.entry[second]

    @property
    def is_for_memory(self) -> bool:
        named = "memory_limit_reached" in names_in(self.condition or "")
        return named and any(each["memory_limit_reached"] for each in self.situations or ())

    @property
    def is_unbounded(self) -> bool:
        return any(is_unbounded(self.condition, each, holds) for each in self.situations or ())

    @property
    def has_a_counted_cause(self) -> bool:
        """Whether the condition bounds the failures of some cause by their own count, as in `memory_failures <= 3`."""
        counts = names_in(self.condition or "").intersection(COUNT_NAMES.values())
        counted = (each for each in self.situations or () if each["attempt"] == 1 and any(map(each.get, counts)))
        return any(not is_unbounded(self.condition, each, holds) for each in counted)

    def has(self, key: str) -> bool:
        return self.entry[key].value not in (None, "")


def read_rule(entry: Entry, is_in_tpv: bool, variables: frozenset[str] = frozenset()) -> WrittenRule:
    """`variables` are the names that an f-string can use."""
    rule = WrittenRule(entry, is_in_tpv)
    for item in entry:
        if item.key not in RULE_KEYS:
            rule.findings.append(unknown_key(item))
        elif item.value is not None and not isinstance(item.value, (dict, list)):
            rule.findings += _check_value(rule, item, variables)
    rule.findings += _check_condition(rule)
    for key in ("max_mem", "min_step"):
        if rule.has(key) and not rule.has("scale_mem") and not rule.findings:
            message = f"{key} limits only the steps of scale_mem, which this rule lacks, so it has no effect."
            rule.findings.append(error("no-effect", entry[key], message, f"Add scale_mem: 2, or remove {key}."))
    return rule


def unknown_key(item: Entry) -> Finding:
    meant = _OTHER_WORDS.get(item.key) or nearest(item.key, RULE_KEYS)
    fix = f"Did you mean {meant}?" if meant else f"Use one of: {', '.join(RULE_KEYS)}."
    message = f"A resubmit rule has no key `{item.key}`, so it is ignored."
    return finding(ERROR if meant else WARNING, "unknown-key", item, message, fix)


def _check_value(rule: WrittenRule, item: Entry, variables: frozenset[str]) -> Iterator[Finding]:
    written = str(item.value)
    try:
        value = read_f_string(written) if rule.is_in_tpv else FString(written)
    except SyntaxError as problem:
        message = f"TPV reads {item.key} as a Python f-string, and cannot ({problem.msg}), so its jobs fail."
        yield error(
            "bad-f-string", item, message, "Write {{ and }} for a brace, \\\\ for a backslash, \\' for a last '."
        )
        return
    if item.key == "memory_regex":
        yield from _check_memory_regex(item, value, variables)
    text = value.text.strip()
    if value.fields or not text:
        return
    rule.values[item.key] = text
    if item.key == "delay" and (seconds := as_number(text)) is not None:
        if seconds < 0:
            yield warning("bad-delay", item, "A delay below 0 counts as 0.", "Write seconds, such as 60.")
    elif item.key == "delay":
        yield from check_expression(item, text)
    elif item.key in _PARSERS:
        try:
            _PARSERS[item.key](text)
        except InputError as refusal:
            reason, fix = problem_and_fix(refusal)
            yield error("bad-value", item, f"{reason} The rule is skipped.", fix)


def _check_memory_regex(item: Entry, value: FString, variables: frozenset[str]) -> Iterator[Finding]:
    for expression in value.fields:
        names = {node.id for node in ast.walk(expression) if isinstance(node, ast.Name)}
        if not names & variables:
            effect = "its jobs fail" if names else "the pattern is not the one written"
            message = f"TPV takes the braces in memory_regex for a Python expression, so {effect}."
            yield error("bad-regex", item, message, "Double them: write {{2,3}} for {2,3}.")
            return
    if _PYTHON_ESCAPE.search(value.text):
        message = "A backslash in memory_regex, as in \\b, becomes a control character, so the pattern never matches."
        yield error("bad-regex", item, message, "Put the pattern in single quotes, and in a TPV file write \\\\b.")
    elif not value.fields:
        try:
            compile_memory_regex(value.text)
        except InputError as refusal:
            reason, fix = problem_and_fix(refusal)
            yield error("bad-regex", item, f"{reason} The rule applies without it.", fix)


def _check_condition(rule: WrittenRule) -> Iterator[Finding]:
    entry = rule.entry["condition"]
    if rule.has("condition") and rule.condition is None:
        yield from _check_names_around_fields(entry)
        return
    if rule.condition and (faults := list(check_expression(entry, rule.condition))):
        yield from faults
        return
    rule.situations, is_complete = _situations_of(rule.condition)
    if not rule.situations and is_complete:
        message = f"The condition {rule.condition!r} can never be true, so the rule never applies."
        fix = "A failure has one cause, and attempt starts at 1. Join causes with `or`, and check the comparisons."
        yield error("never-true", entry, message, fix)


@lru_cache(maxsize=64)
def _situations_of(condition: str | None) -> tuple[list[Variables], bool]:
    situations = Situations([condition])
    return situations.where(condition), situations.is_complete


def _check_names_around_fields(entry: Entry) -> Iterator[Finding]:
    """A {field} can hold any part of the condition, so only the names beside it can be judged."""
    try:
        text = read_f_string(str(entry.value)).text.strip()
    except SyntaxError:
        return
    if not re.search(r"\w\{|\}\w", str(entry.value)):  # A field can also be part of a name.
        yield from (each for each in check_expression(entry, text) if each.code == "unknown-name")
