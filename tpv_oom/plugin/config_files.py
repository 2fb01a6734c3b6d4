"""Read a config file, with the place of each value. A file may hold secrets, so no error quotes a value."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

import yaml

from tpv_oom.plugin.core.errors import InputError

Keys = tuple[str, ...]
"""The way from a file's top to a value. List indexes are text too."""
Position = tuple[int, int]
"""A line and a column, each from 1."""
_PLAIN = (str, bool, int, float)
BLOCK = "|"
"""Under a value's keys, the position of its `|`, if it is written as a block of lines."""
MAX_BYTES = 2 * 1024**2
MAX_DEPTH = 40
MAX_VALUES = 400_000
"""Keys and values, with every alias written out. Each 100 characters of a text count as one more."""
URL_TIMEOUT_SECONDS = 10

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TPV_SECTIONS = {"global", "tools", "destinations", "users", "roles", "pools"}
_JOB_CONFIG_SECTIONS = {"runners", "execution", "handling"}
_MERGE_TAG = "tag:yaml.org,2002:merge"


@dataclass(frozen=True, eq=False)
class Entry:
    """A value, with the file and the keys under which it stands."""

    file: str
    value: Any = None
    positions: Mapping[Keys, Position] = field(default_factory=dict, repr=False)
    keys: Keys = ()

    def __getitem__(self, key: object) -> Entry:
        """Return the entry under this key. Its value is None where the file has no such key."""
        value = None
        if isinstance(self.value, Mapping):
            value = self.value.get(key)
        elif isinstance(self.value, list) and isinstance(key, int) and key < len(self.value):
            value = self.value[key]
        return Entry(self.file, value, self.positions, (*self.keys, str(key)))

    def __iter__(self) -> Iterator[Entry]:
        if isinstance(self.value, (Mapping, list)):
            yield from (self[key] for key in (self.value if self.is_mapping else range(len(self.value))))

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    @property
    def key(self) -> str:
        return self.keys[-1] if self.keys else ""

    @property
    def dotted_keys(self) -> str:
        return ".".join(self.keys)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.value, Mapping)

    @property
    def position(self) -> Position:
        """The key's position or, if the file lacks it, that of the nearest key above it. Line 0 means unknown."""
        above = (self.keys[:depth] for depth in range(len(self.keys), -1, -1))
        return next((self.positions[keys] for keys in above if keys in self.positions), (0, 0))

    @property
    def line(self) -> int | None:
        return self.position[0] or None

    def at_line_of_text(self, number: int) -> Entry:
        """Return the entry placed at that line of its text, from 1, if the file has the text line by line."""
        start = self.positions.get((*self.keys, BLOCK))
        return replace(self, positions={self.keys: (start[0] + number, 1)}) if start else self

    def with_value(self, value: Any) -> Entry:
        return replace(self, value=value)

    def descendants(self) -> Iterator[Entry]:
        for child in self:
            yield child
            yield from child.descendants()


