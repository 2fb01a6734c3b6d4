"""Whether TPV expressions give a retry more memory by themselves, as the SCALING_FACTOR recipe does."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from tpv.core.entities import Entity, Rule

from tpv_oom.config_files.entries import Entry
from tpv_oom.core.request import read_request
from tpv_oom.preflight.configs.traced_rules import own_context
from tpv_oom.preflight.findings import Finding, warning
from tpv_oom.preflight.simulation.judge import READS_EARLIER_ATTEMPTS

_SETS_MEMORY = re.compile(r"mem|xmx", re.IGNORECASE)


def can_grow(entity: Entity) -> bool:
    """Return whether the entity can give a retry more memory. In doubt it can, as an error must be certain."""
    rules = getattr(entity, "rules", {}).values()
    return (
        any(map(_reads_earlier_attempts, _sizing_expressions(entity)))
        or any(_reads_earlier_attempts(rule.if_condition) and _changes_the_job(rule) for rule in rules)
        or any(map(can_grow, rules))
    )


def check_first_sizes(holders: Sequence[Entry]) -> Iterator[Finding]:
    """Find `4 * factor if job.destination_params else 1`, in which the 1 is the whole size and not the factor."""
    for entry in (holder["mem"] for holder in holders):
        if "destination_params" in str(entry.value) and _has_a_factor_for_a_size(str(entry.value)):
            message = "The first attempt gets 1 GB: the `else 1` stands for the whole size, not for the factor."
            yield warning("first-size", entry, message, "Write the first size after `else`, as in `else 4`.")


def _has_a_factor_for_a_size(code: str) -> bool:
    with suppress(SyntaxError, ValueError, IndexError):
        match ast.parse(code).body[-1]:
            case ast.Expr(ast.IfExp(_, ast.BinOp(left, ast.Mult(), right), ast.Constant(1))) | ast.Expr(
                ast.IfExp(_, ast.Constant(1), ast.BinOp(left, ast.Mult(), right))
            ):
                return not any(isinstance(each, ast.Constant) and each.value == 1 for each in (left, right))
    return False


def _sizing_expressions(entity: Entity) -> Iterator[object]:
    yield from (entity.mem, entity.min_mem, entity.rank, getattr(entity, "execute", None))
    yield from (getattr(entity, name) for name in ("cores", "gpus") if entity.mem is None or name in str(entity.mem))
    settings = [f"{name} {value}" for name, value in (entity.params or {}).items() if not _is_a_counter(name, value)]
    settings += [" ".join(map(str, variable.values())) for variable in entity.env or ()]
    yield from filter(_SETS_MEMORY.search, settings)


def _is_a_counter(name: str, value: object) -> bool:
    """Return whether this is a recipe's own parameter, which reads itself and which no scheduler reads."""
    return "destination_params" in str(value) and str(name) in str(value) and not read_request({name: 1})


def _changes_the_job(rule: Rule) -> bool:
    sizes = (rule.mem, rule.min_mem, rule.cores)
    return any((*sizes, rule.execute, rule.params, rule.env, own_context(rule), *rule.tpv_tags.tags))


def _reads_earlier_attempts(expression: object) -> bool:
    return bool(READS_EARLIER_ATTEMPTS.search(str(expression)))
