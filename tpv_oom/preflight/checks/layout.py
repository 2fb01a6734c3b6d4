"""Find the resubmit rules in a TPV file, and those that are written where TPV does not look."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

from pydantic import BaseModel
from tpv.core.entities import Destination, GlobalConfig, Rule, Tool, TPVConfig

from tpv_oom.core.rules import OUR_KEYS
from tpv_oom.preflight.checks.findings import Finding, error, warning
from tpv_oom.preflight.checks.one_rule import RULE_KEYS
from tpv_oom.preflight.configs.entries import Entry, Keys, nearest
from tpv_oom.preflight.configs.tpv_loading import ENTITY_SECTIONS, entities

_CLOSE = 0.8
# TPV has a `max_mem` of its own, and the other words are too common to tell.
_KEYS_OF_RULES_ONLY = {"condition", *OUR_KEYS} - {"max_mem", "message"}


@dataclass
class Layout:
    rules: list[Entry] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def holders(file: Entry) -> Iterator[Entry]:
    """All that can have a `resubmit`: the entities, and the items of their `rules`."""
    for entity in entities(file):
        if entity.is_mapping and not _is_taken_for_an_entity(entity):
            yield entity
            yield from (rule for rule in entity["rules"] if rule.is_mapping)


def read_layout(file: Entry, default_name: str) -> Layout:
    """`default_name` is that of the tool from which all inherit."""
    layout = Layout()
    for holder in holders(file):
        _read_resubmit(holder["resubmit"], layout)
        layout.findings += _stray_keys(holder, holder.keys[len(file.keys) :])
    # A block can stand anywhere to define an anchor, if an alias then puts it to use.
    lines_in_use = {item.line for rule in layout.rules for item in rule}
    for stray in _misplaced(file):
        if lines_in_use.isdisjoint(each.line for each in stray.descendants()):
            layout.findings.append(_wrong_level(stray, stray.keys[len(file.keys) :], default_name))
    layout.findings += _misspelt(file, _keys_of(TPVConfig))
    layout.findings += _misspelt(file["global"], _keys_of(GlobalConfig))
    return layout


def _read_resubmit(resubmit: Entry, layout: Layout) -> None:
    fix = "Give each rule a name, and indent its keys under that: `resubmit:`, `more_memory:`, `condition: ...`."
    if isinstance(resubmit.value, list):
        message = "resubmit is a list, as in a job config. TPV needs named rules, and refuses the whole file."
        layout.findings.append(error("wrong-shape", resubmit, message, fix))
    elif any(item.key in RULE_KEYS and not item.is_mapping for item in resubmit):
        message = "A rule's keys stand directly under resubmit, so TPV refuses the whole file."
        layout.findings.append(error("wrong-shape", resubmit, message, fix))
    else:
        layout.rules += [rule for rule in resubmit if rule.is_mapping]


def _stray_keys(holder: Entry, keys: Keys) -> Iterator[Finding]:
    model = Rule if len(keys) > 2 else Destination if keys[0] == "destinations" else Tool
    known = _keys_of(model)
    for item in holder:
        if item.key in known:
            continue
        if nearest(item.key, ["resubmit"], cutoff=0.7):
            message = f"TPV has no key `{item.key}`, so these rules are ignored."
            yield error("unknown-key", item, message, "Did you mean resubmit?")
        elif item.key in _KEYS_OF_RULES_ONLY or _is_a_rule(item):
            message = f"`{item.key}` stands outside any resubmit rule, so TPV ignores it."
            under = "`resubmit:`" if item.is_mapping else "a named rule in `resubmit:`"
            yield error("wrong-level", item, message, f"Indent it under {under}.")
        else:
            yield from _misspelt_key(item, known)


def _misplaced(file: Entry) -> Iterator[Entry]:
    in_place = {holder["resubmit"].keys for holder in holders(file)}
    for entry in file.descendants():
        if entry.key == "resubmit" and _has_rules(entry) and in_place.isdisjoint(_with_those_above(entry.keys)):
            yield entry


def _with_those_above(keys: Keys) -> Iterator[Keys]:
    return (keys[:depth] for depth in range(len(keys) + 1))


def _is_taken_for_an_entity(entity: Entry) -> bool:
    """A tool could be called resubmit, but would not have rules for keys."""
    return entity.key == "resubmit" and _has_rules(entity)


def _has_rules(entry: Entry) -> bool:
    return _is_a_rule(entry) or any(_is_a_rule(each) for each in entry if each.key not in ("params", "env", "context"))


def _is_a_rule(entry: Entry) -> bool:
    return entry.is_mapping and not {"destination", "environment", *_KEYS_OF_RULES_ONLY}.isdisjoint(entry.value)


def _wrong_level(stray: Entry, keys: Keys, default_name: str) -> Finding:
    if len(keys) == 2 and keys[0] in ENTITY_SECTIONS:
        kind = keys[0].removesuffix("s")
        message = f"resubmit is indented too little: TPV takes it for a {kind} of that name, and retries no job by it."
        return error("wrong-level", stray, message, f"Indent the block one level more, under the {kind} it is for.")
    where = f"under {keys[-2]}" if len(keys) > 1 else "at the top of the file"
    message = f"TPV does not look for resubmit {where}, so no job is retried by these rules."
    return error(
        "wrong-level", stray, message, f"Put it directly under a tool, such as tools: {default_name}:, level with mem."
    )


def _misspelt(parent: Entry, known: set[str]) -> Iterator[Finding]:
    for item in parent:
        if item.key not in known:
            yield from _misspelt_key(item, known)


def _misspelt_key(item: Entry, known: set[str]) -> Iterator[Finding]:
    if meant := nearest(item.key, known, _CLOSE):
        yield warning(
            "unknown-key", item, f"TPV has no key `{item.key}` here, and ignores it.", f"Did you mean {meant}?"
        )


@cache
def _keys_of(model: type[BaseModel]) -> set[str]:
    return {field.alias or name for name, field in model.model_fields.items()}
