"""Read the table of signs: the bundled `signs.yml` and a site's own files."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache, cached_property
from pathlib import Path

import yaml

from tpv_oom.plugin.config_files.config_file import read_nodes
from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.diagnosis.site_patterns import MemoryPattern, compile_site_pattern

BUNDLED_TABLE = Path(__file__).with_name("signs.yml")
MAX_FILE_BYTES = 256 * 1024
MAX_FILE_PATTERNS = 2_000
MAX_FILE_PARTS = 100_000
_TOKEN = re.compile(r"\\.|\[\^?(?:\\.|[^\]])+\]|\{[\d,]+\}|\(\?(?:<?[=!]|-?i?:)|.")
_LOOK_AROUND = ("(?=", "(?!", "(?<=", "(?<!")


class SignKind(str, Enum):
    """The table's columns; `signs.yml` explains them. A line that fits several takes the first."""

    IGNORE = "ignore"
    RESTART = "restart"
    MEMORY_KILL = "memory_kill"
    WALLTIME = "walltime"
    CANCELLED = "cancelled"
    LOOKALIKE = "lookalike"
    HOST_MEMORY = "host_memory"
    GPU_MEMORY = "gpu_memory"
    MEMORY = "memory"
    STOPPED = "stopped"
    SIGKILL = "sigkill"
    CRASH = "crash"
    UNRELATED = "unrelated"
    ERROR = "error"
    ON_GPU = "on_gpu"
    WARNING = "warning"
    RECOVERY = "recovery"
    USAGE = "usage"
    PROGRESS = "progress"


@dataclass(frozen=True)
class BundledPattern:
    """A pattern of the bundled table. It has no time limit, and is compiled when a log first holds a literal."""

    pattern: str
    literals: tuple[str, ...]

    @cached_property
    def compiled(self) -> re.Pattern[str]:
        return re.compile(self.pattern, re.IGNORECASE)


@dataclass(frozen=True)
class Signs:
    """The bundled patterns and a site's own, by kind."""

    bundled: dict[SignKind, list[BundledPattern]]
    site: dict[SignKind, list[MemoryPattern]]


def load_signs(extra_files: Sequence[str | Path] = ()) -> Signs:
    """Return the bundled table, with the rows of `extra_files` added. Raises InputError."""
    site: dict[SignKind, list[MemoryPattern]] = {kind: [] for kind in SignKind}
    for path in extra_files:
        parts = 0.0
        for count, (place, kind, pattern) in enumerate(_cells(Path(path)), start=1):
            site[kind].append(compile_site_pattern(pattern, place))
            parts += site[kind][-1].parts
            if count > MAX_FILE_PATTERNS or parts > MAX_FILE_PARTS:
                raise InputError(
                    f"{place}: the file is past the limit of {MAX_FILE_PATTERNS:,} patterns, or of {MAX_FILE_PARTS:,} "
                    "parts with their repeats written out. Use fewer or shorter patterns."
                )
    return Signs(_bundled(), site)


@cache
def _bundled() -> dict[SignKind, list[BundledPattern]]:
    table: dict[SignKind, list[BundledPattern]] = {kind: [] for kind in SignKind}
    for _, kind, pattern in _cells(BUNDLED_TABLE):
        table[kind].append(BundledPattern(pattern, required_literals(pattern)))
    return table


def _cells(path: Path) -> Iterator[tuple[str, SignKind, str]]:
    """Yield each pattern with its place and kind. YAML's nodes keep a repeated key, and leave `137` as text."""

    def place(node: yaml.Node) -> str:
        return f"{path}, line {node.start_mark.line + 1}"

    def pairs(node: yaml.Node, fix: str) -> list[tuple[yaml.Node, yaml.Node]]:
        if not isinstance(node, yaml.MappingNode):
            raise InputError(f"{place(node)}: {fix}, as in `My tool: {{memory: ['table is full']}}`.")
        return list(node.value)

    root = read_nodes(path, MAX_FILE_BYTES)
    if root is None:
        return
    for _, row in pairs(root, "start each row with a program's name"):
        for key, cell in pairs(row, "under a program's name, list its patterns by kind"):
            name = key.value if isinstance(key, yaml.ScalarNode) else "[...]"
            try:
                kind = SignKind(name)
            except ValueError:
                kinds = ", ".join(kind.value for kind in SignKind)
                raise InputError(f"{place(key)}: {name!r} is not a kind of sign. Use one of: {kinds}.") from None
            for item in cell.value if isinstance(cell, yaml.SequenceNode) else [cell]:
                if not isinstance(item, yaml.ScalarNode):
                    raise InputError(
                        f"{place(item)}: YAML does not read this pattern as text. Put it in single quotes."
                    )
                yield place(item), kind, item.value


def required_literals(pattern: str) -> tuple[str, ...]:
    """Return lower-case texts of which every match holds one, or ("",). Looking for those first saves much time."""
    return _group(iter(_TOKEN.findall(pattern.lower())))


def _group(tokens: Iterator[str]) -> tuple[str, ...]:
    """Read the tokens up to a group's end, and return the rarest requirement of each of its branches."""
    branches: list[list[tuple[str, ...]]] = [[]]
    run = ""
    for token in tokens:
        required = branches[-1]
        if token == ")":
            break
        if token[0] in "?*{":  # What came just before may be absent.
            required[-1:] = [*required[-1:], (run[:-1],)] if run else [("",)]
        elif token == "|" or token[0] in ".^$+[(" or (token[0] == "\\" and token[1].isalnum()):
            inner = _group(tokens) if token[0] == "(" else ("",)
            required += [(run,), ("",) if token in _LOOK_AROUND else inner]
            if token == "|":
                branches.append([])
        else:
            run += token[-1]
            continue
        run = ""
    branches[-1].append((run,))
    return tuple(dict.fromkeys(text for required in branches for text in max(required, key=_rarity)))


def _rarity(texts: tuple[str, ...]) -> tuple[int, int]:
    return min(map(len, texts)), -len(texts)
