"""The handler's settings: the keys beside `load:` in the job config."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tpv_oom.core.conditions import HIGHEST_BOUND
from tpv_oom.core.errors import InputError
from tpv_oom.core.sizes import as_number

_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
# Galaxy passes its own keys for a runner on to the runner.
_GALAXY_KEYS = ("id", "load", "workers", "type")


@dataclass(frozen=True)
class Settings:
    """docs/operating.md explains each."""

    observe_only: bool = False
    stop_file: str | None = None
    diagnose: bool = True
    signs_files: tuple[str, ...] = ()
    max_attempts: int = 10
    max_jump: float = 16
    max_wait_seconds: float = 3 * 24 * 3600
    breaker_jobs: int = 20
    breaker_seconds: float = 3600
    learn: tuple[str, ...] = ()
    """Patterns for tool ids, matched as TPV matches them."""
    learn_lower: bool = False
    learn_refresh_seconds: float = 30


def parse_settings(raw: Mapping[str, object]) -> Settings:
    """Values may be text, as in an XML job config. Raises InputError, whose message starts with the key."""
    values = {}
    for key, value in raw.items():
        if key in _GALAXY_KEYS or value is None:
            continue
        if key not in _READERS:
            nearest = difflib.get_close_matches(str(key), _READERS, n=1)
            fix = f"Did you mean {nearest[0]}?" if nearest else f"Use one of: {', '.join(_READERS)}."
            raise InputError(f"{key}: tpv-oom has no such setting. {fix}")
        try:
            values[key] = _READERS[key](value)
        except ValueError as error:
            raise InputError(f"{key}: {value!r} will not do. Write {error}.") from None
    return Settings(**values)


def _switch(value: object) -> bool:
    if (truth := _TRUTH.get(str(value).strip().lower())) is None:
        raise ValueError("true or false")
    return truth


def _number(lowest: float, highest: float | None = None, whole: bool = False) -> Callable[[object], float]:
    def read(value: object) -> float:
        number = as_number(value)
        if number is None or not lowest <= number <= (highest or number) or (whole and number % 1):
            span = f"from {lowest} to {highest}" if highest else f"of {lowest} or more"
            raise ValueError(f"a {'whole ' if whole else ''}number {span}")
        return number

    return read


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("a path")
    return value.strip()


def _texts(value: object) -> tuple[str, ...]:
    items = value.split(",") if isinstance(value, str) else value
    if not isinstance(items, (list, tuple)) or not all(isinstance(item, str) for item in items):
        raise ValueError("a list of texts")
    return tuple(item.strip() for item in items if item.strip())


def _tool_patterns(value: object) -> tuple[str, ...]:
    if (truth := _TRUTH.get(str(value).strip().lower())) is not None:
        return (".*",) if truth else ()
    # A comma within brackets, as in x{1,3}, is part of the pattern.
    items = re.findall(r"(?:\\.|\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,])+", value) if isinstance(value, str) else value
    patterns = _texts(items)
    for pattern in patterns:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"true, or regular expressions for tool ids ({pattern}: {error})") from None
    return patterns


_READERS: dict[str, Callable[[object], Any]] = {
    "observe_only": _switch,
    "stop_file": _text,
    "diagnose": _switch,
    "signs_files": _texts,
    "max_attempts": _number(1, HIGHEST_BOUND, whole=True),
    "max_jump": _number(1),
    "max_wait_seconds": _number(1),
    "breaker_jobs": _number(0, whole=True),
    "breaker_seconds": _number(1),
    "learn": _tool_patterns,
    "learn_lower": _switch,
    "learn_refresh_seconds": _number(0.1),
}
