"""Follow a job through the environments of a job config, as Galaxy's mapper does."""

from __future__ import annotations

import copy
import re
import traceback
from contextlib import nullcontext
from dataclasses import replace

from galaxy.jobs import JobDestination
from galaxy.jobs.mapper import JobMappingException, JobNotReadyException

from tpv_oom.config_files.entries import did_you_mean
from tpv_oom.core.errors import InputError
from tpv_oom.core.record import Attempt, Record
from tpv_oom.mapping.mapper import Mapped, map_job, sizes_of
from tpv_oom.mapping.resubmitted import as_resubmitted
from tpv_oom.preflight.configs.dispatchers import STOCK_RULES, USUAL_NAME, is_dispatcher, why_tpv_is_not_reached
from tpv_oom.preflight.simulation.offline_site import OfflineSite
from tpv_oom.preflight.simulation.scenario import NEEDS, Ladder, Scenario
from tpv_oom.preflight.simulation.stand_ins import rule_arguments
from tpv_oom.preflight.simulation.traced_rules import TracedRules

_LONGEST_CHAIN = 20


class FaultyRules(JobMappingException):
    """The mapping failed through a mistake in the config, and not because the job is too large."""


class Router:
    """Maps the attempts of one job, and notes in `ladder` what it lacks or has to assume."""

    def __init__(self, site: OfflineSite, scenario: Scenario, ladder: Ladder) -> None:
        self._site, self._job_config, self._scenario, self._ladder = site, site.setup.job_config, scenario, ladder
        self._arguments, parsed = rule_arguments(site.app, scenario), site.app.job_config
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
                self._ladder.notes.append(f"With no job config, the target {target} is taken to be TPV itself.")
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
        rules.forget(self._scenario.assumed_if)
        rules.send_all_jobs_to(self._scenario.only_destination)
        stock, arguments, job_config = rules.mapper, self._arguments, self._site.app.job_config
        try:
            if self._site.setup.dispatchers[name].rules_module not in (STOCK_RULES, None):
                mapped = map_job(stock, record, None, **arguments)
                return mapped, sizes_of(mapped, job_config)
            destination = stock.map_to_destination(**arguments)
            sizes = sizes_of(map_job(stock, None, None, **arguments), job_config)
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
        place = rules.entry_of_code().at_line_of_text(lines[-1])
        return f"{place}: this raised {error!r}. {self._fix_for(error, code, rules.code)}"

    def _fix_for(self, error: Exception, line: str, code: str) -> str:
        name = str(getattr(error, "name", None))
        if isinstance(error, NameError) and name in ("mem", "cores", "gpus"):
            return f"A rule runs before TPV works out {name}, so write entity.{name}."
        if isinstance(error, NameError):
            return f"Correct the name, or define {name} under `context`."
        if isinstance(error, ImportError) and "tpv" in name:
            return "The installed TPV lacks that, so rewrite the rule for it."
        if isinstance(error, ImportError):
            return "Put that module on PYTHONPATH, as it must be on the server."
        lacks_a_value = isinstance(error, (LookupError, AttributeError, TypeError))
        if not self._arguments["user"] and "'NoneType' object" in str(error) and re.search(r"\buser\b", line):
            self._ladder.needs = "--user"
        elif lacks_a_value and "app.config" in code:
            self._ladder.needs = "galaxy.yml"
        elif lacks_a_value and re.search(r"param_values|job_args_match|\.parameters", code):
            self._ladder.needs = "--param"
        elif "input" in code and not self._scenario.input_gb:
            self._ladder.needs = "--input-size"
        return NEEDS.get(self._ladder.needs or "", "Mend the code, as it fails on a server too.")
