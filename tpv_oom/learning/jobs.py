"""A job as the learner sees it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


def tool_key(tool_id: str) -> str:
    """Return a tool's name across versions: host/repos/owner/repository/tool/version loses its version."""
    shed, marker, rest = tool_id.partition("/repos/")
    parts = rest.split("/")
    return shed + marker + "/".join(parts[:3]) if len(parts) > 3 else tool_id


class Input(NamedTuple):
    bytes: int | None
    format: str | None


@dataclass(frozen=True, slots=True)
class Submission:
    """What a user asked a tool to do, and when."""

    inputs: Mapping[str, Input] = field(default_factory=dict)
    parameters: Mapping[str, object] = field(default_factory=dict)
    input_count: int | None = None
    submitted_at: float | None = None
    """Unix time."""


@dataclass(frozen=True, slots=True)
class Observation:
    """One job. Until it has ended, it has no peak, no run time and no size that was enough."""

    tool: str
    input_bytes: int | None = None
    peak_bytes: int | None = None
    enough_bytes: int | None = None
    """The allocation with which it succeeded; None if that is unknown, or if it never succeeded."""
    failed_bytes: int | None = None
    """The largest allocation at which it ran out of memory."""
    runtime_s: float | None = None
    user: str | None = None
    """All jobs without a user count as one user's."""
    configured_bytes: int | None = None
    """What the site's rules gave it, before any learning or retry."""
    learned_bytes: int | None = None
    """What its first attempt had instead, if the learner chose that."""
    submission: Submission = field(default_factory=Submission)
    id: int | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Prediction:
    request_bytes: int
    reason: str
    """One short phrase for the attempt record."""
