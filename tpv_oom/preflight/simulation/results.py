"""A simulated ladder, and the flags for what an admin should know of it. The fields are those of `simulate`'s JSON."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from tpv_oom.core.causes import Cause
from tpv_oom.core.record import Stop
from tpv_oom.core.sizes import exceeds

OK = "ok"
SMALLEST_STEP = 1.2
FLAGS = {
    "repeated-request": "A retry would ask its scheduler for no more memory, so the ladder ends there.",
    "small-step": f"A retry has less than {SMALLEST_STEP} times the memory that failed. min_step spares it.",
    "fixed-heap": "Java's heap stays the same while the memory grows. Write -Xmx{int(mem * 1024 * 0.9)}M.",
    "starts-at-ceiling": "The first attempt is at or above its ceiling, so it is never retried with more.",
}


@dataclass(frozen=True)
class SimulatedAttempt:
    attempt: int
    mem: float | None
    request: str | None
    cores: float | None
    gpus: float | None
    destination: str | None
    result: str
    """`ok`, or the cause of the failure."""
    time_factor: float
    delay_seconds: float
    params: Mapping[str, Any]
    env: Sequence[Mapping[str, Any]]


@dataclass
class Ladder:
    tool: str
    attempts: list[SimulatedAttempt] = field(default_factory=list)
    outcome: str = "failed"
    stop: str | None = None
    reason: str = ""
    errors: list[str] = field(default_factory=list)
    """Faults in the rules."""
    notes: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)


def flags_of(ladder: Ladder, ignores_mem: bool) -> list[str]:
    """Return the ladder's flags. `ignores_mem` says that it ended where more `mem` would not enlarge the request."""
    steps = [
        (after.mem / before.mem, _heaps(before) & _heaps(after))
        for before, after in pairwise(ladder.attempts)
        if before.result == Cause.MEMORY.value and before.mem and after.mem
    ]
    is_stuck = ignores_mem or ladder.stop == Stop.NO_MORE_MEMORY.value
    found = {
        "repeated-request": is_stuck or any(not exceeds(ratio, 1) for ratio, _ in steps),
        "small-step": any(exceeds(ratio, 1) and exceeds(SMALLEST_STEP, ratio) for ratio, _ in steps),
        "fixed-heap": any(kept_heaps and exceeds(ratio, SMALLEST_STEP) for ratio, kept_heaps in steps),
        "starts-at-ceiling": len(ladder.attempts) == 1 and ladder.stop == Stop.CEILING.value and not ignores_mem,
    }
    return [flag for flag in FLAGS if found[flag]]


def _heaps(attempt: SimulatedAttempt) -> set[str]:
    return {each for each in re.findall(r"-Xmx\S+", str((attempt.params, attempt.env))) if "$" not in each}
