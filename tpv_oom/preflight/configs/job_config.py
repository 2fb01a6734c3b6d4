"""A job config as Galaxy understands it, beside the file as it was written."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from galaxy.jobs import JobConfiguration, JobDestination, job_config_xml_to_dict
from galaxy.util import xml_macros

from tpv_oom.config_files.config_file import ConfigFile, FileKind, read_config_file
from tpv_oom.config_files.entries import Entry, Keys
from tpv_oom.core.errors import InputError
from tpv_oom.core.rules import GALAXY_KEYS

if TYPE_CHECKING:
    from galaxy.structured_app import MinimalManagerApp

HANDLER_LOAD = "galaxy_plugins.tpv_oom:ResubmitHandler"
_HANDLER_LOADS = (HANDLER_LOAD, "galaxy_plugins.tpv_oom", "tpv_oom.handler.runner:ResubmitHandler")


@dataclass(frozen=True)
class JobConfig:
    """A job config as Galaxy parses it, with the place of each value."""

    parsed: JobConfiguration
    """All values come from this; `written` gives their lines."""
    written: Entry
    galaxy_section: Entry
    """That of galaxy.yml. Empty if only the job config is known."""
    unread_attributes: list[Entry] = field(default_factory=list)

    @cached_property
    def environments(self) -> dict[str, JobDestination]:
        return {cast(str, each.id): each for group in self.parsed.destinations.values() for each in group}

    @property
    def runner_loads(self) -> dict[str, str]:
        return {runner["id"]: str(runner.get("load")) for runner in self.parsed.runner_plugins}

    @property
    def handler_id(self) -> str | None:
        """The id under which our handler is listed among the runners."""
        return next((name for name, load in self.runner_loads.items() if load in _HANDLER_LOADS), None)

    def handler_settings(self) -> Entry:
        runner = self.written["runners"][self.handler_id]
        values: Any = next(
            (each.get("kwds", {}) for each in self.parsed.runner_plugins if each["id"] == runner.key), {}
        )
        return (runner["kwds"] if runner["kwds"].is_mapping else runner).with_value(values)

    def environment_entry(self, name: str | None) -> Entry:
        listed = self.written["execution"]["environments"]
        if isinstance(listed.value, list):
            return next((each for each in reversed(list(listed)) if each["id"].value == name), listed)
        return listed[name]

    def params_entry(self, environment: JobDestination) -> Entry:
        entry = self.environment_entry(environment.id)
        return (entry["params"] if entry["params"].is_mapping else entry).with_value(environment.params)


def running_job_config(app: MinimalManagerApp) -> JobConfig:
    """Return a server's own job config. Where its file cannot be read again, findings go without lines."""
    config = app.config
    is_inline = "job_config" in config.config_dict
    galaxy_file = str(getattr(config, "config_file", None) or "galaxy.yml")
    path = galaxy_file if is_inline else str(config.job_config_file)
    try:
        file = read_config_file(path, FileKind.GALAXY_YAML if is_inline else FileKind.JOB_YAML)
        if is_inline:
            return JobConfig(app.job_config, file.top["galaxy"]["job_config"], file.top["galaxy"])
        written, unread = as_written(file, config)
        return JobConfig(app.job_config, written, Entry(galaxy_file), unread)
    except InputError:
        return JobConfig(app.job_config, Entry(path), Entry(galaxy_file))


def as_written(file: ConfigFile, galaxy_config: Any) -> tuple[Entry, list[Entry]]:
    """Return a job config's entries and, for XML, the attributes of <resubmit> that Galaxy does not read."""
    if file.kind is not FileKind.JOB_XML:
        return file.top, []
    path = file.top.file
    try:
        root = xml_macros.load(path).getroot()
    except Exception as error:
        line = getattr(error, "lineno", None) or 1
        reason = str(getattr(error, "msg", None) or error).strip().partition("\n")[0].partition(", line ")[0]
        raise InputError(f"{path}:{line}: Galaxy cannot read this XML: {reason}. Mend it here or above.") from error
    if root.find("destinations") is None:
        raise InputError(f"{path}:{root.sourceline}: this is no job config, as it has no <destinations>. Add them.")
    try:
        value = job_config_xml_to_dict(galaxy_config, root)
    except ValueError as error:
        raise InputError(f"{path}: Galaxy cannot read one of its numbers ({error}). Write plain digits.") from error
    elements = dict(_elements(root))
    top = Entry(path, value, {keys: (element.sourceline, 0) for keys, element in elements.items()})
    unread = [
        Entry(path, text, top.positions, (*keys, name))
        for keys, element in elements.items()
        if element.tag == "resubmit"
        for name, text in element.attrib.items()
        if name not in GALAXY_KEYS or name == "environment"
    ]
    return top, unread


def _elements(root: Any) -> Iterator[tuple[Keys, Any]]:
    """Yield each element under the keys that it has in Galaxy's result."""
    yield (), root
    for plugins in root.findall("plugins"):
        yield ("runners",), plugins
        for plugin in plugins.findall("plugin[@id]"):
            yield ("runners", plugin.get("id")), plugin
            yield from _params(plugin, ("runners", plugin.get("id"), "kwds"))
    for handler in root.findall("handlers/handler[@id]"):
        yield ("handling", "processes", handler.get("id")), handler
    for index, destination in enumerate(root.findall("destinations/destination[@id][@runner]")):
        keys = ("execution", "environments", str(index))
        yield keys, destination
        yield from _params(destination, (*keys, "params"))
        for tag in ("resubmit", "env"):
            yield from (((*keys, tag, str(position)), each) for position, each in enumerate(destination.findall(tag)))


def _params(parent: Any, keys: Keys) -> Iterator[tuple[Keys, Any]]:
    return (((*keys, param.get("id")), param) for param in parent.findall("param[@id]"))
