"""Print Galaxy's job history as a trace, which `tpv-oom replay` scores before any learning is turned on.

A row is a job that succeeded and has a need or a peak, a run time and a known memory size. The trace names no users.
A parameter that is not a short number, true or false is replaced by a code, which differs from export to export.

example:
  $ tpv-oom export --database postgresql:///galaxy --since 90d > trace.csv
  $ tpv-oom replay trace.csv

The exit status is 0 if the whole trace was written, and 2 if not.
"""

import argparse
import hashlib
import secrets
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

from tpv_oom.admin.commands.database_options import add_database_options, selected_jobs
from tpv_oom.admin.commands.output import counted, print_any_text, printable, warn
from tpv_oom.admin.reports.trace import write_trace
from tpv_oom.plugin.core.sizes import as_number
from tpv_oom.plugin.history.stored_job import OK, StoredJob
from tpv_oom.plugin.learning.observations import Observation, tool_key


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_database_options(parser)


def run(args: argparse.Namespace) -> int:
    print_any_text("utf-8")
    left_out: Counter[str] = Counter()
    rows = _rows(selected_jobs(args), left_out)
    first = list(islice(rows, 1))  # If the database cannot be read, not even a header is written.
    written = write_trace(chain(first, rows), sys.stdout)
    warn(f"wrote {counted(written, 'job')}.")
    for reason, jobs in left_out.most_common():
        warn(f"left out {counted(jobs, 'job')} {reason}.")
    return 0


def _rows(jobs: Iterable[StoredJob], left_out: Counter[str]) -> Iterator[Observation]:
    secret = secrets.token_bytes(32)
    for job in jobs:
        if job.state != OK or job.damage or not job.counts_for_tool:
            continue
        seen = job.observation()
        if job.lost_process or (seen and seen.has_thrashed):
            left_out["that thrashed or lost a process, whose need is unknown"] += 1
        elif job.ran_in_docker and not (seen and seen.used_bytes):
            left_out["that ran under Docker, whose peak leaves the tool out"] += 1
        elif seen is None or not seen.used_bytes:
            left_out["without a need or a peak (jobs with rules record both, in a cgroup of their own)"] += 1
        elif seen.runtime_s is None:
            left_out["without a run time (turn on Galaxy's core job metrics)"] += 1
        elif not seen.configured_bytes:
            left_out["of unknown memory size (use rules_module: tpv_oom.rules)"] += 1
        else:
            tool = printable(tool_key(job.tool_id)).strip() or "(no name)"
            parameters = {name: _without_text(value, secret) for name, value in job.submission.parameters.items()}
            submission = replace(job.submission, parameters=parameters, cores=job.first_attempt.cores)
            yield replace(
                seen,
                workflow="galaxy",
                tool=tool,
                submission=submission,
                peak_bytes=job.peak_bytes,
                need_bytes=job.need_bytes,
                configured_bytes=round(seen.configured_bytes / job.mem_per_request),
            )


def _without_text(value: object, secret: bytes) -> object:
    """Return a value that shows only which jobs share it. The database does not tell a choice from typed text."""
    if str(value).lower() in ("true", "false"):
        return value
    number = as_number(value)
    # A number with more digits could be a person's, such as a date of birth.
    if number is not None and float(f"{number:.4g}") == number:
        return number
    return "#" + hashlib.blake2s(str(value).encode(errors="replace"), key=secret, digest_size=6).hexdigest()
