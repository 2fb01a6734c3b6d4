"""Load TPV's rules so that each value that TPV refuses, and each entry that a mapping uses, has its line."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

from pydantic import ValidationError
from tpv.core.entities import Destination, Entity, Rule, SchedulingTags
from tpv.core.loader import InvalidParentException, TPVConfigLoader
from tpv.core.mapper import EntityToDestinationMapper
from tpv.core.resource_pool import InMemoryAllocationStore

from tpv_oom.plugin.checks.tpv_files import ENTITY_SECTIONS, entities
from tpv_oom.plugin.config_files import Entry, plain_copy
from tpv_oom.plugin.core.errors import InputError, did_you_mean

Evaluate = Callable[..., Any]
MARK = "tpv_oom_entry_"
"""Each entity and `rules` item has a variable of this name in its `context`, which TPV merges as it does the rest."""


class RefusedValue(NamedTuple):
    entry: Entry
    reason: str
    fix: str


class TpvRefuses(InputError):
    def __init__(self, first: RefusedValue, *others: RefusedValue) -> None:
        super().__init__(f"{first.entry}: TPV cannot load this: {first.reason}. {first.fix}")
        self.values = (first, *others)


def load_mapper(files: Sequence[Entry], around: Evaluate | None = None) -> EntityToDestinationMapper:
    """Return a mapper with empty resource pools, or raise TpvRefuses. TPV evaluates code through `around`."""
    loader: TPVConfigLoader | None = None
    for file in files:
        if not file.is_mapping:
            raise TpvRefuses(RefusedValue(file, "it has no keys", "Write {} in it, or leave it out."))
        try:
            loader = TPVConfigLoader(plain_copy(file.value), loader)
        except InvalidParentException as error:
            raise TpvRefuses(_bad_parent(file, error, loader)) from error
        except Exception as error:
            raise TpvRefuses(*list(_faults_within(file, lambda part: part)) or [_refused(file, error)]) from error
        if around:
            vars(loader)["eval_code_block"] = partial(around, loader.eval_code_block)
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


class _ForAnyJob(Destination):
    def matches(self, entity: Entity, context: dict[str, Any]) -> bool:
        return not self.max_accepted_mem or float(entity.mem or 0) <= self.max_accepted_mem


class TracedRules:
    """One dispatcher's TPV files. Making one can raise TpvRefuses."""

    def __init__(self, files: Sequence[Entry]) -> None:
        self.files = files
        self.holders: list[Entry] = []
        """The entities, and the items of their `rules`."""
        self.forget()
        self.mapper = mapper = load_mapper(list(map(self._marked, files)), around=self._evaluate)
        self._all_destinations, default = mapper.destinations, mapper.destinations.get(mapper.default_inherits or "")
        every = (each.inherit(default) if default else each for each in mapper.destinations.values())
        self.destinations = {each.id: each for each in every if not each.abstract}
        no_tags = {"tpv_dest_tags": SchedulingTags()}
        self.untagged = {name: each.model_copy(update=no_tags) for name, each in self.destinations.items()}
        vars(mapper)["inherit_entities"] = partial(_inherit_once, mapper, {})

    def send_all_jobs_to(self, name: str | None) -> None:
        """Make this the only destination, and open it to every job. None restores them all."""
        only = self.destinations.get(name or "")
        self.mapper.destinations = (
            {only.id: _ForAnyJob.model_construct(**vars(only))} if only else self._all_destinations
        )

    def forget(self, assumed_if: str | None = None) -> None:
        """Begin the trace of another mapping, in which an `if` with this code holds."""
        self._assumed_if = assumed_if
        self.code = ""
        """What TPV evaluated last."""
        self.context: Mapping[str, Any] = {}
        """Its variables."""
        self.contexts: dict[int, Mapping[str, Any]] = {}
        """Those of the job, and of each size and destination that was tried."""
        self._job: Entity | None = None

    @property
    def job(self) -> Entity | None:
        """The entity of the tool, role and user, once their rules have run. A destination's rules replace it."""
        entity = next(iter(self.contexts.values()), {}).get("entity")
        return self._job if isinstance(entity, Destination) else entity

    def holders_of(self, context: Mapping[str, Any] | None) -> list[Entry]:
        """Return the entries whose marks are in these variables. A later one overrides an earlier."""
        names = (name for name in map(str, context or ()) if name.startswith(MARK))
        return [self.holders[int(name.removeprefix(MARK))] for name in names]

    def entry_of_code(self) -> Entry:
        """Return where the code that TPV evaluated last is written."""
        holders = (*reversed(self.holders_of(self.context)), *self.holders)
        found = (each for holder in holders for each in holder.descendants() if str(each.value) == self.code)
        return next(found, self.files[-1])

    def _marked(self, file: Entry) -> Entry:
        copy = file.with_value(plain_copy(file.value))
        for number, holder in enumerate(_holders_in(copy), len(self.holders)):
            if holder["context"].is_mapping or holder["context"].value is None:
                holder.value["context"] = {**(holder["context"].value or {}), f"{MARK}{number}": True}
        self.holders += _holders_in(file)
        return copy

    def _evaluate(self, as_tpv: Evaluate, code: str, context: dict[str, Any], *flags: bool, **options: bool) -> Any:
        self.code, self.context = code, context
        self.contexts[id(context)] = context
        self._job = self.job
        return code == self._assumed_if or as_tpv(code, context, *flags, **options)


def quick_entities() -> AbstractContextManager[object]:
    """Within this, TPV's entities are quick to copy and to log. That is half of the time of a mapping."""
    return patch.multiple(Entity, __deepcopy__=_quick_copy, __repr__=lambda entity: entity.id)


def _quick_copy(entity: Entity, memo: object = None) -> Entity:
    """Copy the fields that a site's code can change. Nothing changes a rule."""
    if isinstance(entity, Rule):
        return entity
    changeable = {name: plain_copy(vars(entity)[name]) for name in ("env", "params", "resubmit", "context")}
    tags = entity.tpv_tags.model_copy(update=plain_copy(vars(entity.tpv_tags)))
    return entity.model_copy(update={**changeable, "tpv_tags": tags})


def _inherit_once(mapper: EntityToDestinationMapper, known: dict[Any, Entity], layers: list[Entity]) -> Entity:
    """Do what TPV's `inherit_entities` does, but only once for a destination, and not in every mapping."""
    key = type(layers[-1]), layers[-1].id
    if key not in known or not isinstance(layers[-1], Destination):
        known[key] = EntityToDestinationMapper.inherit_entities(mapper, layers)
    return known[key]


def last_with(holders: Sequence[Entry], key: str) -> Entry | None:
    """Return the value of this key that counts."""
    return next((holder[key] for holder in reversed(holders) if holder[key].value is not None), None)


def is_a_rules_item(holder: Entry) -> bool:
    return holder.keys[-2] == "rules"


def section_of(holder: Entry) -> str:
    """Return the section, such as `tools`, of an entity or of an item of its `rules`."""
    return holder.keys[-4 if is_a_rules_item(holder) else -2]


def _holders_in(file: Entry) -> list[Entry]:
    return [each for entity in entities(file) for each in (entity, *entity["rules"]) if each.is_mapping]
