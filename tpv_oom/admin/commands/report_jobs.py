"""Show single jobs: a list with a line for each, or one job with all its attempts."""

import csv
import json
import sys
from collections.abc import Iterable, Iterator
from datetime import timedelta
from itertools import chain, islice, pairwise
from typing import Any

from tqdm import tqdm

from tpv_oom.admin.commands.output import counted, print_any_text, printable, utc
from tpv_oom.admin.reports.tally import ending_of
from tpv_oom.admin.reports.trace import safe_cell
from tpv_oom.plugin.core.record import Attempt, FailedAttempt
from tpv_oom.plugin.core.sizes import format_gb, format_number
from tpv_oom.plugin.history.stored_job import ERROR_STATES, OK, StoredJob, gb_hours
from tpv_oom.plugin.learning.observations import to_gb

_COLUMNS = ("job", "ended_at", "user_id", "state", "stop", "failed_gb_hours", "sizes_gb", "destination", "tool")
# The widths are fixed, as a line is printed before the next job is read.
_TEXT_LINE = "{:>9}  {:19}  {:>7}  {:6}  {:14}  {:>15}  {:20}  {:16}  {}"
_Measured = FailedAttempt | StoredJob


def print_list(jobs: Iterator[StoredJob], *, is_json: bool, is_csv: bool) -> None:
    """Print each job as it is found. If the database cannot be read, not even a header is printed."""
    rows = map(_row, chain(list(islice(jobs, 1)), jobs))
    write = tqdm.write if sys.stdout.isatty() else print  # tqdm moves the progress bar out of the way.
    if is_json:
        write('{"jobs": [')
        for row, following in pairwise(chain(rows, [None])):
            write(f"  {json.dumps(row)}{',' if following else ''}")
        write("]}")
    elif is_csv:
        print_csv(_COLUMNS, map(_cells, rows))
    else:
        for cells in chain([_COLUMNS], map(_cells, rows)):
            write(_text_line(cells))


def _row(job: StoredJob) -> dict[str, Any]:
    attempts = [each for each in (*(failure.given for failure in job.record.failures), job.last_attempt) if each]
    return {
        "job": job.id,
        "tool": job.tool_id,
        "user_id": job.user_id,
        "state": job.state,
        "stop": ending.stop.value if (ending := ending_of(job)) else None,
        "destination": attempts[-1].destination,
        "sizes_gb": [each.mem_gb for each in attempts],
        "failed_gb_hours": _failed_gb_hours(job),
        "ended_at": job.changed_at,
    }


def _cells(row: dict[str, Any]) -> list[object]:
    # With spaces or commas alone between the sizes, a spreadsheet could read them as one number or a date.
    sizes = " -> ".join(format_number(size_gb) if size_gb else "?" for size_gb in row["sizes_gb"])
    row = {**row, "sizes_gb": sizes, "ended_at": utc(row["ended_at"])}
    return [row[name] for name in _COLUMNS]


def _text_line(cells: Iterable[object]) -> str:
    texts = ("-" if cell is None else f"{cell:,.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    return printable(_TEXT_LINE.format(*texts))


def as_json(job: StoredJob) -> dict[str, object]:
    attempts = [
        {
            **_attempt_as_json(failure.given, "failed", failure.seconds, failure),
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
        attempts.append({**_attempt_as_json(last, outcome, job.runtime_s, job), "stalled_seconds": job.stalled_seconds})
    ending, found = ending_of(job), job.unrecorded.attempt if job.unrecorded else None
    return {
        "job": job.id,
        "tool": job.tool_id,
        "state": job.state,
        "user_id": job.user_id,
        "input_bytes": job.input_bytes,
        "attempts": attempts,
        "ending": {"stop": ending.stop.value, "detail": ending.detail} if ending else None,
        "failed_gb_hours": _failed_gb_hours(job),
        "damage": job.damage,
        "unrecorded_failure": found
        and {"cause": found.cause.value, "evidence": found.evidence, "stream": found.stream},
        "green_after_kill": job.lost_process,
    }


def _attempt_as_json(given: Attempt, outcome: str, seconds: float | None, measured: _Measured) -> dict[str, object]:
    return {
        "mem": given.mem_gb,
        "request": given.request,
        "cores": given.cores,
        "destination": given.destination,
        "sized_by": given.sized_by,
        "configured_mem": given.configured_mem_gb,
        "raised": given.raised,
        "outcome": outcome,
        "seconds": seconds,
        "peak_bytes": measured.peak_bytes,
        "need_bytes": measured.need_bytes,
    }


def story(job: StoredJob) -> Iterator[str]:
    record = job.record
    user = "anonymous" if job.user_id is None else f"user {job.user_id}"
    size = "unknown" if job.input_bytes is None else counted(job.input_bytes, "byte")
    yield f"Job {job.id}: {job.tool_id}"
    yield f"State {job.state}, {user}, input {size}"
    for number, failure in enumerate(record.failures, 1):
        yield from _attempt(number, failure.given, failure.cause.outcome, failure.seconds, failure)
        yield from _failure(failure)
    if job.last_attempt and not job.damage:
        outcome = "succeeded" if job.state == OK else "failed" if job.state in ERROR_STATES else job.state
        yield from _attempt(len(record.failures) + 1, job.last_attempt, outcome, job.runtime_s, job)
        if job.stalled_seconds:
            yield f"  stalled:   {timedelta(seconds=round(job.stalled_seconds))}, for lack of memory"
    yield ""
    yield _conclusion(job)
    if any(failure.given.requested_gb and failure.seconds for failure in job.failures):
        yield f"Failed attempts took {_failed_gb_hours(job):,.2f} GB-hours."
    if found := job.unrecorded:
        yield f"By what Galaxy stored, the cause was {found.attempt.cause.value}: {_evidence(found.attempt)}"


def _attempt(number: int, given: Attempt, outcome: str, seconds: float | None, measured: _Measured) -> Iterator[str]:
    yield ""
    yield f"Attempt {number}: {outcome}" + (f" after {timedelta(seconds=round(seconds))}" if seconds else "")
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
    if given.raised:
        yield f"  raised:    {given.raised}"
    need, peak = (format_gb(to_gb(size)) if size else "unknown" for size in (measured.need_bytes, measured.peak_bytes))
    yield f"  need:      {need}" + (", and it thrashed at its limit" if measured.thrashed else "")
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
    if ending := ending_of(job):
        return f"Not retried ({ending.stop.value}). {ending.detail}"
    if not record.failures:
        return "No failure is recorded."
    if job.state == OK:
        return f"Rescued on attempt {len(record.attempts)}."
    if record.is_waiting and job.state == "new":
        return "The retry is waiting for its turn."
    return f"Retried, and now in the state {job.state}."


def _failed_gb_hours(job: StoredJob) -> float:
    return round(sum(map(gb_hours, job.failures), 0.0), 6)


def print_csv(header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Print CSV with all text quoted, so that a spreadsheet that splits on semicolons finds no formula."""
    print_any_text("utf-8")
    print(",".join(header))
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([safe_cell(printable(each)) if isinstance(each, str) else each for each in row] for row in rows)
