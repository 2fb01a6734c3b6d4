"""Whether TPV files use the `retry` object rightly."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from tpv_oom.config_files.entries import Entry, did_you_mean
from tpv_oom.core.retry import FIRST_ATTEMPT
from tpv_oom.mapping.one_job import stands_in_for_retry
from tpv_oom.preflight.checks.one_rule import WrittenRule
from tpv_oom.preflight.configs.dispatchers import OUR_RULES, STOCK_RULES, Dispatcher
from tpv_oom.preflight.expressions import read_f_string
from tpv_oom.preflight.findings import Finding, error, finding

_CODE_KEYS = re.compile(r"(min_|max_)?(mem|cores|gpus)|if|execute|rank")
_TEXT_KEYS = ("env", "params", "resubmit", "tags", "fail", "destination_name_override")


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


def _uses_of_retry(holder: Entry) -> Iterator[tuple[Entry, str | None]]:
    """Yield each place that reads `retry`, with the field that it reads, if that can be told."""
    for entry, tree in _code_in(holder):
        nodes = list(ast.walk(tree))
        names = [node for node in nodes if isinstance(node, ast.Name) and node.id == "retry"]
        if not all(isinstance(name.ctx, ast.Load) for name in names):
            continue
        fields = {node.value: node.attr for node in nodes if isinstance(node, ast.Attribute)}
        for node in nodes:
            if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
                fields[node.value] = str(node.slice.value)
        yield from ((entry, fields.get(name)) for name in names)


def _code_in(holder: Entry) -> Iterator[tuple[Entry, ast.AST]]:
    for item in holder:
        for entry in (item, *item.descendants()) if item.key in _TEXT_KEYS else (item,):
            if isinstance(entry.value, str) and "retry" in entry.value:
                with suppress(SyntaxError, ValueError):
                    if item.key in _TEXT_KEYS:
                        yield from ((entry, field) for field in read_f_string(entry.value)[1])
                    elif _CODE_KEYS.fullmatch(item.key):
                        yield entry, ast.parse(entry.value)
