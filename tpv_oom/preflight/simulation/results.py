"""A simulated ladder, and the flags for what an admin should know of it. The fields are those of `simulate`'s JSON."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tpv_oom.preflight.findings import Finding

OK = "ok"
SMALLEST_STEP = 1.2
FLAGS = {
    "repeated-request": "A retry would ask its scheduler for no more memory, so the ladder ends there.",
    "small-step": f"A retry has less than {SMALLEST_STEP} times the memory that failed. min_step spares it.",
    "fixed-heap": "A runtime's heap stays the same while the memory grows.",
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
    findings: list[Finding] = field(default_factory=list)
    """What `check` says of this ladder."""
    matched: list[dict[str, Any]] = field(default_factory=list)
    """The `id`, `file` and `line` of each TPV entry that applies to the first attempt, but for its destination's."""
    limit: dict[str, Any] | None = None
    """The `key`, `mem`, `file` and `line` of what stopped the memory from growing."""
