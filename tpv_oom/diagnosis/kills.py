"""What is known of an attempt that has ended. The runners and the job's record fill it in, and `judge` weighs it."""

from __future__ import annotations

import signal
from collections.abc import Mapping
from dataclasses import dataclass, field

from tpv_oom.core.causes import Cause
from tpv_oom.core.sizes import BYTES_PER_GB, as_number
from tpv_oom.measure.pipes import Pipe
from tpv_oom.measure.reading import Measurement

_PEAKS = ("memory.peak", "memory.max_usage_in_bytes")
_KILLS = ("memory.events.oom_kill", "memory.oom_control.oom_kill")
_NEAR_THE_REQUEST = 0.1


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
    """The defaults mean that nothing is known."""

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
