"""Give a failed attempt's share of TPV's resource pools back while its retry waits."""

from __future__ import annotations

from tpv.core.resource_pool import NORMAL, Budget, PoolAdmission, ResourceUsage, StoreUnavailable
from tpv.rules.gateway import ACTIVE_DESTINATION_MAPPERS

_NOTHING = ResourceUsage(0, 0, 0)
_UNLIMITED = Budget(None, None, None)


def release(job_id: int, user_id: int | None) -> None:
    """TPV frees a share only when its job has ended, and has no call for this; a request for nothing replaces it."""
    for mapper in list(ACTIVE_DESTINATION_MAPPERS.values()):
        if user_id is None or mapper.resource_pools is None:
            continue
        store = mapper.resource_pools.store
        try:
            held = [name for name in mapper.pools if job_id in store.read(name, user_id)]
            if held:
                empty = [PoolAdmission(name, _NOTHING, NORMAL, _UNLIMITED, 0, False, set()) for name in held]
                store.admit_many(user_id, job_id, empty)
        except StoreUnavailable:
            continue  # The retry's own admission replaces the share.
