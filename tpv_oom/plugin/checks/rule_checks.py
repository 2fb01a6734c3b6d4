"""Check resubmit rules: each by itself, and in their order, by trying their conditions on every kind of failure."""

import ast
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from types import CodeType

from galaxy.jobs.runners.state_handlers._safe_eval import safe_eval

from tpv_oom.plugin.checks.findings import Finding, error, finding, refused, warning
from tpv_oom.plugin.config_files import Entry
from tpv_oom.plugin.core.errors import InputError, did_you_mean, nearest
from tpv_oom.plugin.core.record import Cause
from tpv_oom.plugin.core.resubmit_rules import (
    COUNT_NAMES,
    GALAXY_KEYS,
    HIGHEST_BOUND,
    NEVER_MEMORY,
    OUR_KEYS,
    PARSERS,
    Facts,
    Variables,
    is_unbounded,
    names_in,
    variables,
)
from tpv_oom.plugin.core.sizes import as_number
from tpv_oom.plugin.diagnosis.signs import compile_site_pattern

FIRST_MEMORY_FAILURE = variables(Facts(attempt=1, exit_code=137), [Cause.MEMORY])

_MOST_SITUATIONS = 50_000
_RUNNER_STATES = ("tool_detected_failure", "unknown_error", *NEVER_MEMORY)
_DURATIONS = ("seconds_running", "seconds_since_queued")
RULE_KEYS = (*GALAXY_KEYS, *OUR_KEYS)
_OTHER_WORDS = {"if": "condition", "when": "condition", "target": "destination", "factor": "scale_mem"}
_MOST_CHARACTERS = 2000
COSTLY = re.compile(r"(\*\*|<<)[\s(]*(\d{3}|seconds|\w+[\s)]*(\*\*|<<))")
"""A power or a shift that could take very long to calculate."""
_EFFECTS_AND_EXAMPLES = {
    "condition": ("the rule is skipped", "memory_limit_reached and attempt <= 3"),
    "delay": ("the retry starts at once", "60 or attempt * 30, in seconds"),
}


class Situations:
    """Failures that can really happen, with each number at and around the values that the conditions compare it to."""

    def __init__(self, *conditions: str | None) -> None:
        trees = [ast.parse(condition, mode="eval") for condition in conditions if condition]
        names = {name for tree in trees for name in names_of(tree)}
        self.all = list(itertools.islice(_failures(names, _compared_values(trees)), _MOST_SITUATIONS))
        self.is_complete = len(self.all) < _MOST_SITUATIONS and not any(map(_calculates, trees))
        """Whether a condition that holds in none of them can never hold."""
        self.where = cache(self._where)

    def _where(self, condition: str | None) -> list[Variables]:
        return [situation for situation in self.all if holds(condition, situation)]


situations_for = lru_cache(maxsize=64)(Situations)


def holds(condition: str | None, situation: Variables) -> bool:
    """Evaluate a condition that Galaxy's `safe_eval` has accepted, which would check the syntax again each time."""
    try:
        return not condition or bool(eval(_compiled(condition), {}, situation))
    except Exception:
        return False  # The handler skips a rule that raises.


