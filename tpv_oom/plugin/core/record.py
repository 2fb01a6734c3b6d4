"""The attempt record: a job's whole ladder, stored as JSON among its destination parameters.

docs/architecture.md describes the format. A new field needs a default; any other change needs a new VERSION.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import Enum
from typing import Annotated, Any

from pydantic import Field, FiniteFloat, TypeAdapter

from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.core.sizes import Ceiling

PARAMETER = "tpv_oom_record"
VERSION = 2
"""Version 2 only adds fields and reasons to stop, so a record of version 1 is read in the same way."""

AT_THE_CEILING = ", at the ceiling"
"""Ends the `sized_by` of an attempt that had the most that its job may have."""

# The record quotes users' output. Should it ever reach a shell or a submit file, nothing in it expands.
_INERT = {ord(character): f"\\u{ord(character):04x}" for character in "$`'"}

# A whole number stays an int, as 10 and 10.0 are not the same in a command line.
_Whole = Annotated[int, Field(ge=0, lt=2**62)]
_Number = _Whole | FiniteFloat
RawRule = Mapping[str, object]


class Cause(str, Enum):
    """Why an attempt failed."""

    MEMORY = "memory"
    GPU_MEMORY = "gpu_memory"
    WALLTIME = "walltime"
    OTHER = "other"

    @property
    def resource(self) -> str | None:
        """Return what the attempt lacked, in a user's words."""
        return {Cause.MEMORY: "memory", Cause.GPU_MEMORY: "GPU memory", Cause.WALLTIME: "time"}.get(self)

    @property
    def outcome(self) -> str:
        """Return what a user is told that the attempt did."""
        return f"ran out of {self.resource}" if self.resource else "failed"


class Stop(str, Enum):
    """Why a job was not retried."""

    NO_RULE = "no_rule"
    CEILING = "ceiling"
    NO_MORE_MEMORY = "no_more_memory"
    TOOL_LIMIT = "tool_limit"
    """The tool has a memory limit of its own, which a larger request does not raise."""
    INPUT_CHANGED = "input_changed"
    """The tool uses up its input as it runs, and that input is not provably as it was."""
    UNMAPPABLE = "unmappable"
    MAX_ATTEMPTS = "max_attempts"
    MAX_WAIT = "max_wait"
    BREAKER = "breaker"
    """Only in the records of 0.1.0."""
    SWITCHED_OFF = "switched_off"
    OBSERVE_ONLY = "observe_only"
    DISK_ERROR = "disk_error"
    FAULT = "fault"


LOST = (Stop.NO_RULE, Stop.CEILING, Stop.NO_MORE_MEMORY, Stop.TOOL_LIMIT, Stop.UNMAPPABLE, Stop.MAX_ATTEMPTS)
"""The endings of a job that had all that its rules could give. The others cut a job short."""


@dataclass(frozen=True)
class Request:
    """The memory that a destination's parameters ask for."""

    mem_gb: _Number
    text: str
    """The words that ask for it, such as `--mem=4096`."""
    reserved_gb: _Number | None = None
    """A pod's `requests_memory`, where `mem_gb` is its `limits_memory`."""
    lacks_unit: bool = False
    """It is a bare number for LSF, whose unit each cluster sets. `mem_gb` is then a guess."""


@dataclass(frozen=True)
class Attempt:
    """What an attempt was given. Sizes are None where the destination did not tell them."""

    destination: str | None = None
    mem_gb: _Number | None = None
    """What the scheduler was asked for; TPV's `mem` where no request can be read."""
    cores: _Number | None = None
    gpus: _Number | None = None
    sized_by: str | None = None
    """Why `mem_gb` is not simply what the TPV config says."""
    configured_mem_gb: _Number | None = None
    """What the TPV config says, if history chose the size instead."""
    same_place: str | None = None
    """The environment to which a rule with no target sends the job. None for the tool's own."""
    fingerprint: str | None = None
    """A digest of the whole destination, which shows whether a retry would change anything."""
    request: str | None = None
    """The words that asked for `mem_gb`, such as `--mem=4096`."""
    tpv_mem_gb: _Number | None = None
    """TPV's `mem`, as the int or float that the site's templates saw."""
    reserved_gb: _Number | None = None
    """A pod's `requests_memory`, where `mem_gb` is its `limits_memory`."""
    docker_request: Request | None = None
    """What it has if Docker runs it. Only where Docker is permitted and has a lower limit."""
    plain_request: Request | None = None
    """What it has otherwise, in that case."""
    ran_in_docker: bool | None = None
    """Which of the two applied, once that is known."""
    is_in_a_chain: bool = False
    """Its destination is a static environment with resubmit rules."""
    raised: str | None = None
    """What was raised besides the request, such as `Java's heap to 6 GB`."""
    heap_mb: _Whole | None = None
    """The Java heap that we gave it, after an earlier attempt's was full."""
    site_heap: str | None = None
    """The option by which its destination's own settings size Java's heap, such as `-Xmx8G`."""
    placement: str | None = None
    """A digest of what TPV hands a scheduler. It tells partitions apart where no request can be read."""

    @property
    def requested_gb(self) -> float | None:
        """The size to tell people. None if it is only TPV's `mem`, which no request is known to pass on."""
        return None if self.tpv_mem_gb and not self.request else self.mem_gb

    @property
    def base_gb(self) -> float | None:
        """The size in the terms of TPV's `mem`, which is what `scale_mem` multiplies and history learns."""
        return self.tpv_mem_gb or self.mem_gb

    @property
    def is_only_told(self) -> bool:
        """Its size is read from `GALAXY_MEMORY_MB`, which no scheduler enforces."""
        return (self.request or "").startswith("GALAXY_MEMORY_MB")

    @property
    def is_at_ceiling(self) -> bool:
        return (self.sized_by or "").endswith(AT_THE_CEILING)


