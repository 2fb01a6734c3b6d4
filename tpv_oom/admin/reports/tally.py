"""Sort jobs into lost, rescued and the other kinds, and count each tool's failures, unused memory and savings."""

from collections import defaultdict
from dataclasses import dataclass, fields, replace

from tpv_oom.admin.reports.scoring import LEARNER, RAISED_ONLY, SITE, Replay, Score
from tpv_oom.plugin.core.decision import THE_MOST
from tpv_oom.plugin.core.record import Cause, Ending, Stop
from tpv_oom.plugin.core.sizes import BYTES_PER_GB
from tpv_oom.plugin.history.stored_job import OK, StoredJob, gb_hours
from tpv_oom.plugin.learning.learner import Learner
from tpv_oom.plugin.learning.observations import Evidence, Observation, to_bytes, to_gb, tool_key, weigh

KINDS = LOST, RESCUED, WOULD_RETRY, GREEN_AFTER_KILL = "lost", "rescued", "would-retry", "green-after-kill"
# A ladder that ended for any other reason had a further step.
_OUT_OF_STEPS = (Stop.NO_RULE, Stop.MAX_ATTEMPTS, Stop.NO_MORE_MEMORY, Stop.UNMAPPABLE)


@dataclass(slots=True)
class Sized:
    """The jobs whose first attempt was sized from history. docs/reporting.md defines each figure."""

    raised: int = 0
    lowered: int = 0
    failures_avoided: int = 0
    failures_caused: int = 0
    scored_jobs: int = 0
    saved_gb_hours: float = 0.0


class Savings:
    """Adds up what learning has saved, and what it would save. It takes jobs oldest first."""

    def __init__(self) -> None:
        self.sized = Sized()
        self.replay = Replay(Learner(rounds_up=True), (SITE, RAISED_ONLY, LEARNER))

    def add(self, job: StoredJob) -> None:
        observation = job.observation()
        if observation is None:
            return
        evidence = weigh(observation)
        is_known = (evidence.is_measured or observation.failed_bytes) and observation.runtime_s is not None
        self.replay.add(observation, evidence.need_bytes if is_known and observation.configured_bytes else None)
        if observation.learned_bytes:
            self._add_sized(job, observation, evidence)

    def _add_sized(self, job: StoredJob, seen: Observation, evidence: Evidence) -> None:
        given_bytes, configured_bytes = seen.learned_bytes or 0, seen.configured_bytes or 0
        was_raised, was_lowered = given_bytes > configured_bytes, given_bytes < configured_bytes
        self.sized.raised += was_raised
        self.sized.lowered += was_lowered
        # Without a measurement, nothing shows whether a raised job needed the raise.
        if not seen.enough_bytes or (was_raised and not evidence.is_measured and not seen.failed_bytes):
            return
        need_bytes = min(evidence.need_bytes, seen.enough_bytes)
        fits_configured = need_bytes <= configured_bytes
        self.sized.failures_avoided += was_raised and not seen.failed_bytes and not fits_configured
        ran_short = bool(seen.failed_bytes) or seen.has_thrashed
        self.sized.failures_caused += was_lowered and ran_short and fits_configured
        if seen.runtime_s is None:
            return
        otherwise = Score()
        otherwise.add(configured_bytes, need_bytes, seen.runtime_s)
        unused_gb_hours = (seen.enough_bytes - need_bytes) / BYTES_PER_GB * seen.runtime_s / 3600
        failed_gb_hours = sum(map(gb_hours, job.memory_failures))
        self.sized.scored_jobs += 1
        self.sized.saved_gb_hours += otherwise.wasted_gb_hours - unused_gb_hours - failed_gb_hours


def kinds_of(job: StoredJob, *, rules_would_retry: bool) -> dict[str, bool]:
    """Return whether the job is of each kind. The report's counts and its lists of jobs both go by this."""
    return {
        LOST: job.was_lost_to_memory,
        RESCUED: job.state == OK and bool(job.failures and job.last_attempt) and not job.lost_process,
        WOULD_RETRY: rules_would_retry or bool(job.record.ending and job.record.ending.would_retry),
        GREEN_AFTER_KILL: job.lost_process,
    }


