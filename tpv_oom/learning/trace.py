"""Traces: CSV files with one finished job per row, oldest first."""

from __future__ import annotations

import csv
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TextIO

from tpv_oom.core.spreadsheet import original_cell, safe_cell

COLUMNS = ("workflow", "tool", "input_bytes", "peak_bytes", "runtime_s", "requested_bytes")


@dataclass(frozen=True, slots=True)
class TraceRow:
    """None is an empty cell."""

    workflow: str
    tool: str
    input_bytes: int | None
    peak_bytes: int | None
    runtime_s: float | None
    requested_bytes: int | None


def read_trace(path: str | os.PathLike[str]) -> Iterator[TraceRow]:
    with open(path, newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            size, peak, requested = (
                int(row[name]) if row[name] else None for name in ("input_bytes", "peak_bytes", "requested_bytes")
            )
            runtime = float(row["runtime_s"]) if row["runtime_s"] else None
            yield TraceRow(original_cell(row["workflow"]), original_cell(row["tool"]), size, peak, runtime, requested)


def write_trace(rows: Iterable[TraceRow], file: TextIO) -> int:
    """Write to a file opened with newline="", and return the number of jobs."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(COLUMNS)
    jobs = 0
    for row in rows:
        numbers = (row.input_bytes, row.peak_bytes, row.runtime_s, row.requested_bytes)
        writer.writerow((safe_cell(row.workflow), safe_cell(row.tool), *numbers))
        jobs += 1
    return jobs
