"""The job to simulate, made of Galaxy's own classes. Nothing of it is in the database."""

from __future__ import annotations

import json
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch
from xml.sax.saxutils import quoteattr

from galaxy import model
from galaxy.jobs import JobWrapper
from galaxy.tool_util.parser import ToolSource, get_tool_source
from galaxy.tools import Tool

from tpv_oom.core.sizes import BYTES_PER_GB
from tpv_oom.preflight.configs.offline_app import OfflineApp
from tpv_oom.preflight.simulation.scenario import Scenario

_TOOL_XML = '<tool id={id} name={id} version={version} profile="23.0"><command>true</command></tool>'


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
