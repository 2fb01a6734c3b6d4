"""Weigh the scheduler's word, the output and the exit code, in that order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tpv_oom.core.causes import Cause
from tpv_oom.core.sizes import BYTES_PER_GB
from tpv_oom.diagnosis.ending import ends_in_error, standing_sightings
from tpv_oom.diagnosis.memory_regex import MemoryPattern
from tpv_oom.diagnosis.sightings import Sighting
from tpv_oom.diagnosis.signs import SignKind, Signs, load_signs
from tpv_oom.diagnosis.text import clean_ends, excerpt

# A signal as Python reports it, as a shell does, and as a Python wrapper passes it on to `sys.exit`.
_SIGKILL_CODES = (-9, 128 + 9, 256 - 9)
_SIGXCPU_CODES = (-24, 128 + 24)


@dataclass(frozen=True)
class Failure:
    """What is known of an attempt that has failed."""

    exit_code: int | None = None
    """Negative for a signal."""
    scheduler_verdict: Cause | None = None
    """MEMORY or WALLTIME if the scheduler itself killed the job for that."""
    tool_says_memory: bool = False
    """One of the tool's own out-of-memory rules matched."""
    runner_message: str = ""
    tool_streams: tuple[bytes | str, ...] = ()
    job_streams: tuple[bytes | str, ...] = ()
    kernel_says_memory: bool = False
    """The job's own cgroup counted a kill for memory."""


@dataclass(frozen=True)
class Diagnosis:
    """Why an attempt failed."""

    cause: Cause
    evidence: str
    """The line or fact that decided: printable, and at most 200 characters."""
    needed_gb: float | None = None
    """A lower bound on the host memory needed, in GiB, if the failure states one. Only for `Cause.MEMORY`."""


def diagnose(failure: Failure, signs: Signs | None = None, memory_patterns: Sequence[MemoryPattern] = ()) -> Diagnosis:
    """Say why an attempt failed. Time and memory are bounded, whatever the size and content of its streams."""
    signs = signs or load_signs()
    streams = (failure.runner_message, *failure.tool_streams, *failure.job_streams)
    texts = [clean_ends(stream) for stream in streams]
    by_stream = [standing_sightings(text, signs) if text else [] for text in texts]
    # The first stream first and, in each, the last line first: the order in which evidence is preferred.
    sightings = [sighting for stream in by_stream for sighting in stream]
    firm = [sighting for sighting in sightings if not sighting.tentative]
    return (
        _killed_for_memory(failure, firm)
        or _beyond_more_memory(failure, firm)
        or _from_signs(firm, Cause.GPU_MEMORY, SignKind.GPU_MEMORY)
        or _killed_for_time(failure, firm)
        or _host_shortage(firm)
        or (Diagnosis(Cause.MEMORY, "the job's cgroup counted an oom_kill") if failure.kernel_says_memory else None)
        or _declared_memory(failure, sightings, texts, memory_patterns)
        or _from_signs(firm, Cause.OTHER, SignKind.STOPPED)
        or _signalled(failure, firm)
        or _last_warning(failure, by_stream)
        or _from_signs(firm, Cause.OTHER, SignKind.LOOKALIKE, SignKind.CRASH)
        or _no_sign(failure)
    )


def _from_signs(sightings: list[Sighting], cause: Cause, *kinds: SignKind) -> Diagnosis | None:
    return next((Diagnosis(cause, sighting.evidence) for sighting in sightings if sighting.kind in kinds), None)


def _killed_for_memory(failure: Failure, firm: list[Sighting]) -> Diagnosis | None:
    kill = _from_signs(firm, Cause.MEMORY, SignKind.MEMORY_KILL)
    if not kill and failure.scheduler_verdict is not Cause.MEMORY:
        return None
    shortage = _host_shortage(firm)
    evidence = kill.evidence if kill else "the scheduler killed the job at its memory limit"
    return Diagnosis(Cause.MEMORY, evidence, shortage.needed_gb if shortage else None)


