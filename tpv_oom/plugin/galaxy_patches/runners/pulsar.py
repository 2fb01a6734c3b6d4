"""Pulsar's runners finish a job without calling the state handlers, and Pulsar names its directory after the job.

Pulsar ignores a job whose directory holds a result. Where we can, we delete that directory. Over a message queue we
cannot, so each retry gets a name of its own: job 12 runs as 12, 012, 0012. Galaxy still reads those as 12.
"""

import logging
import os
import time
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from typing import Any

from galaxy.jobs.runners import AsynchronousJobState, JobState
from galaxy.model import Job
from galaxy.tool_util.output_checker import DETECTED_JOB_STATE
from galaxy.util import unicodify

from tpv_oom.plugin.core.record import Cause
from tpv_oom.plugin.core.sizes import as_number
from tpv_oom.plugin.diagnosis.facts import Kill
from tpv_oom.plugin.galaxy_patches import condor_log
from tpv_oom.plugin.galaxy_patches.job_files import FROM_PULSAR, Output, read_text
from tpv_oom.plugin.galaxy_patches.patches import Call, Part, replace, replaces
from tpv_oom.plugin.galaxy_patches.runners.every_runner import Runner, wrapper_of
from tpv_oom.plugin.galaxy_patches.wrapper import AttemptWrapper
from tpv_oom.plugin.handler.phases import DISPATCHED_STATES

log = logging.getLogger(__name__)

_HAS_RESULT = ("complete", "cancelled", "failed")
_DISPATCH_WAIT_SECONDS = 5
_OUR_FILES = "(outputs_populated/)?__instrument_tpv_oom"
_ALL_EVIDENCE = "(outputs_populated/)?__instrument_|tool_std(out|err)$"
_SENT_BACK = "EXTENDED_METADATA_DYNAMIC_COLLECTION_PATTERN"
_Client = Any  # Pulsar's clients share no type that has their methods.


