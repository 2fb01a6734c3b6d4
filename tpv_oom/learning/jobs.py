"""A job as the learner sees it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tpv_oom.core.sizes import BYTES_PER_GB, int_if_whole


def to_bytes(size_gb: float | None) -> int | None:
    return round(size_gb * BYTES_PER_GB) if size_gb else None


def to_gb(size_bytes: int) -> float:
    """Return the inverse of `to_bytes`, without its noise."""
    return int_if_whole(round(size_bytes / BYTES_PER_GB, 8))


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
    cores: float | None = None


@dataclass(frozen=True, slots=True)
class Observation:
    """One job. Until it has ended, it has no peak, no need, no run time and no size that was enough."""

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
    need_bytes: int | None = None
    """The most memory that it held and could not have given back. The peak also counts the page cache."""
    thrashed: bool = False
    """It succeeded, but spent much of its time waiting for memory at its limit."""
    workflow: str | None = None
    """Set only for a job of a trace. Each workflow's tools are learned apart."""

    @property
    def key(self) -> str:
        """The name under which it is learned. In a trace, a tool's versions stay apart."""
        return f"{self.workflow}\0{self.tool}" if self.is_from_trace else tool_key(self.tool)

    @property
    def used_bytes(self) -> int | None:
        """Its need or, failing that, its peak."""
        return self.need_bytes or self.peak_bytes

    @property
    def is_from_trace(self) -> bool:
        return self.workflow is not None

    def as_submitted(self) -> Observation:
        """Return the job without its outcome."""
        return Observation(
            self.tool,
            self.input_bytes,
            user=self.user,
            configured_bytes=self.configured_bytes,
            submission=self.submission,
            workflow=self.workflow,
        )
