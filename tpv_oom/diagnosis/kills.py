"""Tell a job that was killed, or lost a process, from one that ran to its end."""

from __future__ import annotations

import signal
from collections.abc import Mapping
from dataclasses import dataclass

from tpv_oom.core.causes import Cause
from tpv_oom.core.sizes import BYTES_PER_GB, as_number
from tpv_oom.diagnosis.ending import standing_sightings
from tpv_oom.diagnosis.signs import SignKind, Signs
from tpv_oom.diagnosis.text import clean_ends
from tpv_oom.diagnosis.verdict import Failure, diagnose
from tpv_oom.measure.reading import Measurement

# SIGKILL and SIGXCPU, as a shell reports them.
_KILL_CODES = (128 + 9, 128 + 24)
_PEAKS = ("memory.peak", "memory.max_usage_in_bytes")
_KILLS = ("memory.events.oom_kill", "memory.oom_control.oom_kill")
_NEAR_THE_REQUEST = 0.1


@dataclass(frozen=True)
class Kill:
    """What a runner knows of a job that was killed."""

    cause: Cause | None
    """None leaves the cause to the diagnosis."""
    message: str
    by_sigkill: bool = False
    at_limit: bool = False
    """The job's own memory limit was reached, and not the node's."""

    @classmethod
    def by_signal(cls, number: int) -> Kill:
        return cls(None, f"This job was killed by signal {number}.", by_sigkill=number == signal.SIGKILL)


def evidence_of_kill(
    failure: Failure, measurement: Measurement, kill: Kill | None, survives_kills: bool, signs: Signs
) -> str | None:
    """Return a sentence that tells the user what was killed, or None if nothing shows a kill.

    A tool that `survives_kills` may lose processes, as long as the job script runs to its end.
    """
    exit_code, words = failure.exit_code, _schedulers_words(failure, signs)
    if kill and (exit_code is None or kill.cause is not Cause.MEMORY):
        return kill.message
    if measurement.script_was_killed or measurement.hung:
        return "This job hung after it lost a process." if measurement.hung else "The job script was killed."
    if SignKind.WALLTIME in words or (exit_code is None and words):
        return "The scheduler killed this job."
    if survives_kills and exit_code is not None:
        return None
    if measurement.oom_kills:
        return "The kernel killed one of this job's processes."
    # Galaxy sets the metadata again by itself if that step was killed.
    if (kill or SignKind.MEMORY_KILL in words) and not measurement.later_oom_kills:
        return kill.message if kill else "The scheduler says that one of this job's processes was killed."
    if measurement.stage_was_killed or exit_code in _KILL_CODES or (exit_code or 0) < 0:
        return "One of this job's processes was killed."
    if measurement.stage_failed and diagnose(failure, signs).cause is Cause.MEMORY:
        return "A program in one of this job's pipes ran out of memory."
    return None


def peak_bytes(metrics: Mapping[str, object]) -> int | None:
    """Return the peak, unless it is one that no machine has: the job itself writes its metrics."""
    peaks = (as_number(metrics.get(name)) or 0 for name in _PEAKS)
    return next((int(peak) for peak in peaks if 0 < peak < 2**60), None)


def killed_in_own_cgroup(metrics: Mapping[str, object], request_gb: float | None) -> bool:
    """Tell whether the kernel killed a process of this very job for memory.

    Galaxy does not record whose cgroup it measured. One that filled up at the job's own request is taken for the job's.
    A node's, or one that jobs share, fills up at another size, and its count may be of any job since it was made.
    """
    if not request_gb or not any(as_number(metrics.get(name)) for name in _KILLS):
        return False
    return abs((peak_bytes(metrics) or 0) / BYTES_PER_GB / request_gb - 1) <= _NEAR_THE_REQUEST


def _schedulers_words(failure: Failure, signs: Signs) -> set[SignKind]:
    """Return the kinds of kill in the job's stderr. Some runners copy the tool's own lines there."""
    if not (job_stderr := clean_ends(failure.job_streams[0]) if failure.job_streams else ""):
        return set()
    tools_lines = {line for stream in failure.tool_streams for line in clean_ends(stream).splitlines()}
    text = "\n".join(line for line in job_stderr.splitlines() if line not in tools_lines)
    kinds = {each.kind for each in standing_sightings(text, signs)}
    return kinds & {SignKind.MEMORY_KILL, SignKind.WALLTIME, SignKind.CANCELLED}
