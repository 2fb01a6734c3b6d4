"""One job's story, as text and JSON."""

from __future__ import annotations

from collections.abc import Iterator

from tpv_oom.commands.output import counted, printable
from tpv_oom.core.record import Attempt, FailedAttempt
from tpv_oom.core.sizes import BYTES_PER_GB, format_gb, format_number
from tpv_oom.history.stored_job import ERROR_STATES, OK, StoredJob, gb_hours


def as_json(job: StoredJob) -> dict[str, object]:
    attempts = [
        {
            **_given(failure.given),
            "outcome": "failed",
            "seconds": failure.seconds,
            "peak_bytes": failure.peak_bytes,
            "need_bytes": failure.need_bytes,
            "cause": failure.cause.value,
            "evidence": failure.evidence,
            "stream": failure.stream,
            "needed_gb": failure.needed_gb,
            "exit_code": failure.exit_code,
            "stderr_tail": failure.stderr_tail,
        }
        for failure in job.record.failures
    ]
    if last := job.last_attempt:
        outcome = "failed" if job.state in ERROR_STATES else job.state
        measured = {"seconds": job.runtime_s, "peak_bytes": job.peak_bytes, "need_bytes": job.need_bytes}
        attempts.append({**_given(last), "outcome": outcome, **measured})
    ending, found = job.record.ending, job.unrecorded.attempt if job.unrecorded else None
    return {
        "job": job.id,
        "tool": job.tool_id,
        "state": job.state,
        "user_id": job.user_id,
        "input_bytes": job.input_bytes,
        "attempts": attempts,
        "ending": {"stop": ending.stop.value, "detail": ending.detail} if ending else None,
        "failed_gb_hours": round(sum(map(gb_hours, job.record.failures)), 6),
        "damage": job.damage,
        "unrecorded_failure": found
        and {"cause": found.cause.value, "evidence": found.evidence, "stream": found.stream},
        "green_after_kill": job.lost_process,
    }


def print_story(job: StoredJob) -> None:
    for line in _story(job):
        print(printable(line).rstrip())


def _story(job: StoredJob) -> Iterator[str]:
    record = job.record
    user = "anonymous" if job.user_id is None else f"user {job.user_id}"
    size = "unknown" if job.input_bytes is None else counted(job.input_bytes, "byte")
    yield f"Job {job.id}: {job.tool_id}"
    yield f"State {job.state}, {user}, input {size}"
    for number, failure in enumerate(record.failures, 1):
        yield from _attempt(number, failure.given, failure.cause.outcome, failure.seconds)
        yield from _measured(failure)
        yield from _failure(failure)
    if job.last_attempt and not job.damage:
        outcome = "succeeded" if job.state == OK else "failed" if job.state in ERROR_STATES else job.state
        yield from _attempt(len(record.failures) + 1, job.last_attempt, outcome, job.runtime_s)
        yield from _measured(job)
    yield ""
    yield _conclusion(job)
    if any(failure.given.requested_gb for failure in record.failures):
        yield f"Failed attempts took {sum(map(gb_hours, record.failures)):,.2f} GB-hours."
    if found := job.unrecorded:
        yield f"By what Galaxy stored, the cause was {found.attempt.cause.value}: {_evidence(found.attempt)}"


def _attempt(number: int, given: Attempt, outcome: str, seconds: float | None) -> Iterator[str]:
    yield ""
    yield f"Attempt {number}: {outcome}" + (f" after {_duration(seconds)}" if seconds is not None else "")
    sizes = format_gb(given.requested_gb) if given.requested_gb else "unknown memory"
    if given.mem_gb and not given.requested_gb:
        sizes += f" (TPV's mem was {format_number(given.mem_gb)}, but no request for it can be read)"
    if given.request:
        sizes += f" ({given.request})"
    if given.cores:
        sizes += f", {format_number(given.cores)} core{'s' * (given.cores != 1)}"
    yield f"  given:     {sizes}" + (f", on {given.destination}" if given.destination else "")
    if given.sized_by:
        configured = f" (configured: {format_gb(given.configured_mem_gb)})" if given.configured_mem_gb else ""
        yield f"  sized by:  {given.sized_by}{configured}"


def _measured(attempt: FailedAttempt | StoredJob) -> Iterator[str]:
    need, peak = (
        format_gb(size / BYTES_PER_GB) if size else "unknown" for size in (attempt.need_bytes, attempt.peak_bytes)
    )
    yield f"  need:      {need}" + (", and it thrashed at its limit" if attempt.thrashed else "")
    yield f"  peak:      {peak}"


def _failure(failure: FailedAttempt) -> Iterator[str]:
    if failure.needed_gb:
        yield f"  asked for: at least {format_gb(failure.needed_gb)}"
    if failure.exit_code is not None:
        yield f"  exit code: {failure.exit_code}"
    if failure.evidence:
        yield f"  evidence:  {_evidence(failure)}"
    if failure.stderr_tail:
        yield "  stderr ends:"
        # The bar keeps a user's lines from passing for ours.
        yield from (f"    | {line}" for line in str(failure.stderr_tail).splitlines())


def _evidence(failure: FailedAttempt) -> str:
    return f"{failure.evidence} (in {failure.stream})" if failure.stream else failure.evidence


def _conclusion(job: StoredJob) -> str:
    record = job.record
    if job.damage:
        return f"Its attempts are unknown: {job.damage}"
    if job.lost_process:
        return "It lost a process for lack of memory and still ended green, so its output may be incomplete."
    if record.ending:
        return f"Not retried ({record.ending.stop.value}). {record.ending.detail}"
    if not record.failures:
        return "No failure is recorded."
    if job.state == OK:
        return f"Rescued on attempt {len(record.attempts)}."
    if record.is_waiting and job.state == "new":
        return "The retry is waiting for its turn."
    return f"Retried, and now in the state {job.state}."


def _given(attempt: Attempt) -> dict[str, object]:
    return {
        "mem": attempt.mem_gb,
        "request": attempt.request,
        "cores": attempt.cores,
        "destination": attempt.destination,
        "sized_by": attempt.sized_by,
        "configured_mem": attempt.configured_mem_gb,
    }


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
