"""Print a TPV file of mem: values that suit Galaxy's job history, each with its evidence in a comment.

Read it, edit it, and list it last in tpv_config_files. A tool gets an entry only if its size should change.

example:
  $ tpv-oom suggest --database postgresql:///galaxy --since 180d > learned.yml
  $ tpv lint learned.yml

The exit status is 0 even if there is nothing to suggest, and 2 if the history could not be read.
"""

import argparse
import random
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace

from tpv_oom.admin.commands.database_options import add_database_options, selected_jobs
from tpv_oom.admin.commands.output import counted
from tpv_oom.plugin.core.sizes import BYTES_PER_GB, format_gb, format_number
from tpv_oom.plugin.history.reader import has_versions, short_name
from tpv_oom.plugin.learning.learner import usable_gb
from tpv_oom.plugin.learning.observations import Observation, Submission, to_gb, weigh
from tpv_oom.plugin.learning.tool_model import MIN_SHORTAGES, RECENT_JOBS, ToolModel

_HEADER = """\
# Memory in GB, from this site's job history, by `tpv-oom suggest`. List this file last in tpv_config_files.
# An entry replaces the tool's mem:, also a formula or the SCALING_FACTOR recipe; its rules: still apply.
# Keep a lower value only where a scale_mem rule retries the jobs that need more."""
# YAML refuses a plain key of more than 1024 characters.
_LONGEST_PLAIN_KEY = 1000
_NAMED_TOOLS = 5
# A smaller cut is not worth an entry, or the risk.
_LARGEST_SHARE_TO_LOWER = 0.8
_MIN_MEASURED_TO_LOWER = 5
_KEPT_JOBS = RECENT_JOBS // 2
_UNLIMITED_BYTES = 2**62


class ToolHistory:
    """One tool's latest jobs, and a sample of the earlier ones, so that one late batch does not decide."""

    def __init__(self) -> None:
        self.jobs = self.memory_failures = self.rescued = self.measured = self.configured_bytes = 0
        self.spans: dict[str, tuple[int, int]] = {}
        """The least and the most of its needs, its peaks and its configured sizes."""
        self._users: set[object] = set()
        self._rescued_users: set[object] = set()
        self._recent: deque[Observation] = deque()
        self._earlier: list[Observation] = []
        self._chance = random.Random(0)

    def add(self, job: Observation) -> None:
        evidence = weigh(job)
        self.jobs += 1
        self.memory_failures += bool(job.failed_bytes)
        self.measured += evidence.is_measured
        self.configured_bytes = job.configured_bytes or self.configured_bytes
        used = {"needs" if evidence.is_exact else "peaks": evidence.is_measured and job.used_bytes}
        for name, size in {**used, "configured": job.configured_bytes}.items():
            if size:
                least, most = self.spans.get(name, (size, size))
                self.spans[name] = min(least, size), max(most, size)
        self._users.add(job.user)
        if job.enough_bytes and evidence.raise_bytes:
            self.rescued += 1
            self._rescued_users.add(job.user)
        elif job.failed_bytes:  # No size is known to help a lost job.
            job = replace(job, failed_bytes=min(job.failed_bytes, job.configured_bytes or job.failed_bytes))
        self._recent.append(replace(job, submission=Submission()))
        if len(self._recent) > _KEPT_JOBS:
            oldest = self._recent.popleft()
            if len(self._earlier) < _KEPT_JOBS:
                self._earlier.append(oldest)
            elif (place := self._chance.randrange(self.jobs - _KEPT_JOBS)) < _KEPT_JOBS:
                self._earlier[place] = oldest

    def better_size_gb(self, raise_only: bool = False) -> float | str:
        """Return a new `mem`, or else the reason why the configured one should stay."""
        # A raise takes shortages of several users, unless the tool has only one.
        is_one_users = len(self._users) == 1 and self.memory_failures >= MIN_SHORTAGES
        user = next(iter(self._users)) if is_one_users else "a new user"
        new = Observation("", user=user, configured_bytes=self.configured_bytes or _UNLIMITED_BYTES)
        size_bytes, was_harmed = ToolModel.fixed_size([*self._earlier, *self._recent], new)
        mem_gb = usable_gb(to_gb(size_bytes), to_gb(self.configured_bytes))
        share = mem_gb * BYTES_PER_GB / (self.configured_bytes or _UNLIMITED_BYTES)
        is_measured = self.measured >= _MIN_MEASURED_TO_LOWER
        if size_bytes > self.configured_bytes > 0 and mem_gb > to_gb(self.configured_bytes):
            return mem_gb
        if share <= _LARGEST_SHARE_TO_LOWER and is_measured:
            return "it could be lowered, but --raise-only was given" if raise_only else mem_gb
        if was_harmed:
            return "with less memory its jobs were slower, failed, or only used less"
        if self.rescued >= MIN_SHORTAGES and len(self._rescued_users) == 1 and not is_one_users:
            return "only one of its users needed more memory, so give that user a rule, or turn on learn"
        if self.memory_failures and self.rescued < MIN_SHORTAGES:
            return "jobs ran out of memory, but a higher value takes three that a larger request rescued"
        if not is_measured:
            return "a lower value takes five measured jobs, and too few need a higher one"
        return "a lower value would save less than a fifth, and too few jobs need a higher one"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_database_options(parser)
    parser.add_argument("--raise-only", action="store_true", help="suggest only values above the configured ones")


