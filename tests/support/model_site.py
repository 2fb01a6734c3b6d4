"""A site in memory that drives the real `failure`, `pickup` and `phases` code through seeded mishaps.

It stands for Galaxy only as far as `phases.TrackedJob` reaches. The tests on real servers cover Galaxy's side.
"""

import errno
import random
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

from sqlalchemy.exc import OperationalError

from tpv_oom.plugin.core import messages
from tpv_oom.plugin.core.breaker import BreakerKey
from tpv_oom.plugin.core.decision import Advice, CannotRetry
from tpv_oom.plugin.core.record import Attempt, Cause, FailedAttempt, Record, Stop, read_record, with_record
from tpv_oom.plugin.core.resubmit_rules import Facts
from tpv_oom.plugin.core.settings import Settings
from tpv_oom.plugin.handler.failure import handle_failure
from tpv_oom.plugin.handler.phases import DISPATCHED_STATES, IN_FLIGHT_STATES, Phase, Row
from tpv_oom.plugin.handler.pickup import Outcome, pick_up
from tpv_oom.plugin.handler.site import Site

FIRST_GB, CEILING_GB = 4, 32
RULE = {"condition": "memory_limit_reached and attempt <= 9", "scale_mem": 2, "delay": "20 * (attempt == 1)"}
SETTINGS = Settings(max_wait_seconds=300, breaker_jobs=2, breaker_seconds=3000)
KEY = BreakerKey("tool", 1)


def attempt_with(mem_gb):
    return Attempt("node", mem_gb, fingerprint=str(mem_gb))


class Crash(BaseException):
    """Galaxy was killed."""


@dataclass(frozen=True)
class StoredRow:
    state: str = "new"
    params: dict | None = None
    has_runner: bool = False
    resubmissions: int = 0
    message: str | None = None
    changed_at: float = 0


@dataclass
class Run:
    """An attempt on the cluster."""

    mem_gb: float
    is_over: bool = False


@dataclass
class Truth:
    """What really happens to a job, whatever Galaxy knows."""

    need_gb: float
    runs: list[Run] = field(default_factory=list)
    has_leftovers: bool = False
    is_wanted: bool = True
    input_is_changed: bool = False


class ModelSite(Site):
    def __init__(self, world):
        super().__init__(world.settings, "", world, lambda: None)
        self.world, self.advisor, self.stopping = world, self, SimpleNamespace(wait=world.pass_time)

    def after_loss(self, job, record):
        return False

    def after_failure(self, job, record, failure):
        """Advise any size at the pickup, also one that is refused. A real mapping would stop at the ceiling."""
        is_at_pickup = failure in record.failures
        return Advice(4 * job.truth.need_gb / (job.id % 8 + 1), "") if is_at_pickup and job.id % 2 else None

    def now(self):
        return self.world.clock

    def retries_are_stopped(self):
        return self.world.is_stopped


