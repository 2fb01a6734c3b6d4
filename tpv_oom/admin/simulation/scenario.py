"""The job to simulate, and the ladder that results. Nothing here needs Galaxy."""

import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tpv_oom.plugin.checks.findings import Finding
from tpv_oom.plugin.core.record import Attempt, Cause, FailedAttempt
from tpv_oom.plugin.core.resubmit_rules import Facts
from tpv_oom.plugin.core.sizes import exceeds

OK = "ok"
SMALLEST_STEP = 1.2
FLAGS = {
    "repeated-request": "A retry would ask its scheduler for no more memory, so the ladder ends there.",
    "small-step": f"A retry has less than {SMALLEST_STEP} times the memory that failed. min_step spares it.",
    "starts-at-ceiling": "The first attempt is at or above its ceiling, so it is never retried with more.",
}
NEEDS = {
    "--input-size": "It reads the job's input: give --input-size.",
    "--param": "It reads the tool's parameters: give them with --param.",
    "--user": "It reads the user, and this job is anonymous: give --user, or test `user` first.",
    "galaxy.yml": "It reads Galaxy's settings: give galaxy.yml in place of the job config, and see that it has them.",
}
UNKNOWN = "unknown"
"""A failure of the cause `other` that the runner reports, and not the tool."""
FAILURES = (*(cause.value for cause in Cause), UNKNOWN)


@dataclass(frozen=True)
class Scenario:
    tool_id: str
    need_gb: float | None = None
    failures: tuple[str, ...] = ()
    """How the first attempts fail, whatever they are given."""
    reported_gb: float | None = None
    """What each memory failure's message says that it asked for."""
    seconds: float = 0
    exit_code: int | None = None
    tool_type: str = "default"
    tool_params: Mapping[str, Any] = field(default_factory=dict)
    user_email: str | None = None
    roles: tuple[str, ...] = ()
    history_tags: tuple[str, ...] = ()
    input_gb: float | None = None
    environment: str | None = None
    """Where the job starts. None: where the job config sends the tool."""
    assumed_if: str | None = None
    """The code of a TPV rule's `if` that is taken to hold."""
    only_destination: str | None = None
    """The TPV destination that the job goes to, whatever its tags."""

    def failure_of(self, attempt: int, mem_gb: float | None) -> tuple[Cause, Facts] | None:
        """Return how the attempt fails, or None if it succeeds."""
        if attempt <= len(self.failures):
            failure = self.failures[attempt - 1]
        elif self._lacks_memory(mem_gb):
            failure = Cause.MEMORY.value
        else:
            return None
        facts = Facts(
            attempt,
            tool_detected_failure=failure in (Cause.OTHER, Cause.GPU_MEMORY),
            unknown_error=failure == UNKNOWN,
            seconds_running=self.seconds,
            seconds_since_queued=self.seconds,
        )
        return Cause.OTHER if failure == UNKNOWN else Cause(failure), facts

    def failed(self, given: Attempt, cause: Cause) -> FailedAttempt:
        failed = FailedAttempt(given, cause, seconds=self.seconds, exit_code=self.exit_code)
        was_killed = self.exit_code in (None, 128 + signal.SIGKILL)
        return (
            replace(failed, needed_gb=self.reported_gb, killed_at_limit=was_killed) if cause is Cause.MEMORY else failed
        )

    def _lacks_memory(self, mem_gb: float | None) -> bool:
        if self.need_gb is None:
            return not self.failures  # Nothing is said of the job, so show the whole ladder.
        return mem_gb is None or exceeds(self.need_gb, mem_gb)


@dataclass(frozen=True)
class SimulatedAttempt:
    attempt: int
    mem: float | None
    request: str | None
    cores: float | None
    gpus: float | None
    destination: str | None
    result: str
    """`ok`, or the cause of the failure."""
    time_factor: float
    delay_seconds: float
    params: Mapping[str, Any]
    env: Sequence[Mapping[str, Any]]


@dataclass
class Ladder:
    """A simulated job's attempts and its ending. The fields are those of `simulate`'s JSON."""

    tool: str
    attempts: list[SimulatedAttempt] = field(default_factory=list)
    outcome: str = "failed"
    stop: str | None = None
    reason: str = ""
    errors: list[str] = field(default_factory=list)
    """Faults in the rules."""
    needs: str | None = None
    """What to give the command so that the rules can map this job, such as `--param`."""
    notes: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    """What `check` says of this ladder."""
    matched: list[dict[str, Any]] = field(default_factory=list)
    """The `id`, `file` and `line` of each TPV entry that applies to the first attempt, but for its destination's."""
    limit: dict[str, Any] | None = None
    """The `key`, `mem`, `file` and `line` of what stopped the memory from growing."""


@dataclass
class SiteCheck:
    """The result of checking a site. The fields are those of `check`'s JSON."""

    findings: list[Finding]
    simulated: int = 0
    not_simulated: list[dict[str, str]] = field(default_factory=list)
    """The `name` of each ladder that could not be climbed to its end, and the `reason`."""
