"""Weigh the scheduler's word, the kernel's count of kills, the output and the exit code, in that order."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tpv_oom.core.causes import Cause
from tpv_oom.core.sizes import BYTES_PER_GB
from tpv_oom.diagnosis.ending import ends_in_error, standing_sightings
from tpv_oom.diagnosis.memory_regex import MemoryPattern
from tpv_oom.diagnosis.sightings import SHORTAGES, Sighting
from tpv_oom.diagnosis.signs import SignKind, Signs, load_signs
from tpv_oom.diagnosis.text import clean_ends, excerpt

# A signal as Python reports it, as a shell does, and as a Python wrapper passes it on to `sys.exit`.
_SIGKILL_CODES = (-9, 128 + 9, 256 - 9)
_SIGXCPU_CODES = (-24, 128 + 24)

_TOOL_STREAMS = ("tool_stderr", "tool_stdout")
_JOB_STREAMS = ("job_stderr", "job_stdout")
_METADATA_STEP = re.compile(r"\bmetadata/set(?:_metadata)?\.py|\bgalaxy-set-metadata\b")


@dataclass(frozen=True)
class Failure:
    """What is known of an attempt that has failed, or may have."""

    exit_code: int | None = None
    """The tool's. Negative for a signal."""
    scheduler_verdict: Cause | None = None
    """MEMORY or WALLTIME if the scheduler says that the job met that limit."""
    tool_says_memory: bool = False
    """One of the tool's own out-of-memory rules matched."""
    runner_message: str = ""
    tool_streams: tuple[bytes | str, ...] = ()
    """Stderr, then stdout."""
    job_streams: tuple[bytes | str, ...] = ()
    """Stderr, then stdout."""
    oom_kills: int | None = None
    """Kills for memory in a cgroup that held the tool and no other job. None if unknown; 0 acquits a bare SIGKILL."""
    metadata_was_killed: bool = False
    """That cgroup counted a kill in Galaxy's metadata step, which `oom_kills` leaves out."""
    was_sigkilled: bool = False
    """A stage of a pipe, or the job script, died of SIGKILL."""
    thrashed: bool = False
    """The job spent much of its time waiting for memory at its limit."""


@dataclass(frozen=True)
class Diagnosis:
    """Why an attempt failed."""

    cause: Cause
    evidence: str
    """The line or fact that decided: printable, and at most 200 characters."""
    needed_gb: float | None = None
    """A lower bound on the host memory needed, in GiB, if the failure states one. Only for `Cause.MEMORY`."""
    stream: str | None = None
    """`tool_stderr`, `tool_stdout`, `job_stderr`, `job_stdout` or `runner_message`. None if the evidence is no line."""


def diagnose(failure: Failure, signs: Signs | None = None, memory_patterns: Sequence[MemoryPattern] = ()) -> Diagnosis:
    """Say why an attempt failed. Time and memory are bounded, whatever the size and content of its streams."""
    signs = signs or load_signs()
    streams = [
        ("runner_message", failure.runner_message),
        *zip(_TOOL_STREAMS, failure.tool_streams, strict=False),
        *zip(_JOB_STREAMS, failure.job_streams, strict=False),
    ]
    texts = {name: clean_ends(stream) for name, stream in streams if stream}
    # The first stream first and, in each, the last line first: the order in which evidence is preferred.
    sightings = [replace(each, stream=name) for name, text in texts.items() for each in standing_sightings(text, signs)]
    if failure.metadata_was_killed or _tool_failed_before_metadata(failure, texts, sightings):
        failure, sightings = _without_metadata_step(failure, sightings)
        texts = {name: text for name, text in texts.items() if name not in _JOB_STREAMS}
    firm = [sighting for sighting in sightings if not sighting.tentative]
    return (
        _killed_for_memory(failure, firm)
        or _short_by_the_kernel(failure, firm)
        or _beyond_more_memory(failure, firm)
        or _from_signs(firm, Cause.GPU_MEMORY, SignKind.GPU_MEMORY)
        or _killed_for_time(failure, firm)
        or _host_shortage(firm)
        or _declared_memory(failure, sightings, texts, memory_patterns)
        or _from_signs(firm, Cause.OTHER, SignKind.STOPPED)
        or _signalled(failure, firm)
        or _last_warning(failure, sightings)
        or _from_signs(firm, Cause.OTHER, SignKind.LOOKALIKE, SignKind.CRASH)
        or _no_sign(failure)
    )


