"""Turn the outcome of any mapping, ours or not, into the core's terms."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import replace

from galaxy.jobs import JobDestination
from galaxy.jobs.mapper import JobMappingException, JobNotReadyException

from tpv_oom.core.decision import CannotRetry
from tpv_oom.core.record import Attempt, Stop
from tpv_oom.mapping.mapper import FACTOR_PARAMETER, AtCeiling, sizes_of


def attempt_at(destination: JobDestination, same_place: str | None) -> Attempt:
    params = sorted((str(name), repr(value)) for name, value in destination.params.items() if name != FACTOR_PARAMETER)
    sizes = sizes_of(destination)
    whole = repr((destination.id, destination.runner, params, destination.env, sizes.mem_gb))
    return replace(sizes, same_place=same_place, fingerprint=hashlib.sha256(whole.encode()).hexdigest()[:12])


def attempt_or_wait(map_retry: Callable[[], JobDestination]) -> Attempt | None:
    """None if the retry is not ready. Raises CannotRetry if it has nowhere to go."""
    try:
        return attempt_at(map_retry(), same_place=None)
    except JobNotReadyException:
        return None
    except JobMappingException as error:
        raise refusal(error) from error


def refusal(error: Exception) -> CannotRetry:
    reason = str(getattr(error, "failure_message", None) or error)
    if isinstance(error, AtCeiling):
        return CannotRetry(Stop.CEILING, reason)
    return CannotRetry(Stop.UNMAPPABLE, f"The retry could not be scheduled: {reason}")