def ending_of(job: StoredJob) -> Ending | None:
    """Return why the job was not retried. Earlier releases named the rule's end, even if that was at the ceiling."""
    ending, attempts = job.record.ending, job.record.attempts
    if not ending or ending.stop not in _OUT_OF_STEPS or job.record.causes[-1] is not Cause.MEMORY:
        return ending
    if not any(each.is_at_ceiling and each.mem_gb == attempts[-1].mem_gb for each in attempts):
        return ending
    return Ending(Stop.CEILING, f"{THE_MOST} {ending.detail}".strip())


@dataclass(slots=True)
class Counts:
    """One tool's figures, as docs/reporting.md defines them. They are the CSV's columns, so a new one goes last."""

    jobs: int = 0
    memory_failures: int = 0
    other_failures: int = 0
    rescued: int = 0
    lost_at_ceiling: int = 0
    lost_below_ceiling: int = 0
    would_retry: int = 0
    failed_gb_hours: float = 0.0
    failures_of_unknown_size: int = 0
    unrecorded_memory_failures: int = 0
    gpu_memory_failures: int = 0
    walltime_failures: int = 0
    jobs_lost: int = 0
    users_hit: int = 0
    memory_gb_hours: float = 0.0
    reruns_by_hand: int = 0
    green_after_kill: int = 0
    given_gb_hours: float | None = None
    needed_gb_hours: float | None = None
    unused_gb_hours: float | None = None
    unmeasured_gb_hours: float | None = None
    jobs_with_need: int = 0
    jobs_with_peak_only: int = 0
    jobs_without_request: int = 0
    lost_to_tool_limit: int = 0

    def add(self, job: StoredJob, kinds: dict[str, bool]) -> None:
        self.jobs += 1
        self.rescued += kinds[RESCUED]
        self.would_retry += kinds[WOULD_RETRY]
        self.green_after_kill += kinds[GREEN_AFTER_KILL]
        if kinds[LOST]:
            stop = ending.stop if (ending := ending_of(job)) else None
            self.jobs_lost += 1
            self.lost_at_ceiling += stop is Stop.CEILING
            self.lost_below_ceiling += stop is not Stop.CEILING
            self.lost_to_tool_limit += stop is Stop.TOOL_LIMIT
        attempts = (job.first_attempt, job.last_attempt or job.first_attempt)
        self.jobs_without_request += any(each.mem_gb and not each.requested_gb for each in attempts)
        self._add_failures(job)
        if job.state == OK:
            self._add_success(job)

    def _add_success(self, job: StoredJob) -> None:
        """Count what a job's successful attempt was given, and how much of that it needed."""
        given_gb = job.last_attempt.mem_gb if job.last_attempt else None
        if not given_gb or job.runtime_s is None or not job.counts_for_tool or job.damage:
            return
        hours, needed_gb = job.runtime_s / 3600, _needed_gb(job, given_gb)
        self.given_gb_hours = (self.given_gb_hours or 0) + given_gb * hours
        self.unmeasured_gb_hours = (self.unmeasured_gb_hours or 0) + (0.0 if needed_gb else given_gb * hours)
        if needed_gb:
            self.needed_gb_hours = (self.needed_gb_hours or 0) + needed_gb * hours
            self.unused_gb_hours = (self.unused_gb_hours or 0) + max(given_gb - needed_gb, 0) * hours
            self.jobs_with_need += bool(job.need_bytes)
            self.jobs_with_peak_only += not job.need_bytes

    def _add_failures(self, job: StoredJob) -> None:
        for failure in job.failures:
            self.failed_gb_hours += gb_hours(failure)
            self.failures_of_unknown_size += not failure.given.mem_gb
            if failure.cause is Cause.MEMORY:
                self.memory_failures += 1
                self.memory_gb_hours += gb_hours(failure)
            else:
                self.other_failures += 1
                self.gpu_memory_failures += failure.cause is Cause.GPU_MEMORY
                self.walltime_failures += failure.cause is Cause.WALLTIME
        if unrecorded := job.unrecorded:
            self.unrecorded_memory_failures += unrecorded.attempt.cause is Cause.MEMORY
            self.failures_of_unknown_size += bool(unrecorded.attempt.given.mem_gb) and not unrecorded.is_timed

    def shown(self, name: str) -> float | None:
        """Return a figure to show. GB-hours are None, and not 0, if no failure has a known size and run time."""
        value: float | None = getattr(self, name)
        is_unknown = name in ("failed_gb_hours", "memory_gb_hours") and not value and self.failures_of_unknown_size
        return None if is_unknown else value


