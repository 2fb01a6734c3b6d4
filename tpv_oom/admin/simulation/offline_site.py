"""A site without a server: its configs, stand-ins made of Galaxy's own classes, and a job's way through them."""

from __future__ import annotations

import copy
import json
import os
import re
import tempfile
import traceback
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from typing import Any, cast
from unittest.mock import patch
from xml.sax.saxutils import quoteattr

from galaxy import model
from galaxy.config import GALAXY_CONFIG_SCHEMA_PATH, CommonConfigurationMixin
from galaxy.config.schema import AppSchema
from galaxy.datatypes.registry import Registry
from galaxy.jobs import JobConfiguration, JobDestination, JobWrapper
from galaxy.jobs.mapper import JobMappingException, JobNotReadyException
from galaxy.model import mapping, set_datatypes_registry
from galaxy.security.idencoding import IdEncodingHelper
from galaxy.tool_util.parser import ToolSource, get_tool_source
from galaxy.tools import Tool
from galaxy.util import asbool
from galaxy.web_stack import ApplicationStack
from sqlalchemy import create_engine

from tpv_oom.admin.simulation.scenario import NEEDS, Ladder, Scenario
from tpv_oom.admin.simulation.traced_rules import TracedRules
from tpv_oom.plugin.checks import findings
from tpv_oom.plugin.checks.job_config import (
    OUR_RULES,
    STOCK_RULES,
    USUAL_NAME,
    Dispatcher,
    JobConfig,
    Setup,
    as_written,
    is_dispatcher,
    setup_of,
)
from tpv_oom.plugin.config_files import ConfigFile, Entry, FileKind, Keys, job_config_of, plain_copy
from tpv_oom.plugin.core.errors import InputError, did_you_mean
from tpv_oom.plugin.core.record import Attempt, Record
from tpv_oom.plugin.core.resubmit_rules import FIRST_ATTEMPT
from tpv_oom.plugin.core.settings import parse_settings
from tpv_oom.plugin.core.sizes import BYTES_PER_GB
from tpv_oom.plugin.mapping.attempts import Mapped, as_resubmitted, sizes_of
from tpv_oom.plugin.mapping.mapper import map_job
from tpv_oom.plugin.mapping.tpv_internals import refine_rules_in_tpv

_TOOL_XML = '<tool id={id} name={id} version={version} profile="23.0"><command>true</command></tool>'
_LONGEST_CHAIN = 20


class OfflineApp:
    """Galaxy's own settings, job config and model, with an empty database, toolbox and data tables."""

    name = "tpv-oom"
    is_webapp = False

    def __init__(self, settings: Mapping[str, Any] | None = None) -> None:
        self.config = _Config(settings or {})
        self.model = _EmptyDatabase()
        self.security = IdEncodingHelper(id_secret="offline")
        self.job_metrics = _Inert()  # Its plugins open files that only the server has.
        self.tool_data_tables = _DataTables()
        self.toolbox: Any = _Inert()
        self.object_store = _Inert()
        self.application_stack = ApplicationStack(app=self)
        self.load_job_config({"runners": {}, "execution": {"environments": {"local": {"runner": "local"}}}})

    @property
    def datatypes_registry(self) -> Registry:
        return _datatypes()

    def load_job_config(self, job_config: Any) -> None:
        self.config.config_dict["job_config"] = job_config
        self.job_config = JobConfiguration(cast(Any, self))


class _Config(CommonConfigurationMixin):
    """Each setting as galaxy.yml gives it, or else Galaxy's default. Galaxy's own class would open the site's files."""

    server_name = "main"
    job_resource_params_file = ""
    use_tasked_jobs = False
    resolve_path = str

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.config_dict = dict(settings)
        self.admin_users = settings.get("admin_users")
        self.default_job_resubmission_condition = settings.get("default_job_resubmission_condition")
        self.track_jobs_in_database = asbool(settings.get("track_jobs_in_database", True))

    def __getattr__(self, name: str) -> Any:
        for values in (vars(self).get("config_dict", {}), _defaults()):
            if name in values:
                return values[name]
        raise AttributeError(name)

    def is_set(self, name: str) -> bool:
        return name in self.config_dict


class _EmptyDatabase:
    engine = create_engine("sqlite://")

    def __getattr__(self, name: str) -> Any:
        return getattr(_model(), name)


class _Inert:
    """Every method does nothing and finds nothing."""

    def __getattr__(self, name: str) -> Any:
        return lambda *arguments, **options: None


class _DataTables:
    def get(self, name: str, default: object = None) -> _Inert:
        return _Inert()

    __getitem__ = get


