"""The entries of a destination's `resubmit`: how they are merged, and read into typed values."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from tpv_oom.plugin.core.conditions import OUR_NAMES, names_in
from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.core.sizes import Ceiling, as_number, parse_ceiling

RawRule = Mapping[str, object]
Rules = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Rule:
    """A new key needs a field here and an entry in PARSERS. `check` then knows it too."""

    condition: str | None = None
    target: str | None = None
    handler: str | None = None
    delay: str | None = None
    scale_mem: float | None = None
    max_mem: Ceiling | None = None
    min_step: float = 1.1
    scale_time: float | None = None
    memory_regex: str | None = None
    message: str | None = None


def parse_factor(key: str, value: str) -> float:
    factor = as_number(value)
    if factor is None or factor <= 1:
        raise InputError(f"{key}: {value!r} would not give the job more.", "Write a number above 1, such as 2.")
    return factor


def parse_min_step(value: str) -> float:
    step = as_number(value)
    if step is None or step < 1:
        raise InputError(f"min_step: {value!r} is not a factor.", "Write a number of 1 or more, such as 1.25.")
    return step


PARSERS: dict[str, Callable[[str], Any]] = {
    "scale_mem": partial(parse_factor, "scale_mem"),
    "max_mem": parse_ceiling,
    "min_step": parse_min_step,
    "scale_time": partial(parse_factor, "scale_time"),
    "memory_regex": str,  # The diagnosis compiles it, and a bad one does not cost the job its rule.
    "message": str,
}
"""How to read each key that we add. A parser raises InputError."""
OUR_KEYS = tuple(PARSERS)
GALAXY_KEYS = ("condition", "destination", "environment", "handler", "delay")
_TARGET_KEYS = ("destination", "environment")


def parse_rule(raw: RawRule) -> Rule:
    """Read a rule, or raise InputError if it cannot do what it says."""
    return Rule(
        condition=_text(raw, "condition"),
        target=_text(raw, "environment") or _text(raw, "destination"),
        handler=_text(raw, "handler"),
        delay=_text(raw, "delay"),
        **{key: parse(text) for key, parse in PARSERS.items() if (text := _text(raw, key))},
    )


def galaxy_understands(raw: RawRule) -> bool:
    """Return whether Galaxy's own handler could apply this rule as it is meant."""
    names = names_in(_text(raw, "condition") or "") | names_in(_text(raw, "delay") or "")
    return not any(raw.get(key) is not None for key in OUR_KEYS) and names.isdisjoint(OUR_NAMES)


def merge_rules(inherited: Rules, own: Rules, own_is_a_destinations: bool = False) -> dict[str, dict[str, Any]]:
    """Merge rules by name. One with no condition changes only the keys that it gives; TPV alone replaces the rule.

    A destination's rule outranks a tool's, which can still refine it.
    """
    merged = {name: dict(rule) for name, rule in inherited.items()}
    for name, rule in own.items():
        earlier = merged.get(name, {})
        if "condition" not in rule:
            merged[name] = _refined(earlier, rule)
        elif own_is_a_destinations and "condition" not in earlier:
            merged[name] = _refined(rule, earlier)
        else:
            merged[name] = dict(rule)
    return merged


def _refined(rule: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    replaced = _TARGET_KEYS if any(key in changes for key in _TARGET_KEYS) else ()
    return {**{key: value for key, value in rule.items() if key not in replaced}, **changes}


def _text(raw: RawRule, key: str) -> str | None:
    value = raw.get(key)
    return None if value is None else str(value).strip() or None
