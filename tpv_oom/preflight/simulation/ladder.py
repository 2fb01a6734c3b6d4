"""Map, fail, decide and map again, in the order in which the handler does."""

from __future__ import annotations

import itertools

from galaxy.jobs import JobDestination
from galaxy.jobs.mapper import JobMappingException, JobNotReadyException
from galaxy.jobs.runners.state_handlers._safe_eval import safe_eval
from galaxy.model import Job, JobStateHistory

from tpv_oom.core import messages
from tpv_oom.core.causes import Cause
from tpv_oom.core.decision import decide
from tpv_oom.core.record import Attempt, Ending, FailedAttempt, Plan, Record, Stop
from tpv_oom.mapping.attempts import attempt_or_wait, begin_attempt
from tpv_oom.mapping.retry_size import IgnoresMem
from tpv_oom.mapping.side_effects import has_side_effects
from tpv_oom.preflight.simulation.results import FLAGS, OK, Ladder, SimulatedAttempt, flags_of
from tpv_oom.preflight.simulation.routing import FaultyRules, OfflineSite, Router
from tpv_oom.preflight.simulation.scenario import Scenario


class Simulator(OfflineSite):
    """Climbs any number of ladders on one site."""

    def climb(self, scenario: Scenario) -> Ladder:
        return _Climb(self, scenario).run()


class _Climb:
    def __init__(self, site: OfflineSite, scenario: Scenario) -> None:
        self._site, self._scenario = site, scenario
        self._ladder = Ladder(scenario.tool_id, notes=list(site.notes))
        self._router = Router(site, scenario, self._ladder.notes)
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
        ladder.flags = flags_of(ladder, ignores_mem=isinstance(self._refusal, IgnoresMem))
        ladder.notes = [*dict.fromkeys(ladder.notes), *(FLAGS[flag] for flag in ladder.flags)]
        return ladder

    def _climb(self) -> None:
        site, router, scenario, record = self._site, self._router, self._scenario, None
        for number in itertools.count(1):
            destination, sizes = self._on_trial or router.map(record)
            self._on_trial = None
            record = begin_attempt(record, destination, site.app.job_config, router.tool, site.mappers.values())
            failure = scenario.failure_of(number, sizes.mem_gb)
            self._add_attempt(record.plan or Plan(), destination, sizes, failure[0].value if failure else OK)
            if failure is None:
                self._ladder.outcome, self._ladder.reason = OK, f"Attempt {number} succeeds."
                return
            cause, facts = failure
            needed_gb = scenario.reported_gb if cause is Cause.MEMORY else None
            failed = FailedAttempt(
                record.attempts[-1], cause, needed_gb=needed_gb, seconds=scenario.seconds, exit_code=scenario.exit_code
            )
            for state in (Job.states.QUEUED, Job.states.RUNNING):
                router.job.state = state.value
                router.job.state_history.append(JobStateHistory(router.job))
            decision = decide(record, failed, facts, dict(destination.params), site.settings, safe_eval, self._try)
            self._ladder.errors += decision.problems
            record = decision.record
            if record.ending:
                self._end(record, record.ending, destination)
                return

    def _try(self, record: Record) -> Attempt | None:
        def map_retry() -> JobDestination:
            try:
                self._on_trial = self._router.map(record)
                return self._on_trial[0]
            except JobMappingException as error:
                self._refusal = error
                raise

        return attempt_or_wait(map_retry, self._site.app.job_config)

    def _add_attempt(self, plan: Plan, destination: JobDestination, sizes: Attempt, result: str) -> None:
        number = len(self._ladder.attempts) + 1
        given = (sizes.mem_gb, sizes.request, sizes.cores, sizes.gpus, destination.id)
        settings = (destination.params, list(destination.env or ()))
        # Each failure is at time 0, so `not_before` is the delay.
        attempt = SimulatedAttempt(number, *given, result, plan.time_factor, plan.not_before, *settings)
        self._ladder.attempts.append(attempt)
        if sizes.mem_gb is None and self._scenario.need_gb is not None and result != OK:
            self._ladder.notes.append(f"Attempt {number} has no known memory, so it counts as too small.")

    def _end(self, record: Record, ending: Ending, destination: JobDestination) -> None:
        ladder = self._ladder
        ladder.stop, ladder.reason = ending.stop.value, messages.after_last_failure(record) or "Failed after 1 attempt."
        if isinstance(self._refusal, FaultyRules):
            ladder.errors.append(str(self._refusal.failure_message))
        elif ending.stop is Stop.UNMAPPABLE and not self._refusal:  # The target took the job, and ignored scale_mem.
            ladder.errors.append(ending.detail)
        elif ending.stop is Stop.NO_RULE and record.rules:
            ladder.reason += " No rule's condition holds for this failure."
        elif ending.stop is Stop.NO_RULE and destination.resubmit and has_side_effects(self._router.tool):
            ladder.reason += " This tool has effects beyond its outputs, so only rules written for it apply."
        elif ending.stop is Stop.NO_RULE:
            ladder.reason += " The job has no resubmit rules."
