"""An attempt's facts as the judge reads them: the signs in its streams, less what Galaxy's metadata step caused."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tpv_oom.core.causes import Cause
from tpv_oom.diagnosis.kills import AttemptFacts
from tpv_oom.diagnosis.matches import SHORTAGES, Match, unexplained_matches
from tpv_oom.diagnosis.memory_regex import MemoryPattern
from tpv_oom.diagnosis.signs import SignKind, Signs
from tpv_oom.diagnosis.text import clean_ends

TOOL_STREAMS = ("tool_stderr", "tool_stdout")
_JOB_STREAMS = ("job_stderr", "job_stdout")
_METADATA_STEP = re.compile(r"\bmetadata/set(?:_metadata)?\.py|\bgalaxy-set-metadata\b")


@dataclass(frozen=True)
class Evidence:
    """Each part is worked out when it is first needed, so a job that ended well has its output left unread."""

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
