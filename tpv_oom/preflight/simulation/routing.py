"""Follow a job through the environments of a job config, as Galaxy's mapper does."""

from __future__ import annotations

import copy
import re
import traceback
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, cast

from galaxy.jobs import JobDestination
from galaxy.jobs.mapper import JobMappingException, JobNotReadyException
from tpv.core.mapper import EntityToDestinationMapper

from tpv_oom.config_files.entries import Entry, did_you_mean
from tpv_oom.core.errors import InputError
from tpv_oom.core.record import Attempt, Record
from tpv_oom.core.settings import parse_settings
from tpv_oom.mapping.mapper import Mapped, map_job, sizes_of
from tpv_oom.mapping.resubmitted import as_resubmitted
from tpv_oom.mapping.tpv_internals import refine_rules_in_tpv
from tpv_oom.preflight.configs.dispatchers import STOCK_RULES, USUAL_NAME, Setup, is_dispatcher, why_tpv_is_not_reached
from tpv_oom.preflight.configs.offline_app import OfflineApp
from tpv_oom.preflight.configs.traced_rules import TracedRules
from tpv_oom.preflight.simulation.scenario import Scenario
from tpv_oom.preflight.simulation.stand_ins import rule_arguments

_LONGEST_CHAIN = 20


class FaultyRules(JobMappingException):
    """The mapping failed through a mistake in the config, and not because the job is too large."""


class OfflineSite:
    """A site's rules and settings, loaded once for any number of simulated jobs."""

    def __init__(self, setup: Setup) -> None:
        self.setup, job_config = setup, setup.job_config
        self.app = cast(OfflineApp, job_config.parsed.app) if job_config else OfflineApp()
        self.loaded: dict[str, TracedRules] = {}
        written = job_config.handler_settings() if job_config else Entry("", {})
        for item in written:
            try:
                parse_settings({item.key: item.value})
            except InputError as error:
                raise InputError(f"{item}: {error}") from None
        self.settings = parse_settings(written.value)
        is_unlisted = job_config and not job_config.handler_id
        notes = {
            "The job config does not list the tpv-oom handler. This is the ladder once it does.": is_unlisted,
            "The handler only observes. This is the ladder once observe_only is off.": self.settings.observe_only,
            "This is the ladder of a tool with no history; learning can change the first size.": self.settings.learn,
        }
        self.notes = list(filter(notes.get, notes))

    def load_all(self) -> list[EntityToDestinationMapper]:
        return list(map(self.mapper, self.setup.dispatchers))

    def rules(self, name: str) -> TracedRules:
        for entry, unreadable in self.setup.dispatchers[name].unreadable:
            raise InputError(f"{unreadable}\nIt is named at {entry}.")
        if name not in self.loaded:
            refine_rules_in_tpv()
            self.loaded[name] = TracedRules(self.setup.dispatchers[name].files)
        return self.loaded[name]

    def mapper(self, name: str) -> EntityToDestinationMapper:
        return self.rules(name).mapper

    def rule_arguments(self, scenario: Scenario) -> dict[str, Any]:
        return rule_arguments(self.app, scenario)

    def after_mapping(self, name: str, destination: JobDestination) -> None:
        """Finish a destination that the dispatcher of this name has made. Here it needs nothing."""