class Tally:
    def __init__(self) -> None:
        self.savings = Savings()
        self.damaged_records = 0
        self._reruns = _RerunFinder()
        self._by_tool: dict[str, Counts] = defaultdict(Counts)
        self._users_hit: dict[str, set[int | None]] = defaultdict(set)

    def add(self, job: StoredJob, kinds: dict[str, bool]) -> None:
        counts = self._by_tool[tool := tool_key(job.tool_id)]
        counts.add(job, kinds)
        counts.reruns_by_hand += self._reruns.is_rerun(job)
        if kinds[LOST]:
            self._users_hit[tool].add(job.user_id)
            counts.users_hit = len(self._users_hit[tool])
        self.savings.add(job)
        self.damaged_records += job.damage is not None

    def tools(self) -> list[tuple[str, Counts]]:
        """Return each tool with its counts. Those that lose most come first."""
        return sorted(
            self._by_tool.items(),
            key=lambda item: (-item[1].failed_gb_hours, -item[1].memory_failures, -item[1].jobs, item[0]),
        )

    def tools_by_waste(self) -> list[tuple[str, Counts]]:
        """Return the tools whose memory given is known. Those that leave most of it unused come first."""
        known = [item for item in self.tools() if item[1].given_gb_hours is not None]
        return sorted(known, key=lambda item: (-(item[1].unused_gb_hours or 0), -(item[1].given_gb_hours or 0)))

    def total(self) -> Counts:
        total = Counts()
        for each in fields(Counts):
            if known := [value for tool in self._by_tool.values() if (value := getattr(tool, each.name)) is not None]:
                setattr(total, each.name, sum(known))
        return replace(total, users_hit=len(set().union(*self._users_hit.values())))


class _RerunFinder:
    """Finds the lost jobs that users ran again. Feed it jobs oldest first.

    Galaxy stores no link from a rerun to its original. So a rerun is a job of the same user and tool, on the same input
    datasets, that was created after the lost job's end.
    """

    def __init__(self) -> None:
        self._ends: dict[tuple[int, str, int], list[float]] = {}

    def is_rerun(self, job: StoredJob) -> bool:
        """Tell whether the job repeats a lost one. A lost job has at most one rerun, which may in turn be lost."""
        created_at = job.submission.submitted_at
        if not (job.user_id and job.input_ids and created_at and job.changed_at):
            return False
        # A job can have thousands of inputs, so only their hash is kept.
        ends = self._ends.pop(work := (job.user_id, tool_key(job.tool_id), hash(job.input_ids)), [])
        if is_rerun := bool(ends) and min(ends) <= created_at:
            ends.remove(min(ends))
        if job.was_lost_to_memory:
            ends.append(job.changed_at)
        if ends:
            self._ends[work] = ends
        return is_rerun


def _needed_gb(job: StoredJob, given_gb: float) -> float | None:
    if job.thrashed or job.lost_process or job.outgrew_size:
        return None
    if job.need_bytes:
        return to_gb(job.need_bytes)
    evidence = weigh(Observation(job.tool_id, peak_bytes=job.peak_bytes, enough_bytes=to_bytes(given_gb)))
    return to_gb(evidence.need_bytes) if evidence.is_measured else None
