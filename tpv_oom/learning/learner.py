"""The one learner behind `replay`, `suggest` and live sizing. docs/learning-method.md explains the method."""

from __future__ import annotations

import random
from collections import OrderedDict
from dataclasses import dataclass

from tpv_oom.learning import peaks, shortages
from tpv_oom.learning.evidence import Observation, known_input, weigh
from tpv_oom.learning.fixed_size import fixed_size
from tpv_oom.learning.history import History
from tpv_oom.learning.peaks import Tuning

__all__ = ["Learner", "Observation", "Prediction", "Summary", "tool_key"]

MAX_TOOLS = 4000


def tool_key(tool_id: str) -> str:
    """A tool's name across versions: a Tool Shed id (host/repos/owner/repository/tool/version) loses its version."""
    shed, marker, rest = tool_id.partition("/repos/")
    parts = rest.split("/")
    return shed + marker + "/".join(parts[:3]) if len(parts) > 3 else tool_id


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
    """One thread may call `observe` while any number call the other methods; none of them blocks.

    Every method takes a tool's id with or without its version.
    """

    def __init__(self, tuning: Tuning | None = None) -> None:
        self._tuning = tuning or Tuning()
        self._histories: OrderedDict[str, History] = OrderedDict()
        self._chance = random.Random(0)  # The same history gives the same summary.

    def observe(self, observation: Observation) -> None:
        """Take in a job. Jobs come oldest first. Beyond MAX_TOOLS, the tool that has not run for longest is dropped."""
        key = tool_key(observation.tool)
        history = self._histories.get(key) or History()
        history.add(observation, weigh(observation), self._chance)
        self._histories[key] = history
        self._histories.move_to_end(key)
        if len(self._histories) > MAX_TOOLS:
            self._histories.popitem(last=False)

    def knows(self, tool: str) -> bool:
        """If not, `predict` gives None for every job of the tool, so its input need not be measured."""
        history = self._histories.get(tool_key(tool))
        return history is not None and (
            history.recent_peaks >= self._tuning.min_jobs
            or bool(history.rescues)
            or len(history.shortages) >= shortages.MIN_SHORTAGES
        )

    def predict(
        self, tool: str, input_bytes: int | None, configured_bytes: int, user: str | None = None
    ) -> Prediction | None:
        """The first request for a job, which may be below the configured one. None: the configured one stands."""
        history = self._histories.get(tool_key(tool))
        if history is None:
            return None
        size = known_input(input_bytes)
        best = self._from_peaks(history, size, configured_bytes, user)
        best = best or _from_shortages(history, size, configured_bytes, user)
        floor_bytes, failures = history.rescues.floor(user, size, configured_bytes)
        if floor_bytes > (best.request_bytes if best else configured_bytes):
            best = Prediction(floor_bytes, failures, "a similar job of this user ran out of memory with less")
        return best if best and best.request_bytes != configured_bytes else None

    def has_run_short(self, tool: str) -> bool:
        """If not, no job of the tool is raised."""
        history = self._histories.get(tool_key(tool))
        return history is not None and bool(history.rescues or history.shortages)

    def predict_raise(
        self, tool: str, input_bytes: int | None, configured_bytes: int, user: str | None
    ) -> Prediction | None:
        """`predict`, if that is above the configured memory. Few jobs can be, and ruling one out costs far less."""
        history = self._histories.get(tool_key(tool))
        if history is None:
            return None
        short = history.shortages
        most_bytes = max(
            history.rescues.floor(user, known_input(input_bytes), configured_bytes)[0],
            shortages.own_raise_bytes(short, user, jobs=1),
            shortages.shared_raise_bytes(short),
        )
        prediction = self.predict(tool, input_bytes, configured_bytes, user) if most_bytes > configured_bytes else None
        return prediction if prediction and prediction.request_bytes > configured_bytes else None

    def tools(self) -> list[str]:
        """Every tool that is remembered, without its version."""
        return sorted(self._histories)

    def summarise(self, tool: str) -> Summary | None:
        """None for a tool that is not remembered."""
        history = self._histories.get(tool_key(tool))
        if history is None:
            return None
        size, reason = fixed_size(history)
        return Summary(
            size or None, history.jobs, history.memory_failures, history.min_peak_bytes, history.max_peak_bytes, reason
        )

    def _from_peaks(
        self, history: History, input_bytes: int, configured_bytes: int, user: str | None
    ) -> Prediction | None:
        request, jobs = peaks.estimate(history, input_bytes, configured_bytes, user, self._tuning)
        if request > configured_bytes:
            # Peaks include the page cache, so only running short is proof that the configured memory is too little.
            short = history.shortages
            allowed = shortages.own_raise_bytes(short, user, jobs=1)
            if allowed < request:
                allowed = max(allowed, shortages.shared_raise_bytes(short), configured_bytes)
            request = min(request, allowed)
        return Prediction(request, jobs, f"the peaks of {jobs} similar jobs") if jobs else None


def _from_shortages(history: History, input_bytes: int, configured_bytes: int, user: str | None) -> Prediction | None:
    if len(history.shortages) < shortages.MIN_SHORTAGES:
        return None
    short = shortages.similar(history.shortages, input_bytes)
    allowed = max(shortages.shared_raise_bytes(short), shortages.own_raise_bytes(short, user, shortages.MIN_SHORTAGES))
    if allowed <= configured_bytes:
        return None
    size, jobs = shortages.common_need(shortages.similar(history.recent, input_bytes), allowed)
    return (
        Prediction(size, jobs, f"{jobs} similar jobs ran out of memory with less") if size > configured_bytes else None
    )