def names_of(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


@lru_cache(maxsize=256)
def _compiled(condition: str) -> CodeType:
    return compile(condition, "condition", "eval")


def _failures(names: set[str], compared: dict[str, set[float]]) -> Iterator[Variables]:
    def whole_numbers(name: str, always: Sequence[int]) -> list[int]:
        near = {math.floor(value) + step for value in compared[name] for step in (-1, 0, 1)}
        return sorted(each for each in near.union(always) if name == "exit_code" or always[0] <= each <= HIGHEST_BOUND)

    def durations(name: str) -> list[float]:
        near = {value + step for value in compared[name] for step in (-0.001, 0, 0.001)}
        return sorted(seconds for seconds in {0, 1e9, *near} if seconds >= 0) if name in names else [0]

    attempts = whole_numbers("attempt", (1, 2, 3, 4, HIGHEST_BOUND - 1))
    exit_codes = [None, *(whole_numbers("exit_code", (0, 1)) if "exit_code" in names else ())]
    states = [None, *(state for state in _RUNNER_STATES if state in names)]
    counted = [name for name in COUNT_NAMES.values() if name in names]
    all_counts = list(itertools.product(*(whole_numbers(name, (0, 1, 2, 3)) for name in counted)))
    for attempt, cause, state in itertools.product(attempts, Cause, states):
        if state in NEVER_MEMORY and cause is not Cause.OTHER:
            continue
        known = {**variables(Facts(attempt), [cause]), **({state: True} if state else {})}
        for numbers in all_counts:
            failure = {**known, **dict(zip(counted, numbers, strict=True))}
            if failure[COUNT_NAMES[cause]] and sum(failure[name] or 0 for name in COUNT_NAMES.values()) <= attempt:
                for exit_code, *seconds in itertools.product(exit_codes, *map(durations, _DURATIONS)):
                    yield {**failure, "exit_code": exit_code, **dict(zip(_DURATIONS, seconds, strict=True))}


def _compared_values(trees: Sequence[ast.AST]) -> dict[str, set[float]]:
    values: dict[str, set[float]] = defaultdict(set)
    for comparison in (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Compare)):
        for name in names_of(comparison):
            values[name].update(_constants(comparison))
    return values


def _constants(tree: ast.AST) -> Iterator[float]:
    """Yield the numbers in an expression, also those written as a sum or product, such as 2 * 3600."""
    for node in ast.walk(tree):
        if isinstance(node, (ast.Constant, ast.BinOp)) and not names_of(node):
            with suppress(Exception):
                if math.isfinite(value := eval(compile(ast.Expression(node), "condition", "eval"), {})):
                    yield value


def _calculates(tree: ast.AST) -> bool:
    """Return whether it calculates with a variable or compares two, so that any value could matter."""
    return any(
        len(names_of(node)) > (1 if isinstance(node, ast.Compare) else 0)
        for node in ast.walk(tree)
        if isinstance(node, (ast.BinOp, ast.Call, ast.Subscript, ast.Compare))
    )


@dataclass(eq=False)
class WrittenRule:
    """A resubmit rule as a config gives it, with what is wrong with it alone."""

    entry: Entry
    is_in_tpv: bool
    values: dict[str, str] = field(default_factory=dict)
    """The text that the handler gets, for each key that is set and has no {fields}."""
    findings: list[Finding] = field(default_factory=list)
    situations: list[Variables] = field(default_factory=list)
    """Failures in which the condition holds. There are none if it cannot be evaluated here."""
    inherited_keys: Collection[str] = ()
    """The keys that it has from the rule that it refines."""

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
        return named and any(each["memory_limit_reached"] for each in self.situations)

    @property
    def is_unbounded(self) -> bool:
        return any(is_unbounded(self.condition, each, holds) for each in self.situations)

    @property
    def has_a_counted_cause(self) -> bool:
        """Whether the condition bounds the failures of some cause by their own count, as in `memory_failures <= 3`."""
        counts = names_in(self.condition or "").intersection(COUNT_NAMES.values())
        counted = (each for each in self.situations if each["attempt"] == 1 and any(map(each.get, counts)))
        return any(not is_unbounded(self.condition, each, holds) for each in counted)

    def has(self, key: str) -> bool:
        return self.entry[key].value not in (None, "")

    def target_from(self, home: str) -> str | None:
        """Return where the rule sends a job that failed at `home`, or None if a {field} decides that."""
        return self.values.get(self.target.key) if self.has(self.target.key) else home