@dataclass(frozen=True)
class FailedAttempt:
    given: Attempt
    cause: Cause
    evidence: str = ""
    needed_gb: _Number | None = None
    exit_code: int | None = None
    seconds: _Number = 0
    peak_bytes: _Whole | None = None
    stderr_tail: str = ""
    ended_at: _Number = 0
    """Unix time."""
    object_store_id: str | None = None
    """The store that holds its working directory."""
    job_working_directory: str | None = None
    """The folder under which its destination keeps working directories, if it has its own."""
    need_bytes: _Whole | None = None
    """The most memory that it held and could not have given back."""
    stream: str | None = None
    """Where `evidence` was read, such as `tool_stderr`. None if it is not a line of text."""
    is_incomplete: bool = False
    """It lost a process or never reached its end, so its output lacks something."""
    thrashed: bool = False
    """It spent much of its time waiting for memory at its limit."""
    killed_at_limit: bool = False
    """The kernel killed it at its own limit, as opposed to an eviction or a full heap."""
    heap_was_full: bool = False
    """It died of a full Java heap, and nothing was killed."""


@dataclass(frozen=True)
class Plan:
    """How to map the retry. It is fixed at the failure, so that mapping it twice gives the same result."""

    target: str | None = None
    not_before: _Number = 0
    """Unix time."""
    mem_gb: _Number | None = None
    must_grow: bool = False
    """True: `mem_gb` is a step of `scale_mem`. False: it is a floor, kept from earlier steps."""
    max_mem: Ceiling | None = None
    time_factor: _Number = 1
    message: str | None = None
    failed_params: Mapping[str, Any] = field(default_factory=dict)
    """Rules that read `job.destination_params` must find these each time that they map the retry."""
    cleaned: bool = False
    """The failed attempt's files are gone."""
    scale_mem: _Number = 2
    """The step by which to go on, if `mem_gb` would not make the request larger."""
    min_step: _Number = 1
    expected_gb: _Number | None = None
    """What a trial mapping gave, with every ceiling applied. It is only shown."""
    is_for_memory: bool = False
    """The rule holds only because memory ran out, so the retry must have more."""
    follows_advice: bool = False
    """`mem_gb` is past the sizes that were too small for similar jobs."""


@dataclass(frozen=True)
class Ending:
    stop: Stop
    detail: str = ""
    would_retry: bool = False
    """Only observe-only mode kept the job from a retry."""
    help_text: str = ""
    """The site's last sentence to the user, as it was set when the job ended."""
    rerun_gets_more: bool = False
    """The job ended below its ceiling, and a new run of it would start with more memory."""


@dataclass(frozen=True)
class Record:
    failures: tuple[FailedAttempt, ...] = ()
    current: Attempt | None = None
    """The attempt that is queued, running or succeeded. None while a retry waits, and after the last failure."""
    rules: tuple[RawRule, ...] = ()
    """The `resubmit` rules of the latest attempt's destination. Galaxy does not store them."""
    plan: Plan | None = None
    ending: Ending | None = None

    @property
    def attempts(self) -> list[Attempt]:
        return [failure.given for failure in self.failures] + ([self.current] if self.current else [])

    @property
    def causes(self) -> list[Cause]:
        return [failure.cause for failure in self.failures]

    @property
    def base_sizes_gb(self) -> list[float]:
        """The known sizes of the failed attempts, whatever their cause, in the terms of TPV's `mem`."""
        return [size_gb for failure in self.failures if (size_gb := failure.given.base_gb)]

    @property
    def is_waiting(self) -> bool:
        return self.plan is not None and self.current is None and self.ending is None


_READER = TypeAdapter(Record)


def with_record(params: Mapping[str, Any] | None, record: Record) -> dict[str, Any]:
    text = json.dumps({"version": VERSION, **asdict(record)}, separators=(",", ":"), default=str)
    return {**(params or {}), PARAMETER: text.translate(_INERT)}


def without_record(params: Mapping[str, Any] | None) -> dict[str, Any]:
    return {name: value for name, value in (params or {}).items() if name != PARAMETER}


def read_record(params: Mapping[str, Any] | None) -> Record | None:
    """Return the record among a job's destination parameters. Raises InputError if it is damaged or too new."""
    if not params or PARAMETER not in params:
        return None
    try:
        stored = json.loads(params[PARAMETER])
        if stored["version"] not in (1, VERSION):
            raise InputError(f"its {PARAMETER} has version {stored['version']!r}, not {VERSION}. Upgrade tpv-oom.")
        if isinstance(ending := stored.get("ending"), dict):  # Earlier releases told this by a detail alone.
            ending.setdefault("would_retry", ending.get("stop") == Stop.OBSERVE_ONLY and bool(ending.get("detail")))
        record = _READER.validate_python(stored)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise InputError(f"its {PARAMETER} is damaged and is ignored.") from error
    if not record.failures and (record.plan or record.ending or not record.current):
        raise InputError(f"its {PARAMETER} is damaged and is ignored.")
    return record
