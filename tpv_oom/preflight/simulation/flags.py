"""What an admin should know of a ladder, although it is no fault in the rules."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from tpv_oom.core.record import Attempt, Stop
from tpv_oom.core.sizes import exceeds

SMALLEST_STEP = 1.2

FLAGS = {
    "repeated-request": "A retry would ask its scheduler for no more memory, so the ladder ends there.",
    "small-step": f"A retry has less than {SMALLEST_STEP} times the memory that failed. min_step spares it.",
    "fixed-heap": "Java's heap stays the same while the memory grows. Write -Xmx{int(mem * 1024 * 0.9)}M.",
    "starts-at-ceiling": "The first attempt is at or above its ceiling, so it is never retried with more.",
}

_HEAP = re.compile(r"-Xmx\S+")


@dataclass(frozen=True)
class Rung:
    given: Attempt
    ran_out: bool
    settings: Any
    """Its `env` and `params`."""


def flags_of(rungs: Sequence[Rung], stop: Stop | None, ignores_mem: bool) -> list[str]:
    """`ignores_mem`: the ladder ended where more `mem` would not have made the request larger."""
    steps = [(before, after) for before, after in pairwise(rungs) if before.ran_out and before.given.mem_gb]
    ratios = [after.given.mem_gb / (before.given.mem_gb or 1) for before, after in steps if after.given.mem_gb]
    found = {
        "repeated-request": ignores_mem or stop is Stop.NO_MORE_MEMORY or any(not exceeds(r, 1) for r in ratios),
        "small-step": any(exceeds(ratio, 1) and exceeds(SMALLEST_STEP, ratio) for ratio in ratios),
        "fixed-heap": any(_keeps_its_heap(before, after) for before, after in steps),
        "starts-at-ceiling": len(rungs) == 1 and stop is Stop.CEILING and not ignores_mem,
    }
    return [flag for flag in FLAGS if found[flag]]


def _keeps_its_heap(before: Rung, after: Rung) -> bool:
    has_grown = exceeds(after.given.mem_gb or 0, (before.given.mem_gb or 0) * SMALLEST_STEP)
    heaps = [{each for each in _HEAP.findall(str(rung.settings)) if "$" not in each} for rung in (before, after)]
    return has_grown and not heaps[0].isdisjoint(heaps[1])