def read_rule(entry: Entry, is_in_tpv: bool, variables: Collection[str] = ()) -> WrittenRule:
    """Read a rule and check it. `variables` are the names that an f-string can use."""
    rule = WrittenRule(entry, is_in_tpv)
    for item in entry:
        if item.key not in RULE_KEYS:
            rule.findings.append(unknown_key(item))
        elif item.value is not None and not isinstance(item.value, (dict, list)):
            rule.findings += _check_value(rule, item, variables)
    is_faulty = any(each.key == entry["condition"].dotted_keys for each in rule.findings)
    if not is_faulty and (rule.condition or not rule.has("condition")):
        situations = situations_for(rule.condition)
        rule.situations = situations.where(rule.condition)
        if not rule.situations and situations.is_complete:
            message = f"The condition {rule.condition!r} can never be true, so the rule never applies."
            fix = "A failure has one cause, and attempt starts at 1. Join causes with `or`, and check the comparisons."
            rule.findings.append(error("never-true", entry["condition"], message, fix))
    for key in ("max_mem", "min_step"):
        if rule.has(key) and not rule.has("scale_mem") and not rule.findings:
            message = f"{key} limits only the steps of scale_mem, which this rule lacks, so it has no effect."
            rule.findings.append(error("no-effect", entry[key], message, f"Add scale_mem: 2, or remove {key}."))
    return rule


def check_order(rule_lists: Iterable[Sequence[WrittenRule]]) -> Iterator[Finding]:
    """Find the rules that an earlier one hides, as the first rule whose condition holds wins."""
    hidden: dict[WrittenRule, WrittenRule] = {}
    reached: set[WrittenRule] = set()
    for rules in dict.fromkeys(map(tuple, rule_lists)):
        usable = [rule for rule in rules if rule.situations and not rule.findings]
        situations = situations_for(*(rule.condition for rule in usable))
        left = situations.all
        for position, rule in enumerate(usable):
            rest = [each for each in left if not holds(rule.condition, each)]
            if len(rest) < len(left) or not situations.is_complete:
                reached.add(rule)
                yield from _check_first_step(rule, usable[:position])
            else:
                example = situations.where(rule.condition)[0]
                hidden[rule] = next(each for each in usable if holds(each.condition, example))
            left = rest
    for rule, winner in hidden.items():
        if rule not in reached:
            message = f"{rule.name} never applies: the first matching rule wins, and the one at {winner.entry} does."
            fix = "Put this one first, or narrow the other."
            if rule.is_in_tpv:
                fix += f" Inherited rules come first; to replace one, use its name, {winner.entry.key}."
            yield error("hidden-rule", rule.entry, message, fix)


def _check_first_step(rule: WrittenRule, earlier: Sequence[WrittenRule]) -> Iterator[Finding]:
    if not rule.has("scale_mem") or not holds(rule.condition, FIRST_MEMORY_FAILURE):
        return
    winner = next((each for each in earlier if holds(each.condition, FIRST_MEMORY_FAILURE)), None)
    if winner and not winner.has("scale_mem") and not winner.is_for_memory:
        message = f"The rule at {winner.entry} takes the first memory failure, and retries it without this scale_mem."
        fix = "Put this rule first, or add `not memory_limit_reached` there."
        yield warning("hidden-rule", rule.entry, message, fix)


def unknown_key(item: Entry) -> Finding:
    word, message = _OTHER_WORDS.get(item.key, item.key), f"A resubmit rule has no key `{item.key}`, so it is ignored."
    return finding("unknown-key", item, message, did_you_mean(word, RULE_KEYS), bool(nearest(word, RULE_KEYS)))


def read_f_string(written: str) -> tuple[str, list[ast.expr]]:
    """Return the text, with a number for each {field}, and the fields. Raises SyntaxError where TPV would."""
    try:
        tree = ast.parse(f"f'''{written}'''", mode="eval").body
    except (ValueError, RecursionError, MemoryError) as problem:
        raise SyntaxError(str(problem)) from problem
    parts = tree.values if isinstance(tree, ast.JoinedStr) else [tree]
    text = "".join(str(part.value) if isinstance(part, ast.Constant) else "4" for part in parts)
    return text, [getattr(part, "value", part) for part in parts if not isinstance(part, ast.Constant)]


