"""Read one config file, within limits. Nothing here imports Galaxy, which takes seconds, so a refusal is quick."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import requests
import yaml
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from tpv_oom.core.config_files import read_start
from tpv_oom.core.errors import InputError
from tpv_oom.core.yaml_limits import MAX_BYTES, require_within_limits
from tpv_oom.preflight.configs.entries import Entry, Keys, plain_copy

URL_TIMEOUT_SECONDS = 10

_TPV_SECTIONS = {"global", "tools", "destinations", "users", "roles", "pools"}
_JOB_CONFIG_SECTIONS = {"runners", "execution", "handling"}
_MERGE_TAG = "tag:yaml.org,2002:merge"


class FileKind(Enum):
    TPV = auto()
    JOB_YAML = auto()
    JOB_XML = auto()
    GALAXY_YAML = auto()


@dataclass(frozen=True)
class ConfigFile:
    kind: FileKind
    top: Entry
    """Empty for XML, which only Galaxy can read."""


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def read_config_file(source: str, kind: FileKind | None = None) -> ConfigFile:
    """Read a path or a URL, or raise InputError. Without a `kind`, the content tells it."""
    content = _download(source) if is_url(source) else read_start(source)
    text = content.decode("utf-8-sig", "surrogateescape")
    require_within_limits(text.encode(errors="replace"), source)  # What the loader gets, not the raw bytes.
    if kind is not FileKind.TPV and ".xml" in os.path.basename(source):  # Galaxy too goes by the name.
        return ConfigFile(FileKind.JOB_XML, Entry(source))
    if text.lstrip().startswith("<") and not text.lstrip().startswith("<<"):
        raise InputError(
            f"{source}:1: this is XML.", "Galaxy reads a job config as XML only if its name has .xml in it."
        )
    try:
        return _parse(source, text, kind)
    except (YAMLError, yaml.YAMLError) as error:
        raise _invalid_yaml(source, text, error) from error
    except (ValueError, TypeError, RecursionError) as error:  # Such as the date 2024-13-45.
        raise InputError(f"{source}: YAML cannot read one of its values ({error}).", "Put it in quotes.") from error


def _download(url: str) -> bytes:
    try:
        with requests.get(url, timeout=URL_TIMEOUT_SECONDS, stream=True) as response:
            response.raise_for_status()
            return bytes(response.raw.read(MAX_BYTES + 4, decode_content=True))
    except Exception as error:
        reason = f"HTTP {response.status_code}" if isinstance(error, requests.HTTPError) else type(error).__name__
        raise InputError(f"{url}: it could not be fetched ({reason}).", "Check the address, or use a copy.") from error


def _parse(source: str, text: str, kind: FileKind | None) -> ConfigFile:
    """Load the text as its reader would: TPV reads YAML 1.2 with ruamel.yaml, and Galaxy YAML 1.1 with PyYAML."""
    as_tpv = YAML(typ="rt")
    node = as_tpv.compose(text)
    lines = dict([((), node.start_mark.line + 1), *_lines(source, node, ())] if node else [((), 1)])
    if node and node.id != "mapping":
        raise InputError(
            f"{source}:{lines[()]}: this is no TPV file or job config.", "Those start with keys, as tools:."
        )
    sections = {keys[0] for keys in lines if keys}
    if kind is None and sections & _JOB_CONFIG_SECTIONS:
        kind = FileKind.JOB_YAML
    elif kind is None:
        kind = FileKind.GALAXY_YAML if "galaxy" in sections and not sections & _TPV_SECTIONS else FileKind.TPV
    if kind is not FileKind.TPV:
        return ConfigFile(kind, Entry(source, yaml.safe_load(text), lines))
    return ConfigFile(kind, Entry(source, node and plain_copy(as_tpv.constructor.construct_document(node)), lines))


def _lines(source: str, node: Any, keys: Keys) -> Iterator[tuple[Keys, int]]:
    """Yield the keys and the line of each value. Of two with the same keys, the one that counts comes last."""
    for index, item in enumerate(node.value if node.id == "sequence" else ()):
        yield (*keys, str(index)), item.start_mark.line + 1
        yield from _lines(source, item, (*keys, str(index)))
    for key, value in sorted(node.value if node.id == "mapping" else (), key=lambda pair: pair[0].tag != _MERGE_TAG):
        if key.tag == _MERGE_TAG:
            for merged in reversed(value.value) if value.id == "sequence" else [value]:
                yield from _lines(source, merged, keys)
        elif key.id == "scalar":
            yield (*keys, key.value), key.start_mark.line + 1
            yield from _lines(source, value, (*keys, key.value))
        else:
            fix = "Put a value that starts with { in quotes, and fill in any {{ template }} first."
            raise InputError(f"{source}:{key.start_mark.line + 1}: a list or mapping is used as a key.", fix)


def _invalid_yaml(source: str, text: str, error: Exception) -> InputError:
    mark = getattr(error, "problem_mark", None) or getattr(error, "context_mark", None)
    line = mark.line + 1 if mark else text.count("\n", 0, getattr(error, "position", 0)) + 1
    problem = str(getattr(error, "problem", None) or error).partition("\n")[0].partition(" with value ")[0]
    fixes = {
        "Save the file as UTF-8, not UTF-16 or Latin-1, or remove that character.": "unacceptable character" in problem,
        "Join the two into one.": "duplicate key" in problem,
        "Remove the --- between them.": "another document" in problem,
        "Remove the ``` lines around it.": text.lstrip().startswith("```"),
        "Use spaces, not tabs.": "'\\t'" in problem,
        "Replace the no-break spaces here with plain ones.": "\xa0" in "".join(text.split("\n")[:line][-2:]),
    }
    fix = next(filter(fixes.get, fixes), "Check the indentation and the quotes here and just above.")
    return InputError(f"{source}:{line}: this is not valid YAML: {problem.removeprefix('but ')[:200]}.", fix)
