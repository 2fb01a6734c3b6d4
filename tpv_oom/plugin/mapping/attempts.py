"""Map a retry as if Galaxy had resubmitted it, and describe any mapped destination as an attempt of the record."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from galaxy.jobs import JobConfiguration, JobDestination
from galaxy.jobs.mapper import JobMappingConfigurationException, JobMappingException, JobNotReadyException
from galaxy.model import Job, JobStateHistory
from sqlalchemy.orm import object_session
from sqlalchemy.orm.attributes import set_committed_value
from tpv.core.mapper import EntityToDestinationMapper

from tpv_oom.plugin.core.decision import CannotRetry
from tpv_oom.plugin.core.record import Attempt, Cause, Plan, RawRule, Record, Stop
from tpv_oom.plugin.core.request import as_it_will_run
from tpv_oom.plugin.core.resubmit_rules import galaxy_understands
from tpv_oom.plugin.core.sizes import int_if_whole
from tpv_oom.plugin.mapping.mapper import Mapped, sizes_of
from tpv_oom.plugin.mapping.one_job import FACTOR_PARAMETER, digest
from tpv_oom.plugin.mapping.retry_size import AtCeiling
from tpv_oom.plugin.mapping.side_effects import has_side_effects, own_rules

if TYPE_CHECKING:
    from galaxy.tools import Tool

_REASONS = {
    Cause.MEMORY: "it exceeded the amount of allocated memory",
    Cause.WALLTIME: "it reached the walltime",
}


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


@contextmanager
def as_resubmitted(job: Job, record: Record, target: JobDestination) -> Iterator[None]:
    """Within this, `job` reads as resubmitted to `target`. Nothing of that is written to the database.

    The trial mapping, the pickup and `simulate` all use it, so that rules cannot tell the three apart.
    """
    assert record.plan
    failure = record.failures[-1]
    params = {**record.plan.failed_params, **target.params}
    if delay_seconds := record.plan.not_before - failure.ended_at:
        params["__resubmit_delay_seconds"] = f"{delay_seconds:g}"
    reason = _REASONS.get(failure.cause, "it encountered a tool detected error condition")
    with temporary_attributes(
        job,
        state=Job.states.RESUBMITTED.value,
        state_history=_history(job, len(record.failures)),
        destination_id=target.id,
        destination_params=params,
        job_runner_name=target.runner,
        job_runner_external_id=None,
        info=f"This job was resubmitted to the queue because {reason} on its compute resource.",
        tool_stderr=failure.stderr_tail,
    ):
        yield


@contextmanager
def temporary_attributes(row: object, **values: Any) -> Iterator[None]:
    """Within this, one of Galaxy's rows has these values in memory alone."""
    for name, value in values.items():
        set_committed_value(row, name, value)
    try:
        yield
    finally:
        if session := object_session(row):
            session.expire(row, list(values))


def _history(job: Job, failures: int) -> list[JobStateHistory]:
    """Return the state history, ending with a `resubmitted` entry for the last failure."""
    entries = sorted(job.state_history, key=lambda entry: entry.id or 0)
    # A job that Galaxy resubmits itself is not new again.
    way_back = (Job.states.RESUBMITTED, Job.states.NEW)
    history = entries[:1] + [each for before, each in pairwise(entries) if (before.state, each.state) != way_back]
    marks = [index for index, entry in enumerate(history) if entry.state == Job.states.RESUBMITTED]
    if len(marks) >= failures:
        return history[: marks[-1] + 1]
    entry = JobStateHistory(job)
    entry.state = Job.states.RESUBMITTED.value
    return [*history, entry]
