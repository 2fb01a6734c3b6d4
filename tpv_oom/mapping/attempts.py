"""Describe a mapped destination as an attempt of the record, whether or not `tpv_oom.rules` mapped it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from galaxy.jobs import JobConfiguration, JobDestination
from galaxy.jobs.mapper import JobMappingConfigurationException, JobMappingException, JobNotReadyException
from tpv.core.mapper import EntityToDestinationMapper

from tpv_oom.core.decision import CannotRetry
from tpv_oom.core.record import Attempt, Plan, Record, Stop
from tpv_oom.core.request import as_it_will_run
from tpv_oom.core.rules import RawRule, galaxy_understands
from tpv_oom.core.sizes import int_if_whole
from tpv_oom.mapping.mapper import Mapped, sizes_of
from tpv_oom.mapping.one_job import FACTOR_PARAMETER, digest
from tpv_oom.mapping.retry_size import AtCeiling
from tpv_oom.mapping.side_effects import has_side_effects, own_rules

if TYPE_CHECKING:
    from galaxy.tools import Tool


def begin_attempt(
    record: Record | None,
    mapped: Mapped,
    job_config: JobConfiguration,
    tool: Tool | None,
    mappers: Iterable[EntityToDestinationMapper],
) -> Record:
    """Return the record with an attempt begun where it is mapped, under the rules that apply to `tool` there."""
    record, destination = record or Record(), mapped.destination
    is_static = _is_static(destination, job_config)
    same_place = destination.id if is_static else (record.plan or Plan()).target
    rules: list[RawRule] = [dict(rule) for rule in destination.resubmit or ()]
    if rules and tool is not None and has_side_effects(tool):
        if is_static:
            own = [] if destination.resubmit == job_config.default_resubmits else rules
        else:
            own = own_rules(rules, str(tool.id), mappers)
        rules = [rule for rule in rules if rule in own or galaxy_understands(rule)]
    attempt = as_it_will_run(record, attempt_at(mapped, job_config, same_place))
    return replace(record, current=attempt, rules=tuple(rules), ending=None)


def attempt_at(mapped: Mapped, job_config: JobConfiguration, same_place: str | None = None) -> Attempt:
    destination, sizes = mapped.destination, sizes_of(mapped, job_config)
    params = sorted((str(name), repr(value)) for name, value in destination.params.items() if name != FACTOR_PARAMETER)
    base_gb = sizes.base_gb and int_if_whole(sizes.base_gb)
    return replace(
        sizes,
        same_place=same_place,
        fingerprint=digest(destination.id, destination.runner, params, destination.env, base_gb),
        is_in_a_chain=bool(destination.resubmit) and _is_static(destination, job_config),
    )


def attempt_or_wait(map_retry: Callable[[], Mapped], job_config: JobConfiguration) -> Attempt | None:
    """Return what the retry is given, or None if it is not ready. Raises CannotRetry if it has nowhere to go."""
    try:
        return attempt_at(map_retry(), job_config)
    except JobNotReadyException:
        return None
    except (JobMappingException, JobMappingConfigurationException) as error:
        reason = str(getattr(error, "failure_message", None) or error)
        if isinstance(error, AtCeiling):
            raise CannotRetry(Stop.CEILING, reason) from error
        raise CannotRetry(Stop.UNMAPPABLE, f"The retry could not be scheduled: {reason}") from error


def _is_static(destination: JobDestination, job_config: JobConfiguration) -> bool:
    """Tell whether the job config defines this destination. A dynamic rule can reuse the id of one that it does."""
    return any(
        (each.id, each.runner, each.resubmit) == (destination.id, destination.runner, destination.resubmit)
        and each.params.items() <= destination.params.items()
        for each in job_config.destinations.get(destination.id or "", ())
    )