@cache
def _defaults() -> dict[str, Any]:
    return dict(AppSchema(GALAXY_CONFIG_SCHEMA_PATH, "galaxy").defaults)


@cache
def _datatypes() -> Registry:
    registry = Registry()
    registry.load_datatypes()
    set_datatypes_registry(registry)  # A dataset asks it for its datatype's metadata.
    return registry


@cache
def _model() -> mapping.GalaxyModelMapping:
    """Return Galaxy's model on an empty database. Its tables are slow to make, and most sites' rules need none."""
    return mapping.init(tempfile.gettempdir(), "sqlite:///:memory:", create_tables=True)


def rule_arguments(app: OfflineApp, scenario: Scenario) -> dict[str, Any]:
    """Return what Galaxy passes to a dynamic rule for a new job, by the names of TPV's `map_to_destination`."""
    tool, job = _tool(app, scenario), _job(scenario)
    app.toolbox = SimpleNamespace(get_tool=lambda *_, **__: tool, tool_for_job=lambda *_, **__: tool)
    job.tool_version = tool.version
    queue: Any = SimpleNamespace(app=app, dispatcher=SimpleNamespace(url_to_destination=None))
    # Galaxy would import the site's own rules module for it, which no job that TPV maps needs.
    with patch.object(app.job_config, "dynamic_params", None):
        wrapper = _Wrapper(job, queue)
    wrapper.job = job
    arguments = {"app": app, "tool": tool, "user": job.user, "job": job, "job_wrapper": wrapper}
    return {**arguments, "resource_params": wrapper.get_resource_parameters(job)}


class _Tool(Tool):
    def params_from_strings(self, params: dict[str, Any], *arguments: Any, **options: Any) -> dict[str, Any]:
        """Return whatever parameters the job has, as this tool declares none."""
        return {name: json.loads(value) for name, value in params.items()}

    def populate_resource_parameters(self, tool_source: ToolSource) -> None:
        """Leave out the form's resource fields, which are in a file that only the server has."""


class _Wrapper(JobWrapper):
    job: model.Job

    def get_job(self) -> model.Job:
        return self.job


def _tool(app: Any, scenario: Scenario) -> Tool:
    parts = scenario.tool_id.split("/")
    is_from_a_shed = len(parts) > 2  # host/repos/owner/repository/id/version
    short_id, version = parts[-2:] if is_from_a_shed else (scenario.tool_id, "1.0")
    xml = _TOOL_XML.format(id=quoteattr(short_id or "tool"), version=quoteattr(version or "1.0"))
    source = get_tool_source(tool_source_class="XmlToolSource", raw_tool_source=xml)
    tool = _Tool(None, source, app, guid=scenario.tool_id if is_from_a_shed else None)
    tool.tool_type = scenario.tool_type
    if len(parts) == 6:
        tool.tool_shed, _, tool.repository_owner, tool.repository_name = parts[:4]
    app.datatypes_registry.converter_tools = {tool} if scenario.tool_id.startswith("CONVERTER_") else set()
    return tool


def _job(scenario: Scenario) -> model.Job:
    job = model.Job()
    job.id, job.tool_id, job.user = 1, scenario.tool_id, _user(scenario)
    job.state = model.Job.states.NEW.value
    job.user_id = job.user.id if job.user else None
    job.history = model.History(id=1, name="Unnamed history", user=job.user)
    for tag in scenario.history_tags:
        name, _, value = tag.partition(":")
        job.history.tags.append(model.HistoryTagAssociation(user_tname=name, user_value=value or None))
    for name, value in scenario.tool_params.items():
        job.add_parameter(name, json.dumps(value))
    if scenario.input_gb is not None:
        dataset = model.Dataset(id=1, state=model.Dataset.states.OK)
        dataset.file_size = dataset.total_size = round(scenario.input_gb * BYTES_PER_GB)  # type: ignore[assignment]
        as_input = model.HistoryDatasetAssociation(id=1, name="input.txt", extension="txt", dataset=dataset)
        job.add_input_dataset("input", as_input)
    return job


