"""Print a TPV file of mem: values that suit Galaxy's job history, each with its evidence in a comment.

Read it, edit it, and list it last in tpv_config_files. A tool gets an entry only if its size should change.

example:
  $ tpv-oom suggest --database postgresql:///galaxy --since 180d > learned.yml
  $ tpv lint learned.yml

The exit status is 0 even if there is nothing to suggest, and 2 if the history could not be read.
"""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterator

from tpv_oom.commands.database_options import add_database_options, selected_jobs
from tpv_oom.commands.output import counted
from tpv_oom.core.sizes import format_gb, format_number
from tpv_oom.history.scan import has_versions
from tpv_oom.history.suggestions import Span, Suggestion, suggest
from tpv_oom.learning.jobs import to_gb

_HEADER = """\
# Memory in GB, from this site's job history, by `tpv-oom suggest`. List this file last in tpv_config_files.
# An entry replaces the tool's mem:, also a formula or the SCALING_FACTOR recipe; its rules: still apply.
# Keep a lower value only where a scale_mem rule retries the jobs that need more."""
# YAML refuses a plain key of more than 1024 characters.
_LONGEST_PLAIN_KEY = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_database_options(parser)
    parser.add_argument("--raise-only", action="store_true", help="suggest only values above the configured ones")


def run(args: argparse.Namespace) -> int:
    suggestions = [each for each in suggest(selected_jobs(args)) if each.is_raise or not args.raise_only]
    print(_HEADER)
    if not suggestions:
        print("# The history supports no change: a tool needs five measured jobs, or three that were rescued.")
    print("tools:" if suggestions else "tools: {}")
    for suggestion in suggestions:
        print("\n".join(f"  {line}" for line in _entry(suggestion)))
    return 0


def tool_pattern(tool: str) -> str:
    """Return a regular expression, in printable ASCII, for all versions of the tool. TPV anchors only its start."""
    return "".join(map(_literal, tool)) + (r"(/|\Z)" if has_versions(tool) else r"\Z")


def _literal(character: str) -> str:
    if character in " -":
        return character
    return re.escape(character) if character.isascii() and character.isprintable() else rf"\U{ord(character):08x}"


def _entry(suggestion: Suggestion) -> Iterator[str]:
    """Yield an entry's lines. Its comments hold only numbers and our words, so no user's text can break out."""
    key = "'" + tool_pattern(suggestion.tool).replace("'", "''") + "'"
    yield from [f"{key}:"] if len(key) <= _LONGEST_PLAIN_KEY else [f"? {key}", ":"]
    history = suggestion.history
    spans = {"needs": history.needs, "peaks": history.peaks}
    measured = "; ".join(f"{name} from {_span(span)}" for name, span in spans.items() if span.jobs) or "none measured"
    yield f"  # {counted(history.jobs, 'job')}, of which {history.memory_failures:,} ran out of memory; {measured}."
    if history.configured_bytes:
        yield f"  # {'Up' if suggestion.is_raise else 'Down'} from {format_gb(to_gb(history.configured_bytes))}."
    else:
        yield "  # The configured size is unknown."
    if history.configured.least_gb != history.configured.most_gb:
        span = _span(history.configured)
        yield f"  # Its jobs were configured with {span}. If a formula does that, it may beat one fixed size."
    yield f"  mem: {format_number(suggestion.mem_gb)}"


def _span(span: Span) -> str:
    return f"{format_gb(span.least_gb)} to {format_gb(span.most_gb)}"
