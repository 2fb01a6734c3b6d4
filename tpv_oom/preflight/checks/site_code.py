"""Find mistakes in the Python of TPV files, without running it."""

from __future__ import annotations

import ast
import inspect
import pkgutil
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.metadata import version

from tpv_oom.config_files.entries import Entry, did_you_mean
from tpv_oom.core.retry import FIRST_ATTEMPT
from tpv_oom.mapping.one_job import stands_in_for_retry
from tpv_oom.preflight.checks.findings import Finding, error, finding, warning
from tpv_oom.preflight.checks.one_rule import WrittenRule, read_f_string
from tpv_oom.preflight.configs.dispatchers import OUR_RULES, STOCK_RULES, Dispatcher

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


def check_first_sizes(holders: Sequence[Entry]) -> Iterator[Finding]:
    """Find `4 * factor if job.destination_params else 1`, in which the 1 is the whole size and not the factor."""
    for entry in (holder["mem"] for holder in holders):
        if "destination_params" in str(entry.value) and _has_a_factor_for_a_size(str(entry.value)):
            message = "The first attempt gets 1 GB: the `else 1` stands for the whole size, not for the factor."
            yield warning("first-size", entry, message, "Write the first size after `else`, as in `else 4`.")


def _has_a_factor_for_a_size(code: str) -> bool:
    with suppress(SyntaxError, ValueError, IndexError):
        match ast.parse(code).body[-1]:
            case ast.Expr(ast.IfExp(_, ast.BinOp(left, ast.Mult(), right), ast.Constant(1))) | ast.Expr(
                ast.IfExp(_, ast.Constant(1), ast.BinOp(left, ast.Mult(), right))
            ):
                return not any(isinstance(each, ast.Constant) and each.value == 1 for each in (left, right))
    return False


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
