"""Stand-ins for Galaxy's application and for the job to simulate, made of Galaxy's own classes."""

import json
import tempfile
from collections.abc import Mapping
from functools import cache
from types import SimpleNamespace
from typing import Any, cast
from unittest.mock import patch
from xml.sax.saxutils import quoteattr

from galaxy import model
from galaxy.config import GALAXY_CONFIG_SCHEMA_PATH, CommonConfigurationMixin
from galaxy.config.schema import AppSchema
from galaxy.datatypes.registry import Registry
from galaxy.jobs import JobConfiguration, JobWrapper
from galaxy.model import mapping, set_datatypes_registry
from galaxy.security.idencoding import IdEncodingHelper
from galaxy.tool_util.parser import ToolSource, get_tool_source
from galaxy.tools import Tool
from galaxy.util import asbool
from galaxy.web_stack import ApplicationStack
from sqlalchemy import create_engine

from tpv_oom.admin.simulation.scenario import Scenario
from tpv_oom.plugin.core.sizes import BYTES_PER_GB

_TOOL_XML = '<tool id={id} name={id} version={version} profile="23.0"><command>true</command></tool>'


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
