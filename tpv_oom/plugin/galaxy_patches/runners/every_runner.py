"""The patches that every runner gets: examine each attempt that ends, and hand its failure to the job's wrapper."""

import dataclasses
import logging
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import ModuleType
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from galaxy.jobs.runners import BaseJobRunner, JobState
from galaxy.jobs.runners.state_handlers import resubmit as galaxy_resubmit
from galaxy.model import Job
from galaxy.tool_util.output_checker import DETECTED_JOB_STATE
from galaxy.util import in_directory

from tpv_oom.plugin.diagnosis.facts import Kill
from tpv_oom.plugin.diagnosis.judge import NO_EXIT_CODE
from tpv_oom.plugin.galaxy_patches import job_files
from tpv_oom.plugin.galaxy_patches.failure_report import STATES, VERDICTS, reported_kill, result_of
from tpv_oom.plugin.galaxy_patches.job_files import Output, Result, read_exit_code, read_text
from tpv_oom.plugin.galaxy_patches.patches import Call, Part, Patches, replace, replaces
from tpv_oom.plugin.galaxy_patches.retrying_wrapper import RetryingWrapper
from tpv_oom.plugin.galaxy_patches.wrapper import AttemptWrapper
from tpv_oom.plugin.handler.phases import Phase
from tpv_oom.plugin.handler.site import GaveUp
from tpv_oom.plugin.measure.job_record import Measurement

log = logging.getLogger(__name__)

_REPLACEABLE_STATES = (None, STATES.UNKNOWN_ERROR, STATES.TOOL_DETECT_ERROR, *VERDICTS)
_report_locks: WeakValueDictionary[int, threading.RLock] = WeakValueDictionary()
_report_locks_lock = threading.Lock()


class JobScripts(Patches[ModuleType]):
    """Put the lines that measure a job around its command. Each module that builds one has its own copy of the name."""

    OWNER = "galaxy.jobs.runners"

    @replaces(while_observing=True)
    def build_command(self, call: Call, runner: BaseJobRunner, job_wrapper: object) -> str:
        command: str = call()
        if not (isinstance(job_wrapper, AttemptWrapper) and job_wrapper.tracked.is_measured):
            return command
        may_end_job = not (self.site.settings.observe_only or job_wrapper.tracked.may_lose_processes)
        request_gb = job_wrapper.tracked.record.attempts[-1].mem_gb
        measured = partial(job_files.job_command, job_wrapper, command, call.options, may_end_job, request_gb)
        return job_wrapper.tracked.log_errors(measured) or command


