"""One job as the database tells it, and what it teaches the learner."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from tpv_oom.plugin.core.record import Attempt, Cause, FailedAttempt, Record, Stop
from tpv_oom.plugin.learning.observations import Input, Observation, Submission, to_bytes

if TYPE_CHECKING:
    from galaxy.model import Job

OK = "ok"
ERROR_STATES = ("error", "failed")
LONGEST_VALUE = 20_000
_MOST_PARAMETERS = 500
_DEEPEST = 12
# Only a name from the tool's definition. Galaxy's own start with __, and other keys may be what a user typed.
_TOOLS_OWN_NAME = re.compile(r"(?!__|chromInfo\Z)[A-Za-z_][\w-]{0,99}", re.ASCII)
_INPUT_NAME = re.compile(r"(?:(?!\|__)[\w|-])*", re.ASCII)


@dataclass(frozen=True, slots=True)
class UnrecordedFailure:
    attempt: FailedAttempt
    is_timed: bool
    """False if the run time is unknown, in which case the attempt has 0 seconds."""
    is_retriable: bool


@dataclass(frozen=True, slots=True)
class StoredJob:
    id: int
    tool_id: str
    state: str
    user_id: int | None
    record: Record
    """Empty for a job that has none, or a damaged one."""
    damage: str | None
    """Why the record could not be read."""
    last_attempt: Attempt | None
    """The attempt after the recorded failures, if there is one. The metrics of an `ok` job are this attempt's."""
    input_bytes: int | None
    input_ids: frozenset[int]
    """Of the datasets, so that a copy in another history is the same input."""
    peak_bytes: int | None
    need_bytes: int | None
    thrashed: bool
    lost_process: bool
    """It ended green after a kill for memory, as tpv-oom was only observing."""
    runtime_s: float | None
    counts_for_tool: bool
    """False if it did not run here (cached or imported), or ran a user's own tool, whose id may be any other's."""
    submission: Submission
    changed_at: float | None
    """Unix time. For a finished job, that is its end."""
    ran_in_docker: bool
    """The tool then ran under Docker's daemon, outside the cgroup of Galaxy's job metrics."""
    stalled_seconds: float | None = None
    """The time that it lost to a shortage of memory. None if unknown."""
    tool_seconds: float | None = None
    outgrew_size: bool = False
    """It recorded a need above its own size. That is no measurement, so `need_bytes` is None."""
    unrecorded: UnrecordedFailure | None = None
    """The last attempt's failure, if `post_mortem` has diagnosed it."""

    @property
    def failures(self) -> tuple[FailedAttempt, ...]:
        return (*self.record.failures, self.unrecorded.attempt) if self.unrecorded else self.record.failures

    @property
    def was_lost_to_memory(self) -> bool:
        if self.state not in ERROR_STATES or not self.failures:
            return False
        return self.failures[-1].cause is Cause.MEMORY and bool(self.unrecorded or not self.record.current)

    @property
    def first_attempt(self) -> Attempt:
        return self.record.failures[0].given if self.record.failures else self.last_attempt or Attempt()

    @property
    def memory_failures(self) -> list[FailedAttempt]:
        return [failure for failure in self.record.failures if failure.cause is Cause.MEMORY]

    @property
    def mem_per_request(self) -> float:
        """Above 1 where the scheduler is asked for only a part of TPV's `mem`, which is what the learner sets."""
        last = self.last_attempt
        return max(1, last.base_gb / last.mem_gb) if last and last.base_gb and last.mem_gb else 1

    @property
    def _hit_own_limit(self) -> bool:
        """Whether it first failed at a limit of the tool's own, which a retry raises but a first attempt keeps."""
        if not (self.memory_failures and self.record.current):
            return False
        first = self.memory_failures[0]
        size_bytes = to_bytes(first.given.mem_gb) or 0
        if first.heap_was_full:
            is_fixed = first.given.site_heap == self.record.current.site_heap
            return bool(self.record.current.heap_mb) and is_fixed and (first.need_bytes or 0) < size_bytes / 2
        # Under a limit on address space, a tool can fail with a small need, and a larger request helps.
        was_refused = first.stream and not first.killed_at_limit and "vmem" not in (first.given.request or "")
        return bool(was_refused) and 0 < (self.need_bytes or 0) <= size_bytes

    def observation(self) -> Observation | None:
        """Return None unless the job has ended and says something about memory."""
        ended_at_own_limit = self.record.ending and self.record.ending.stop is Stop.TOOL_LIMIT
        if self.damage or not self.counts_for_tool or ended_at_own_limit:
            return None
        first, last = self.first_attempt, self.last_attempt or Attempt()
        too_small = [failure.given for failure in self.memory_failures] + [last] * self.lost_process
        job = Observation(
            self.tool_id,
            input_bytes=self.input_bytes,
            failed_bytes=to_bytes(max((each.base_gb or 0 for each in too_small), default=0)),
            user=self.user_id,
            configured_bytes=to_bytes(first.configured_mem_gb or first.base_gb),
            learned_bytes=to_bytes(first.base_gb) if first.configured_mem_gb else None,
            submission=self.submission,
            id=self.id,
            needs_configured=self._hit_own_limit or (self.outgrew_size and not too_small),
        )
        if self.state in ERROR_STATES or self.lost_process:
            return job if job.failed_bytes else None
        if self.state != OK or not (self.need_bytes or self.peak_bytes or last.base_gb):
            return None
        # Version 0.2.0 recorded only whether a job thrashed.
        stalled_seconds, seconds = self.stalled_seconds, self.runtime_s
        lost_share = self.thrashed if stalled_seconds is None or seconds is None else stalled_seconds / (seconds + 1)
        return replace(
            job,
            peak_bytes=self.peak_bytes and round(self.peak_bytes * self.mem_per_request),
            need_bytes=self.need_bytes and round(self.need_bytes * self.mem_per_request),
            lost_share=lost_share,
            enough_bytes=to_bytes(last.base_gb),
            runtime_s=self.runtime_s,
            tool_seconds=self.tool_seconds,
        )


