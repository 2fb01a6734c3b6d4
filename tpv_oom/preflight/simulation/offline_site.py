"""Read a site's configs and load its rules, without a server."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import cast

from tpv_oom.config_files.config_file import ConfigFile, FileKind
from tpv_oom.config_files.entries import Entry, plain_copy
from tpv_oom.config_files.galaxy_yml import job_config_of
from tpv_oom.core.errors import InputError
from tpv_oom.core.settings import parse_settings
from tpv_oom.mapping.tpv_internals import refine_rules_in_tpv
from tpv_oom.preflight.configs.dispatchers import OUR_RULES, USUAL_NAME, Dispatcher, Setup, setup_of
from tpv_oom.preflight.configs.job_config import JobConfig, as_written
from tpv_oom.preflight.simulation.stand_ins import OfflineApp
from tpv_oom.preflight.simulation.traced_rules import TracedRules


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