def _user(scenario: Scenario) -> model.User | None:
    if scenario.user_email is None and not scenario.roles:
        return None
    email = scenario.user_email or "user@example.org"
    user = model.User(email=email, username=email.partition("@")[0])
    user.id = 1
    for name in scenario.roles:
        model.UserRoleAssociation(user, model.Role(name=name))
    return user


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
        if mistake := self._job_config.why_tpv_is_not_reached(environment):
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
        text, message = str(error), f"This raises {error!r}, so each job that gets here fails."
        if re.search(r"\btpv\b", rules.code) and re.search(r"'tpv\b|(positional|keyword) argument", text):
            finding, fix = "tpv-refuses", "The installed TPV differs, so rewrite the rule for it before you restart."
        elif "'Retry' object" in text or (isinstance(error, KeyError) and f"retry[{text}" in code.replace('"', "'")):
            finding, fix = "retry-object", did_you_mean(text.split("'")[-2], vars(FIRST_ATTEMPT))
        else:
            finding, fix = "", self._fix_for(error, code, rules.code)
        self._ladder.findings += [findings.error(finding, place, message, fix)] if finding else []
        return f"{place}: this raised {error!r}. {fix}"

    def _fix_for(self, error: Exception, line: str, code: str) -> str:
        name = str(getattr(error, "name", None))
        if isinstance(error, NameError) and name in ("mem", "cores", "gpus"):
            return f"A rule runs before TPV works out {name}, so write entity.{name}."
        if isinstance(error, NameError):
            return f"Correct the name, or define {name} under `context`."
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


class OfflineSite:
    """A site's rules and settings, loaded once for any number of simulated jobs."""

    def __init__(self, setup: Setup) -> None:
        self.setup, job_config = setup, setup.job_config
        self.app = cast(OfflineApp, job_config.parsed.app) if job_config else OfflineApp()
        self.runner_loads = job_config.runner_loads if job_config else {}
        self.rule_lists: dict[tuple[tuple[str, Keys], ...], None] = {}
        """The file and keys of the resubmit rules of each attempt that TPV has mapped, in their order."""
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

    def load_all(self) -> list[TracedRules]:
        return list(map(self.rules, self.setup.dispatchers))

    def rules(self, name: str) -> TracedRules:
        for entry, unreadable in self.setup.dispatchers[name].unreadable:
            raise InputError(f"{unreadable}\nIt is named at {entry}.")
        if name not in self.loaded:
            self.loaded[name] = TracedRules(self.setup.dispatchers[name].files)
        return self.loaded[name]


def read_setup(files: Sequence[ConfigFile]) -> Setup:
    """Return the site that the files describe. TPV files beside a job config replace those that it names."""
    refine_rules_in_tpv()  # As a server does before it loads any rule.
    tpv_files = [file.top for file in files if file.kind is FileKind.TPV]
    others = [file for file in files if file.kind is not FileKind.TPV]
    if not others:
        return Setup(None, {USUAL_NAME: Dispatcher(USUAL_NAME, OUR_RULES, tpv_files)})
    if len(others) > 1:
        raise InputError(f"{others[0].top.file} and {others[1].top.file} are both job configs. Give one at a time.")
    job_config = _read_job_config(others[0])
    folder = os.path.dirname(job_config.written.file)
    # Galaxy goes by its working directory, which is commonly the one above its config.
    return setup_of(job_config, (folder, "", os.path.join(folder, os.pardir)), tpv_files)


def _read_job_config(file: ConfigFile) -> JobConfig:
    section = file.top["galaxy"] if file.kind is FileKind.GALAXY_YAML else Entry(file.top.file)
    app = OfflineApp(section.value if section.is_mapping else None)
    if not (named := job_config_of(section) if file.kind is FileKind.GALAXY_YAML else file):
        raise InputError(f"{section}: there is no job config beside it.", "Set job_config_file, or give its path.")
    written, unread = as_written(named, app.config)
    try:
        app.load_job_config(plain_copy(written.value))
    except Exception as error:
        raise InputError(_why_refused(written, error.__context__ or error)) from error
    job_config = JobConfig(app.job_config, written, section, unread)
    for name, environment in job_config.environments.items():
        if not isinstance(environment.params, Mapping):
            place = job_config.environment_entry(name)["params"]
            raise InputError(f"{place}: Galaxy needs params to have keys. Write them as `name: value`, with no dashes.")
    return job_config


def _why_refused(written: Entry, error: BaseException) -> str:
    """Explain why Galaxy refuses a job config. Its own error has no line, and for common slips no meaning."""
    execution = written["execution"]
    runners, environments = written["runners"], execution["environments"]
    if not runners.is_mapping:
        return f"{runners}: Galaxy would not start, as `runners` is missing, empty or a list. Name a runner under it."
    sections = [each for each in written if each.key in ("execution", "handling", "resources", "tools", "limits")]
    parts = [*sections, *runners, *execution, *environments, *written["handling"], *written["resources"]]
    if empty := next((each for each in parts if each.value is None and each.key != "default"), None):
        return f"{empty}: Galaxy would not start, as `{empty.key}` is empty. Fill it in or remove it."
    if "default" in str(error):
        return f"{execution['default']}: Galaxy would not start: {error}. Set execution.default to an environment."
    return f"{written}: Galaxy would not start with this job config ({error!r}). Compare it with job_conf.sample.yml."