class Pulsar(Runner):
    OWNER = "galaxy.jobs.runners.pulsar:PulsarJobRunner"
    EXIT_CODE_WAIT_SECONDS = 0
    SCRIPTS_MODULE = "galaxy.jobs.runners.pulsar"
    RELIES_ON = (
        Part(OWNER, "_job_state", "job, job_wrapper"),
        Part(SCRIPTS_MODULE, "build_command", "runner, job_wrapper"),
        Part(SCRIPTS_MODULE, _SENT_BACK),
        Part("pulsar.client.client:JobClient", "job_manager_interface"),
        Part("pulsar.client.manager:MessageQueueClientManager", "status_cache"),
    )

    def apply(self, undo: ExitStack) -> None:
        """Have Pulsar send back our files under extended metadata too, where Galaxy asks only for the model store."""
        super().apply(undo)
        module = import_module(self.SCRIPTS_MODULE)
        replace(module, _SENT_BACK, [*getattr(module, _SENT_BACK), _OUR_FILES], undo)

    @replaces(while_observing=True)
    def get_client_from_wrapper(self, call: Call, job_wrapper: AttemptWrapper) -> _Client:
        client = _named(call(), job_wrapper)
        if not self.site.settings.observe_only:
            params = client.destination_params
            params.update(condor_log.pulsar_submit_params(params, job_wrapper.tracked.record))
        # The cleaning after the failure may have failed, or been cut short by a restart.
        if _retries(job_wrapper) and _can_clean(client) and client.get_status() in _HAS_RESULT:
            client.clean()
            if client.get_status() in _HAS_RESULT:
                raise RuntimeError("Pulsar keeps the failed attempt's directory, and would report its result again.")
        return client

    @replaces(while_observing=True)
    def get_client_from_state(self, call: Call, job_state: JobState) -> _Client:
        return _named(call(), wrapper_of(job_state))

    @replaces(while_observing=True)
    def _update_job_state_for_status(
        self, call: Call, job_state: JobState, pulsar_status: str, full_status: dict[str, Any] | None = None
    ) -> object:
        """Pass a status on to the attempt that it is about. `full_status` is a message, or None if Galaxy polled."""
        wrapper = wrapper_of(job_state)
        current = (
            wrapper.retry_on_db_error(lambda: self._attempt_of(wrapper, full_status)) if full_status else job_state
        )
        if current is None:
            return None
        # Pulsar's own copy is overwritten by the next message, and deleted when a twin of this one is dealt with.
        wrapper_of(current).full_status = full_status
        wrapper_of(current).tracked.clear_remote_files = partial(self._clear_remote_files, current)
        if pulsar_status == "failed" and not full_status:  # The monitor must not wait for downloads.
            self.target.work_queue.put((lambda job_state: call(), job_state))
            return None
        return call(job_state=current)

    @replaces(while_observing=True)
    def finish_job(self, call: Call, job_state: JobState) -> None:
        self.finish_unless_failed(call, job_state, {})

    def offer_failure(self, wrapper: AttemptWrapper, job_state: JobState) -> None:
        wrapper.on_failure(self.target, job_state, is_shown_to_galaxy=False)

    def why_killed(self, job_state: JobState, exit_code: int | None, oom_kills: int | None) -> Kill | None:
        wrapper = wrapper_of(job_state)
        if (wrapper.full_status or {}).get("status") == "cancelled":
            return Kill(Cause.OTHER, "This job was cancelled on the Pulsar server.")
        return condor_log.kill_in_pulsars_log(wrapper.working_directory)

    def read_output(self, wrapper: AttemptWrapper, job_state: JobState) -> Output:
        """Read Pulsar's message, which has no streams if they were sent live, and only the start of a long one."""
        status = self._status(wrapper, job_state)
        exit_code = None if (number := as_number(status.get("returncode"))) is None else int(number)

        def arrived(name: str) -> str:
            paths = (os.path.join(wrapper.working_directory, each, f"tool_{name}") for each in (FROM_PULSAR, "outputs"))
            return next(filter(None, map(read_text, paths)), "")

        stdout, stderr = (
            unicodify(arrived(name) if status.get(name) is None else status[name], strip_null=True)
            for name in ("stdout", "stderr")
        )
        detected = wrapper.check_tool_output(stdout, stderr, exit_code, None)
        looks_fine = detected == DETECTED_JOB_STATE.OK and exit_code == 0 and status.get("status") == "complete"
        self._download(job_state, status, _OUR_FILES if looks_fine else _ALL_EVIDENCE)
        return Output(
            arrived("stdout") or status.get("stdout") or "",
            arrived("stderr") or status.get("stderr") or "",
            status.get("job_stdout"),
            status.get("job_stderr"),
            exit_code,
            has_started="returncode" in status,
            detected_state=detected,
        )

    def _status(self, wrapper: AttemptWrapper, job_state: JobState) -> dict[str, Any]:
        if not wrapper.full_status and wrapper.get_job().job_runner_external_id:
            try:
                wrapper.full_status = self.target.get_client_from_state(job_state).full_status()
            except Exception as error:  # Galaxy meets the same error, and reports it.
                log.debug("(%s) Pulsar did not tell the job's result: %r", wrapper.job_id, error)
        return wrapper.full_status or {}

    def _download(self, job_state: JobState, status: dict[str, Any], pattern: str) -> None:
        """Fetch the files of the remote `metadata` folder that match, unless Pulsar sends such files itself."""
        # Imported here, so that other sites do not load Pulsar.
        from pulsar.client import ClientOutputs, PulsarOutputs, finish_job

        if not status.get("metadata_directory_contents"):
            return
        folder = os.path.join(job_state.job_wrapper.working_directory, FROM_PULSAR)
        try:
            os.makedirs(folder, exist_ok=True)
            wanted = ClientOutputs(metadata_directory=folder, dynamic_outputs=[pattern])
            client, remote = self.target.get_client_from_state(job_state), PulsarOutputs.from_status_response(status)
            finish_job(client, "never", job_completed_normally=True, client_outputs=wanted, pulsar_outputs=remote)
        except Exception as error:
            log.debug("(%s) The attempt is judged by Pulsar's message alone: %r", job_state.job_wrapper.job_id, error)

    def _clear_remote_files(self, job_state: JobState) -> None:
        """Delete a failed attempt's remote directory. If Pulsar is down, the retry may still go elsewhere."""
        try:
            self.target.get_client_from_state(job_state).clean()
        except Exception as error:
            log.debug("(%s) Pulsar did not clean the failed attempt: %r", job_state.job_wrapper.job_id, error)

    def _attempt_of(self, wrapper: AttemptWrapper, message: dict[str, Any]) -> AsynchronousJobState | None:
        """Return the state of the attempt that a message from the queue is about, or None if that attempt is over."""
        job, remote_id = _once_dispatched(wrapper), str(message["job_id"])
        # The listening thread's session lives long, so Galaxy may have built its wrapper from an earlier attempt's row.
        fresh: Any = wrapper.queue
        fresh = fresh.job_wrapper(job, use_persisted_destination=True)
        record, is_current = fresh.tracked.record, remote_id in (_remote_id(fresh), job.job_runner_external_id)
        is_over = record.current is None or job.state in (Job.states.OK, Job.states.ERROR)
        if record.failures and (is_over or not is_current):
            log.info("(%s) tpv-oom ignores a late report for an earlier attempt", job.id)
            if not is_current:
                getattr(self.target.client_manager, "status_cache", {}).pop(remote_id, None)
            return None
        job_state: AsynchronousJobState = self.target._job_state(job, fresh)
        return job_state


def _once_dispatched(wrapper: AttemptWrapper) -> Job:
    """Wait for Galaxy to store the dispatch. Pulsar can answer sooner, and Galaxy would overwrite what we record."""
    deadline = time.monotonic() + _DISPATCH_WAIT_SECONDS
    while True:
        wrapper.sa_session.expire_all()
        job = wrapper.get_job()
        is_on_its_way = job.state in DISPATCHED_STATES and job.job_runner_name and not job.job_runner_external_id
        if not is_on_its_way or time.monotonic() > deadline:
            return job
        time.sleep(0.05)


def _named(client: _Client, wrapper: AttemptWrapper) -> _Client:
    if _retries(wrapper) and not _can_clean(client):
        client.assign_job_id(_remote_id(wrapper))
    return client


def _remote_id(wrapper: AttemptWrapper) -> str:
    return f"{'0' * _retries(wrapper)}{wrapper.job_id}"


def _retries(wrapper: AttemptWrapper) -> int:
    """Count the attempts before the latest that was dispatched."""
    return max(len(wrapper.tracked.record.attempts) - 1, 0)


def _can_clean(client: _Client) -> bool:
    """Tell whether the client calls a Pulsar server, over HTTP or embedded."""
    return hasattr(client, "job_manager_interface")
