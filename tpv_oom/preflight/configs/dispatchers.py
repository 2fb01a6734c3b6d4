"""The environments that hand jobs to TPV, and their TPV files."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from galaxy.jobs import JobDestination
from galaxy.util import listify

from tpv_oom.config_files.config_file import FileKind, is_url, read_config_file
from tpv_oom.config_files.entries import Entry
from tpv_oom.core.errors import InputError
from tpv_oom.preflight.configs.job_config import JobConfig

OUR_RULES = "tpv_oom.rules"
STOCK_RULES = "tpv.rules"
USUAL_NAME = "tpv_dispatcher"
_SOURCE_PARAMS = ("tpv_configs", "tpv_config_files")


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


def why_tpv_is_not_reached(environment: JobDestination, job_config: JobConfig) -> InputError | None:
    """Return what is wrong with an environment that is meant for TPV, but that Galaxy would not hand to it."""
    sources = [name for name in _SOURCE_PARAMS if environment.params.get(name)]
    if sources and environment.runner != "dynamic":
        return InputError(
            f"{environment.id} names TPV files, but its runner is {environment.runner!r}.", "Write dynamic."
        )
    is_for_tpv = environment.runner == "dynamic" and _rules_module(environment, job_config) in (OUR_RULES, STOCK_RULES)
    if is_for_tpv and len(sources) != 1:
        found = "both tpv_configs and tpv_config_files" if sources else "no TPV files"
        return InputError(f"{environment.id} has {found}.", "List them under tpv_config_files alone.")
    return None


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


def read_setup(files):  # type: ignore[no-untyped-def]
    """The former place of `offline_site.read_setup`."""
    from tpv_oom.preflight.simulation import offline_site

    return offline_site.read_setup(files)
