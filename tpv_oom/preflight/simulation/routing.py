"""Follow a job through the environments of a job config, as Galaxy's mapper does."""

from __future__ import annotations

import copy
from contextlib import nullcontext
from dataclasses import replace

from galaxy.jobs import JobDestination
from galaxy.jobs.mapper import JobMappingException, JobNotReadyException
from tpv.core.mapper import EntityToDestinationMapper

from tpv_oom.core.errors import InputError
from tpv_oom.core.record import Attempt, Record
from tpv_oom.mapping.mapper import map_job, sizes_of
from tpv_oom.mapping.resubmitted import as_resubmitted
from tpv_oom.preflight.configs.dispatchers import (
    STOCK_RULES,
    USUAL_NAME,
    Dispatcher,
    Setup,
    is_dispatcher,
    read_dispatcher,
    why_tpv_is_not_reached,
)
from tpv_oom.preflight.configs.entries import nearest
from tpv_oom.preflight.configs.offline_app import OfflineApp
from tpv_oom.preflight.configs.tpv_loading import load_mapper
from tpv_oom.preflight.simulation.scenario import Scenario
from tpv_oom.preflight.simulation.stand_ins import rule_arguments

_LONGEST_CHAIN = 20


class FaultyRules(JobMappingException):  # type: ignore[misc]
    """The mapping failed through a mistake in the config, and not because the job is too large."""


class Site:
    """What all the jobs of one simulation share."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.app = setup.job_config.parsed.app if setup.job_config else OfflineApp()
        self.mappers: dict[str, EntityToDestinationMapper] = {}

    def mapper(self, dispatcher: Dispatcher) -> EntityToDestinationMapper:
        for entry, unreadable in dispatcher.unreadable:
            raise InputError(f"{unreadable}\nIt is named at {entry}.")
        if dispatcher.name not in self.mappers:
            self.mappers[dispatcher.name] = load_mapper(dispatcher.files)
        return self.mappers[dispatcher.name]


class Router:
    def __init__(self, site: Site, scenario: Scenario) -> None:
        setup = self._setup = site.setup
        self._site, self.app = site, site.app
        self._arguments = rule_arguments(site.app, scenario)
        self.tool, self.job = self._arguments["tool"], self._arguments["job"]
        self.notes: list[str] = []
        self._start = scenario.environment or self._environment_of_tool()
        if setup.job_config and self._start not in self.app.job_config.destinations:
            meant = nearest(self._start, self.app.job_config.destinations, cutoff=0)
            raise InputError(f"{setup.job_config.written.file}: it has no environment {self._start}. Is it {meant}?")

    def map(self, record: Record | None) -> tuple[JobDestination, Attempt]:
        """The destination and its true sizes, which the handler does not learn under `tpv.rules`."""
        target = (record.plan.target if record and record.plan else None) or self._start
        destination = self._environment(target)
        with as_resubmitted(self.job, record, destination) if record and record.plan else nullcontext():
            if self._setup.job_config is None:
                destination, sizes = self._ask_tpv(self._setup.dispatchers[USUAL_NAME], record)
            else:
                sizes = sizes_of(destination, self.app.job_config)
            for _ in range(_LONGEST_CHAIN):
                if destination.runner != "dynamic":
                    return destination, sizes
                destination, sizes = self._ask_tpv(self._dispatcher(destination), record)
        raise FaultyRules(f"the dynamic environments from {target} on send the job round in a circle.")

    def _environment(self, target: str) -> JobDestination:
        if self._setup.job_config is None:
            if target not in (USUAL_NAME, self._start):
                self._note(f"With no job config, the target {target} is taken to be TPV itself.")
            return JobDestination(id=target, runner="dynamic", params={"type": "python"})
        if target not in self.app.job_config.destinations:
            raise FaultyRules(f"a rule sends it to {target!r}, which is not an environment of the job config.")
        # Galaxy picks any one of a tag's environments.
        environment = copy.deepcopy(self.app.job_config.destinations[target][0])
        if refusal := why_tpv_is_not_reached(environment, self._setup.job_config):
            raise InputError(f"{self._setup.job_config.environment_entry(environment.id)}: {refusal}")
        return environment

    def _environment_of_tool(self) -> str:
        if self._setup.job_config is None:
            return USUAL_NAME
        job_config = self.app.job_config
        classes = ["local"] if self.tool.id in ("upload1", "__DATA_FETCH__") else []
        configured = job_config.get_job_tool_configurations(self.tool.all_ids, [*classes, self.tool.tool_type])
        return str(configured[0].destination or job_config.default_destination_id)

    def _dispatcher(self, environment: JobDestination) -> Dispatcher:
        job_config, dispatchers = self._setup.job_config, self._setup.dispatchers
        if not is_dispatcher(environment):
            place = job_config.environment_entry(environment.id) if job_config else dispatchers[USUAL_NAME].files[-1]
            raise InputError(
                f"{place}: {environment.id} is a dynamic environment other than TPV, which only a server can run. "
                "Use --environment to start at the one that it would choose."
            )
        if environment.id not in dispatchers:
            dispatchers[environment.id] = read_dispatcher(environment, job_config, self._setup.folders)
        return dispatchers[environment.id]

    def _ask_tpv(self, dispatcher: Dispatcher, record: Record | None) -> tuple[JobDestination, Attempt]:
        stock, arguments, job_config = self._site.mapper(dispatcher), self._arguments, self.app.job_config
        try:
            if dispatcher.rules_module not in (STOCK_RULES, None):
                destination = map_job(stock, record, None, **arguments)
                return destination, sizes_of(destination, job_config)
            destination = stock.map_to_destination(**arguments)
            sizes = sizes_of(map_job(stock, None, None, **arguments), job_config)
            return destination, replace(sizes, destination=destination.id)
        except JobMappingException as error:
            if isinstance(error.__cause__, InputError):
                raise FaultyRules(error.failure_message) from error
            raise
        except JobNotReadyException:
            raise
        except Exception as error:
            raise FaultyRules(
                f"a TPV expression raised {error!r}. Mend it, or give it what it reads with --param or --user."
            ) from error

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)
