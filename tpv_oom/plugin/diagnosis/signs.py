"""The patterns that are looked for in a job's output: the bundled `signs.yml`, and a site's own."""

from __future__ import annotations

import logging
import re
import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cache, cached_property
from pathlib import Path

import regex
import yaml

from tpv_oom.plugin.config_files import read_nodes
from tpv_oom.plugin.core.errors import InputError

log = logging.getLogger(__name__)

BUNDLED_TABLE = Path(__file__).with_name("signs.yml")
MAX_FILE_BYTES = 256 * 1024
MAX_FILE_PATTERNS = 2_000
MAX_FILE_PARTS = 100_000
_TOKEN = re.compile(r"\\.|\[\^?(?:\\.|[^\]])+\]|\{[\d,]+\}|\(\?(?:<?[=!]|-?i?:)|.")
_LOOK_AROUND = ("(?=", "(?!", "(?<=", "(?<!")
TIMEOUT_SECONDS = 0.25
MAX_CHARACTERS = 10_000
MAX_PARTS = 50_000

_FLAGS = regex.IGNORECASE | regex.MULTILINE
# A repeat's least count. Verbose mode allows spaces and comments in it, and between it and its group.
_REPEAT = re.compile(r"(?P<of_group>(?<=[)\s]))?\{(?P<count>(?:[\d\s]|#.*\n)+)|(?<=[)\s])\+")
# Under (?f) or (?V1), a set is compiled with a branch for each letter that folds to several, as ß does to ss.
_FULL_CASE_FOLDING = re.compile(r"\(\?(?:[\w\s]|#.*\n)*[fV]")
_FOLDED_SET_PARTS = 100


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


@dataclass(frozen=True)
class MemoryPattern:
    """A site's pattern, with a time limit. It ignores case, as Galaxy's stdio rules do; `^` and `$` match each line."""

    pattern: str
    parts: float
    """At least its size with its repeats written out."""
    _compiled: regex.Pattern[str] = field(repr=False, compare=False)

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Return where the pattern matches: nowhere if it takes too long, which does not disable it for later jobs."""
        try:
            # The limit counts the whole process's time, so keep other threads from spending it.
            matches = self._compiled.finditer(text, timeout=TIMEOUT_SECONDS, concurrent=False)
            return [match.span() for match in matches if match[0]]
        except (TimeoutError, MemoryError):
            log.warning(
                "The pattern %r took over %s s and is left out of this diagnosis. Remove its nested repetition.",
                self.pattern,
                TIMEOUT_SECONDS,
            )
            return []


def compile_site_pattern(pattern: object, place: str = "memory_regex") -> MemoryPattern:
    """Return a compiled pattern. Raises InputError, naming `place`, if it is invalid or past a limit."""
    if not isinstance(pattern, str):
        raise InputError(f"{place}: {pattern!r} is not text.", "Put the pattern in single quotes.")
    if len(pattern) > MAX_CHARACTERS:
        raise InputError(
            f"{place}: {reprlib.repr(pattern)} is longer than the limit of {MAX_CHARACTERS:,} characters.",
            "Shorten it.",
        )
    parts = _written_out_parts(pattern)
    if parts > MAX_PARTS:
        raise InputError(
            f"{place}: the repeats in {reprlib.repr(pattern)} take it past the limit of {MAX_PARTS:,} parts.",
            "Use smaller counts and fewer repeated groups, or split it into several patterns.",
        )
    try:
        compiled = regex.compile(pattern, _FLAGS)
        matches_empty_output = compiled.search("", timeout=TIMEOUT_SECONDS)
    except (RecursionError, TimeoutError, MemoryError) as error:
        raise InputError(
            f"{place}: {reprlib.repr(pattern)} is past the limit on nesting, or takes over {TIMEOUT_SECONDS} s on "
            "empty output.",
            "Use fewer groups within groups.",
        ) from error
    except (regex.error, ValueError, KeyError, OverflowError) as error:
        raise InputError(
            f"{place}: {pattern!r} is not a regular expression: {error}.",
            "Put a backslash before a literal ( [ * + or ?.",
        ) from error
    if matches_empty_output:
        raise InputError(
            f"{place}: {pattern!r} matches empty output, and so any failure.", "Give words of the message."
        )
    return MemoryPattern(pattern, parts, compiled)


def _written_out_parts(pattern: str) -> float:
    """Return a bound on the compiled size, as if all repeated groups were nested. `regex` writes each repeat out."""
    parts, copies = float(len(pattern)), 1.0
    for repeat in _REPEAT.finditer(pattern):
        count = float(re.sub(r"\D", "", repeat["count"] or "1") or 0)
        if repeat["count"] and repeat["of_group"] is None:
            parts += count * repeat.start()  # It may repeat a set of that length.
        else:
            copies *= count + 1
    return parts * copies * (_FOLDED_SET_PARTS if _FULL_CASE_FOLDING.search(pattern) else 1)
