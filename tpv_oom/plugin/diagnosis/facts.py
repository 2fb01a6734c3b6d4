"""What is known of an attempt that has ended: the facts that the runners fill in, and the signs in its streams."""

from __future__ import annotations

import re
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tpv_oom.plugin.core.record import Cause
from tpv_oom.plugin.core.sizes import BYTES_PER_GB, as_number
from tpv_oom.plugin.diagnosis.matches import SHORTAGES, Match, unexplained_matches
from tpv_oom.plugin.diagnosis.signs import MemoryPattern, SignKind, Signs
from tpv_oom.plugin.diagnosis.text import clean_ends
from tpv_oom.plugin.measure.job_record import Measurement, Pipe

_PEAKS = ("memory.peak", "memory.max_usage_in_bytes")
_KILLS = ("memory.events.oom_kill", "memory.oom_control.oom_kill")
_NEAR_THE_REQUEST = 0.1
TOOL_STREAMS = ("tool_stderr", "tool_stdout")
_JOB_STREAMS = ("job_stderr", "job_stdout")
_METADATA_STEP = re.compile(r"\bmetadata/set(?:_metadata)?\.py|\bgalaxy-set-metadata\b")


@dataclass(frozen=True)
class Kill:
    """What a runner or its scheduler says of a job that did not run to its end."""

    cause: Cause | None
    """None if they do not say why."""
    message: str
    by_sigkill: bool = False
    at_limit: bool = False
    """The job's own memory limit was reached, and not the node's."""

    @classmethod
    def by_signal(cls, number: int) -> Kill:
        return cls(None, f"This job was killed by signal {number}.", by_sigkill=number == signal.SIGKILL)


@dataclass(frozen=True)
class AttemptFacts:
    """What is known of an attempt that has ended. The defaults mean that nothing is known."""

    exit_code: int | None = None
    """The tool's. Negative for a signal."""
    tool_streams: tuple[bytes | str, ...] = ()
    """Stderr, then stdout."""
    job_streams: tuple[bytes | str, ...] = ()
    """Stderr, then stdout."""
    kill: Kill | None = None
    measurement: Measurement = field(default_factory=Measurement)
    pipes: tuple[Pipe, ...] = ()
    metrics_show_kill: bool = False
    """Galaxy's job metrics show a kill in the job's own cgroup, which may have been in the metadata step."""
    has_started: bool = False
    """The job script began to run."""
    looks_successful: bool = False
    """Galaxy alone would end the job green."""
    tool_says_memory: bool = False
    """One of the tool's own out-of-memory rules matched."""
    may_lose_processes: bool = False
    """The tool is meant to outlive the death of its processes."""
    has_extended_metadata: bool = False
    """Galaxy's metadata step stores the results, so Galaxy cannot repeat that step by itself."""
    is_diagnosed: bool = True
    """False if the site has turned off the reading of signs and exit codes."""


def peak_bytes(metrics: Mapping[str, object]) -> int | None:
    """Return the peak in Galaxy's job metrics, unless no machine has that much: the job itself writes them."""
    peaks = (as_number(metrics.get(name)) or 0 for name in _PEAKS)
    return next((int(peak) for peak in peaks if 0 < peak < 2**60), None)


def killed_in_own_cgroup(metrics: Mapping[str, object], request_gb: float | None) -> bool:
    """Tell whether Galaxy's job metrics show that the kernel killed a process of this very job for memory.

    Galaxy does not record whose cgroup it measured. One that filled up at the job's own request is taken for the job's.
    A node's, or one that jobs share, fills up at another size, and its count may be of any job since it was made.
    """
    if not request_gb or not any(as_number(metrics.get(name)) for name in _KILLS):
        return False
    return abs((peak_bytes(metrics) or 0) / BYTES_PER_GB / request_gb - 1) <= _NEAR_THE_REQUEST