def plain_copy(value: Any) -> Any:
    """Return a deep copy of Python's own types, in which nothing is shared and no value keeps its YAML style."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, Mapping):
        return {plain_copy(key): plain_copy(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain_copy(item) for item in value]
    return next((kind(value) for kind in _PLAIN if isinstance(value, kind)), value)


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
    # YAML refuses the control character, and so gives the place of a byte that is not UTF-8.
    text = re.sub("[\udc80-\udcff]", "\x01", _read_within(source, MAX_BYTES).decode(errors="surrogateescape"))
    if kind is not FileKind.TPV and ".xml" in os.path.basename(source):  # Galaxy too goes by the name.
        return ConfigFile(FileKind.JOB_XML, Entry(source))
    if text.lstrip().startswith("<") and not text.lstrip().startswith("<<"):
        fix = "Galaxy reads a job config as XML only if its name has .xml in it."
        raise InputError(f"{source}:1: this is XML.", fix)
    with _explaining_errors(source, text):
        # Galaxy reads YAML 1.1 with PyYAML, and TPV reads YAML 1.2 with ruamel.yaml, which is far slower.
        is_for_galaxy = kind in (FileKind.JOB_YAML, FileKind.GALAXY_YAML)
        node: Any = _compose(source, text) if is_for_galaxy else _compose_as_tpv(source, text)
        positions = dict([((), _start(node)), *_positions(source, node, ())] if node else [((), (1, 1))])
        if node and node.id != "mapping":
            fix = "Those start with keys, as tools:."
            raise InputError(f"{source}:{_start(node)[0]}: this is no TPV file or job config.", fix)
        kind = kind or _kind_of({keys[0] for keys in positions if keys})
        if kind is not FileKind.TPV:
            return ConfigFile(kind, Entry(source, yaml.load(text, _LOADER), positions))
        value = node and plain_copy(_tpvs_yaml().constructor.construct_document(node))
        return ConfigFile(kind, Entry(source, value, positions))


def read_nodes(path: str | os.PathLike[str], most_bytes: int = MAX_BYTES) -> yaml.Node | None:
    """Return a file as YAML's nodes, which keep a repeated key and leave each value as text."""
    content = _read_within(str(path), most_bytes)
    with _explaining_errors(str(path), content.decode(errors="replace")):
        return _compose(str(path), content)


def _read_within(source: str, most_bytes: int) -> bytes:
    enough = most_bytes + 4  # To show that it is too large, even without its byte-order mark.
    content = (_download if is_url(source) else _read)(source, enough).removeprefix(b"\xef\xbb\xbf")
    if len(content) > most_bytes:
        limit = f"{most_bytes // 1024**2} MB" if most_bytes >= 1024**2 else f"{most_bytes // 1024} KiB"
        raise InputError(f"{source}: it is larger than {limit}.", "Split it into several files.")
    return content


def _read(path: str, most_bytes: int) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(most_bytes)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.", "Give the path of a file that you can read.") from error


def _download(url: str, most_bytes: int) -> bytes:
    import requests  # Late, as `status` must start quickly.

    try:
        with requests.get(url, timeout=URL_TIMEOUT_SECONDS, stream=True) as response:
            response.raise_for_status()
            return bytes(response.raw.read(most_bytes, decode_content=True))
    except Exception as error:
        reason = f"HTTP {response.status_code}" if isinstance(error, requests.HTTPError) else type(error).__name__
        raise InputError(f"{url}: it could not be fetched ({reason}).", "Check the address, or use a copy.") from error


def _compose(source: str, text: str | bytes) -> yaml.Node | None:
    _require_small(source, yaml.parse(text, _LOADER))
    node: yaml.Node | None = yaml.compose(text, _LOADER)
    return node


def _compose_as_tpv(source: str, text: str) -> Any:
    try:
        _require_small(source, yaml.parse(text, _LOADER))
    except yaml.YAMLError:  # ruamel.yaml takes some text that PyYAML refuses.
        _require_small(source, _tpvs_yaml().parse(text))
    return _tpvs_yaml().compose(text)


def _tpvs_yaml() -> Any:
    from ruamel.yaml import YAML  # Late, as `status` must start quickly.

    return YAML(typ="rt")


def _require_small(source: str, events: Iterable[Any]) -> None:
    """Raise InputError as soon as a parser's events pass a limit, before anything is built from them."""
    values, parents = 0, []
    anchored: dict[str, int] = {}
    for event in events:
        kind = type(event).__name__  # The two parsers have classes of the same names.
        if kind == "ScalarEvent":
            anchored[event.anchor] = 1 + len(event.value) // 100
            values += anchored[event.anchor]
        elif kind == "AliasEvent":
            values += anchored.get(event.anchor, 1)
        elif kind in ("MappingStartEvent", "SequenceStartEvent"):
            parents.append((event.anchor, values))
            anchored[event.anchor] = MAX_VALUES  # An alias within its own anchor has no end.
            values += 1
        elif kind in ("MappingEndEvent", "SequenceEndEvent"):
            anchor, before = parents.pop()
            anchored[anchor] = values - before
        if len(parents) > MAX_DEPTH:
            raise InputError(f"{source}:{_start(event)[0]}: values nest more than {MAX_DEPTH} deep.", "Flatten them.")
        if values > MAX_VALUES:
            problem = f"with its aliases written out, it has more than {MAX_VALUES:,} values, or an alias holds itself"
            raise InputError(f"{source}:{_start(event)[0]}: {problem}.", "Use fewer aliases, or split the file.")


