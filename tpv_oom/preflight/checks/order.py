"""The first rule whose condition holds wins, so an earlier rule can hide a later one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from tpv_oom.preflight.checks.one_rule import WrittenRule
from tpv_oom.preflight.checks.situations import FIRST_MEMORY_FAILURE, holds, situations_for
from tpv_oom.preflight.findings import Finding, error, warning

RuleList = Sequence[WrittenRule]


def check_order(rule_lists: Iterable[RuleList]) -> Iterator[Finding]:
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


def takes_memory_failures(rule: WrittenRule, rules: RuleList) -> bool:
    """Return whether any memory failure gets past the rules before this one."""
    earlier = [each for each in rules[: rules.index(rule)] if each.situations]
    return any(
        each["memory_limit_reached"] and not any(holds(other.condition, each) for other in earlier)
        for each in rule.situations
    )


def _check_first_step(rule: WrittenRule, earlier: RuleList) -> Iterator[Finding]:
    if not rule.has("scale_mem") or not holds(rule.condition, FIRST_MEMORY_FAILURE):
        return
    winner = next((each for each in earlier if holds(each.condition, FIRST_MEMORY_FAILURE)), None)
    if winner and not winner.has("scale_mem") and not winner.is_for_memory:
        message = f"The rule at {winner.entry} takes the first memory failure, and retries it without this scale_mem."
        fix = "Put this rule first, or add `not memory_limit_reached` there."
        yield warning("hidden-rule", rule.entry, message, fix)
