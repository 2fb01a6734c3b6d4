"""Read one file, within limits. Nothing here imports Galaxy, which takes seconds, so a refusal is quick."""

from __future__ import annotations

import codecs
import os
from dataclasses import dataclass
from enum import Enum
from typing import Any

import requests
import yaml
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from tpv_oom.core.errors import InputError
from tpv_oom.preflight.configs.entries import Entry, Keys, plain_copy

MAX_BYTES = 2 * 1024**2
MAX_DEPTH = 40
MAX_VALUES = 200_000
"""With every alias written out."""
URL_TIMEOUT_SECONDS = 10

_TPV_SECTIONS = {"global", "tools", "destinations", "users", "roles", "pools"}
_JOB_CONFIG_SECTIONS = {"runners", "execution", "handling"}
_MERGE_TAG = "tag:yaml.org,2002:merge"


class Kind(Enum):
    TPV = "TPV file"
    JOB_YAML = "job config"
    JOB_XML = "XML job config"
    GALAXY_YAML = "galaxy.yml"


@dataclass(frozen=True)
class ConfigFile:
    kind: Kind
    top: Entry
    """Empty for XML, which only Galaxy can read."""


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def read_config_file(source: str, kind: Kind | None = None) -> ConfigFile:
    """Without a `kind`, the content tells it. Raises InputError."""
    content = _download(source) if is_url(source) else _read(source)
    if len(content) > MAX_BYTES:
        raise InputError(f"{source}: it is larger than {MAX_BYTES // 1024**2} MB. Split it into several files.")
    if kind is not Kind.TPV and ".xml" in os.path.basename(source):  # Galaxy too goes by the name.
        return ConfigFile(Kind.JOB_XML, Entry(source))
    text = _decode(source, content)
    if text.lstrip().startswith("<") and not text.lstrip().startswith("<<"):
        raise InputError(f"{source}:1: this is XML. Galaxy reads a job config as XML only if its name has .xml in it.")
    try:
        return _parse(source, text, kind)
    except (YAMLError, yaml.YAMLError) as error:
        raise InputError(_describe_yaml_error(source, text, error)) from error
    except RecursionError:
        raise _too_deep(source) from None
    except (ValueError, TypeError) as error:  # Such as the date 2024-13-45.
        raise InputError(
            f"{source}: YAML cannot read one of its values ({error}). Put that value in quotes."
        ) from error


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a file that you can read.") from error


def _download(url: str) -> bytes:
    try:
        with requests.get(url, timeout=URL_TIMEOUT_SECONDS, stream=True) as response:
            response.raise_for_status()
            content: bytes = response.raw.read(MAX_BYTES + 1, decode_content=True)
            return content
    except Exception as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        reason = f"HTTP {status}" if status else type(error).__name__
        raise InputError(f"{url}: it could not be fetched ({reason}). Check the address, or use a copy.") from error


def _decode(source: str, content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in content[:4]:
        raise InputError(f"{source}:1: it is UTF-16 or binary, which Galaxy and TPV cannot read. Save it as UTF-8.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{source}:{line}: this line is not UTF-8. Save the file as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _parse(source: str, text: str, kind: Kind | None) -> ConfigFile:
    """TPV reads YAML 1.2 with ruamel.yaml and Galaxy reads YAML 1.1 with PyYAML. They differ, so each gets its own."""
    as_tpv = YAML(typ="rt")
    node = as_tpv.compose(text)
    lines = _lines(source, node)
    if node is not None and node.id != "mapping":
        raise InputError(
            f"{source}:{lines[()]}: this is no TPV file or job config. Those start with keys, as `tools:`."
        )
    kind = kind or _kind({keys[0] for keys in lines if keys})
    if kind is not Kind.TPV:
        return ConfigFile(kind, Entry(source, yaml.safe_load(text), lines))
    value = None if node is None else plain_copy(as_tpv.constructor.construct_document(node))
    return ConfigFile(kind, Entry(source, value, lines))


def _kind(sections: set[str]) -> Kind:
    if sections & _JOB_CONFIG_SECTIONS:
        return Kind.JOB_YAML
    return Kind.GALAXY_YAML if "galaxy" in sections and sections.isdisjoint(_TPV_SECTIONS) else Kind.TPV


def _lines(source: str, top: Any) -> dict[Keys, int]:
    """Also enforces the limits, before anything is built from the nodes."""
    lines: dict[Keys, int] = {(): top.start_mark.line + 1 if top else 1}
    values = 0

    def visit(node: Any, keys: Keys, depth: int) -> None:
        nonlocal values
        values += 1
        if depth > MAX_DEPTH:
            raise _too_deep(f"{source}:{node.start_mark.line + 1}")
        if values > MAX_VALUES:
            raise InputError(
                f"{source}:{lines.get(keys[:1], 1)}: with its aliases written out, the file has more than "
                f"{MAX_VALUES:,} values. Use fewer aliases within aliases, or split the file."
            )
        if node.id == "sequence":
            for index, item in enumerate(node.value):
                lines.setdefault((*keys, str(index)), item.start_mark.line + 1)
                visit(item, (*keys, str(index)), depth + 1)
        elif node.id == "mapping":
            # The last of two equal keys counts, and a mapping's own keys outrank those that it merges in.
            last_first = node.value[::-1]
            for key, value in sorted(last_first, key=lambda pair: str(pair[0].tag) == _MERGE_TAG):
                if str(key.tag) == _MERGE_TAG:
                    for merged in value.value if value.id == "sequence" else [value]:
                        visit(merged, keys, depth + 1)
                elif key.id == "scalar":
                    lines.setdefault((*keys, key.value), key.start_mark.line + 1)
                    visit(value, (*keys, key.value), depth + 1)
                else:
                    raise InputError(
                        f"{source}:{key.start_mark.line + 1}: a list or mapping is used as a key. "
                        "Put a value that starts with { in quotes, and fill in any {{ template }} first."
                    )

    if top is not None:
        visit(top, (), 0)
    return lines


def _too_deep(place: str) -> InputError:
    return InputError(f"{place}: values nest more than {MAX_DEPTH} deep, or an alias holds itself. Flatten them.")


def _describe_yaml_error(source: str, text: str, error: Exception) -> str:
    mark = getattr(error, "problem_mark", None) or getattr(error, "context_mark", None)
    line = mark.line + 1 if mark else text.count("\n", 0, getattr(error, "position", 0)) + 1
    problem = str(getattr(error, "problem", None) or error).partition("\n")[0].partition(" with value ")[0]
    if "duplicate key" in problem:
        fix = "Join the two into one."
    elif "another document" in problem:
        fix = "Remove the --- between them."
    elif text.lstrip().startswith("```"):
        fix = "Remove the ``` lines around it."
    elif "'\\t'" in problem:
        fix = "Use spaces, not tabs."
    elif "\xa0" in "".join(text.split("\n")[max(line - 2, 0) : line]):
        fix = "Replace the no-break spaces here with plain ones."
    else:
        fix = "Check the indentation and the quotes here and just above."
    return f"{source}:{line}: this is not valid YAML: {problem.removeprefix('but ')[:200]}. {fix}"
