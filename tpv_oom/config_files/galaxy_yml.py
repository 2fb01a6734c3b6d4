"""The settings in the `galaxy:` section of galaxy.yml, and the job config that they lead to."""

from __future__ import annotations

import os

from tpv_oom.config_files.config_file import ConfigFile, FileKind, read_config_file
from tpv_oom.config_files.entries import Entry
from tpv_oom.core.errors import InputError


def setting(section: Entry, key: str) -> tuple[str, str]:
    """Return a setting as text, and where it is set. As in Galaxy, one variable overrides the file and one fills in."""
    entry = section[key]
    is_written = entry.keys in entry.positions
    for prefix in ("GALAXY_CONFIG_OVERRIDE_",) if is_written else ("GALAXY_CONFIG_OVERRIDE_", "GALAXY_CONFIG_"):
        if value := os.environ.get(prefix + key.upper()):
            return value, prefix + key.upper()
    source = f"{entry}: {key}" if is_written else entry.file
    if isinstance(entry.value, (list, dict)):
        raise InputError(f"{source}: this is a list or a mapping.", "Write one value.")
    return "" if entry.value is None else str(entry.value), source


def job_config_of(section: Entry) -> ConfigFile | None:
    """Return the job config that galaxy.yml holds, names or has beside it."""
    if section.is_mapping and "job_config" in section.value:
        return ConfigFile(FileKind.JOB_YAML, section["job_config"])
    folder = os.path.join(os.path.dirname(section.file), setting(section, "config_dir")[0])
    named = setting(section, "job_config_file")[0]
    names = [named] if named else ["job_conf.yml", "job_conf.xml"]
    paths = [os.path.normpath(os.path.join(folder, above, name)) for above in ("", os.pardir) for name in names]
    if path := next(filter(os.path.exists, paths), None):
        return read_config_file(path, FileKind.JOB_YAML)
    if named:
        place = section["job_config_file"]
        raise InputError(f"{place}: there is no job config: job_config_file is not at {paths[0]}.", "Correct the path.")
    return None