class ModelJob:
    """A job's wrapper and its runner's report, in one."""

    breaker_key = KEY
    destination_params = None

    def __init__(self, world, job_id):
        self.world, self.id, self.truth = world, job_id, world.truths[job_id]
        self.record = read_record(world.rows[job_id].params) or Record()
        self.mapping = self._last_mapping = self._draft = None

    def galaxy_job(self):
        return self

    def read(self):
        self.world.mishap()
        row = self.world.rows[self.id]
        return Row(row.state, read_record(row.params))

    @contextmanager
    def locked(self):
        row = self.read()
        self._draft = before = self.world.rows[self.id]
        yield row
        self.world.mishap(may_cancel=False)
        if self._draft != before:
            self.world.rows[self.id] = replace(self._draft, changed_at=self.world.clock)
        self.world.mishap()

    def write(self, **changes):
        self._draft = replace(self._draft, **changes)

    def store(self, record):
        self.write(params=with_record({}, record) if record else None)

    def detach(self, info):
        self.write(has_runner=False, resubmissions=self._draft.resubmissions + 1)

    def make_new(self, handler):
        self.write(state="new")

    def cancel(self):
        self.write(state="deleted")

    def is_wanted(self):
        self.world.mishap()
        return self.truth.is_wanted

    def clear_attempt(self, record):
        self.world.mishap()
        assert all(run.is_over for run in self.truth.runs), "a running attempt's files were cleared"
        if self.world.happens("disk error"):
            raise OSError(errno.EIO, "Input/output error")
        self.truth.has_leftovers = False

    def map_retry(self, record):
        self.world.mishap()
        if record.plan.mem_gb > CEILING_GB:
            raise CannotRetry(Stop.CEILING, "That is the most.")
        self._last_mapping = None if self.world.happens("not ready") else attempt_with(record.plan.mem_gb)
        return self._last_mapping

    def is_mapped(self):
        return self.mapping is not None

    def use_last_mapping(self):
        self.mapping = self._last_mapping

    def fail(self, record):
        self.end("error", messages.after_last_failure(record))

    def end(self, state, message=None):
        with self.locked() as row:
            if row.state in IN_FLIGHT_STATES:
                self.write(state=state, message=message)

    def changed_at(self):
        return self.world.rows[self.id].changed_at

    def has_failed_since(self, unix_time):
        return False

    def still_in_flight(self, job_ids):
        self.world.mishap()
        return {each for each in job_ids if self.world.rows[each].state in IN_FLIGHT_STATES}

    def evaluate(self, expression, names):
        return eval(expression, names)

    def diagnose(self):
        self.world.mishap()
        self.world.clock += 0.001
        failure = FailedAttempt(self.record.current, Cause.MEMORY, ended_at=self.world.clock)
        return failure, Facts(attempt=1 + self.world.rows[self.id].resubmissions)

    def clean_up_after_cancel(self):
        self.truth.has_leftovers = False


