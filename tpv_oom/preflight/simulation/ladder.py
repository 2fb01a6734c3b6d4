"""Map, fail, decide and map again, in the order in which the handler does."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from galaxy.jobs import JobDestination
from galaxy.jobs.mapper import JobMappingException, JobNotReadyException
from galaxy.jobs.runners.state_handlers._safe_eval import safe_eval
from galaxy.model import Job, JobStateHistory
from tpv.core.mapper import EntityToDestinationMapper

from tpv_oom.core import messages
from tpv_oom.core.causes import Cause
from tpv_oom.core.decision import decide
from tpv_oom.core.errors import InputError
from tpv_oom.core.record import Attempt, FailedAttempt, Record, Stop
from tpv_oom.core.settings import Settings, parse_settings
from tpv_oom.mapping.attempts import attempt_or_wait, begin_attempt
from tpv_oom.mapping.mapper import IgnoresMem
from tpv_oom.mapping.side_effects import has_side_effects
from tpv_oom.preflight.configs.dispatchers import Setup
from tpv_oom.preflight.simulation.flags import FLAGS, Rung, flags_of
from tpv_oom.preflight.simulation.routing import FaultyRules, Router, Site
from tpv_oom.preflight.simulation.scenario import Scenario

OK, FAILED = "ok", "failed"


@dataclass(frozen=True)
class Step:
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
    env: list[Mapping[str, Any]]


@dataclass
class Ladder:
    """The fields are those of the command's JSON."""

    tool: str
    attempts: list[Step] = field(default_factory=list)
    outcome: str = FAILED
    stop: str | None = None
    reason: str = ""
    errors: list[str] = field(default_factory=list)
    """Faults in the rules."""
    notes: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)


class Simulator:
    """Loads a site's rules once, for any number of ladders."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._site = Site(setup)
        self._notes: list[str] = []
        self._settings = _settings(setup, self._notes)

    def load_all(self) -> list[EntityToDestinationMapper]:
        return [self._site.mapper(dispatcher) for dispatcher in self.setup.dispatchers.values()]

    def climb(self, scenario: Scenario) -> Ladder:
        return _Climb(self._site, self._settings, scenario, self._notes).run()


class _Climb:
    def __init__(self, site: Site, settings: Settings, scenario: Scenario, notes: list[str]) -> None:
        self._site, self._settings, self._scenario = site, settings, scenario
        self._router = Router(site, scenario)
        self._router.notes += notes
        self._ladder = Ladder(scenario.tool_id, notes=self._router.notes)
        self._rungs: list[Rung] = []
        self._on_trial: tuple[JobDestination, Attempt] | None = None
        self._refusal: JobMappingException | None = None

    def run(self) -> Ladder:
        ladder = self._ladder
        try:
            self._climb()
        except JobNotReadyException:
            ladder.stop = "not_ready"
            ladder.reason = f"Attempt {len(ladder.attempts) + 1} would wait, as a TPV rule says that it is not ready."
        except JobMappingException as error:
            ladder.stop = Stop.UNMAPPABLE.value
            ladder.reason = f"Attempt {len(ladder.attempts) + 1} could not be scheduled: {error.failure_message}"
            ladder.errors.append(str(error.failure_message))
        ladder.errors = list(dict.fromkeys(ladder.errors))
        stop = next((each for each in Stop if each.value == ladder.stop), None)
        ladder.flags = flags_of(self._rungs, stop, ignores_mem=isinstance(self._refusal, IgnoresMem))
        ladder.notes += (FLAGS[flag] for flag in ladder.flags)
        return ladder

    def _climb(self) -> None:
        router, scenario, record = self._router, self._scenario, None
        for number in itertools.count(1):
            destination, sizes = self._on_trial or router.map(record)
            self._on_trial, mappers = None, self._site.mappers.values()
            record = begin_attempt(record, destination, router.app.job_config, router.tool, mappers)
            failure = scenario.failure_of(number, sizes.mem_gb)
            self._add_step(record, destination, sizes, failure[0].value if failure else OK)
            if failure is None:
                self._ladder.outcome, self._ladder.reason = OK, f"Attempt {number} succeeds."
                return
            cause, facts = failure
            needed_gb = scenario.reported_gb if cause is Cause.MEMORY else None
            failed = FailedAttempt(record.attempts[-1], cause, needed_gb=needed_gb, seconds=scenario.seconds)
            failed, params = replace(failed, exit_code=scenario.exit_code), dict(destination.params)
            for state in (Job.states.QUEUED, Job.states.RUNNING):
                router.job.state = state.value
                router.job.state_history.append(JobStateHistory(router.job))
            decision = decide(record, failed, facts, params, self._settings, safe_eval, self._try_mapping)
            self._ladder.errors += decision.problems
            record = decision.record
            if record.ending:
                self._end(record, destination)
                return

    def _try_mapping(self, record: Record) -> Attempt | None:
        def map_retry() -> JobDestination:
            try:
                self._on_trial = self._router.map(record)
                return self._on_trial[0]
            except JobMappingException as error:
                self._refusal = error
                if isinstance(error, FaultyRules):
                    self._ladder.errors.append(str(error.failure_message))
                raise

        return attempt_or_wait(map_retry, self._router.app.job_config)

    def _add_step(self, record: Record, destination: JobDestination, sizes: Attempt, result: str) -> None:
        step = Step(
            attempt=len(record.attempts),
            mem=sizes.mem_gb,
            request=sizes.request,
            cores=sizes.cores,
            gpus=sizes.gpus,
            destination=destination.id,
            result=result,
            time_factor=record.plan.time_factor if record.plan else 1,
            delay_seconds=record.plan.not_before if record.plan else 0,  # Each failure is at time 0.
            params=destination.params,
            env=list(destination.env or ()),
        )
        self._ladder.attempts.append(step)
        self._rungs.append(Rung(sizes, result == Cause.MEMORY.value, (step.params, step.env)))
        if sizes.mem_gb is None and self._scenario.need_gb is not None and result != OK:
            self._ladder.notes.append(f"Attempt {step.attempt} has no known memory, so it counts as too small.")

    def _end(self, record: Record, destination: JobDestination) -> None:
        assert record.ending
        ladder, stop = self._ladder, record.ending.stop
        ladder.stop = stop.value
        ladder.reason = messages.after_last_failure(record) or "Failed after 1 attempt."
        if stop is Stop.UNMAPPABLE and not self._refusal:  # The target took the job, and ignored scale_mem.
            ladder.errors.append(record.ending.detail)
        elif stop is Stop.NO_RULE and record.rules:
            ladder.reason += " No rule's condition holds for this failure."
        elif stop is Stop.NO_RULE and destination.resubmit and has_side_effects(self._router.tool):
            ladder.reason += " This tool has effects beyond its outputs, so only rules written for it apply."
        elif stop is Stop.NO_RULE:
            ladder.reason += " The job has no resubmit rules."


def _settings(setup: Setup, notes: list[str]) -> Settings:
    if setup.job_config is None:
        return Settings()
    if setup.job_config.handler_id is None:
        notes.append("The job config does not list the tpv-oom handler. This is the ladder once it does.")
    written = setup.job_config.handler_settings()
    try:
        settings = parse_settings(written.value)
    except InputError as error:
        raise InputError(f"{written[str(error).partition(':')[0]]}: {error}") from None
    if settings.observe_only:
        notes.append("The handler only observes. This is the ladder once observe_only is off.")
    if settings.learn:
        notes.append("This is the ladder of a tool with no history; learning can change the first size.")
    return settings
