"""The one learner behind `replay`, `suggest` and live sizing."""

from __future__ import annotations

from dataclasses import dataclass


def tool_key(tool_id: str) -> str:
    """A tool's name across versions: a Tool Shed id (host/repos/owner/repository/tool/version) loses its version."""
    shed, marker, rest = tool_id.partition("/repos/")
    parts = rest.split("/")
    return shed + marker + "/".join(parts[:3]) if len(parts) > 3 else tool_id


@dataclass(frozen=True, slots=True)
class Observation:
    """One finished job."""

    tool: str
    input_bytes: int | None = None
    peak_bytes: int | None = None
    enough_bytes: int | None = None
    """The allocation with which it succeeded; None if that is unknown, or if it never succeeded."""
    failed_bytes: int | None = None
    """The largest allocation at which it ran out of memory."""
    runtime_s: float | None = None
    user: str | None = None


@dataclass(frozen=True, slots=True)
class Prediction:
    request_bytes: int
    jobs: int
    """How many earlier jobs the size rests on."""
    reason: str
    """One short phrase for the attempt record."""


@dataclass(frozen=True, slots=True)
class Summary:
    """One fixed size for a tool, whatever the input and the user, and the evidence for it."""

    request_bytes: int | None
    """None if the history supports no size."""
    jobs: int
    memory_failures: int
    """Jobs that ran out of memory at least once."""
    min_peak_bytes: int | None
    max_peak_bytes: int | None
    reason: str


class Learner:
    """One thread may call `observe` while any number call the other methods; none of them blocks."""

    def __init__(self) -> None:
        self._history: dict[str, tuple[Observation, ...]] = {}

    def observe(self, observation: Observation) -> None:
        """Take in a job. Jobs come oldest first."""
        key = tool_key(observation.tool)
        self._history[key] = (*self._history.get(key, ())[-99:], observation)

    def knows(self, tool: str) -> bool:
        return tool_key(tool) in self._history

    def predict(
        self, tool: str, input_bytes: int | None, configured_bytes: int, user: str | None = None
    ) -> Prediction | None:
        """The first request for a job, which may be below the configured one. None: the configured one stands."""
        jobs = self._history.get(tool_key(tool), ())
        own = [job.enough_bytes for job in jobs if job.user == user and job.failed_bytes and job.enough_bytes]
        if own and own[-1] > configured_bytes:
            return Prediction(own[-1], len(own), "a similar job of this user needed it")
        summary = self.summarise(tool)
        if summary is None or summary.request_bytes is None:
            return None
        return Prediction(summary.request_bytes, summary.jobs, summary.reason)

    def tools(self) -> list[str]:
        return sorted(self._history.copy())

    def summarise(self, tool: str) -> Summary | None:
        """None for a tool never seen."""
        jobs = self._history.get(tool_key(tool), ())
        if not jobs:
            return None
        peaks = [job.peak_bytes for job in jobs if job.peak_bytes]
        needs = [need for job in jobs if (need := job.peak_bytes or (job.failed_bytes and job.enough_bytes))]
        return Summary(
            request_bytes=max(needs) if len(needs) >= 5 else None,
            jobs=len(jobs),
            memory_failures=sum(bool(job.failed_bytes) for job in jobs),
            min_peak_bytes=min(peaks, default=None),
            max_peak_bytes=max(peaks, default=None),
            reason="the most that recent jobs needed",
        )
