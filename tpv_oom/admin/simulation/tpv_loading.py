"""Load TPV files with TPV's own loader, and find the line of whatever it refuses."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError
from tpv.core.loader import InvalidParentException, TPVConfigLoader
from tpv.core.mapper import EntityToDestinationMapper
from tpv.core.resource_pool import InMemoryAllocationStore

from tpv_oom.plugin.checks.tpv_files import ENTITY_SECTIONS, entities
from tpv_oom.plugin.config_files.entries import Entry, did_you_mean, plain_copy
from tpv_oom.plugin.core.errors import InputError

Evaluate = Callable[..., Any]


class RefusedValue(NamedTuple):
    entry: Entry
    reason: str
    fix: str


class TpvRefuses(InputError):
    def __init__(self, first: RefusedValue, *others: RefusedValue) -> None:
        super().__init__(f"{first.entry}: TPV cannot load this: {first.reason}. {first.fix}")
        self.values = (first, *others)


class _Loader(TPVConfigLoader):
    """TPV's loader, which passes each evaluation through a function that gets TPV's own first."""

    def __init__(self, config: Any, parent: TPVConfigLoader | None, around: Evaluate) -> None:
        self._around = around
        super().__init__(config, parent)

    def eval_code_block(
        self, code: str, context: dict[str, Any], as_f_string: bool = False, exec_only: bool = False
    ) -> Any:
        return self._around(super().eval_code_block, code, context, as_f_string=as_f_string, exec_only=exec_only)


def load_mapper(
    files: Sequence[Entry], around: Evaluate = lambda as_tpv, *arguments, **options: as_tpv(*arguments, **options)
) -> EntityToDestinationMapper:
    """Return a mapper with empty resource pools, or raise TpvRefuses. TPV evaluates code through `around`."""
    loader: TPVConfigLoader | None = None
    for file in files:
        if not file.is_mapping:
            raise TpvRefuses(RefusedValue(file, "it has no keys", "Write {} in it, or leave it out."))
        try:
            loader = _Loader(plain_copy(file.value), loader, around)
        except InvalidParentException as error:
            raise TpvRefuses(_bad_parent(file, error, loader)) from error
        except Exception as error:
            raise TpvRefuses(*list(_faults_within(file, lambda part: part)) or [_refused(file, error)]) from error
    if patterns := [each for file in files for each in _bad_patterns(file)]:
        raise TpvRefuses(*patterns)
    assert loader, "a dispatcher has at least one file"
    try:
        return EntityToDestinationMapper(loader, resource_pool_store=InMemoryAllocationStore())
    except ValueError as error:
        pools = next((file["pools"] for file in files if file["pools"].value), files[-1])
        raise TpvRefuses(RefusedValue(pools, "pools have no store", "Set global.resource_pool_store.")) from error


def _faults_within(entry: Entry, as_file: Callable[[Any], Any]) -> Iterator[RefusedValue]:
    """Load each part alone, down to the smallest that fails. `as_file` makes a file with a value in `entry`'s place."""
    for child in entry:

        def alone(value: Any, key: str = child.key) -> Any:
            return as_file({**_least_value(entry), key: value} if entry.is_mapping else [value])

        if error := _error_of(alone(child.value)):
            has_the_right_shape = _error_of(alone(_least_value(child))) is None
            yield from (has_the_right_shape and list(_faults_within(child, alone))) or [_refused(child, error)]


def _least_value(entry: Entry) -> Any:
    """Return the least that TPV takes in the place of a list or mapping. An item of `rules` needs its `if`."""
    return [] if isinstance(entry.value, list) else {"if": True} if entry.keys[-2:-1] == ("rules",) else {}


def _error_of(config: Any) -> Exception | None:
    try:
        TPVConfigLoader(plain_copy(config))
    except Exception as error:
        return None if isinstance(error, InvalidParentException) else error
    return None


def _refused(entry: Entry, error: Exception) -> RefusedValue:
    name = f"`{entry.key}`" if entry.key and not entry.key.isdigit() else "this entry"
    reason, fix = f"{name} will not do ({error!r})", "Write it as TPV's docs show."
    if entry.value is None:
        return RefusedValue(entry, f"{name} is empty", "Remove the line, or indent what belongs under it.")
    if isinstance(error, (SyntaxError, AssertionError, IndexError)) and isinstance(entry.value, str):
        reason = f"{name} is {entry.value.strip()[:60]!r}, which is not valid Python"
        fix = "Mend the expression. In text, write {{ and }} for a literal brace."
    elif isinstance(error, ValidationError):
        if (detail := error.errors()[0])["type"] == "missing":
            return RefusedValue(entry, f"{name} has no `{detail['loc'][-1]}`", "Add it.")
        reason = f"{name} will not do ({detail['msg']})"
    size_fix = "Write GB as a number with no unit, such as 16, or an expression."
    return RefusedValue(entry, reason, size_fix if entry.key.endswith("mem") else fix)


def _bad_parent(file: Entry, error: Exception, earlier: TPVConfigLoader | None) -> RefusedValue:
    for section in (*ENTITY_SECTIONS, "pools"):
        known = [each.key for each in file[section]] + list(getattr(earlier.config, section) if earlier else ())
        for entity in file[section]:
            if (parent := entity["inherits"]).value and parent.value not in known:
                fix = did_you_mean(parent.value, known, "Define it, or give the file that does before this one.", 0.8)
                return RefusedValue(parent, f"{entity.key} inherits from {parent.value}, which does not exist", fix)
    in_circle = (each["inherits"] for each in entities(file) if str(error).endswith(f": {each.key}"))
    return RefusedValue(next(in_circle, file), "`inherits` goes round in a circle", "Remove one link of it.")


def _bad_patterns(file: Entry) -> Iterator[RefusedValue]:
    """Yield the names that are not regular expressions. TPV compiles them as it maps, and then fails every job."""
    for entity in (*file["tools"], *file["users"], *file["roles"]):
        try:
            re.compile(entity.key)
        except re.error as error:
            reason = f"{entity.key} is not a regular expression ({error})"
            yield RefusedValue(entity, reason, "Escape it, or write .* for *.")