def gb_hours(failure: FailedAttempt) -> float:
    """Return what a failed attempt took, or 0 if its size is unknown."""
    return (failure.given.mem_gb or 0) * failure.seconds / 3600


class InputDataset(NamedTuple):
    name: str | None
    dataset_id: int
    bytes: Decimal | int | None
    extension: str | None


def live_inputs(job: Job) -> list[InputDataset]:
    """Return the inputs of Galaxy's job object. This reads the stored sizes, and never asks the object store."""
    return [
        InputDataset(each.name, stored.id, stored.file_size, each.dataset.extension)
        for each in job.input_datasets
        if each.dataset is not None and (stored := each.dataset.dataset) is not None
    ]


def total_bytes(inputs: Iterable[InputDataset]) -> int | None:
    """Return the size of the distinct datasets, as for TPV's `input_size`. It is unknown if any of their sizes is."""
    sizes = {each.dataset_id: each.bytes for each in inputs}.values()
    return None if None in sizes else sum(int(size or 0) for size in sizes)


def submission_of(
    inputs: Sequence[InputDataset], parameters: Iterable[Sequence[Any]], submitted_at: float | None = None
) -> Submission:
    """Return what the learner sees of a stored or live job. `parameters` are pairs of a name and Galaxy's JSON."""
    named: dict[str, Input] = {}
    for raw_name, _, size, extension in sorted(inputs, key=lambda each: (each.name or "", each.extension or "")):
        # What follows |__part__ is the name of a collection's element, which a user chose.
        name = _INPUT_NAME.findall(raw_name or "")[0] or "input"
        earlier = named.get(name, Input(0, None)).bytes
        named[name] = Input(None if size is None or earlier is None else earlier + int(size), extension)
    values = {name: _decoded(text) for name, text in parameters if name and _TOOLS_OWN_NAME.fullmatch(name)}
    return Submission(named, dict(islice(_flattened("", values, 0), _MOST_PARAMETERS)), len(inputs), submitted_at)


def _decoded(text: str | None) -> object:
    text = text and text[:LONGEST_VALUE]
    try:
        return json.loads(text or "null")
    except (ValueError, RecursionError):
        return text


def _flattened(name: str, value: object, depth: int) -> Iterator[tuple[str, object]]:
    """Yield the values within sections, conditionals and repeats, named as in Galaxy's API, but no dataset's id."""
    if depth > _DEEPEST or value is None:
        return
    if isinstance(value, dict):
        if not (depth and {"src", "id"} <= value.keys()):
            for key in sorted(filter(_TOOLS_OWN_NAME.fullmatch, value)):
                yield from _flattened(f"{name}|{key}" if name else key, value[key], depth + 1)
    elif isinstance(value, list) and any(isinstance(each, (dict, list)) for each in value):
        for index, each in enumerate(value):
            yield from _flattened(f"{name}_{index}", each, depth + 1)
    else:
        yield name, ",".join(map(str, value)) if isinstance(value, list) else value
