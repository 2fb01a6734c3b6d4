"""Keep a job's attempts apart on Pulsar, which names its directory and its messages after the job.

Pulsar ignores a job whose directory holds a result. Where we can, we delete that directory. Over a message queue we
cannot, so each retry gets a name of its own: job 12 runs as 12, 012, 0012. Galaxy still reads those as 12.
"""

from __future__ import annotations

import logging
import time
from typing import TYPE_CHECKING, Any

from galaxy.jobs.runners import AsynchronousJobState
from galaxy.model import Job

from tpv_oom.handler.host.patches import Hook
from tpv_oom.handler.host.runners.every_runner import for_our_jobs
from tpv_oom.handler.host.wrapper import AttemptWrapper
from tpv_oom.handler.phases import DISPATCHED_STATES

if TYPE_CHECKING:
    from galaxy.jobs.runners.pulsar import PulsarJobRunner

log = logging.getLogger(__name__)

_HAS_RESULT = ("complete", "cancelled", "failed")
_DISPATCH_WAIT_SECONDS = 5
_Client = Any  # Pulsar's clients share no type that has their methods.


@for_our_jobs
def get_client_from_wrapper(hook: Hook[PulsarJobRunner], wrapper: AttemptWrapper, job_wrapper: object) -> _Client:
    client = _named(hook.original(job_wrapper), wrapper)
    # The cleaning after the failure may have failed, or been cut short by a restart.
    if _retries(wrapper) and _can_clean(client) and client.get_status() in _HAS_RESULT:
        client.clean()
        if client.get_status() in _HAS_RESULT:
            raise RuntimeError("Pulsar keeps the failed attempt's directory, and would report its result again.")
    return client


@for_our_jobs
def get_client_from_state(hook: Hook[PulsarJobRunner], wrapper: AttemptWrapper, job_state: object) -> _Client:
    return _named(hook.original(job_state), wrapper)


def client_of(runner: PulsarJobRunner, job_state: AsynchronousJobState) -> _Client:
    return runner.get_client_from_state(job_state)


def clear_remote(runner: PulsarJobRunner, job_state: AsynchronousJobState) -> None:
    """Delete a failed attempt's remote directory. If Pulsar is down, the retry may still go elsewhere."""
    try:
        client_of(runner, job_state).clean()
    except Exception as error:
        log.debug("(%s) Pulsar did not clean the failed attempt: %r", job_state.job_wrapper.job_id, error)


def attempt_of_message(
    runner: PulsarJobRunner, wrapper: AttemptWrapper, message: dict[str, Any]
) -> AsynchronousJobState | None:
    """Return the state of the attempt that a message from the queue is about, or None if that attempt is over."""
    job, remote_id = _once_dispatched(wrapper), str(message["job_id"])
    # The listening thread's session lives long, so Galaxy may have built its wrapper from an earlier attempt's row.
    fresh = type(wrapper)(wrapper.site, wrapper.queue, job, use_persisted_destination=True)
    record, is_current = fresh.hosted.record, remote_id in (_remote_id(fresh), job.job_runner_external_id)
    if record.failures and (record.current is None or job.state in (Job.states.OK, Job.states.ERROR) or not is_current):
        log.info("(%s) tpv-oom ignores a late report for an earlier attempt", job.id)
        if not is_current:
            getattr(runner.client_manager, "status_cache", {}).pop(remote_id, None)
        return None
    return runner._job_state(job, fresh)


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
    return max(len(wrapper.hosted.record.attempts) - 1, 0)


def _can_clean(client: _Client) -> bool:
    """Tell whether the client calls a Pulsar server, over HTTP or embedded."""
    return hasattr(client, "job_manager_interface")
