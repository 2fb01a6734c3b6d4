"""A value in a config file, with its place."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

Keys = tuple[str, ...]
"""The way from a file's top to a value. List indexes are text too."""
Position = tuple[int, int]
"""A line and a column, each from 1."""
_PLAIN = (str, bool, int, float)
BLOCK = "|"
"""Under a value's keys, the position of its `|`, if it is written as a block of lines."""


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


def nearest(word: str, words: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_lower = {each.lower(): each for each in map(str, words)}  # YAML makes a number of the key 7.
    matches = difflib.get_close_matches(word.lower(), by_lower, 1, cutoff)
    return by_lower[matches[0]] if matches else None


def did_you_mean(word: object, words: Iterable[str], otherwise: str = "", cutoff: float = 0.6) -> str:
    """Return a fix that names the nearest of `words`; if none is near, `otherwise` or a list of them all."""
    meant = nearest(str(word), words, cutoff)
    return f"Did you mean {meant}?" if meant else otherwise or f"Use one of: {', '.join(words)}."
