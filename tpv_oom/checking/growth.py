"""Whether TPV expressions give a retry more memory by themselves, as the SCALING_FACTOR recipe does."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from tpv_oom.mapping.mapper import FACTOR_PARAMETER

_OTHER_LADDERS = "time_factor|walltime_failures|gpu_memory_failures|other_failures"
_READS_EARLIER_ATTEMPTS = re.compile(
    rf"\bretry\b(?!\W{{1,3}}(?:{_OTHER_LADDERS}))|destination_params|destination_id|job\.state|state_history|job_wrapper"
)
_SETS_MEMORY = re.compile(r"mem|xmx", re.IGNORECASE)


def can_grow(entity: Any) -> bool:
    """In doubt, yes: an error must be certain."""
    rules = getattr(entity, "rules", {}).values()
    return (
        any(map(_reads_earlier_attempts, _sizing_expressions(entity)))
        or any(_reads_earlier_attempts(rule.if_condition) and _changes_the_job(rule) for rule in rules)
        or any(map(can_grow, rules))
    )


def uses_the_recipe(entity: Any) -> bool:
    return "destination_params" in str(entity.mem)


def _sizing_expressions(entity: Any) -> Iterator[object]:
    yield from (entity.mem, entity.min_mem, entity.rank, getattr(entity, "execute", None))
    yield from (getattr(entity, name) for name in ("cores", "gpus") if entity.mem is None or name in str(entity.mem))
    settings = [f"{name} {value}" for name, value in (entity.params or {}).items() if name != FACTOR_PARAMETER]
    settings += [" ".join(map(str, variable.values())) for variable in entity.env or ()]
    yield from filter(_SETS_MEMORY.search, settings)


def _changes_the_job(rule: Any) -> bool:
    return any(
        (rule.mem, rule.min_mem, rule.cores, rule.execute, rule.params, rule.env, rule.context, *rule.tpv_tags.tags)
    )


def _reads_earlier_attempts(expression: object) -> bool:
    return bool(_READS_EARLIER_ATTEMPTS.search(str(expression)))
