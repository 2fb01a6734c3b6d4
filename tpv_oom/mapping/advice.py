"""How history can choose a first attempt's memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True)
class Advice:
    mem_gb: float
    reason: str


class Advisor(Protocol):
    """Both methods run while Galaxy maps a job, so neither may wait or raise."""

    def has_history(self, tool_id: str) -> bool:
        """Whether to ask for advice at all."""

    def advise(self, job: Any, tool_id: str, configured_gb: float) -> Advice | None:
        """None: the configured memory stands."""