def _check_value(rule: WrittenRule, item: Entry, variables: Collection[str]) -> Iterator[Finding]:
    written = str(item.value)
    try:
        text, fields = read_f_string(written) if rule.is_in_tpv else (written, [])
    except SyntaxError as problem:
        message = f"TPV reads {item.key} as a Python f-string, and cannot ({problem.msg}), so its jobs fail."
        fix = "Write {{ and }} for a brace, \\\\ for a backslash, \\' for a last '."
        yield error("bad-f-string", item, message, fix)
        return
    if item.key == "memory_regex":
        yield from _check_memory_regex(item, text, fields, variables)
    # A field can hold any part of a condition, so only the whole names beside it can be judged.
    if fields and item.key == "condition" and not re.search(r"\w\{|\}\w", written):
        yield from (each for each in _check_expression(item, text.strip()) if each.code == "unknown-name")
    if fields or not (text := text.strip()):
        return
    rule.values[item.key] = text
    if item.key == "delay" and (seconds := as_number(text)) is not None:
        if seconds < 0:
            yield warning("bad-delay", item, "A delay below 0 counts as 0.", "Write seconds, such as 60.")
    elif item.key in ("condition", "delay"):
        yield from _check_expression(item, text)
    elif item.key in PARSERS:
        try:
            PARSERS[item.key](text)
        except InputError as refusal:
            yield refused("bad-value", item, refusal, "The rule is skipped.")


def _check_memory_regex(item: Entry, text: str, fields: list[ast.expr], known: Collection[str]) -> Iterator[Finding]:
    if stray := [names for names in map(names_of, fields) if names.isdisjoint(known)]:
        effect = "its jobs fail" if stray[0] else "the pattern is not the one written"
        message = f"TPV takes the braces in memory_regex for a Python expression, so {effect}."
        yield error("bad-regex", item, message, "Double them: write {{2,3}} for {2,3}.")
    elif re.search(r"[\x00-\x08]", text):
        message = "A backslash in memory_regex, as in \\b, becomes a control character, so the pattern never matches."
        yield error("bad-regex", item, message, "Put the pattern in single quotes, and in a TPV file write \\\\b.")
    elif not fields:
        try:
            compile_site_pattern(text)
        except InputError as refusal:
            yield refused("bad-regex", item, refusal, "The rule applies without it.")


def _check_expression(entry: Entry, text: str) -> Iterator[Finding]:
    effect, example = _EFFECTS_AND_EXAMPLES[entry.key]

    def refusal(reason: str) -> Finding:
        message = f"The {entry.key} {str(entry.value).strip()[:120]!r} {reason}, so {effect}."
        return error(f"bad-{entry.key}", entry, message, f"Write it as in {example}.")

    try:
        if len(text) > _MOST_CHARACTERS:
            raise SyntaxError(f"it has over {_MOST_CHARACTERS} characters")
        tree = ast.parse(text, mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as problem:
        yield refusal(f"does not parse ({getattr(problem, 'msg', problem)})")
        return
    called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    used = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in called]
    unknown = [name for name in dict.fromkeys(used) if name not in FIRST_MEMORY_FAILURE]
    for name in unknown:
        fix = did_you_mean(name, [*FIRST_MEMORY_FAILURE, "True", "False"], cutoff=0.5)
        yield error("unknown-name", entry, f"A {entry.key} has no name `{name}`, so {effect}.", fix)
    if unknown:
        return
    if COSTLY.search(text):
        yield refusal("could take very long to calculate")
        return
    try:
        safe_eval(text, dict(FIRST_MEMORY_FAILURE))
    except ZeroDivisionError:
        pass  # A real job has run for more than 0 seconds.
    except Exception as problem:
        is_syntax = type(problem) is Exception
        yield refusal("has syntax that Galaxy refuses, such as (1, 2) or -1" if is_syntax else f"raises {problem!r}")
