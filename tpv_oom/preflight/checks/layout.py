"""Find the resubmit rules in TPV files, and those that are written where TPV does not look."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache

from pydantic import BaseModel
from tpv.core.entities import Destination, GlobalConfig, Rule, Tool, TPVConfig

from tpv_oom.config_files.entries import Entry, Keys, Position, nearest
from tpv_oom.core.rules import OUR_KEYS
from tpv_oom.preflight.checks.findings import Finding, error, warning
from tpv_oom.preflight.checks.one_rule import RULE_KEYS
from tpv_oom.preflight.configs.tpv_loading import ENTITY_SECTIONS, entities

# TPV has a `max_mem` of its own, and the other words are too common to tell.
_KEYS_OF_RULES_ONLY = {"condition", *OUR_KEYS} - {"max_mem", "message"}


class Layout:
    """What stands where in one dispatcher's TPV files, as they are written."""

    def __init__(self, files: Sequence[Entry]) -> None:
        self.files = files
        self.holders: list[Entry] = []
        """All that can have a `resubmit`: the entities, and the items of their `rules`."""
        self.rules: dict[Entry, Keys] = {}
        """Each resubmit rule, with the section and the name of its entity."""
        self.findings = [each for file in files for each in self._read(file)]
        with_context = (*(file["global"] for file in files), *self.holders)
        self.context = {item.key: item.value for each in with_context for item in each["context"]}
        """The variables of all the `context`s together."""

    def _read(self, file: Entry) -> Iterator[Finding]:
        # A tool could be called resubmit, but would not have rules for keys.
        owners = [each for each in entities(file) if not _is_a_resubmit_block(each)]
        holders = [each for owner in owners for each in (owner, *owner["rules"]) if each.is_mapping]
        self.holders += holders
        in_use: set[Position] = set()
        for holder in holders:
            keys, resubmit = holder.keys[len(file.keys) :], holder["resubmit"]
            if message := _why_misshapen(resubmit):
                fix = "Give each rule a name, and indent its keys under that: `resubmit:`, `more_memory:`, `delay: 60`."
                yield error("wrong-shape", resubmit, message, fix)
            for rule in (each for each in resubmit if each.is_mapping and not message):
                self.rules[rule] = keys[:2]
                in_use.update(item.position for item in rule)
            yield from _stray_keys(holder, Rule if keys[2:] else Destination if keys[0] == "destinations" else Tool)

        in_place = {holder["resubmit"].keys for holder in holders}
        for block in filter(_is_a_resubmit_block, file.descendants()):
            is_in_place = any(block.keys[: depth + 1] in in_place for depth in range(len(block.keys)))
            # A block can stand anywhere to define an anchor, if an alias then puts it to use.
            if not is_in_place and in_use.isdisjoint(each.position for each in block.descendants()):
                yield self._wrong_level(block, block.keys[len(file.keys) :])
        for parent, model in ((file, TPVConfig), (file["global"], GlobalConfig)):
            yield from (each for item in parent for each in _misspelt(item, model))

    def _wrong_level(self, block: Entry, keys: Keys) -> Finding:
        if len(keys) == 2 and keys[0] in ENTITY_SECTIONS:
            kind = keys[0].removesuffix("s")
            message = f"resubmit is indented too little: TPV takes it for a {kind}, and retries no job by it."
            return error("wrong-level", block, message, f"Indent the block one level more, under the {kind} it is for.")
        defaults = filter(None, (file["global"]["default_inherits"].value for file in reversed(self.files)))
        where = f"under {keys[-2]}" if len(keys) > 1 else "at the top of the file"
        message = f"TPV does not look for resubmit {where}, so no job is retried by these rules."
        fix = f"Put it directly under a tool, such as tools: {next(defaults, 'default')}:, level with mem."
        return error("wrong-level", block, message, fix)


def _why_misshapen(resubmit: Entry) -> str | None:
    if isinstance(resubmit.value, list):
        return "resubmit is a list, as in a job config. TPV needs named rules, and refuses the whole file."
    has_no_names = any(item.key in RULE_KEYS and not item.is_mapping for item in resubmit)
    return "A rule's keys stand directly under resubmit, so TPV refuses the whole file." if has_no_names else None


def _stray_keys(holder: Entry, model: type[BaseModel]) -> Iterator[Finding]:
    for item in (each for each in holder if each.key not in _keys_of(model)):
        if nearest(item.key, ["resubmit"], cutoff=0.7):
            message = f"TPV has no key `{item.key}`, so these rules are ignored."
            yield error("unknown-key", item, message, "Did you mean resubmit?")
        elif item.key in _KEYS_OF_RULES_ONLY or _is_a_rule(item):
            message = f"`{item.key}` stands outside any resubmit rule, so TPV ignores it."
            under = "`resubmit:`" if item.is_mapping else "a named rule in `resubmit:`"
            yield error("wrong-level", item, message, f"Indent it under {under}.")
        else:
            yield from _misspelt(item, model)


def _is_a_resubmit_block(entry: Entry) -> bool:
    parts = (each for each in entry if each.key not in ("params", "env", "context"))
    return entry.key == "resubmit" and any(map(_is_a_rule, (entry, *parts)))


def _is_a_rule(entry: Entry) -> bool:
    return entry.is_mapping and not {"destination", "environment", *_KEYS_OF_RULES_ONLY}.isdisjoint(entry.value)


def _misspelt(item: Entry, model: type[BaseModel]) -> Iterator[Finding]:
    if item.key not in _keys_of(model) and (meant := nearest(item.key, _keys_of(model), cutoff=0.8)):
        message = f"TPV has no key `{item.key}` here, and ignores it."
        yield warning("unknown-key", item, message, f"Did you mean {meant}?")


@cache
def _keys_of(model: type[BaseModel]) -> set[str]:
    return {field.alias or name for name, field in model.model_fields.items()}