class World:
    """Galaxy, its database and a cluster. `checks_at_dispatch` adds a second pickup where Galaxy guards nothing."""

    def __init__(self, seed, checks_at_dispatch=False, settings=SETTINGS):
        self.settings = settings
        self.random = random.Random(seed)
        self.checks_at_dispatch = checks_at_dispatch
        kinds = {"crash": 0.02, "outage": 0.04, "cancel": 0.01, "disk error": 0.05, "not ready": 0.3, "stop": 0.02}
        self.rates = {kind: rate * self.random.choice([0, 0.3, 1]) for kind, rate in kinds.items()}
        needs = self.random.choice([[4, 8, 16, 32, 64], [32, 64], [8, 16, 32]])
        self.truths = {job_id: Truth(self.random.choice(needs)) for job_id in range(self.random.randint(1, 7))}
        self.rows = dict.fromkeys(self.truths, StoredRow())
        self.clock = self.database_returns_at = 0.0
        self.is_stopped = False
        self.reported = []
        self._start()

    def run(self):
        for _ in range(150):
            self._step(self.random.choice([self._look_at_new_jobs, self._end_a_run, self._end_a_run, self._repeat]))
            self.pass_time(self.random.choice([0.1, 1, 1, 5, 20]))
        self.rates, self.is_stopped = {}, False
        for _ in range(300):
            if not any(row.state in IN_FLIGHT_STATES for row in self.rows.values()):
                break
            self._step(self._look_at_new_jobs)
            self._step(self._end_a_run)
            self.pass_time(5)
        return self

    def happens(self, kind):
        return self.random.random() < self.rates.get(kind, 0)

    def mishap(self, may_cancel=True):
        """Whatever can come between two statements."""
        if self.happens("crash"):
            raise Crash
        if self.happens("stop"):
            self.is_stopped = not self.is_stopped
        if may_cancel and self.happens("cancel"):
            job_id = self.random.choice(list(self.rows))
            self.truths[job_id].is_wanted = False
            if self.random.random() < 0.7 and self.rows[job_id].state in IN_FLIGHT_STATES:
                self.rows[job_id] = replace(self.rows[job_id], state="deleted")
        if self.happens("outage"):
            self.database_returns_at = self.clock + self.random.choice([0.01, 3, 200])
        if not self.takes_writes():
            raise OperationalError("SELECT job.state FROM job", {}, Exception("the server closed the connection"))

    def pass_time(self, seconds):
        self.clock += seconds
        return False

    def rollback(self):
        """A draft that is not committed is simply dropped."""

    def takes_writes(self):
        return self.clock >= self.database_returns_at

    def _step(self, action):
        try:
            action()
        except OperationalError:
            pass  # Galaxy logs it, and carries on.
        except Crash:
            self.pass_time(self.random.choice([1, 30, 1000]))
            self._start()

    def _start(self):
        """Recover the jobs as Galaxy does."""
        self.site, self.new_jobs, self.watched, self.reported = ModelSite(self), {}, {}, []
        for job_id, row in self.rows.items():
            if row.state in DISPATCHED_STATES and row.has_runner:
                self.watched[job_id] = ModelJob(self, job_id)
            elif row.state in DISPATCHED_STATES:
                self.rows[job_id] = replace(row, state="new")

    def _look_at_new_jobs(self):
        self.mishap()
        parked = self.site.waiting.parked(self.clock)
        found = [job_id for job_id, row in self.rows.items() if row.state == "new" and job_id not in parked]
        earlier, self.new_jobs = self.new_jobs, {}
        for job in [earlier.get(job_id) or ModelJob(self, job_id) for job_id in found]:
            outcome = self._pick_up(job)
            if outcome is Outcome.GALAXY_DECIDES and self._is_within_limits():
                self._dispatch(job)
            elif outcome is not Outcome.ENDED:
                self.new_jobs[job.id] = job

    def _pick_up(self, job):
        if not job.record.attempts:
            return Outcome.GALAXY_DECIDES
        outcome = pick_up(self.site, job, self._is_within_limits)
        hold = self.site.waiting.holds(self.clock).get(job.id)
        if outcome is Outcome.WAITS and hold == "breaker" and job.truth.is_wanted:
            ahead = self.site.breaker.jobs_let_through(KEY, self.clock)
            assert any(self.rows[each].state != "deleted" for each in ahead) or self._was_just_cancelled(ahead), (
                "the breaker holds a job for others that were cancelled"
            )
        return outcome

    def _was_just_cancelled(self, job_ids):
        """A cancel may come between the breaker's look and ours, but not two looks in a row."""
        is_news, self.last_cancelled = job_ids != getattr(self, "last_cancelled", None), job_ids
        return is_news

    def _is_within_limits(self):
        return sum(row.state in DISPATCHED_STATES for row in self.rows.values()) < 4

    def _dispatch(self, job):
        self.mishap()
        if self.checks_at_dispatch and self._pick_up(job) is Outcome.WAITS:
            job.end("error", "")
            return
        if self.rows[job.id].state != "new":
            return
        # One statement, and claims, make the dispatch and the submission one step.
        attempt = job.mapping if job.record.plan else attempt_with(FIRST_GB)
        job.record = replace(job.record, current=attempt, rules=(RULE,))
        self.rows[job.id] = replace(
            self.rows[job.id], state="running", has_runner=True, params=with_record({}, job.record)
        )
        assert all(run.is_over for run in job.truth.runs), "a job runs twice at once"
        job.truth.input_is_changed |= job.truth.has_leftovers  # It writes through the last attempt's link.
        job.truth.has_leftovers = True
        job.truth.runs.append(Run(attempt.mem_gb))
        self.watched[job.id] = job

    def _end_a_run(self):
        if self.watched:
            job = self.watched.pop(self.random.choice(list(self.watched)))
            job.truth.runs[-1].is_over = True
            if job.truth.runs[-1].mem_gb >= job.truth.need_gb:
                self.site.retry_on_db_error(lambda: job.end("ok"))
                if job.record.plan:
                    self.site.breaker.rescued(KEY, self.clock)
            else:
                self.reported.append(job)
                self._report_failure(job)

    def _repeat(self):
        if self.reported:
            self._report_failure(self.random.choice(self.reported))

    def _report_failure(self, job):
        if not handle_failure(self.site, job, job):
            row = self.site.retry_on_db_error(job.read)
            if row.phase is Phase.ENDING or not row.attempt_is_already_handled(job.record):
                self.site.retry_on_db_error(lambda: job.fail(row.record))