def _tool_failed_before_metadata(failure: Failure, texts: Mapping[str, str], sightings: list[Sighting]) -> bool:
    """Return whether the tool ran and failed, so that programs' words in the job's streams came after its end."""
    if failure.exit_code is None:
        return False
    if failure.exit_code == 0:
        return any(
            each.stream in _TOOL_STREAMS and each.kind is SignKind.UNRELATED and each.at_the_end for each in sightings
        )
    # With neither, what failed may be a step before the tool.
    return any(name in _TOOL_STREAMS or _METADATA_STEP.search(text) for name, text in texts.items())


def _without_metadata_step(failure: Failure, sightings: list[Sighting]) -> tuple[Failure, list[Sighting]]:
    """Drop the shortages of Galaxy's metadata step, and its kill, which the scheduler reports as the job's."""
    dropped = [*SHORTAGES, SignKind.SIGKILL]
    if failure.metadata_was_killed:
        only_kill = not failure.oom_kills
    else:  # The shell may tell of it, and a count for the whole job then includes it.
        kills = (each.evidence for each in sightings if each.kind is SignKind.SIGKILL)
        only_kill = any(map(_METADATA_STEP.search, kills)) and (failure.oom_kills or 0) <= 1
    if only_kill:
        dropped.append(SignKind.MEMORY_KILL)
        verdict = None if failure.scheduler_verdict is Cause.MEMORY else failure.scheduler_verdict
        failure = replace(failure, oom_kills=0 if failure.oom_kills == 0 else None, scheduler_verdict=verdict)
    outside = (*_JOB_STREAMS, "runner_message") if only_kill else _JOB_STREAMS
    return failure, [each for each in sightings if each.stream not in outside or each.kind not in dropped]


def _from_signs(sightings: list[Sighting], cause: Cause, *kinds: SignKind) -> Diagnosis | None:
    found = (Diagnosis(cause, each.evidence, stream=each.stream) for each in sightings if each.kind in kinds)
    return next(found, None)


def _killed_for_memory(failure: Failure, firm: list[Sighting]) -> Diagnosis | None:
    kill = _from_signs(firm, Cause.MEMORY, SignKind.MEMORY_KILL)
    if not kill and failure.scheduler_verdict is not Cause.MEMORY:
        return None
    # An old Slurm says OUT_OF_MEMORY of a job whose page cache touched the limit, and which then succeeded.
    if not kill and failure.exit_code == 0 and failure.oom_kills == 0 and not failure.was_sigkilled:
        return None
    shortage = _host_shortage(firm)
    kill = kill or Diagnosis(Cause.MEMORY, "the scheduler killed the job at its memory limit")
    return replace(kill, needed_gb=shortage.needed_gb if shortage else None)


def _short_by_the_kernel(failure: Failure, firm: list[Sighting]) -> Diagnosis | None:
    """Blame a kill in the job's cgroup, unless the job was cancelled, or thrashing that lasted to the time limit."""
    timed_out = _killed_for_time(failure, firm)
    if failure.oom_kills and (timed_out or not _from_signs(firm, Cause.OTHER, SignKind.CANCELLED)):
        return _host_shortage(firm) or Diagnosis(Cause.MEMORY, "the job's cgroup counted an oom_kill")
    if failure.thrashed and timed_out:
        return Diagnosis(Cause.MEMORY, "the job reached its time limit while it thrashed at its memory limit")
    return None


def _beyond_more_memory(failure: Failure, firm: list[Sighting]) -> Diagnosis | None:
    """Blame a cancellation or an absurd request. Schedulers also cancel a job to enforce its time limit."""
    bar = next((sighting for sighting in firm if sighting.kind is SignKind.CANCELLED or sighting.absurd), None)
    if bar is None:
        return None
    return _killed_for_time(failure, firm) or Diagnosis(Cause.OTHER, bar.evidence, stream=bar.stream)


