"""A job as the learner sees it, and what it proves about the memory that it needed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tpv_oom.plugin.core.sizes import BYTES_PER_GB, int_if_whole

NODE_PEAK_FACTOR = 3
"""A job that succeeded with less than its peak divided by this was measured together with its whole node."""
KERNEL_SLACK = 1.001
"""The kernel's counters can pass a limit by a few pages."""
THRASHING_SHARE = 0.5
"""A job that lost more of its time than this had too little memory."""
_AT_THE_LIMIT = 0.98
# A raised job that succeeds without a peak shows little. Counting it a little lets a raise lapse in the end.
_UNPROVEN_WEIGHT = 0.25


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
    user: object = None
    """All jobs without a user count as one user's, as a new session costs nothing."""
    configured_bytes: int | None = None
    """What the site's rules gave it, before any learning or retry."""
    learned_bytes: int | None = None
    """What its first attempt had instead, if the learner chose that."""
    submission: Submission = field(default_factory=Submission)
    id: int | None = field(default=None, compare=False)
    need_bytes: int | None = None
    """The most memory that it held and could not have given back. The peak also counts the page cache."""
    lost_share: float = 0
    """The share of its run time that it lost to a shortage of memory."""
    tool_seconds: float | None = None
    """Its exact run time without Galaxy's metadata step, if it recorded that."""
    needs_configured: bool = False
    """A lower size would be wrong, and a higher one may not help, as when the tool's own limit stopped it."""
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
    def has_thrashed(self) -> bool:
        return self.lost_share > THRASHING_SHARE

    @property
    def is_from_trace(self) -> bool:
        return self.workflow is not None


class Evidence(NamedTuple):
    """What one job shows about the memory that it needed. A size of 0 means that there is none."""

    need_bytes: int
    limit_bytes: int = 0
    """Set if the job may have needed less, so that no margin is added above this."""
    raise_bytes: int = 0
    """How far it justifies going above the configured memory. Only a job that ran out of memory does."""
    floor_bytes: int = 0
    """Its measurement was too low, so similar jobs are not lowered below this."""
    weight: float = 1
    is_measured: bool = False
    """`need_bytes` is its recorded need or its peak."""
    is_exact: bool = False
    """`need_bytes` is its recorded need."""
    is_upper_bound: bool = False
    """It never ran short and has no recorded need, so it may have needed far less."""
    lost_share: float = 0
    """The share of its time that a shortage cost it. 1 if its measurement does not explain the shortage."""
    is_doubtful: bool = False
    """It may be a whole node's peak, so it raises nothing on its own."""


def weigh(job: Observation) -> Evidence:
    """Return what the job needed, from those of its sizes that can be believed."""
    used, enough, failed, configured = (
        max(size or 0, 0) for size in (job.used_bytes, job.enough_bytes, job.failed_bytes, job.configured_bytes)
    )
    is_exact = bool(job.need_bytes)
    measured = Evidence(used, is_measured=True, is_exact=is_exact, is_upper_bound=not (is_exact or failed))
    if job.needs_configured:
        return Evidence(configured, configured, lost_share=1)
    if job.is_from_trace:
        if used > configured * KERNEL_SLACK:
            # A trace shows no retries. A job that passed its request counts as retried with double.
            is_doubtful = not is_exact and used > NODE_PEAK_FACTOR * configured
            return measured._replace(raise_bytes=2 * used, is_doubtful=is_doubtful)
        enough = configured
    if failed and not enough:
        return Evidence(need := max(failed, configured), need, failed)

    most, rescued_by = max(enough, configured), enough if failed else 0
    if not is_exact and enough and used > NODE_PEAK_FACTOR * most:
        used = 0
    if job.has_thrashed and enough:
        return Evidence(most, most, rescued_by, lost_share=job.lost_share)
    if is_exact and failed / 2 < used <= failed:
        return Evidence(need := min(2 * failed, enough), need, rescued_by, floor_bytes=need)
    if failed and used <= failed:
        return Evidence(enough, enough, rescued_by, lost_share=used > 0)
    if not used:
        need = min(enough, configured or enough)
        return Evidence(need, need, weight=_UNPROVEN_WEIGHT if enough > need else 1, is_upper_bound=True)
    if enough and used > most * KERNEL_SLACK:
        used = most  # The limit is loose or absent. The job succeeded, so this was no shortage.
    limit = int(enough * KERNEL_SLACK) if used >= enough * _AT_THE_LIMIT else 0
    return measured._replace(need_bytes=used, limit_bytes=limit, raise_bytes=rescued_by, lost_share=job.lost_share)
