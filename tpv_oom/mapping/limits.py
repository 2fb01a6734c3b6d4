"""The most memory that a job may have, by TPV's limits and by a rule's `max_mem`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from galaxy.model import User
from tpv.core.entities import Destination, Entity, PoolEntity

from tpv_oom.core.errors import InputError
from tpv_oom.core.sizes import Ceiling, as_number, int_if_whole


def tpv_limit_gb(request: Entity, pools: dict[str, PoolEntity], user: User | None) -> float:
    """Return TPV's own limit for a request whose resources are evaluated. Pools govern only logged-in users."""
    limits = [as_number(request.max_mem), *(_pool_limits_gb(request, pools) if user is not None else ())]
    return min((limit for limit in limits if limit), default=math.inf)


def ceiling_gb(max_mem: Ceiling, destinations: Sequence[Destination]) -> float:
    if not max_mem.is_percentage:
        return int_if_whole(max_mem.amount)
    limits = [limit for destination in destinations if (limit := destination_limit_gb(destination))]
    if not limits:
        raise InputError(
            f"max_mem is {max_mem}, but none of this job's destinations has a memory limit. "
            "Set max_accepted_mem on them, or give max_mem in GB."
        )
    return int_if_whole(max(limits) * max_mem.amount / 100)


def destination_limit_gb(destination: Destination) -> float | None:
    limits = (destination.max_accepted_mem, as_number(destination.max_mem))
    return min((limit for limit in limits if limit), default=None)


def _pool_limits_gb(request: Entity, pools: dict[str, PoolEntity]) -> Iterator[float | None]:
    for pool in pools.values():
        if not pool.matches(request) or (budget_gb := pool.budget_for(request).mem) is None:
            continue
        if pool.oversize.max_concurrent <= 0:
            yield budget_gb
        elif pool.oversize.hard_max_mem is not None:
            yield max(budget_gb, pool.oversize.hard_max_mem)