def _killed_for_time(failure: Failure, firm: list[Sighting]) -> Diagnosis | None:
    kill = _from_signs(firm, Cause.WALLTIME, SignKind.WALLTIME)
    if not kill and failure.scheduler_verdict is Cause.WALLTIME:
        return Diagnosis(Cause.WALLTIME, "the scheduler killed the job at its time limit")
    return kill


def _host_shortage(firm: list[Sighting]) -> Diagnosis | None:
    shortages = [each for each in firm if each.kind in (SignKind.HOST_MEMORY, SignKind.MEMORY) and not each.absurd]
    # The last size stated, not the largest: a program may have got over an earlier refusal by asking for less.
    for sighting in shortages:
        if sighting.size_bytes:
            return Diagnosis(Cause.MEMORY, sighting.evidence, sighting.size_bytes / BYTES_PER_GB, sighting.stream)
    return _from_signs(shortages, Cause.MEMORY, *SHORTAGES)


def _declared_memory(
    failure: Failure, sightings: list[Sighting], texts: Mapping[str, str], patterns: Sequence[MemoryPattern]
) -> Diagnosis | None:
    declared = _matching_line(texts, patterns)
    if not declared and failure.tool_says_memory:
        declared = Diagnosis(Cause.MEMORY, "the tool's own out-of-memory rule matched")
    if not declared:
        return None
    # A tool's "out of memory" pattern also matches the warning of a full GPU.
    plausible = [sighting for sighting in sightings if not sighting.absurd]
    return _from_signs(plausible, Cause.GPU_MEMORY, SignKind.GPU_MEMORY) or declared


def _matching_line(texts: Mapping[str, str], patterns: Sequence[MemoryPattern]) -> Diagnosis | None:
    for pattern in patterns:
        for name, text in texts.items():
            if spans := pattern.spans(text):
                start = spans[-1][0]
                line_start = text.rfind("\n", 0, start) + 1
                line = excerpt(text[line_start:].partition("\n")[0], start - line_start)
                return Diagnosis(Cause.MEMORY, line or "memory_regex matched", stream=name)
    return None


def _signalled(failure: Failure, firm: list[Sighting]) -> Diagnosis | None:
    if failure.exit_code in _SIGXCPU_CODES:
        return Diagnosis(Cause.WALLTIME, f"exit code {failure.exit_code}: the CPU time limit was reached (SIGXCPU)")
    kill = _sigkill(failure, firm)
    if kill and failure.oom_kills == 0:
        return Diagnosis(Cause.OTHER, "killed by SIGKILL, but the job's cgroup counted no kill for memory")
    return kill


def _sigkill(failure: Failure, firm: list[Sighting]) -> Diagnosis | None:
    # Launchers kill what is left of a job once a part has died of something else.
    explained = any(sighting.at_the_end and sighting.kind in (SignKind.LOOKALIKE, SignKind.CRASH) for sighting in firm)
    if failure.exit_code in _SIGKILL_CODES and not explained:
        return Diagnosis(Cause.MEMORY, f"exit code {failure.exit_code}: killed by SIGKILL, as when memory runs out")
    if failure.was_sigkilled and not explained:
        return Diagnosis(Cause.MEMORY, "a process of the job was killed by SIGKILL, as when memory runs out")
    return _from_signs(firm, Cause.MEMORY, SignKind.SIGKILL)


def _last_warning(failure: Failure, sightings: list[Sighting]) -> Diagnosis | None:
    """Blame a warning about memory just before a job died of nothing else. Its size was not needed, so is unused."""
    if failure.exit_code == 0:
        return None
    # A tool may warn on one stream and die on the other.
    failed = {name for name in _TOOL_STREAMS if ends_in_error([each for each in sightings if each.stream == name])}
    warnings = [each for each in sightings if each.tentative and not each.absurd and failed <= {each.stream}]
    return _from_signs(warnings, Cause.GPU_MEMORY, SignKind.GPU_MEMORY) or _from_signs(
        warnings, Cause.MEMORY, SignKind.HOST_MEMORY, SignKind.MEMORY
    )


def _no_sign(failure: Failure) -> Diagnosis:
    code = "" if failure.exit_code is None else f"exit code {failure.exit_code}, and "
    return Diagnosis(Cause.OTHER, f"{code}no sign of a memory or time limit")
