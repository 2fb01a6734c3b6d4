"""Find the database that a galaxy.yml names. The file holds secrets, so no message quotes it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import yaml
from sqlalchemy import URL

from tpv_oom.core.errors import InputError
from tpv_oom.core.yaml_limits import MAX_BYTES, require_within_limits
from tpv_oom.history.connection import parse_url, sqlite_path

_KEY = "database_connection"
_DEFAULT_FILE = "universe.sqlite"


def usual_config_file() -> Path | None:
    if named := os.environ.get("GALAXY_CONFIG_FILE"):
        return Path(named)
    return next((path for path in (Path("galaxy.yml"), Path("config/galaxy.yml")) if path.is_file()), None)


def configured_database(config_file: Path) -> tuple[URL, str]:
    """Return the URL that Galaxy would use, and where it comes from."""
    section = _galaxy_section(config_file)
    # Galaxy takes relative paths from the folder in which it was started, which is usually one of these.
    folder = config_file.absolute().parent
    roots = (folder.parent, folder, Path.cwd())
    if setting := _setting(section, _KEY, config_file):
        text, source = setting
        url = parse_url(text, source)
        if (path := sqlite_path(url)) and (found := _only_file([root / path for root in roots], source)):
            url = _sqlite_url(found)
        return url, source

    if data_dir := _setting(section, "data_dir", config_file):
        candidates = [root / data_dir[0] / _DEFAULT_FILE for root in roots]
    else:
        candidates = [folder / "data" / _DEFAULT_FILE, folder.parent / "database" / _DEFAULT_FILE]
    if found := _only_file(candidates, str(config_file)):
        return _sqlite_url(found), str(config_file)
    raise InputError(
        f"{config_file}: there is no {_KEY} under galaxy:, and no {_DEFAULT_FILE} in Galaxy's data folder. "
        "Check that key's indentation, or give --database URL."
    )


def _galaxy_section(config_file: Path) -> yaml.Node:
    """Return the section as nodes and not as values, so that each keeps its line."""
    with config_file.open("rb") as file:
        content = file.read(MAX_BYTES + 2)
    try:
        text = yaml.reader.Reader(content).buffer.removesuffix("\0")
        require_within_limits(text, str(config_file))
        section = _lookup(yaml.compose(text, yaml.SafeLoader), "galaxy")
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{config_file}, line {line}: this is not valid YAML. Look for a tab, a stray quote or uneven indentation."
        ) from None
    except yaml.YAMLError:
        raise InputError(f"{config_file}: this is not plain UTF-8 text. Save it as UTF-8.") from None
    if section is None:
        raise InputError(f"{config_file}: it has no galaxy: section. Name Galaxy's galaxy.yml, or give --database URL.")
    return section


def _setting(section: yaml.Node, key: str, config_file: Path) -> tuple[str, str] | None:
    """Return a value and its source. As in Galaxy, one variable overrides the file and another fills in for it."""
    override, fallback = f"GALAXY_CONFIG_OVERRIDE_{key.upper()}", f"GALAXY_CONFIG_{key.upper()}"
    if os.environ.get(override):
        return os.environ[override], override
    node = _lookup(section, key)
    if node is None:
        return (os.environ[fallback], fallback) if os.environ.get(fallback) else None
    source = f"{config_file}, line {node.start_mark.line + 1}, {key}"
    if not isinstance(node, yaml.ScalarNode):
        raise InputError(f"{source}: this is a list or a mapping. Write one value.")
    return (node.value, source) if node.value and not node.tag.endswith(":null") else None


def _lookup(mapping: yaml.Node | None, key: str) -> yaml.Node | None:
    if not isinstance(mapping, yaml.MappingNode):
        return None
    yaml.constructor.SafeConstructor().flatten_mapping(mapping)  # Writes out what `<<` merges in.
    return next((value for name, value in reversed(mapping.value) if name.value == key), None)


def _only_file(candidates: Sequence[Path], source: str) -> Path | None:
    found = sorted({path.resolve() for path in candidates if path.is_file()})
    if len(found) > 1:
        raise InputError(f"{source}: the database could be {found[0]} or {found[1]}. Choose with --database URL.")
    return found[0] if found else None


def _sqlite_url(path: Path) -> URL:
    return URL.create("sqlite", database=str(path))
