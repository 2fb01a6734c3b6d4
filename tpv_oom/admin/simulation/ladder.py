"""Map, fail, decide and map again, in the order in which the handler does."""

import itertools
from collections.abc import Iterator
from typing import Any

from galaxy.jobs import JobDestination
from galaxy.jobs.mapper import JobMappingException, JobNotReadyException
from galaxy.jobs.runners.state_handlers._safe_eval import safe_eval
from galaxy.model import Job, JobStateHistory

from tpv_oom.admin.simulation import ladder_findings
from tpv_oom.admin.simulation.job_limits import Limit, Limits
from tpv_oom.admin.simulation.ladder_findings import THIS_TOOL, Step
from tpv_oom.admin.simulation.offline_site import FaultyRules, OfflineSite, Router
from tpv_oom.admin.simulation.scenario import FLAGS, NEEDS, OK, SMALLEST_STEP, Ladder, Scenario, SimulatedAttempt
from tpv_oom.admin.simulation.traced_rules import TracedRules, last_with, quick_entities
from tpv_oom.plugin.checks.findings import Finding, distinct, error, warning
from tpv_oom.plugin.checks.job_config import USUAL_NAME
from tpv_oom.plugin.checks.rule_checks import COSTLY
from tpv_oom.plugin.config_files import Entry
from tpv_oom.plugin.core import messages
from tpv_oom.plugin.core.decision import decide
from tpv_oom.plugin.core.record import Attempt, Cause, Ending, Plan, Record, Stop
from tpv_oom.plugin.core.sizes import as_number, exceeds, format_gb
from tpv_oom.plugin.mapping.attempts import Mapped, attempt_or_wait, begin_attempt, has_side_effects
from tpv_oom.plugin.mapping.one_job import with_its_request
from tpv_oom.plugin.mapping.retry_size import IgnoresMem


class Simulator(OfflineSite):
    """Climbs any number of ladders on one site."""

    def climb(self, scenario: Scenario) -> Ladder:
        with quick_entities():
            return _Climb(self, scenario).run()


def _evaluate(expression: str, variables: dict[str, Any]) -> object:
    if COSTLY.search(expression):
        raise ValueError("it could take very long to calculate")
    return safe_eval(expression, variables)


