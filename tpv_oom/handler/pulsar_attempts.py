"""Keep a job's attempts apart on Pulsar, which names its directory and its messages after the job.

Pulsar ignores a job whose directory holds a result. Where we can, we delete that directory. Over a message queue we
cannot, so each retry gets a name of its own: job 12 runs as 12, 012, 0012. Galaxy still reads those as 12.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from typing import Any

from galaxy.model import Job

from tpv_oom.handler import job_rows

log = logging.getLogger(__name__)

_HAS_RESULT = ("complete", "cancelled", "failed")
_DISPATCH_WAIT_SECONDS = 5


def client_for_dispatch(runner: Any, get_client: Callable[[Any], Any], wrapper: Any) -> Any:
    client = _named(get_client(wrapper), wrapper)
    # The cleaning after the failure may have failed, or been cut short by a restart.
    if _retries(wrapper) and _can_clean(client) and client.get_status() in _HAS_RESULT:
        client.clean()
        if client.get_status() in _HAS_RESULT:
            raise RuntimeError("Pulsar keeps the failed attempt's directory, and would report its result again.")
    return client


def client_for_result(runner: Any, get_client: Callable[[Any], Any], job_state: Any) -> Any:
    return _named(get_client(job_state), job_state.job_wrapper)


def addressee(runner: Any, job_state: Any, message: dict[str, Any]) -> Any:
    """The state of the attempt that a message from the queue is about. None if that attempt is over."""
    wrapper, remote_id = job_state.job_wrapper, str(message["job_id"])
    if job_rows.stored_record(wrapper) is None:
        return job_state
    job = _once_dispatched(wrapper)
    # The listening thread's session lives long, so Galaxy may have built its wrapper from an earlier attempt's row.
    wrapper = wrapper.queue.job_wrapper(job, use_persisted_destination=True)
    record = wrapper.attempt_record
    is_current = remote_id in (_remote_id(wrapper), job.job_runner_external_id)
    if record.failures and (record.current is None or job.state in (Job.states.OK, Job.states.ERROR) or not is_current):
        log.info("(%s) tpv-oom ignores a late report for an earlier attempt", wrapper.job_id)
        if not is_current:
            runner.client_manager.status_cache.pop(remote_id, None)
        return None
    return runner._job_state(job, wrapper)


def _once_dispatched(wrapper: Any) -> Any:
    """Pulsar can answer before Galaxy has stored the dispatch, which would then overwrite what we record."""
    deadline = time.monotonic() + _DISPATCH_WAIT_SECONDS
    while True:
        wrapper.sa_session.expire_all()
        job = wrapper.get_job()
        is_on_its_way = job.state in job_rows.DISPATCHED and job.job_runner_name and not job.job_runner_external_id
        if not is_on_its_way or time.monotonic() > deadline:
            return job
        time.sleep(0.05)


def _named(client: Any, wrapper: Any) -> Any:
    if _retries(wrapper) and not _can_clean(client):
        client.assign_job_id(_remote_id(wrapper))
    return client


def _remote_id(wrapper: Any) -> str:
    return f"{'0' * _retries(wrapper)}{wrapper.job_id}"


def _retries(wrapper: Any) -> int:
    """How many attempts came before the latest that was dispatched."""
    record = getattr(wrapper, "attempt_record", None)
    return max(len(record.attempts) - 1, 0) if record else 0


def _can_clean(client: Any) -> bool:
    """Only a client that calls a Pulsar server, over HTTP or embedded."""
    return hasattr(client, "job_manager_interface")
