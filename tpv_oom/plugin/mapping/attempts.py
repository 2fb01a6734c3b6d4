"""Map a retry as if Galaxy had resubmitted it, and describe a mapped destination as an attempt, with its rules."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from galaxy.jobs import JobConfiguration, JobDestination
from galaxy.jobs.mapper import JobMappingConfigurationException, JobMappingException, JobNotReadyException
from galaxy.model import Job, JobStateHistory
from galaxy.tools import Tool
from sqlalchemy.orm import object_session
from sqlalchemy.orm.attributes import set_committed_value
from tpv.core.entities import EntityWithRules
from tpv.core.mapper import EntityToDestinationMapper

from tpv_oom.plugin.core.decision import CannotRetry
from tpv_oom.plugin.core.record import Attempt, Cause, Plan, RawRule, Record, Stop
from tpv_oom.plugin.core.request import as_it_will_run
from tpv_oom.plugin.core.resubmit_rules import galaxy_understands, merge_rules
from tpv_oom.plugin.core.sizes import as_number, int_if_whole
from tpv_oom.plugin.mapping.one_job import FACTOR_PARAMETER, digest, with_its_request
from tpv_oom.plugin.mapping.retry_size import AtCeiling

_REASONS = {
    Cause.MEMORY: "it exceeded the amount of allocated memory",
    Cause.WALLTIME: "it reached the walltime",
}
_TOOL_TYPES = frozenset(
    {
        "interactive",
        "manage_data",
        "data_source",
        "data_source_async",
        "data_destination",
        "export_history",
        "import_history",
        "set_metadata",
    }
)
_TOOL_IDS = frozenset({"upload1", "__DATA_FETCH__", "export_remote"})
_UNRELATED_TOOL_ID = "an-unrelated-tool"


class Mapped(NamedTuple):
    """The outcome of any mapping."""

    destination: JobDestination
    tpv_sizes: Attempt | None = None
    """TPV's `mem`, `cores` and `gpus`, which Galaxy's destination lacks. Only `map_job` knows them."""
    form: Mapping[str, Any] | None = None
    """The resources that the user chose in the tool's form."""


def sizes_of(mapped: Mapped, job_config: JobConfiguration | None = None) -> Attempt:
    """Return what a mapping gives a job. Without TPV's sizes, `mem` is the shared TPV database's note."""
    destination, attempt, form = mapped
    if attempt is None:
        mem_gb, cores, gpus = (as_number(destination.params.get(f"tpv_{name}")) for name in ("mem", "cores", "gpus"))
        attempt = Attempt(destination.id, mem_gb, cores, gpus)
    return with_its_request(attempt, destination, job_config, form)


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


def has_side_effects(tool: Tool) -> bool:
    """Return whether the tool's work reaches beyond its outputs."""
    tool_id = str(tool.id)
    return tool.tool_type in _TOOL_TYPES or tool_id in _TOOL_IDS or tool_id.startswith(("__EXPORT_", "__IMPORT_"))


def own_rules(rules: Sequence[RawRule], tool_id: str, mappers: Iterable[EntityToDestinationMapper]) -> list[RawRule]:
    """Return those of a destination's `rules` that a TPV entry for this very tool declares."""
    declared = [rule for mapper in mappers for rule in _declared_rules(mapper, tool_id)]
    return [rule for rule in rules if any(_is_same(written, rule) for written in declared)]


def _declared_rules(mapper: EntityToDestinationMapper, tool_id: str) -> Iterable[RawRule]:
    tools = mapper.config.tools
    for pattern, entity in tools.items():
        matcher = mapper.lookup_tool_regex(pattern)
        if pattern == mapper.default_inherits or not matcher.match(tool_id) or matcher.match(_UNRELATED_TOOL_ID):
            continue
        # The loader has already merged in whatever `inherits` names.
        ancestors = []
        ancestor = entity.inherits
        while ancestor in tools and ancestor not in ancestors:
            ancestors.append(ancestor)
            ancestor = tools[ancestor].inherits
        default = tools.get(mapper.default_inherits or "")
        inherited = (
            [rule for _, rule in _all_rules(default)] if default and mapper.default_inherits in ancestors else []
        )
        for name, rule in _all_rules(entity):
            if rule not in inherited:
                yield merge_rules(default.resubmit if default else {}, {name: rule})[name]


def _all_rules(entity: EntityWithRules) -> list[tuple[str, RawRule]]:
    return [named for holder in (entity, *entity.rules.values()) for named in holder.resubmit.items()]


def _is_same(written: RawRule, evaluated: RawRule) -> bool:
    """Return whether TPV could make `evaluated` of `written`, by renaming its target and filling in f-strings."""
    renamed = {("environment" if key == "destination" else key): value for key, value in written.items()}
    return renamed.keys() == evaluated.keys() and all(
        "{" in str(value) or str(value) == str(evaluated[key]) for key, value in renamed.items()
    )
