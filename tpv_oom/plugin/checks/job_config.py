"""A job config as Galaxy understands it, and the TPV files that its environments name."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

from galaxy.jobs import JobConfiguration, JobDestination, job_config_xml_to_dict
from galaxy.structured_app import MinimalManagerApp
from galaxy.util import listify, xml_macros

from tpv_oom.plugin.config_files import ConfigFile, Entry, FileKind, Keys, is_url, read_config_file
from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.core.resubmit_rules import GALAXY_KEYS

HANDLER_LOAD = "galaxy_plugins.tpv_oom:ResubmitHandler"
_HANDLER_LOADS = (HANDLER_LOAD, "galaxy_plugins.tpv_oom")
OUR_RULES = "tpv_oom.rules"
STOCK_RULES = "tpv.rules"
USUAL_NAME = "tpv_dispatcher"
_SOURCE_PARAMS = ("tpv_configs", "tpv_config_files")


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

    def why_tpv_is_not_reached(self, environment: JobDestination) -> InputError | None:
        """Return what is wrong with an environment that is meant for TPV, but that Galaxy would not hand to it."""
        name, runner = environment.id, environment.runner
        sources = [each for each in _SOURCE_PARAMS if environment.params.get(each)]
        if sources and runner != "dynamic":
            return InputError(f"{name} names TPV files, but its runner is {runner!r}.", "Write dynamic.")
        if runner == "dynamic" and _rules_module(environment, self) in (OUR_RULES, STOCK_RULES) and len(sources) != 1:
            found = "both tpv_configs and tpv_config_files" if sources else "no TPV files"
            return InputError(f"{name} has {found}.", "List them under tpv_config_files alone.")
        return None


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


@dataclass(frozen=True)
class Dispatcher:
    """An environment that hands jobs to TPV."""

    name: str
    rules_module: str | None
    files: list[Entry] = field(default_factory=list)
    """The top of each TPV config that could be read, in load order."""
    unreadable: list[tuple[Entry, InputError]] = field(default_factory=list)
    """Where the job config names a file, and what is wrong with it."""


@dataclass(frozen=True)
class Setup:
    """All that was given of a site: its dispatchers, and perhaps its job config."""

    job_config: JobConfig | None
    dispatchers: dict[str, Dispatcher]
    folders: Sequence[str] = ()
    """Where to look for a TPV file with a relative path."""

    def read_dispatcher(self, environment: JobDestination) -> Dispatcher:
        dispatcher = Dispatcher(str(environment.id), _rules_module(environment, self.job_config))
        for source in _sources(environment, self.job_config):
            try:
                dispatcher.files.append(self._read(source.value) if isinstance(source.value, str) else source)
            except InputError as error:
                dispatcher.unreadable.append((source, error))
        return dispatcher

    def _read(self, name: str) -> Entry:
        paths = [name] if is_url(name) else [os.path.normpath(os.path.join(at, name)) for at in self.folders or [""]]
        return read_config_file(next(filter(os.path.exists, paths), paths[0]), FileKind.TPV).top


def setup_of(job_config: JobConfig, folders: Sequence[str], instead: Sequence[Entry] = ()) -> Setup:
    """Read each dispatcher's TPV files. The default dispatcher gets the files in `instead`, if there are any."""
    environments = {name: each for name, each in job_config.environments.items() if is_dispatcher(each)}
    if instead and not environments:
        raise InputError(f"{job_config.written['execution']}: no environment uses TPV. Add one with tpv_config_files.")
    preferred = (job_config.parsed.default_destination_id, USUAL_NAME, *environments)
    main = next((name for name in preferred if name in environments), None)
    setup = Setup(job_config, {}, folders)
    for name, environment in environments.items():
        draft = Dispatcher(name, _rules_module(environment, job_config), list(instead))
        setup.dispatchers[name] = draft if instead and name == main else setup.read_dispatcher(environment)
    return setup


def is_dispatcher(environment: JobDestination) -> bool:
    return environment.runner == "dynamic" and any(environment.params.get(name) for name in _SOURCE_PARAMS)


def local_paths(job_config: JobConfig) -> list[str]:
    """Return the paths of the TPV files that the job config names, as it names them."""
    dispatchers = filter(is_dispatcher, job_config.environments.values())
    values = (source.value for each in dispatchers for source in _sources(each, job_config))
    return [value for value in values if isinstance(value, str) and not is_url(value)]


def _sources(environment: JobDestination, job_config: JobConfig | None) -> list[Entry]:
    params = job_config.params_entry(environment) if job_config else Entry(str(environment.id), environment.params)
    named = next(params[name] for name in _SOURCE_PARAMS if params[name].value)
    return list(named) if isinstance(named.value, list) else [named.with_value(each) for each in listify(named.value)]


def _rules_module(environment: JobDestination, job_config: JobConfig | None) -> str | None:
    for_all = (job_config.parsed.dynamic_params if job_config else None) or {}
    return str(environment.params.get("rules_module") or for_all.get("rules_module") or "") or None
