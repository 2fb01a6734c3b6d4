"""A size that history suggests for an attempt."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Advice:
    mem_gb: float
    reason: str
