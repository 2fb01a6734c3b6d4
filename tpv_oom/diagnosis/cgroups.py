"""Read a job's cgroup metrics, which may be a whole node's."""

from __future__ import annotations

from collections.abc import Mapping

from tpv_oom.core.sizes import BYTES_PER_GB, as_number

_PEAKS = ("memory.peak", "memory.max_usage_in_bytes")
_KILLS = ("memory.events.oom_kill", "memory.oom_control.oom_kill")
_NEAR_THE_REQUEST = 0.1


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