class Runner(Patches[Any]):
    """A subclass says why a job was killed, and patches what else its runner needs. Only our jobs reach a patch."""

    OWNER = "galaxy.jobs.runners:BaseJobRunner"
    EXIT_CODE_WAIT_SECONDS: ClassVar[int] = 30
    """A shared disk may be slow to show the exit code."""
    SCRIPTS_MODULE: ClassVar[str] = "galaxy.jobs.runners"
    RELIES_ON: ClassVar[Sequence[Part]] = (
        Part(OWNER, "runner_state_handlers"),
        Part(OWNER, "_job_io_for_db", "stream"),
    )

    def why_killed(self, job_state: Any, exit_code: int | None, oom_kills: int | None) -> Kill | None:
        """Return what this runner can learn of a kill beyond what Galaxy's own code has."""
        return None

    def read_output(self, wrapper: AttemptWrapper, job_state: Any) -> Output | None:
        """Return the streams and the exit code, and what the tool's own rules make of them."""
        folder = wrapper.working_directory
        # A listing makes NFS look again, where it would remember that a file was not there.
        names = os.listdir(folder) if os.path.isdir(folder) else []
        exit_code = read_exit_code(job_state)
        stdout, stderr = (os.path.join(folder, "outputs", name) for name in ("tool_stdout", "tool_stderr"))
        return Output(
            read_text(stdout),
            read_text(stderr),
            read_text(getattr(job_state, "output_file", None)) or None,
            read_text(getattr(job_state, "error_file", None)) or None,
            exit_code,
            has_started="_working" in names,
            detected_state=wrapper.check_tool_output(
                self._as_galaxy_reads(stdout), self._as_galaxy_reads(stderr), exit_code, None
            ),
        )

    def apply(self, undo: ExitStack) -> None:
        """Put our state handler in place of Galaxy's. If it only went first, Galaxy would retry past our ceiling."""
        super().apply(undo)
        handlers = self.target.runner_state_handlers
        others = [each for each in handlers.get("failure", []) if each is not galaxy_resubmit.failure]
        replace(self.target, "runner_state_handlers", {**handlers, "failure": [self._on_failure, *others]}, undo)

    def is_ours(self, call: Call) -> bool:
        arguments = (*call.args, *call.options.values())
        wrappers = (getattr(each, "job_wrapper", each) for each in arguments)
        return not arguments or any(isinstance(each, AttemptWrapper) and each.tracked.takes_part() for each in wrappers)

    @replaces(while_observing=True)
    def _finish_or_resubmit_job(self, call: Call, job_state: JobState, job_stdout: str, job_stderr: str) -> None:
        _keep_exit_code_until_the_end(job_state)
        self.finish_unless_failed(call, job_state, {"job_stdout": job_stdout, "job_stderr": job_stderr})

    @replaces(while_observing=True)
    def fail_job(self, call: Call, job_state: JobState) -> None:
        wrapper = wrapper_of(job_state)
        wrapper.pass_on_database_error()
        with self._report(wrapper) as phase:
            result = wrapper.tracked.result
            is_overruled = result and result.facts.looks_successful and result.outcome.is_damaged
            if phase in (Phase.RUNNING, Phase.ENDING) and not is_overruled:
                self._examine(wrapper, job_state)
            if phase:
                call()

    @replaces()
    def queue_job(self, call: Call, job_wrapper: RetryingWrapper) -> None:
        job_wrapper.submit(call)

    @replaces()
    def _ensure_db_session(self, call: Call, arg: JobState | AttemptWrapper) -> None:
        """Keep the runner's thread alive. Galaxy does not guard this query, and an error in it ends the thread."""
        wrapper = arg if isinstance(arg, AttemptWrapper) else wrapper_of(arg)
        try:
            wrapper.retry_on_db_error(call)
        except GaveUp:
            log.exception("(%s) tpv-oom could not load the job", wrapper.job_id)

    def finish_unless_failed(self, call: Call, job_state: JobState, streams: dict[str, str], waited: int = 0) -> None:
        """Retry a job that has ended, fail it if it was killed, or else let Galaxy finish it, once."""
        wrapper = wrapper_of(job_state)
        wrapper.is_being_submitted = False
        with self._report(wrapper) as phase:
            if not phase:
                return
            result = self._examine(wrapper, job_state, streams) if phase in (Phase.RUNNING, Phase.ENDING) else None
            if result and result.output.detected_state != DETECTED_JOB_STATE.OK:
                is_memory = result.output.detected_state == DETECTED_JOB_STATE.OUT_OF_MEMORY_ERROR
                job_state.runner_state = STATES.MEMORY_LIMIT_REACHED if is_memory else STATES.TOOL_DETECT_ERROR
                self.offer_failure(wrapper, job_state)
            elif result and result.outcome.damage and not self.site.settings.observe_only:
                self._fail_or_look_again(call, job_state, streams, waited, result.outcome.damage)
                return
            if not job_state.runner_state_handled:
                call()

    def offer_failure(self, wrapper: AttemptWrapper, job_state: JobState) -> None:
        """Hand over a failure that the tool's rules saw, before Galaxy stores its streams with the job."""
        # Galaxy calls the state handlers next, which will do where it must decide first, or a site's subclass.
        is_galaxys_own = type(self.target)._finish_or_resubmit_job is BaseJobRunner._finish_or_resubmit_job
        if is_galaxys_own and not self.site.settings.observe_only:
            wrapper.on_failure(self.target, job_state)

    def _fail_or_look_again(
        self, call: Call, job_state: JobState, streams: dict[str, str], waited: int, damage: str
    ) -> None:
        most = self.EXIT_CODE_WAIT_SECONDS
        if damage == NO_EXIT_CODE and most and waited < max(most, self.target.app.config.retry_job_output_collection):
            # Not in this thread, for which other jobs wait.
            again = partial(self.finish_unless_failed, call, streams=streams, waited=2 * waited + 1)
            timer = threading.Timer(waited + 1, self.target.work_queue.put, [(again, job_state)])
            timer.daemon = True
            timer.start()
            return
        vars(job_state).update(stop_job=False, fail_message=getattr(job_state, "fail_message", None) or damage)
        self.target.fail_job(job_state)

    def _examine(
        self, wrapper: AttemptWrapper, job_state: JobState, streams: dict[str, Any] | None = None
    ) -> Result | None:
        """Judge the attempt, keep that in `wrapper.tracked.result`, and give the job state the true verdict.

        `streams` are the job's, from a runner that is finishing it. Without them, the runner is failing it.
        """

        def examine() -> Result | None:
            if streams is None:  # Galaxy has yet to take the files back from the real user.
                wrapper.reclaim_ownership()
            if not (output := self.read_output(wrapper, job_state)):
                return None
            output = dataclasses.replace(output, **streams or {})
            seen, pipes = wrapper.tracked.log_errors(lambda: job_files.read_job_record(wrapper)) or (Measurement(), ())
            ask_runner = partial(self.why_killed, job_state, output.exit_code, seen.oom_kills)
            kill, reported = wrapper.kill or wrapper.tracked.log_errors(ask_runner), None
            if streams is None and (reported := reported_kill(job_state)) and reported.cause:
                kill = kill if kill and kill.cause else reported
            result = result_of(wrapper.tracked, output, kill or reported, seen, pipes, is_finishing=streams is not None)
            is_failure = result.outcome.is_damaged or not result.facts.looks_successful
            may_replace = job_state.runner_state in _REPLACEABLE_STATES and not self.site.settings.observe_only
            if kill and is_failure and may_replace:
                states = (state for state, cause in VERDICTS.items() if cause is kill.cause)
                vars(job_state).update(runner_state=next(states, STATES.UNKNOWN_ERROR), fail_message=kill.message)
            return result

        wrapper.tracked.result = wrapper.retry_on_db_error(lambda: wrapper.tracked.log_errors(examine))
        return wrapper.tracked.result

    @contextmanager
    def _report(self, wrapper: AttemptWrapper) -> Iterator[Phase | None]:
        """Take a job's reports one at a time. Yield its phase, or None for a report that is late or repeated."""
        with _report_locks_lock:
            lock = _report_locks.setdefault(wrapper.job_id, threading.RLock())
        with lock:
            if (row := wrapper.row_unless_late()) is None:
                log.info("(%s) tpv-oom ignores a late report for an earlier attempt", wrapper.job_id)
                yield None
            elif row.state == Job.states.OK or (row.state == Job.states.ERROR and row.record and row.record.ending):
                policy = wrapper.cleanup_job  # Galaxy makes the job's directory again for each new wrapper.
                wrapper.cleanup(policy == "always" or (policy == "onsuccess" and row.state == Job.states.OK))
                yield None
            else:
                yield row.phase

    def _on_failure(self, app: object, runner: BaseJobRunner, job_state: JobState) -> None:
        wrapper = job_state.job_wrapper
        if not isinstance(wrapper, AttemptWrapper):  # One task of a job that Galaxy has split.
            galaxy_resubmit.failure(runner.app, runner, job_state)
            return
        job = wrapper.tracked
        if not job.result and job.takes_part() and job.read().phase is Phase.RUNNING:
            self._examine(wrapper, job_state)
        wrapper.on_failure(runner, job_state)

    def _as_galaxy_reads(self, path: str) -> str:
        """Return the part of a stream to which Galaxy applies the tool's rules."""
        with suppress(OSError):
            if os.path.isfile(path):
                with open(path, "rb") as stream:
                    return str(self.target._job_io_for_db(stream))
        return ""


def wrapper_of(job_state: JobState) -> AttemptWrapper:
    assert isinstance(job_state.job_wrapper, AttemptWrapper)
    return job_state.job_wrapper


def _keep_exit_code_until_the_end(job_state: JobState) -> None:
    """Stop Galaxy from deleting the exit code before it finishes the job: after a restart, it would look killed.

    Files in the working directory go with it, under the same `cleanup_job`.
    """
    folder = job_state.job_wrapper.working_directory
    paths = filter(None, (getattr(job_state, name, None) for name in job_state.cleanup_file_attributes))
    if all(in_directory(path, folder) for path in paths):
        job_state.cleanup_file_attributes = []
