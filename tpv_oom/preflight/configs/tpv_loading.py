"""Load TPV files with TPV's own loader, and find the line of whatever it refuses."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from tpv.core.loader import InvalidParentException, TPVConfigLoader
from tpv.core.mapper import EntityToDestinationMapper
from tpv.core.resource_pool import InMemoryAllocationStore

from tpv_oom.core.errors import InputError
from tpv_oom.mapping.refinement import refine_rules_in_tpv
from tpv_oom.preflight.configs.entries import Entry, Keys, nearest, plain_copy

ENTITY_SECTIONS = ("tools", "users", "roles", "destinations")
_IN_A_RULE = 4
"""The keys that lead to one of an entity's `rules`: the section, the entity, "rules" and the index."""


@dataclass(frozen=True)
class Refusal:
    entry: Entry
    reason: str
    fix: str


class TpvRefuses(InputError):
    def __init__(self, refusals: Sequence[Refusal]) -> None:
        first = refusals[0]
        super().__init__(f"{first.entry}: TPV cannot load this: {first.reason}. {first.fix}")
        self.refusals = refusals


def load_mapper(files: Sequence[Entry]) -> EntityToDestinationMapper:
    """A mapper that shares nothing with a server's, least of all its resource pools. Raises TpvRefuses."""
    return _load(files, [])


@contextmanager
def passing_mapper(files: Sequence[Entry]) -> Iterator[EntityToDestinationMapper]:
    """Frees the rules on leaving. They refer to their loaders, so a server would keep them until a full collection."""
    loaders: list[TPVConfigLoader] = []
    mapper = None
    try:
        yield (mapper := _load(files, loaders))
    finally:
        for each in filter(None, (mapper, *loaders)):
            vars(each).clear()


def _load(files: Sequence[Entry], loaders: list[TPVConfigLoader]) -> EntityToDestinationMapper:
    refine_rules_in_tpv()
    loader = None
    numbers = itertools.count(1)
    for file in files:
        if not file.is_mapping:
            raise TpvRefuses([Refusal(file, "it has no keys", "Write {} in it, or leave it out.")])
        try:
            loader = TPVConfigLoader(_for_tpv(file.value, numbers), parent=loader)
            loaders.append(loader)
        except InvalidParentException as error:
            raise TpvRefuses([_bad_parent(file, error, loader)]) from error
        except Exception as error:
            raise TpvRefuses(list(_faults_within(file, (), [])) or [_refusal(file, error)]) from error
    if refusals := [refusal for file in files for refusal in _bad_patterns(file)]:
        raise TpvRefuses(refusals)
    try:
        return EntityToDestinationMapper(loader, resource_pool_store=InMemoryAllocationStore())
    except ValueError as error:
        pools = next((file["pools"] for file in files if file["pools"].value), files[-1])
        raise TpvRefuses([Refusal(pools, "pools have no store", "Set global.resource_pool_store.")]) from error


def entities(file: Entry) -> Iterator[Entry]:
    return (entity for section in ENTITY_SECTIONS if file[section].is_mapping for entity in file[section])


def _for_tpv(config: Any, numbers: Iterator[int]) -> Any:
    """TPV changes what it is given, and numbers rules with a counter that a server's own loading also uses."""
    copy = Entry("", plain_copy(config))
    for entity in itertools.chain(entities(copy), copy["pools"]):
        for rule in entity["rules"]:
            if rule.is_mapping:
                rule.value.setdefault("id", f"tpv_rule_{next(numbers)}")
    return copy.value


def _faults_within(entry: Entry, keys: Keys, kinds: list[type]) -> Iterator[Refusal]:
    """Load each part alone, down to the smallest that fails. `kinds` has the container's type for each key."""
    kinds = [*kinds, dict if entry.is_mapping else list]
    for child in entry:
        way = (*keys, child.key)
        if (error := _error_alone(child.value, way, kinds)) is None:
            continue
        is_rule = len(way) == _IN_A_RULE and way[2] == "rules"
        emptied: Any = [] if isinstance(child.value, list) else {"if": True} if is_rule else {}
        has_the_right_shape = _error_alone(emptied, way, kinds) is None
        yield from (has_the_right_shape and list(_faults_within(child, way, kinds))) or [_refusal(child, error)]


def _error_alone(value: Any, keys: Keys, kinds: Sequence[type]) -> Exception | None:
    for depth in reversed(range(len(keys))):
        value = {keys[depth]: value} if kinds[depth] is dict else [value]
        if depth == _IN_A_RULE and keys[2] == "rules" and isinstance(value, dict):
            value.setdefault("if", True)
    try:
        TPVConfigLoader(_for_tpv(value, itertools.count(1)))
    except InvalidParentException:
        return None
    except Exception as error:
        return error
    return None


def _refusal(entry: Entry, error: Exception) -> Refusal:
    name = f"`{entry.key}`" if entry.key and not entry.key.isdigit() else "this entry"
    if entry.value is None:
        return Refusal(entry, f"{name} is empty", "Remove the line, or indent what belongs under it.")
    if isinstance(error, (SyntaxError, AssertionError, IndexError)) and isinstance(entry.value, str):
        reason = f"{name} is {entry.value.strip()[:60]!r}, which is not valid Python"
        if entry.key.endswith("mem"):
            return Refusal(entry, reason, "Write GB as a number with no unit, such as 16, or an expression.")
        return Refusal(entry, reason, "Mend the expression. In text, write {{ and }} for a literal brace.")
    if isinstance(error, ValidationError):
        detail = error.errors()[0]
        if detail["type"] == "missing":
            return Refusal(entry, f"{name} has no `{detail['loc'][-1]}`", "Add it.")
        fix = "Write GB as a number with no unit." if entry.key.endswith("mem") else "Write it as TPV's docs show."
        return Refusal(entry, f"{name} will not do ({detail['msg']})", fix)
    return Refusal(entry, f"{name} will not do ({error!r})", "Write it as TPV's docs show.")


def _bad_parent(file: Entry, error: Exception, earlier: TPVConfigLoader | None) -> Refusal:
    for section in (*ENTITY_SECTIONS, "pools"):
        known = [each.key for each in file[section]] + list(getattr(earlier.config, section) if earlier else ())
        for entity in file[section]:
            parent = entity["inherits"]
            if parent.value and parent.value not in known:
                meant = nearest(str(parent.value), known, cutoff=0.8)
                fix = f"Did you mean {meant}?" if meant else "Define it, or give the file that does before this one."
                return Refusal(parent, f"{entity.key} inherits from {parent.value}, which does not exist", fix)
    in_circle = (each["inherits"] for each in entities(file) if str(error).endswith(f": {each.key}"))
    return Refusal(next(in_circle, file), "`inherits` goes round in a circle", "Remove one link of it.")


def _bad_patterns(file: Entry) -> Iterator[Refusal]:
    """TPV compiles these as it maps, and then fails every job."""
    for entity in itertools.chain(file["tools"], file["users"], file["roles"]):
        try:
            re.compile(entity.key)
        except re.error as error:
            yield Refusal(
                entity, f"{entity.key} is not a regular expression ({error})", "Escape it, or write .* for *."
            )
