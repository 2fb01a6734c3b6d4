"""TPV's mapper for one job, and how to read what a destination gives that job."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from galaxy.jobs import JobConfiguration, JobDestination
from tpv.core.entities import Destination, Entity
from tpv.core.explain import ExplainCollector
from tpv.core.mapper import EntityToDestinationMapper

from tpv_oom.plugin.core.record import Attempt, Record, Request
from tpv_oom.plugin.core.request import LOCAL_RUNNER, Params, as_it_will_run, heap_option, with_request, with_requests
from tpv_oom.plugin.core.resubmit_rules import FIRST_ATTEMPT, memory_factor, retry_of
from tpv_oom.plugin.core.sizes import as_number, format_number
from tpv_oom.plugin.mapping.size_search import Search, for_a_retry, tpv_limit_gb
from tpv_oom.plugin.mapping.tpv_internals import inherited_destinations

FACTOR_PARAMETER = "SCALING_FACTOR"
_NOT_FOR_A_SCHEDULER = re.compile(rf"(?i)^(?:tpv_|docker_|singularity_|GALAXY_MEMORY_|{FACTOR_PARAMETER})|JAVA")
_GCP_BATCH = "galaxy.jobs.runners.gcp_batch"
_GB_PER_VCPU = {"highcpu": 1, "standard": 4, "highmem": 8}


class OneJobMapper(EntityToDestinationMapper):
    """Serves one mapping. It shares `stock`'s loaded rules, so that TPV alone watches and reloads the files."""

    def __init__(self, stock: EntityToDestinationMapper, record: Record | None) -> None:
        self.__dict__.update(vars(stock))
        self.record = record
        self.sizing = Attempt()
        """Why the job does not have the configured memory and, once it is mapped, what it has."""
        self.was_advised = False
        sites_own = (stock.global_context or {}).get("retry")
        self._may_set_retry = sites_own in (None, FIRST_ATTEMPT) or stands_in_for_retry(sites_own)

    def to_galaxy_destination(self, destination: Destination) -> JobDestination:
        mapped = super().to_galaxy_destination(destination)
        self.sizing = replace(
            _as_evaluated(destination),
            sized_by=self.sizing.sized_by,
            configured_mem_gb=self.sizing.configured_mem_gb,
        )
        is_retry = self.record and self.record.plan
        if FACTOR_PARAMETER not in mapped.params and (is_retry or scaling_rules([destination])):
            factor = memory_factor(self.record, self.sizing.mem_gb)
            mapped.params = {**mapped.params, FACTOR_PARAMETER: format_number(factor)}
        return mapped

    def rank_as_tpv(
        self, entity: Entity, destinations: dict[str, Destination], context: dict[str, Any]
    ) -> list[Destination]:
        return list(super().match_and_rank_destinations(entity, destinations, context) or ())

    def rank_for_a_retry(
        self, destinations: dict[str, Destination], entity: Entity, context: dict[str, Any]
    ) -> list[Destination]:
        return [for_a_retry(each) for each in self.rank_as_tpv(entity, destinations, context)]

    def retry_variable(self, mem_gb: float | None = None) -> dict[str, object]:
        return {"retry": retry_of(self.record, mem_gb)} if self._may_set_retry else {}

    def search(self, entity: Entity, request: Entity, context: dict[str, Any], above_gb: float) -> Search:
        quiet = {name: value for name, value in context.items() if name != ExplainCollector.CONTEXT_KEY}
        candidates, job_config = self.candidates(request, context), context["app"].job_config
        form = context.get("resource_params")
        return Search(
            entity,
            candidates,
            rank=partial(self.rank_for_a_retry, self.only(candidates)),
            context_for=lambda size_gb: {**quiet, **self.retry_variable(size_gb)},
            describe=lambda evaluated: as_it_will_run(
                self.record or Record(), with_its_request(_as_evaluated(evaluated), evaluated, job_config, form)
            ),
            above_gb=above_gb,
            most_gb=tpv_limit_gb(request, self.pools, context["user"]),
        )

    def candidates(self, request: Entity, context: dict[str, Any]) -> list[Destination]:
        """Return the destinations that would take the job, memory aside."""
        any_memory = request.model_copy(update={"mem": None})
        return [each for each in inherited_destinations(self, context) if each.matches(any_memory, context)]

    def only(self, chosen: Iterable[Destination]) -> dict[str, Destination]:
        """Return those destinations as TPV loaded them, and the default, which TPV looks for among them."""
        names = {self.default_inherits, *(each.id for each in chosen)}
        return {name: each for name, each in self.destinations.items() if name in names}