class _Climb:
    def __init__(self, site: Simulator, scenario: Scenario) -> None:
        self._site, self._scenario = site, scenario
        self._ladder = Ladder(scenario.tool_id, notes=list(site.notes))
        self._router = Router(site, scenario, self._ladder)
        self._on_trial: tuple[Mapped, Attempt] | None = None
        self._refusal: JobMappingException | None = None
        self._plan = Plan()
        """That of the retry that was tried last."""
        self._steps: list[Step] = []
        """The attempts since the last failure that was not for memory."""

    def run(self) -> Ladder:
        ladder = self._ladder
        try:
            self._climb()
        except JobNotReadyException:
            ladder.stop = "not_ready"
            ladder.reason = f"Attempt {len(ladder.attempts) + 1} would wait, as a TPV rule says that it is not ready."
        except JobMappingException as refusal:
            ladder.errors.append(message := str(refusal.failure_message))
            rules = self._router.rules if message.startswith("No destinations") else None
            if rules and rules.job and (why := Limits(rules).why_it_fits_nowhere()):
                ladder.errors[-1] = f"No destinations are available. {why}"
                ladder.flags.append("fits-nowhere")
            ladder.stop = Stop.UNMAPPABLE.value
            ladder.reason = f"Attempt {len(ladder.attempts) + 1} could not be scheduled: {ladder.errors[-1]}"
        self._check_settings()
        ladder.errors, ladder.findings = list(dict.fromkeys(ladder.errors)), distinct(ladder.findings)
        ladder.flags += self._flags()
        ladder.notes += filter(None, map(FLAGS.get, ladder.flags))
        ladder.notes += (f"{each.place}: {each.message} Fix: {each.fix} [{each.code}]" for each in ladder.findings)
        ladder.notes = list(dict.fromkeys(ladder.notes))
        return ladder

    def _climb(self) -> None:
        site, router, scenario, record = self._site, self._router, self._scenario, None
        for number in itertools.count(1):
            mapped, sizes = self._on_trial or router.map(record)
            destination, self._on_trial = mapped.destination, None
            mappers = [each.mapper for each in site.loaded.values()]
            record = begin_attempt(record, mapped, site.app.job_config, router.tool, mappers)
            sizes = record.attempts[-1] if mapped.tpv_sizes else sizes
            failure = scenario.failure_of(number, sizes.mem_gb)
            self._add_attempt(record.plan or Plan(), destination, sizes, failure[0].value if failure else OK)
            if failure is None:
                self._ladder.outcome, self._ladder.reason = OK, f"Attempt {number} succeeds."
                return
            cause, facts = failure
            failed = scenario.failed(record.attempts[-1], cause)
            for state in (Job.states.QUEUED, Job.states.RUNNING):
                router.job.state = state.value
                router.job.state_history.append(JobStateHistory(router.job))
            rules = self._written_rules(destination)
            decision = decide(record, failed, facts, dict(destination.params), site.settings, _evaluate, self._try)
            self._ladder.errors += decision.problems
            record = decision.record
            if decision.rule and cause is Cause.MEMORY and (rule := rules.get(decision.rule.condition)):
                self._ladder.findings += self._check_rule(rule, decision.rule.target, record)
            if record.ending:
                self._end(record, record.ending, destination, was_tried=bool(decision.rule))
                return

    def _try(self, record: Record) -> Attempt | None:
        self._plan = record.plan or Plan()

        def map_retry() -> Mapped:
            try:
                self._on_trial = self._router.map(record)
                return self._on_trial[0]
            except JobMappingException as error:
                self._refusal = error
                raise

        return attempt_or_wait(map_retry, self._site.app.job_config)

    def _written_rules(self, destination: JobDestination) -> dict[str | None, list[Entry]]:
        """Return the entries of each rule of the attempt just mapped, by its condition. Later entries refine it."""
        holders, traced = self._steps[-1].holders if self._steps else (), self._router.rules
        rules = (traced.context.get("resubmit") or {}) if traced else dict(enumerate(destination.resubmit or ()))
        written = {name: [each["resubmit"][name] for each in holders if each["resubmit"][name].value] for name in rules}
        if traced:
            self._site.rule_lists[tuple((each[-1].file, each[-1].keys) for each in written.values() if each)] = None
        return {str(rules[name].get("condition") or "").strip() or None: written[name] for name in reversed(rules)}

    def _check_rule(self, rule: list[Entry], target: str | None, record: Record) -> Iterator[Finding]:
        """Check the retry that this rule has just tried, after a memory failure."""
        before, scale_mem = self._steps[-1], last_with(rule, "scale_mem")
        after = self._on_trial and self._step(self._on_trial[0].destination, self._on_trial[1])
        is_tpvs = before.files and (self._site.setup.job_config or target in (None, USUAL_NAME))
        if record.ending and record.ending.stop is Stop.MAX_ATTEMPTS and not last_with(rule, "condition"):
            message = f"For {THIS_TOOL}, this rule has no condition and refines none, so it retries every failure."
            yield warning("unbounded", rule[-1], message, "Give it a condition, such as attempt <= 3.")
        if scale_mem and is_tpvs and not before.size_gb:
            if last_with(before.holders, "mem"):  # It comes out as 0.
                self._ladder.needs = "--param" if self._scenario.input_gb else "--input-size"
            elif self._site.setup.job_config:  # Otherwise another file may give it one.
                message = f"There is no mem for scale_mem to multiply for {THIS_TOOL}, unless a tool declares ram_min."
                yield warning("no-memory", scale_mem, message, "Give the default tool a mem.")
        elif isinstance(self._refusal, FaultyRules) and "max_mem is" in str(self._refusal.failure_message):
            message = "max_mem is a percentage, but none of the job's destinations has a limit, so each retry fails."
            fix = "Set max_accepted_mem on the destinations, or give max_mem in GB."
            yield error("no-limit", last_with(rule, "max_mem") or rule[-1], message, fix)
        elif scale_mem and not before.files and (not before.size_gb or (after and not after.files)):
            message = "scale_mem needs a size that can be read from this environment, and a retry that goes to TPV."
            fix = "Move the rule to a TPV file, or remove scale_mem and send the job to a larger environment."
            yield error("no-effect", scale_mem, message, fix)
        elif scale_mem and is_tpvs and (after or before).files:
            yield from ladder_findings.scales_twice(scale_mem, before, after or before)
        elif after and not scale_mem and (is_tpvs or not before.files) and len(record.failures) == 1:
            yield from ladder_findings.same_memory(rule[-1], before, after) if self._plan.is_for_memory else ()

    def _add_attempt(self, plan: Plan, destination: JobDestination, sizes: Attempt, result: str) -> None:
        number = len(self._ladder.attempts) + 1
        given = (sizes.mem_gb, sizes.request, sizes.cores, sizes.gpus, destination.id)
        settings = (destination.params, list(destination.env or ()))
        # Each failure is at time 0, so `not_before` is the delay.
        attempt = SimulatedAttempt(number, *given, result, plan.time_factor, plan.not_before, *settings)
        self._ladder.attempts.append(attempt)
        self._steps.append(step := self._step(destination, sizes))
        for before in self._steps[-2:-1] if not step.is_enforced else ():
            changed = (text for key, text in step.texts.items() if key[0] == "params" and before.texts.get(key) != text)
            self._ladder.notes += (f"Attempt {number} has {each}" for each in changed if " -" in each.replace("=", " "))
        if result != Cause.MEMORY.value:
            self._check_settings()
        if number == 1 and step.files:
            entries = (each for each in step.holders if each.keys[-2] in ("tools", "roles", "users"))
            self._ladder.matched = [{"id": each.key, "file": each.file, "line": each.line} for each in entries]
        if sizes.is_only_told:
            self._ladder.notes.append("GALAXY_MEMORY_MB only tells the tool its size: no scheduler enforces it.")
        if sizes.mem_gb is None and self._scenario.need_gb is not None and result != OK:
            self._ladder.notes.append(f"Attempt {number} has no known memory, so it counts as too small.")

    def _end(self, record: Record, ending: Ending, destination: JobDestination, was_tried: bool) -> None:
        """Explain the ending. Unless `was_tried`, any last trial only showed whether the job was at its ceiling."""
        ladder = self._ladder
        ladder.stop, ladder.reason = ending.stop.value, messages.after_last_failure(record) or "Failed after 1 attempt."
        if ladder.needs and was_tried and not self._refusal:
            ladder.reason = f"Its mem is 0 for this job. {NEEDS[ladder.needs]}"
            ladder.errors.append(ladder.reason)
        elif ending.stop is Stop.UNMAPPABLE and (not self._refusal or isinstance(self._refusal, FaultyRules)):
            ladder.errors.append(str(self._refusal.failure_message) if self._refusal else ending.detail)
        elif ending.stop is Stop.NO_RULE and record.rules:
            ladder.reason += " No rule's condition holds for this failure."
        elif ending.stop is Stop.NO_RULE and destination.resubmit and has_side_effects(self._router.tool):
            ladder.reason += " This tool has effects beyond its outputs, so only rules written for it apply."
        elif ending.stop is Stop.NO_RULE:
            owner = f"Its last environment, {destination.id}," if len(ladder.attempts) > 1 else "The job"
            ladder.reason += f" {owner} has no resubmit rules."
        rules = self._router.rules
        if rules and rules.job and self._steps and not isinstance(self._refusal, FaultyRules):
            there = [each for each in self._steps if each.given.destination == destination.id]
            ladder.findings += Limits(rules).no_ceiling(there[0], there[-1], self._site.runner_loads)
        is_at_a_limit = ending.stop in (Stop.CEILING, Stop.NO_MORE_MEMORY) or record.failures[-1].given.is_at_ceiling
        if self._steps and is_at_a_limit:
            self._explain_the_limit(self._steps[-1], was_tried)
        elif self._steps and ending.stop is Stop.NO_RULE:
            conditions = (rule["condition"] for each in self._steps[-1].holders[::-1] for rule in each["resubmit"])
            if entry := next((each for each in conditions if "memory" in str(each.value)), None):
                ladder.notes.append(f"For more attempts, widen the condition at {entry}.")

    def _explain_the_limit(self, last: Step, was_tried: bool) -> None:
        ladder, rules, limit = self._ladder, self._router.rules, None
        refused = self._step(self._on_trial[0].destination, self._on_trial[1]) if self._on_trial else None
        if rules and isinstance(self._refusal, IgnoresMem):
            refused = self._largest_refused(rules)
        self._check_settings(refused if was_tried else None)
        if refused and refused.given.requested_gb:
            limit = Limit(last.size_gb, refused.written(refused.request_setting)[1])
        elif rules and rules.job and not refused:
            limits = Limits(rules)
            limit = limits.lowest(last, self._plan.max_mem)
            next_gb = (last.given.base_gb or 0) * self._plan.min_step
            if limit and not last.is_enforced and exceeds(limit.mem_gb, next_gb):
                ladder.notes.append(f"No mem up to {format_gb(limit.mem_gb)} sends the job to another partition.")
                return
            if limit:
                ladder.notes += limits.behind_tags(limit)
                is_cut_short = exceeds(self._plan.mem_gb or 0, limit.mem_gb)
                ladder.findings += limits.destination_cap(limit, last) if is_cut_short else ()
        if limit:
            ladder.limit = {"key": limit.key, "mem": limit.mem_gb, "file": limit.entry.file, "line": limit.entry.line}
            ladder.notes.insert(len(self._site.notes), limit.explained())

    def _check_settings(self, refused: Step | None = None) -> None:
        self._ladder.findings += ladder_findings.about_settings(self._steps, refused)
        self._steps = []

    def _step(self, destination: JobDestination, sizes: Attempt) -> Step:
        """Return the step that the router has just mapped."""
        rules, job_config = self._router.rules, self._site.setup.job_config
        static = [job_config.environment_entry(destination.id)] if job_config else []
        holders, files = (rules.holders_of(rules.context), rules.files) if rules else (static, ())
        runner = self._site.runner_loads.get(str(destination.runner), str(destination.runner))
        return Step(sizes, runner, destination.params, destination.env or (), holders, files)

    def _largest_refused(self, rules: TracedRules) -> Step:
        """Return the step with the most `mem` that TPV has evaluated for a retry that was not taken."""
        tried = (each for each in rules.contexts.values() if "dest_name" in each)
        rules.context = context = max(tried, key=lambda each: as_number(each.get("mem")) or 0)
        runner = getattr(last_with(rules.holders_of(context), "runner"), "value", None)
        destination = JobDestination(runner=runner, params=context.get("params") or {}, env=context.get("env") or [])
        sizes = Attempt(context["dest_name"], as_number(context.get("mem")), as_number(context.get("cores")))
        return self._step(destination, with_its_request(sizes, destination, self._site.app.job_config))

    def _flags(self) -> Iterator[str]:
        ladder, ignores_mem = self._ladder, isinstance(self._refusal, IgnoresMem)
        failed = (pair for pair in itertools.pairwise(ladder.attempts) if pair[0].result == Cause.MEMORY.value)
        ratios = [after.mem / before.mem for before, after in failed if before.mem and after.mem]
        if ignores_mem or ladder.stop == Stop.NO_MORE_MEMORY.value:
            yield "repeated-request"
        if any(exceeds(ratio, 1) and exceeds(SMALLEST_STEP, ratio) for ratio in ratios):
            yield "small-step"
        if any(each.code == "fixed-heap" for each in ladder.findings):
            yield "fixed-heap"
        if len(ladder.attempts) == 1 and ladder.stop == Stop.CEILING.value and not ignores_mem:
            yield "starts-at-ceiling"