def _kind_of(sections: set[str]) -> FileKind:
    if sections & _JOB_CONFIG_SECTIONS:
        return FileKind.JOB_YAML
    return FileKind.GALAXY_YAML if "galaxy" in sections and not sections & _TPV_SECTIONS else FileKind.TPV


def _start(node: Any) -> Position:
    return node.start_mark.line + 1, node.start_mark.column + 1


def _positions(source: str, node: Any, keys: Keys) -> Iterator[tuple[Keys, Position]]:
    """Yield the keys and the position of each value. Of two with the same keys, the one that counts comes last."""
    if len(keys) > MAX_DEPTH:
        problem = f"by its aliases, values nest more than {MAX_DEPTH} deep"
        raise InputError(f"{source}:{_start(node)[0]}: {problem}.", "Flatten them.")
    if node.id == "scalar" and node.style == "|":
        yield (*keys, BLOCK), _start(node)
    for index, item in enumerate(node.value if node.id == "sequence" else ()):
        yield (*keys, str(index)), _start(item)
        yield from _positions(source, item, (*keys, str(index)))
    for key, value in sorted(node.value if node.id == "mapping" else (), key=lambda pair: pair[0].tag != _MERGE_TAG):
        if key.tag == _MERGE_TAG:
            for merged in reversed(value.value) if value.id == "sequence" else [value]:
                yield from _positions(source, merged, keys)
        elif key.id == "scalar":
            yield (*keys, key.value), _start(key)
            yield from _positions(source, value, (*keys, key.value))
        else:
            fix = "Put a value that starts with { in quotes, and fill in any {{ template }} first."
            raise InputError(f"{source}:{_start(key)[0]}: a list or mapping is used as a key.", fix)


@contextmanager
def _explaining_errors(source: str, text: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, RecursionError):
        fix = "Put a value that only looks like a date or a number, such as 2024-13-45, in quotes."
        raise InputError(f"{source}: YAML cannot read one of its values.", fix) from None
    except Exception as error:  # The two parsers' errors have no base in common.
        raise _invalid_yaml(source, text, error) from None


def _invalid_yaml(source: str, text: str, error: Exception) -> InputError:
    mark = getattr(error, "problem_mark", None) or getattr(error, "context_mark", None)
    line = mark.line + 1 if mark else text.count("\n", 0, getattr(error, "position", 0)) + 1
    problem = str(getattr(error, "problem", None) or error).partition("\n")[0].partition(" with value ")[0]
    problem = re.sub(r"(alias|tag|handle) ['\"].*", r"\1", problem.removeprefix("but "))
    near = text.split("\n")[:line][-2:]
    fixes = {
        "Save it as UTF-8, not UTF-16 or Latin-1, or remove that character.": "unacceptable character" in problem,
        "Join the two into one.": "duplicate key" in problem,
        "Remove the --- between them.": "another document" in problem,
        "Remove the ``` lines around it.": text.lstrip().startswith("```"),
        "Indent with spaces, not tabs.": "\t" in near[-1],
        "Replace the no-break spaces here with plain ones.": "\xa0" in "".join(near),
    }
    fix = next(filter(fixes.get, fixes), "Check the indentation here and just above, and put odd text in quotes.")
    return InputError(f"{source}:{line}: this is not valid YAML: {problem[:200]}.", fix)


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
