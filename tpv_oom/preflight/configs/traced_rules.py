"""TPV's rules, loaded so that a mapping tells which entries it used and where they are written."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from tpv.core.entities import Destination, Entity

from tpv_oom.config_files.entries import Entry, plain_copy
from tpv_oom.preflight.configs.tpv_loading import Evaluate, entities, load_mapper

MARK = "tpv_oom_entry_"
"""Each entity and `rules` item has a variable of this name in its `context`, which TPV merges as it does the rest."""


class TracedRules:
    """One dispatcher's TPV files. Making one can raise TpvRefuses; the arguments are those of `load_mapper`."""

    def __init__(
        self,
        files: Sequence[Entry],
        cleanup: ExitStack | None = None,
        prepare: Callable[[Entry], Entry] = lambda file: file,
    ) -> None:
        self.files = files
        self.holders = [holder for file in files for holder in _holders_in(file)]
        """The entities, and the items of their `rules`."""
        self.instead: Evaluate | None = None
        """What evaluates the site's code, if TPV is not to run it."""
        self.forget()
        self.mapper = load_mapper(files, cleanup, lambda file: self._marked(file, prepare(file)), self._evaluate)
        default = self.mapper.destinations.get(self.mapper.default_inherits or "")
        every = (each.inherit(default) if default else each for each in self.mapper.destinations.values())
        self.destinations: dict[str, Destination] = {each.id: each for each in every if not each.abstract}
        """Those that can take jobs, with what they inherit."""
        if cleanup:
            cleanup.callback(vars(self).clear)

    def forget(self) -> None:
        """Begin the trace of another mapping."""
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

    def _marked(self, file: Entry, prepared: Entry) -> Entry:
        copy = prepared.with_value(plain_copy(prepared.value))
        earlier = self.files[: self.files.index(file)]
        for number, holder in enumerate(_holders_in(copy), sum(len(_holders_in(each)) for each in earlier)):
            if holder["context"].is_mapping or holder["context"].value is None:
                holder.value["context"] = {**(holder["context"].value or {}), f"{MARK}{number}": True}
        return copy

    def _evaluate(self, as_tpv: Evaluate, code: str, context: dict[str, Any], **options: bool) -> Any:
        self.code, self.context = code, context
        self.contexts[id(context)] = context
        self._job = self.job
        return (self.instead or as_tpv)(code, context, **options)


def own_context(entity: Entity) -> dict[str, Any]:
    """Return its `context` as the site wrote it."""
    return {name: value for name, value in (entity.context or {}).items() if not name.startswith(MARK)}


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