class Router:
    """Maps the attempts of one job, and adds to `notes` what it has to assume."""

    def __init__(self, site: OfflineSite, scenario: Scenario, notes: list[str]) -> None:
        self._site, self._job_config, self._notes = site, site.setup.job_config, notes
        self._arguments, parsed = site.rule_arguments(scenario), site.app.job_config
        self.tool, self.job = self._arguments["tool"], self._arguments["job"]
        self.rules: TracedRules | None = None
        """Those that made the last mapping. None if no TPV did."""
        self._start = scenario.environment or USUAL_NAME
        if self._job_config:
            classes = ["local"] if self.tool.id in ("upload1", "__DATA_FETCH__") else []
            configured = parsed.get_job_tool_configurations(self.tool.all_ids, [*classes, self.tool.tool_type])
            self._start = scenario.environment or str(configured[0].destination or parsed.default_destination_id)
            if self._start not in parsed.destinations:
                fix = did_you_mean(self._start, parsed.destinations, cutoff=0)
                raise InputError(f"{self._job_config.written.file}: it has no environment {self._start}. {fix}")

    def map(self, record: Record | None) -> tuple[Mapped, Attempt]:
        """Return the destination and its true sizes, which the handler does not learn under `tpv.rules`."""
        target = (record.plan.target if record and record.plan else None) or self._start
        self.rules, destination = None, self._environment(target)
        mapped = Mapped(destination)
        sizes = sizes_of(mapped, self._site.app.job_config)
        with as_resubmitted(self.job, record, destination) if record and record.plan else nullcontext():
            for step in range(_LONGEST_CHAIN):
                if mapped.destination.runner != "dynamic":
                    return mapped, sizes
                name = self._dispatcher_name(mapped.destination) if step or self._job_config else USUAL_NAME
                mapped, sizes = self._ask_tpv(name, record)
        raise FaultyRules(f"the dynamic environments from {target} on send the job round in a circle.")

    def _environment(self, target: str) -> JobDestination:
        if self._job_config is None:
            if target not in (USUAL_NAME, self._start):
                self._notes.append(f"With no job config, the target {target} is taken to be TPV itself.")
            return JobDestination(id=target, runner="dynamic", params={"type": "python"})
        if target not in self._job_config.parsed.destinations:
            raise FaultyRules(f"a rule sends it to {target!r}, which is not an environment of the job config.")
        # Galaxy picks any one of a tag's environments.
        environment: JobDestination = copy.deepcopy(self._job_config.parsed.destinations[target][0])
        if mistake := why_tpv_is_not_reached(environment, self._job_config):
            raise InputError(f"{self._job_config.environment_entry(environment.id)}: {mistake}")
        return environment

    def _dispatcher_name(self, environment: JobDestination) -> str:
        setup, job_config, name = self._site.setup, self._job_config, str(environment.id)
        if not is_dispatcher(environment):
            place = job_config.environment_entry(name) if job_config else setup.dispatchers[USUAL_NAME].files[-1]
            raise InputError(
                f"{place}: {name} is a dynamic environment other than TPV, which only a server can run. "
                "Use --environment to start at the one that it would choose."
            )
        if name not in setup.dispatchers:
            setup.dispatchers[name] = setup.read_dispatcher(environment)
        return name

    def _ask_tpv(self, name: str, record: Record | None) -> tuple[Mapped, Attempt]:
        rules = self.rules = self._site.rules(name)
        rules.forget()
        stock, arguments, job_config = self._site.mapper(name), self._arguments, self._site.app.job_config
        try:
            if self._site.setup.dispatchers[name].rules_module not in (STOCK_RULES, None):
                mapped = map_job(stock, record, None, **arguments)
                self._site.after_mapping(name, mapped.destination)
                return mapped, sizes_of(mapped, job_config)
            destination = stock.map_to_destination(**arguments)
            sizes = sizes_of(map_job(stock, None, None, **arguments), job_config)
            self._site.after_mapping(name, destination)
            return Mapped(destination), replace(sizes, destination=destination.id)
        except (JobMappingException, JobNotReadyException) as error:
            if isinstance(error.__cause__, InputError):
                raise FaultyRules(str(error.__cause__)) from error
            raise
        except Exception as error:
            raise FaultyRules(self._explained(error, rules)) from error

    def _explained(self, error: Exception, rules: TracedRules) -> str:
        """Say where the site's code raised an error, and what would help."""
        lines = [each.lineno or 1 for each in traceback.extract_tb(error.__traceback__) if each.filename == "<string>"]
        if not lines:
            return f"TPV raised {error!r} with the values of the entries that match. Check their sizes and tags."
        code = rules.code.split("\n")[lines[-1] - 1] if rules.code.count("\n") > 1 else rules.code
        has_galaxy_yml = self._job_config and self._job_config.galaxy_section.is_mapping
        name, lacks_a_value = (
            str(getattr(error, "name", None)),
            isinstance(error, (LookupError, AttributeError, TypeError)),
        )
        fixes = {
            f"A rule runs before TPV works out {name}, so write entity.{name}.": (
                isinstance(error, NameError) and name in ("mem", "cores", "gpus")
            ),
            f"Correct the name, or define {name} under `context`.": isinstance(error, NameError),
            "The installed TPV lacks that, so rewrite the rule for it.": isinstance(error, ImportError)
            and "tpv" in name,
            "Put that module on PYTHONPATH, as it must be on the server.": isinstance(error, ImportError),
            "It reads the user, and this job is anonymous: give --user, or test `user` first.": (
                not self._arguments["user"] and "'NoneType' object" in str(error) and re.search(r"\buser\b", code)
            ),
            "It reads Galaxy's settings: give galaxy.yml in place of the job config.": (
                lacks_a_value and "app.config" in rules.code and not has_galaxy_yml
            ),
            "It reads Galaxy's settings: see that galaxy.yml has them.": lacks_a_value and "app.config" in rules.code,
            "It reads the tool's parameters: give them with --param.": (
                lacks_a_value and re.search(r"param_values|job_args_match|\.parameters", rules.code)
            ),
            "It reads the job's input: give --input-size.": "input" in rules.code,
        }
        fix = next(filter(fixes.get, fixes), "Mend the code, as it fails on a server too.")
        return f"{rules.entry_of_code().at_line_of_text(lines[-1])}: this raised {error!r}. {fix}"
