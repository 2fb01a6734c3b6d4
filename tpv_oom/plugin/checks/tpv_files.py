"""Check TPV files as they are written: where their resubmit rules stand, and how they use the `retry` object."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from galaxy.util import asbool
from pydantic import BaseModel
from tpv.core.entities import Destination, GlobalConfig, Rule, Tool, TPVConfig

from tpv_oom.plugin.checks.findings import Finding, error, finding, warning
from tpv_oom.plugin.checks.job_config import OUR_RULES, STOCK_RULES, Dispatcher
from tpv_oom.plugin.checks.rule_checks import RULE_KEYS, WrittenRule, read_rule
from tpv_oom.plugin.config_files import Entry, Keys, Position
from tpv_oom.plugin.core.errors import nearest
from tpv_oom.plugin.core.resubmit_rules import FIRST_ATTEMPT, OUR_KEYS, merge_rules
from tpv_oom.plugin.mapping.one_job import stands_in_for_retry

# TPV has a `max_mem` of its own, and the other words are too common to tell.
_KEYS_OF_RULES_ONLY = {"condition", *OUR_KEYS} - {"max_mem", "message"}
_READS_RETRY = re.compile(rf"\bretry\b\W{{1,3}}({'|'.join(vars(FIRST_ATTEMPT))})\b")
_TPV_VARIABLES = ("app", "tool", "user", "job", "entity", "helpers", "input_size", "mem", "cores", "gpus", "retry")
ENTITY_SECTIONS = ("tools", "users", "roles", "destinations")


class Layout:
    """What stands where in one dispatcher's TPV files, as they are written."""

    def __init__(self, dispatcher: Dispatcher, is_whole: bool) -> None:
        """`is_whole` says that no other file can add to these."""
        self.files = files = dispatcher.files
        defaults = (file["global"]["default_inherits"].value for file in reversed(files))
        self.default: str | None = next(filter(None, defaults), None)
        self.holders: list[Entry] = []
        """All that can have a `resubmit`: the entities, and the items of their `rules`."""
        self.rules: dict[Entry, Keys] = {}
        """Each resubmit rule, with the section and the name of its entity."""
        self.findings = [each for file in files for each in self._read(file)]
        self.findings += _check_retry_object(dispatcher, self, is_whole)
        self.findings += () if dispatcher.unreadable else self._check_inheritance(is_whole)

    def read_rules(self) -> Iterator[WrittenRule]:
        """Yield each rule. One with no condition refines another of its name, and is read with that one's keys."""
        with_context = (*(file["global"] for file in self.files), *self.holders)
        variables = {*_TPV_VARIABLES, *(item.key for each in with_context for item in each["context"])}
        inherited: dict[str, Any] = {}
        for entry in sorted(self.rules, key=lambda each: "condition" not in each.value):
            merged = merge_rules({entry.key: inherited.get(entry.key, {})}, {entry.key: entry.value})[entry.key]
            inherited[entry.key] = {**inherited.get(entry.key, {}), **merged}
            rule = read_rule(entry.with_value(merged), is_in_tpv=True, variables=variables)
            rule.inherited_keys = merged.keys() - entry.value.keys()
            yield rule

    def _check_inheritance(self, is_whole: bool) -> Iterator[Finding]:
        """Find the rules under an entity that no job ever gets."""
        every = [each for file in self.files for each in entities(file)]
        is_abstract = {each.keys[-2:]: asbool(each["abstract"].value) for each in every}
        parents = {(each.keys[-2], str(each["inherits"].value)) for each in every}
        for rule, (section, name) in self.rules.items():
            if name == self.default or (section, name) in parents:
                continue
            if name == "default" and section != "destinations":
                cause = f"this site's default is `{self.default}`" if self.default else "default_inherits is not set"
                fix = "Add `global: {default_inherits: default}`, here or in an earlier file."
                fix = f"Put the rule under `{self.default}`." if self.default else fix
                message = f"No job inherits from `default`, as {cause}, so none is retried."
                yield finding("not-inherited", rule, message, fix, is_error=is_whole or bool(self.default))
            elif is_abstract[section, name]:
                message = f"`{name}` is abstract and nothing inherits from it, so this rule applies to no job."
                yield warning("not-inherited", rule, message, f"Add `inherits: {name}` where it should apply.")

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
        where = f"under {keys[-2]}" if len(keys) > 1 else "at the top of the file"
        message = f"TPV does not look for resubmit {where}, so no job is retried by these rules."
        fix = f"Put it directly under a tool, such as tools: {self.default or 'default'}:, level with mem."
        return error("wrong-level", block, message, fix)


def entities(file: Entry) -> Iterator[Entry]:
    return (entity for section in ENTITY_SECTIONS if file[section].is_mapping for entity in file[section])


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


def _check_retry_object(dispatcher: Dispatcher, layout: Layout, is_whole: bool) -> Iterator[Finding]:
    defined = [value for file in dispatcher.files if (value := file["global"]["context"]["retry"].value) is not None]
    if defined and not stands_in_for_retry(defined[-1]):
        return  # The site's own variable of that name, which we leave alone.
    for entry in (holder["context"]["retry"] for holder in layout.holders):
        if stands_in_for_retry(entry.value):
            message = "This `retry` hides the one that tpv-oom provides, so every attempt looks like the first."
            yield error("retry-object", entry, message, "Move it to global.context.")
    texts = (each for file in dispatcher.files for each in file.descendants() if isinstance(each.value, str))
    uses = [each for each in texts if _READS_RETRY.search(each.value)]
    if uses and dispatcher.rules_module == STOCK_RULES:
        effect = "every attempt looks like the first" if defined else "the jobs that get here fail"
        fix = f"Set rules_module: {OUR_RULES} on {dispatcher.name}."
        yield finding("stock-rules", uses[0], f"{STOCK_RULES} has no `retry` object, so {effect}.", fix, not defined)
    if not any("time_factor" in each.value for each in uses):
        for rule in (rule for rule in layout.rules if rule["scale_time"].value):
            message = "Nothing reads retry.time_factor, so scale_time gives the job no more time."
            fix = "Use it in the time limit under params, as in --time=0:{int(60 * retry.time_factor)}:00."
            yield finding("no-effect", rule["scale_time"], message, fix, is_error=is_whole)
