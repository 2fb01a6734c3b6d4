"""Read a config file within limits, and find the job config that galaxy.yml leads to. None of it needs Galaxy."""

from __future__ import annotations

import os
from pathlib import Path

import yaml

from tpv_oom.core.errors import InputError
from tpv_oom.core.yaml_limits import LOADER, MAX_BYTES, require_within_limits


def read_start(path: str | Path, most_bytes: int = MAX_BYTES) -> bytes:
    """Return a file's content, or enough to show that it is too large even without a byte-order mark."""
    try:
        with open(path, "rb") as file:
            return file.read(most_bytes + 4)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.", "Give the path of a file that you can read.") from error


def read_nodes(path: Path, most_bytes: int = MAX_BYTES) -> yaml.Node | None:
    """Return a YAML file as nodes, which keep their lines. No error quotes the file, as it may hold secrets."""
    require_within_limits(content := read_start(path, most_bytes), str(path), most_bytes)
    try:
        root: yaml.Node | None = yaml.compose(content, LOADER)
    except yaml.MarkedYAMLError as error:
        raise invalid_yaml(path, error) from None
    except yaml.YAMLError:
        raise InputError(f"{path}: this is not readable text.", "Save it as UTF-8.") from None
    return root


def invalid_yaml(path: Path, error: yaml.MarkedYAMLError) -> InputError:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    fix = "Indent with spaces, evenly, and put patterns and other odd text in single quotes."
    return InputError(f"{path}, line {line}: this is not valid YAML.", fix)


def variable_for(key: str, is_in_galaxy_yml: bool) -> str | None:
    """Return the variable that gives a setting, if one does. As in Galaxy, one overrides the file and one fills in."""
    prefixes = ("GALAXY_CONFIG_OVERRIDE_",) if is_in_galaxy_yml else ("GALAXY_CONFIG_OVERRIDE_", "GALAXY_CONFIG_")
    return next(filter(os.environ.get, (prefix + key.upper() for prefix in prefixes)), None)


def job_config_paths(folder: Path, named: str) -> list[Path]:
    """Return where the job config may be, likeliest first. `folder` is Galaxy's `config_dir`."""
    names = [named] if named else ["job_conf.yml", "job_conf.xml"]
    return [Path(base, name) for base in (folder, os.path.normpath(folder / os.pardir)) for name in names]
