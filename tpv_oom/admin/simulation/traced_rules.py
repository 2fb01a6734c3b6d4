"""TPV's rules, loaded so that a mapping tells which entries it used and where they are written."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any
from unittest.mock import patch

from tpv.core.entities import Destination, Entity, Rule, SchedulingTags
from tpv.core.mapper import EntityToDestinationMapper

from tpv_oom.admin.simulation.tpv_loading import Evaluate, load_mapper
from tpv_oom.plugin.checks.tpv_files import entities
from tpv_oom.plugin.config_files.entries import Entry, plain_copy

MARK = "tpv_oom_entry_"
"""Each entity and `rules` item has a variable of this name in its `context`, which TPV merges as it does the rest."""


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

    def _evaluate(self, as_tpv: Evaluate, code: str, context: dict[str, Any], **options: bool) -> Any:
        self.code, self.context = code, context
        self.contexts[id(context)] = context
        self._job = self.job
        return code == self._assumed_if or as_tpv(code, context, **options)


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