@dataclass(frozen=True)
class Evidence:
    """The facts with the signs in their streams. A stream is searched only when a rule first needs it."""

    facts: AttemptFacts
    signs: Signs
    patterns: Sequence[MemoryPattern]

    @cached_property
    def oom_kills(self) -> int | None:
        """The kills in the job's own cgroup that the tool's result suffers from. None if that is unknown."""
        seen = self.facts.measurement
        if seen.later_oom_kills and self.facts.has_extended_metadata:
            return (seen.oom_kills or 0) + seen.later_oom_kills
        if seen.oom_kills is None and self.facts.metrics_show_kill and not self.only_metadata_was_killed:
            return 1
        return seen.oom_kills

    @cached_property
    def only_metadata_was_killed(self) -> bool:
        """Whether the one kill was in the metadata step. The scheduler reports that as a kill of the job."""
        seen = self.facts.measurement
        if seen.later_oom_kills or seen.oom_kills is not None:
            return bool(seen.later_oom_kills) and not (seen.oom_kills or self.facts.has_extended_metadata)
        kills = (each.evidence for each in self._all_matches if each.kind is SignKind.SIGKILL)
        return self._tool_failed_before_metadata and any(map(_METADATA_STEP.search, kills))

    @cached_property
    def texts(self) -> dict[str, str]:
        """The cleaned streams that a site's patterns are tried on."""
        left_out = _JOB_STREAMS if self._ignores_metadata_step else ()
        return {name: text for name, text in self._all_texts.items() if name not in left_out}

    @cached_property
    def matches(self) -> list[Match]:
        """The signs in the order of preference: the first stream first, and in each the last line first."""
        if not self._ignores_metadata_step:
            return self._all_matches
        kinds, streams = [*SHORTAGES, SignKind.SIGKILL], list(_JOB_STREAMS)
        if self.only_metadata_was_killed:
            kinds, streams = [*kinds, SignKind.MEMORY_KILL], [*streams, "runner_message"]
        return [each for each in self._all_matches if each.stream not in streams or each.kind not in kinds]

    def firm(self, *kinds: SignKind) -> list[Match]:
        """Return the signs of these kinds that are neither warnings nor guesses."""
        return [each for each in self.matches if each.kind in kinds and not each.tentative]

    def scheduler_says(self, cause: Cause) -> bool:
        return self.facts.kill is not None and self.facts.kill.cause is cause

    def scheduler_lines(self, kind: SignKind) -> list[Match]:
        """Return the signs of a kind in the job's stderr, less the tool's own lines, which some runners copy there."""
        return [each for each in self._scheduler_matches if each.kind is kind]

    @cached_property
    def job_stderr(self) -> str:
        return clean_ends(self.facts.job_streams[0]) if self.facts.job_streams else ""

    @cached_property
    def _scheduler_matches(self) -> list[Match]:
        if not self.job_stderr:
            return []
        tools_lines = {line for stream in self.facts.tool_streams for line in clean_ends(stream).splitlines()}
        lines = (line for line in self.job_stderr.splitlines() if line not in tools_lines)
        return self._search("job_stderr", "\n".join(lines))

    @cached_property
    def _all_texts(self) -> dict[str, str]:
        # What a successful tool prints on stdout is its result, which may hold any words.
        tool_streams = self.facts.tool_streams[: 1 if self.facts.looks_successful else None]
        streams = [
            ("runner_message", self.facts.kill.message if self.facts.kill else ""),
            *zip(TOOL_STREAMS, tool_streams, strict=False),
            *zip(_JOB_STREAMS, self.facts.job_streams, strict=False),
        ]
        return {name: clean_ends(stream) for name, stream in streams if stream}

    @cached_property
    def _all_matches(self) -> list[Match]:
        return [each for name, text in self._all_texts.items() for each in self._search(name, text)]

    def _search(self, stream: str, text: str) -> list[Match]:
        found = unexplained_matches(text, self.signs) if self.facts.is_diagnosed else []
        return [replace(each, stream=stream) for each in found]

    @cached_property
    def _ignores_metadata_step(self) -> bool:
        is_repeated = self.facts.measurement.later_oom_kills and not self.facts.has_extended_metadata
        return bool(is_repeated) or self._tool_failed_before_metadata

    @cached_property
    def _tool_failed_before_metadata(self) -> bool:
        """Whether the tool ran and failed, so that programs' words in the job's streams came after its end."""
        if self.facts.exit_code == 0:
            errors = (each for each in self._all_matches if each.kind is SignKind.UNRELATED and each.at_the_end)
            return any(each.stream in TOOL_STREAMS for each in errors)
        # With neither, what failed may be a step before the tool.
        has_run = any(name in TOOL_STREAMS or _METADATA_STEP.search(text) for name, text in self._all_texts.items())
        return self.facts.exit_code is not None and has_run
