"""Every write that we make to a job's rows. Each function is one transaction, and safe against a cancel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from galaxy.model import Job, JobStateHistory
from sqlalchemy import select, update

from tpv_oom.core.errors import InputError
from tpv_oom.core.record import Record, read_record, with_record, without_record

DISPATCHED = (Job.states.QUEUED, Job.states.RUNNING)


def stored_record(wrapper: Any) -> Record | None:
    params = wrapper.sa_session.scalar(select(Job.destination_params).where(Job.id == wrapper.job_id))
    try:
        return read_record(params)
    except InputError:
        return None


def stored_state(wrapper: Any) -> str:
    state: str = wrapper.sa_session.scalar(select(Job.state).where(Job.id == wrapper.job_id))
    return state


def outputs(job: Any) -> list[Any]:
    return [association.dataset for association in job.output_datasets + job.output_library_datasets]


def outputs_were_deleted(wrapper: Any) -> bool:
    """Outputs that the tool has yet to discover have no dataset, only a collection."""
    job = wrapper.get_job()
    results = outputs(job) + [each.dataset_collection_instance for each in job.output_dataset_collection_instances]
    for result in results:
        wrapper.sa_session.refresh(result, ["deleted"])
        if not result.deleted:
            return False
    return bool(results)


def close_attempt(wrapper: Any, record: Record, info: str) -> bool:
    """Make the retry certain, and detach the job from its runner.

    The state stays as it is, so that no handler starts the retry while the old files are being cleared. If Galaxy
    dies now, its own recovery finds a job with no runner and makes it new.
    """
    with _locked(wrapper, DISPATCHED) as job:
        if job is None or _failure_is_recorded(job, record):
            return False
        job.destination_params = with_record(job.destination_params, record)
        job.job_runner_name = job.job_runner_external_id = job.destination_id = None
        _forget_output(job)
        job.info = info
        # Galaxy counts attempts by these rows.
        entry = JobStateHistory(job)
        entry.state = Job.states.RESUBMITTED
        job.state_history.append(entry)
        return True


def requeue(wrapper: Any, record: Record, handler: str | None) -> None:
    with _locked(wrapper, DISPATCHED) as job:
        if job is not None:
            job.destination_params = with_record(job.destination_params, record)
            if handler:
                job.set_handler(handler)
            job.set_state(Job.states.NEW)
            job.update_output_states(wrapper.app.application_stack.supports_skip_locked())


def save_record(wrapper: Any, record: Record) -> None:
    with _locked(wrapper, (Job.states.NEW, *DISPATCHED)) as job:
        if job is not None:
            job.destination_params = with_record(job.destination_params, record)


def restore_params(wrapper: Any, record: Record) -> None:
    """Undo a dispatch that did not reach the scheduler: a rule must find what it found the first time."""
    wanted = dict(record.plan.failed_params) if record.plan else {}
    if record.plan and without_record(wrapper.get_job().destination_params) == wanted:
        return
    with _locked(wrapper, (Job.states.NEW,)) as job:
        if job is not None:
            job.destination_params = with_record(wanted, record) if record.plan else None


def lock_for_dispatch(wrapper: Any) -> bool:
    """Galaxy 25.1 queues a job even if it was cancelled a moment ago. The lock lasts until Galaxy's own commit."""
    if outputs_were_deleted(wrapper):
        cancel(wrapper)
    if not (is_wanted := _lock(wrapper, (Job.states.NEW, Job.states.RESUBMITTED))):
        wrapper.sa_session.commit()
    return is_wanted


def cancel(wrapper: Any) -> None:
    with _locked(wrapper, (Job.states.NEW, *DISPATCHED)) as job:
        if job is not None:
            job.job_runner_name = job.job_runner_external_id = None
            _forget_output(job)
            job.mark_deleted(track_jobs_in_database=True)


def _forget_output(job: Any) -> None:
    # Galaxy ends a cancelled job that has any stderr as an error.
    job.tool_stdout = job.tool_stderr = job.job_stdout = job.job_stderr = job.job_messages = job.exit_code = None


def _failure_is_recorded(job: Any, record: Record) -> bool:
    stored = read_record(job.destination_params)
    return stored is not None and len(stored.failures) >= len(record.failures)


def _lock(wrapper: Any, states: Sequence[str]) -> bool:
    """False if the job is in another state. This is a write, as SQLite locks for nothing else."""
    lock = update(Job).where(Job.id == wrapper.job_id, Job.state.in_(states)).values(state=Job.state)
    return bool(wrapper.sa_session.execute(lock, execution_options={"synchronize_session": False}).rowcount)


@contextmanager
def _locked(wrapper: Any, states: Sequence[str]) -> Iterator[Any]:
    """The job as it is now, or None if it is in another state."""
    session = wrapper.sa_session
    try:
        job = None
        if _lock(wrapper, states):
            job = wrapper.get_job()
            session.refresh(job)
        yield job
        session.commit()
    except BaseException:
        session.rollback()
        raise