def run(args: argparse.Namespace) -> int:
    tools: dict[str, ToolHistory] = defaultdict(ToolHistory)
    for job in selected_jobs(args):
        if observation := job.observation():
            tools[observation.key].add(observation)
    entries: list[str] = []
    unchanged = defaultdict(list)
    for tool in sorted(tools):
        if isinstance(outcome := tools[tool].better_size_gb(args.raise_only), str):
            unchanged[outcome].append(ascii(short_name(tool)))  # Escaped, so that a name cannot end the comment.
        else:
            entries += _entry(tool, outcome, tools[tool])
    print(_HEADER if tools else f"{_HEADER}\n# None of the selected jobs has ended with a known size or measurement.")
    for reason, names in unchanged.items():
        listed = ", ".join(names[:_NAMED_TOOLS]) + ", ..." * (len(names) > _NAMED_TOOLS)
        print(f"# No change for {counted(len(names), 'tool')} ({listed}): {reason}.")
    print("\n  ".join(["tools:", *entries]) if entries else "tools: {}")
    return 0


def tool_pattern(tool: str) -> str:
    """Return a regular expression, in printable ASCII, for all versions of the tool. TPV anchors only its start."""
    return "".join(map(_literal, tool)) + (r"(/|\Z)" if has_versions(tool) else r"\Z")


def _literal(character: str) -> str:
    if character in " -":
        return character
    return re.escape(character) if character.isascii() and character.isprintable() else rf"\U{ord(character):08x}"


def _entry(tool: str, mem_gb: float, history: ToolHistory) -> Iterator[str]:
    """Yield an entry's lines. Its comments hold only numbers and our words, so no user's text can break out."""
    key = "'" + tool_pattern(tool).replace("'", "''") + "'"
    yield from [f"{key}:"] if len(key) <= _LONGEST_PLAIN_KEY else [f"? {key}", ":"]
    spans = {name: " to ".join(format_gb(to_gb(size)) for size in span) for name, span in history.spans.items()}
    measured = (
        "; ".join(f"{name} from {spans[name]}" for name in ("needs", "peaks") if name in spans) or "none measured"
    )
    yield f"  # {counted(history.jobs, 'job')}, of which {history.memory_failures:,} ran out of memory; {measured}."
    if configured_gb := to_gb(history.configured_bytes):
        yield f"  # {'Up' if mem_gb > configured_gb else 'Down'} from {format_gb(configured_gb)}."
    else:
        yield "  # The configured size is unknown."
    if len(set(history.spans.get("configured", ()))) > 1:
        yield f"  # Its jobs were configured with {spans['configured']}. A formula may beat one fixed size."
    yield f"  mem: {format_number(mem_gb)}"