def stands_in_for_retry(value: object) -> bool:
    """Return whether a site's own `retry` variable is a stand-in for ours, and not something else of that name."""
    return isinstance(value, Mapping) and (not value or not vars(FIRST_ATTEMPT).keys().isdisjoint(value))


def with_its_request(
    attempt: Attempt,
    destination: Destination | JobDestination,
    job_config: JobConfiguration | None,
    form: Mapping[str, Any] | None = None,
) -> Attempt:
    """Return the attempt with what its destination's runner really asks for. `form` has the user's own choices."""
    plugins = job_config.runner_plugins if job_config else ()
    plugin = next((each for each in plugins if each["id"] == destination.runner), {})
    runner, params = str(plugin.get("load", destination.runner)), destination.params or {}
    attempt = replace(
        attempt,
        site_heap=heap_option(map(str, (*params.values(), *(destination.env or ())))),
        placement=None if re.search(LOCAL_RUNNER, runner) else attempt.placement,
    )
    if runner.startswith(_GCP_BATCH):
        return with_request(attempt, machine_request(params, plugin.get("kwds", {}), form))
    return with_requests(attempt, params, destination.env or (), runner)


def _as_evaluated(destination: Destination) -> Attempt:
    # 38.0 stays a float, as that is how the site's templates print it.
    mem_gb, cores, gpus = map(as_number, (destination.mem, destination.cores, destination.gpus))
    is_float = mem_gb and isinstance(destination.mem, float)
    settings = [*(destination.params or {}).items(), *((each.get("name"), each) for each in destination.env or ())]
    handed_over = sorted(repr(each) for each in settings if not _NOT_FOR_A_SCHEDULER.search(str(each[0])))
    placement = digest(destination.runner, handed_over)
    return Attempt(destination.dest_name, float(mem_gb or 0) if is_float else mem_gb, cores, gpus, placement=placement)


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:12]


def evaluated_request(entity: Entity, context: dict[str, Any]) -> Entity:
    return bare(entity).evaluate_resources({**context, **(entity.context or {})})


def bare(entity: Entity) -> Entity:
    """Return what matching needs. TPV copies an entity deeply to evaluate it, which is slow with the rest."""
    return entity.model_copy(update={"env": None, "params": None, "resubmit": {}, "context": None, "rules": {}})


def scaling_rules(holders: Iterable[Entity]) -> list[Mapping[str, Any]]:
    return [rule for holder in holders for rule in holder.resubmit.values() if rule.get("scale_mem")]


def machine_request(params: Params, runner_params: Params, form: Params | None = None) -> Request | None:
    """Return the machine that `gcp_batch` picks, as a request. `form` has the resources that the user chose."""
    try:
        from galaxy.jobs.runners.util import gcp_batch
    except (ImportError, OSError):  # 25.1 has no such runner, and 26.0's wheel lacks its scripts. `check` goes on.
        return None
    # The form outranks `cores` and `mem`, but not the requests and limits.
    chosen = {"cores": (form or {}).get("processors"), "mem": (form or {}).get("mem")}
    params = {**runner_params, **params, **{key: str(value) for key, value in chosen.items() if value}}
    cpus = next((params[key] for key in ("requests_cpu", "limits_cpu", "cores") if key in params), params.get("vcpu"))
    mem_gb = as_number(params.get("mem"))
    memory = next(
        (params[key] for key in ("requests_memory", "limits_memory") if key in params),
        int(mem_gb * 1024) if mem_gb else params.get("memory_mib"),
    )
    machine = gcp_batch.compute_machine_type(
        gcp_batch.convert_cpu_to_milli(cpus), gcp_batch.convert_memory_to_mib(memory)
    )
    _, kind, vcpus = machine.split("-")
    return Request(_GB_PER_VCPU[kind] * int(vcpus), machine) if kind in _GB_PER_VCPU else None
