"""Check TPV files as they are written: where their resubmit rules stand, and their Python, without running it."""

from __future__ import annotations

import ast
import inspect
import pkgutil
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version

from pydantic import BaseModel
from tpv.core.entities import Destination, GlobalConfig, Rule, Tool, TPVConfig

from tpv_oom.config_files.entries import Entry, Keys, Position, did_you_mean, nearest
from tpv_oom.core.retry import FIRST_ATTEMPT
from tpv_oom.core.rules import OUR_KEYS
from tpv_oom.mapping.one_job import stands_in_for_retry
from tpv_oom.preflight.checks.findings import Finding, error, finding, warning
from tpv_oom.preflight.checks.one_rule import RULE_KEYS, WrittenRule, read_f_string
from tpv_oom.preflight.configs.job_config import OUR_RULES, STOCK_RULES, Dispatcher
from tpv_oom.preflight.configs.tpv_loading import ENTITY_SECTIONS, entities

# TPV has a `max_mem` of its own, and the other words are too common to tell.
_KEYS_OF_RULES_ONLY = {"condition", *OUR_KEYS} - {"max_mem", "message"}
_CODE_KEYS = re.compile(r"(min_|max_)?(mem|cores|gpus)|if|execute|rank")
_TEXT_KEYS = ("env", "params", "resubmit", "tags", "fail", "destination_name_override")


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


def check_retry_object(
    dispatcher: Dispatcher, holders: Sequence[Entry], rules: Sequence[WrittenRule], is_whole: bool
) -> Iterator[Finding]:
    defined = [value for file in dispatcher.files if (value := file["global"]["context"]["retry"].value) is not None]
    if defined and not stands_in_for_retry(defined[-1]):
        return  # The site's own variable of that name, which we leave alone.
    uses = [use for holder in holders for use in _uses_of_retry(holder)]
    shadows = [entry for holder in holders if (entry := holder["context"]["retry"]).value is not None]
    for entry in (each for each in shadows if stands_in_for_retry(each.value)):
        message = "This `retry` hides the one that tpv-oom provides, so every attempt looks like the first."
        yield error("retry-object", entry, message, "Move it to global.context.")
    for entry, name in uses:
        if name and name not in vars(FIRST_ATTEMPT) and not shadows:
            message = f"`retry` has no `{name}`, so the jobs that get here fail."
            yield error("retry-object", entry, message, did_you_mean(name, vars(FIRST_ATTEMPT)))
    if uses and not shadows and dispatcher.rules_module == STOCK_RULES:
        effect = "every attempt looks like the first" if defined else "the jobs that get here fail"
        message = f"{STOCK_RULES} provides no `retry` object, so {effect}."
        fix = f"Set rules_module: {OUR_RULES} on {dispatcher.name}."
        yield finding("stock-rules", uses[0][0], message, fix, is_error=not defined)
    if not any(name in ("time_factor", None) for _, name in uses):
        for rule in (rule for rule in rules if rule.has("scale_time")):
            message = "Nothing reads retry.time_factor, so scale_time gives the job no more time."
            fix = "Use it in the time limit under params, as in --time=0:{int(60 * retry.time_factor)}:00."
            yield finding("no-effect", rule.entry["scale_time"], message, fix, is_error=is_whole)


def check_tpv_names(holders: Sequence[Entry]) -> Iterator[Finding]:
    """Find the code that was written for another TPV. TPV loads it, and fails each job that reaches it."""
    for entry, tree in (each for holder in holders for each in _code_in(holder, "tpv")):
        for node, problem in _uses_that_fail(tree):
            installed = version("total-perspective-vortex")
            message = f"{problem} in TPV {installed}, which is installed, so each job that gets here fails."
            fix = "Rewrite it for this TPV before you restart."
            if "Tag" in problem:
                fix += (
                    " Write tags under `scheduling:`, or call entity.tpv_tags.add_tag_override(TagType.REQUIRE, tag)."
                )
            yield error("tpv-refuses", entry.at_line_of_text(node.lineno), message, fix)


def _uses_that_fail(tree: ast.AST) -> Iterator[tuple[ast.alias | ast.expr, str]]:
    """Yield the imports, attributes and calls of TPV that would raise, but for those that a `try` guards."""
    tries = [node for node in ast.walk(tree) if isinstance(node, ast.Try) and node.handlers]
    guarded = {each for node in tries for part in (*node.body, *node.handlers) for each in ast.walk(part)}
    nodes = [node for node in ast.walk(tree) if node not in guarded]
    paths = {"tpv": "tpv"}
    for node in nodes:
        for alias in node.names if isinstance(node, (ast.Import, ast.ImportFrom)) else ():
            path = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
            paths[alias.asname or alias.name] = path
            if path.startswith("tpv.") and _resolved(path.removesuffix(".*")) is None:
                yield alias, f"There is no {path}"
    for node in nodes:
        if isinstance(node, (ast.Attribute, ast.Call)):
            first, dot, rest = ast.unparse(node.func if isinstance(node, ast.Call) else node).partition(".")
            path = paths.get(first, "") + dot + rest
            if not re.fullmatch(r"tpv(\.\w+)+", path):
                continue
            if isinstance(node, ast.Call) and not _takes_the_arguments(_resolved(path), node):
                yield node, f"{path} takes other arguments"
            elif rest and _resolved(path) is None and inspect.ismodule(_resolved(path.rpartition(".")[0])):
                yield node, f"There is no {path}"


def _resolved(path: str) -> object:
    with suppress(ImportError, AttributeError):
        return pkgutil.resolve_name(path)
    return None


def _takes_the_arguments(function: object, call: ast.Call) -> bool:
    names = [each.arg for each in call.keywords]
    if not callable(function) or None in names or any(isinstance(each, ast.Starred) for each in call.args):
        return True
    try:
        inspect.signature(function).bind(*call.args, **{str(name): None for name in names})
    except (TypeError, ValueError) as problem:
        return isinstance(problem, ValueError)  # It has no signature to go by.
    return True


def _uses_of_retry(holder: Entry) -> Iterator[tuple[Entry, str | None]]:
    """Yield each place that reads `retry`, with the field that it reads, if that can be told."""
    for entry, tree in _code_in(holder, "retry"):
        nodes = list(ast.walk(tree))
        names = [node for node in nodes if isinstance(node, ast.Name) and node.id == "retry"]
        if not all(isinstance(name.ctx, ast.Load) for name in names):
            continue
        fields = {node.value: node.attr for node in nodes if isinstance(node, ast.Attribute)}
        for node in nodes:
            if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
                fields[node.value] = str(node.slice.value)
        yield from ((entry, fields.get(name)) for name in names)


def _code_in(holder: Entry, *words: str) -> Iterator[tuple[Entry, ast.AST]]:
    """Yield the code and the {fields} of each value that has one of the words."""
    for item in holder:
        for entry in (item, *item.descendants()) if item.key in _TEXT_KEYS else (item,):
            if isinstance(entry.value, str) and any(word in entry.value for word in words):
                with suppress(SyntaxError, ValueError):
                    if item.key in _TEXT_KEYS:
                        yield from ((entry, field) for field in read_f_string(entry.value)[1])
                    elif _CODE_KEYS.fullmatch(item.key):
                        yield entry, ast.parse(entry.value)