def _beyond_more_memory(failure: Failure, firm: list[Sighting]) -> Diagnosis | None:
    """Blame a cancellation or an absurd request. Schedulers also cancel a job to enforce its time limit."""
    bar = next((sighting for sighting in firm if sighting.kind is SignKind.CANCELLED or sighting.absurd), None)
    if bar is None:
        return None
    return _killed_for_time(failure, firm) or Diagnosis(Cause.OTHER, bar.evidence)


def _killed_for_time(failure: Failure, firm: list[Sighting]) -> Diagnosis | None:
    kill = _from_signs(firm, Cause.WALLTIME, SignKind.WALLTIME)
    if not kill and failure.scheduler_verdict is Cause.WALLTIME:
        return Diagnosis(Cause.WALLTIME, "the scheduler killed the job at its time limit")
    return kill


def _host_shortage(firm: list[Sighting]) -> Diagnosis | None:
    shortages = [
        sighting
        for sighting in firm
        if sighting.kind in (SignKind.HOST_MEMORY, SignKind.MEMORY) and not sighting.absurd
    ]
    # The last size stated, not the largest: a program may have got over an earlier refusal by asking for less.
    for sighting in shortages:
        if sighting.size_bytes:
            return Diagnosis(Cause.MEMORY, sighting.evidence, sighting.size_bytes / BYTES_PER_GB)
    return Diagnosis(Cause.MEMORY, shortages[0].evidence) if shortages else None


def _declared_memory(
    failure: Failure, sightings: list[Sighting], texts: list[str], patterns: Sequence[MemoryPattern]
) -> Diagnosis | None:
    declared = _matching_line("\n".join(texts), patterns)
    if not declared and failure.tool_says_memory:
        declared = "the tool's own out-of-memory rule matched"
    if not declared:
        return None
    # A tool's "out of memory" pattern also matches the warning of a full GPU.
    gpu = _from_signs(
        [sighting for sighting in sightings if not sighting.absurd], Cause.GPU_MEMORY, SignKind.GPU_MEMORY
    )
    return gpu or Diagnosis(Cause.MEMORY, declared)


def _matching_line(text: str, patterns: Sequence[MemoryPattern]) -> str | None:
    for pattern in patterns:
        if spans := pattern.spans(text):
            start = spans[-1][0]
            line_start = text.rfind("\n", 0, start) + 1
            return excerpt(text[line_start:].partition("\n")[0], start - line_start) or "memory_regex matched"
    return None


def _signalled(failure: Failure, firm: list[Sighting]) -> Diagnosis | None:
    if failure.exit_code in _SIGXCPU_CODES:
        return Diagnosis(Cause.WALLTIME, f"exit code {failure.exit_code}: the CPU time limit was reached (SIGXCPU)")
    # Launchers kill what is left of a job once a part has died of something else.
    explained = any(sighting.at_the_end and sighting.kind in (SignKind.LOOKALIKE, SignKind.CRASH) for sighting in firm)
    if failure.exit_code in _SIGKILL_CODES and not explained:
        return Diagnosis(Cause.MEMORY, f"exit code {failure.exit_code}: killed by SIGKILL, as when memory runs out")
    return _from_signs(firm, Cause.MEMORY, SignKind.SIGKILL)


def _last_warning(failure: Failure, by_stream: list[list[Sighting]]) -> Diagnosis | None:
    """Blame a warning about memory just before a job died of nothing else. Its size was not needed, so is unused."""
    if failure.exit_code == 0:
        return None
    # A tool may warn on one stream and die on the other.
    failed = [stream for stream in by_stream[1 : 1 + len(failure.tool_streams)] if ends_in_error(stream)]
    warnings = [
        sighting
        for stream in by_stream
        for sighting in stream
        if sighting.tentative and not sighting.absurd and all(other is stream for other in failed)
    ]
    return _from_signs(warnings, Cause.GPU_MEMORY, SignKind.GPU_MEMORY) or _from_signs(
        warnings, Cause.MEMORY, SignKind.HOST_MEMORY, SignKind.MEMORY
    )


def _no_sign(failure: Failure) -> Diagnosis:
    code = "" if failure.exit_code is None else f"exit code {failure.exit_code}, and "
    return Diagnosis(Cause.OTHER, f"{code}no sign of a memory or time limit")
