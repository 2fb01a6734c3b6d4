"""Traces: CSV files with one finished job per row, oldest first."""

from __future__ import annotations

import codecs
import csv
import io
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, islice
from typing import TextIO

from tpv_oom.core.errors import InputError
from tpv_oom.core.spreadsheet import original_cell, safe_cell
from tpv_oom.learning.cells import Numbers

COLUMNS = ("workflow", "tool", "input_bytes", "peak_bytes", "runtime_s", "requested_bytes")

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_LONGEST_HEADER = 65536
_ROWS_TO_FIND_DECIMAL_MARK = 2000
_LARGEST_NUMBER = 2**63
# A fraction of a byte in a smaller number than this shows that it is in another unit.
_SMALLEST_ROUNDED_BYTES = 100_000
_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook (.xlsx, .ods) or a zip archive. Save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook (.xls). Save the sheet as CSV",
    b"\x1f\x8b": "compressed. Unpack it with gunzip",
}
_UNDECODED = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True, slots=True)
class TraceRow:
    """None is an empty cell."""

    workflow: str
    tool: str
    input_bytes: int | None
    peak_bytes: int | None
    runtime_s: float | None
    requested_bytes: int | None


def write_trace(rows: Iterable[TraceRow], file: TextIO) -> int:
    """Write to a file opened with newline="", and return the number of jobs."""
    writer = csv.writer(file, lineterminator="\n")
    # Before Python 3.13, csv leaves a carriage return unquoted unless it is in the line terminator.
    quoting_writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerow(COLUMNS)
    jobs = 0
    for row in rows:
        names = (safe_cell(row.workflow), safe_cell(row.tool))
        numbers = (row.input_bytes, row.peak_bytes, row.runtime_s, row.requested_bytes)
        # A spreadsheet that splits on semicolons or tabs must not find a formula in the middle of a name either.
        risky = any(character in name for name in names for character in ";\t\r")
        (quoting_writer if risky else writer).writerow((*names, *numbers))
        jobs += 1
    return jobs


def read_trace(path: str | os.PathLike[str]) -> Iterator[TraceRow]:
    """Stream a trace, however a spreadsheet saved it. Raises InputError at the first row that is in doubt."""
    name = os.fspath(path)
    with open(path, "rb") as binary:
        encoding = _encoding(binary.peek(4)[:4], name)
        errors = "surrogateescape" if encoding == "utf-8-sig" else "replace"
        with io.TextIOWrapper(binary, encoding, errors, newline="") as file:
            header = _find_header(file, name)
            records = _records(file, header, name)
            ahead = list(islice(records, _ROWS_TO_FIND_DECIMAL_MARK))
            sample = (cell for _, cells in ahead for cell in map(_text, cells[2:]))
            numbers = Numbers(sample, point_by_default=header.delimiter == ",")
            for line, cells in chain(ahead, records):
                try:
                    yield _row(cells, numbers)
                except ValueError as error:
                    raise InputError(f"{name}, line {line}: {error}.") from None


@dataclass(frozen=True)
class _Header:
    line: int
    delimiter: str
    names: list[str]


def _encoding(start: bytes, name: str) -> str:
    for signature, problem in _OTHER_FORMATS.items():
        if start.startswith(signature):
            raise InputError(f"{name}: this file is {problem}.")
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in start[:2]:
        return "utf-16-be" if start[0] == 0 else "utf-16-le"
    return "utf-8-sig"


def _find_header(file: TextIO, name: str) -> _Header:
    """Pass over titles, blank lines and Excel's `sep=`."""
    best, missing = None, list(COLUMNS)
    for line in range(1, _HEADER_WITHIN_LINES + 1):
        text = file.readline(_LONGEST_HEADER).replace("\0", "")
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
            names = [_column_name(cell) for cell in cells]
            absent = [column for column in COLUMNS if column not in names]
            if len(absent) < len(missing):
                best, missing = _Header(line, delimiter, names), absent
        if best and not missing:
            if twice := [column for column in COLUMNS if best.names.count(column) > 1]:
                raise InputError(f"{name}, line {line}: there are two columns named {twice[0]}. Delete one.")
            return best
    problem = f"line {best.line}: the header lacks {', '.join(missing)}" if best else "line 1: there is no header"
    raise InputError(f"{name}, {problem}. A trace starts with the line {','.join(COLUMNS)}")


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.replace("\ufeff", "").strip().lower())


def _records(file: TextIO, header: _Header, name: str) -> Iterator[tuple[int, list[str]]]:
    """Each job's first line, and its cells in the order of COLUMNS."""
    places = [header.names.index(column) for column in COLUMNS]
    needed = max(places) + 1
    reader = csv.reader(file, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    while True:
        line = header.line + reader.line_num + 1
        try:
            record = next(reader, None)
        except csv.Error as error:
            raise InputError(
                f"{name}, line {line}: this is not CSV ({error}). Look for a stray quotation mark or a damaged file."
            ) from None
        if record is None:
            return
        if not "".join(record).strip():
            continue
        if len(record) < needed or "".join(record[len(header.names) :]).strip():
            fix = (
                "Complete the row or delete it"
                if len(record) < needed
                else f"Quote cells that hold {header.delimiter!r}"
            )
            raise InputError(
                f"{name}, line {line}: the header has {len(header.names)} cells and this row has {len(record)}. {fix}."
            )
        cells = [record[place].strip() for place in places]
        # Exports that were joined end to end repeat the header.
        if cells[3][:1].isdigit() or tuple(map(_column_name, cells)) != COLUMNS:
            yield line, cells


def _row(cells: list[str], numbers: Numbers) -> TraceRow:
    workflow, tool, size, peak, runtime, requested = cells
    if not tool:
        raise ValueError("tool is empty. Name the tool, or delete the row if it is not a job")
    return TraceRow(
        _text(workflow),
        _text(tool),
        _bytes("input_bytes", size, numbers),
        _bytes("peak_bytes", peak, numbers),
        float(_number("runtime_s", runtime, numbers)) if runtime else None,
        _bytes("requested_bytes", requested, numbers),
    )


def _text(cell: str) -> str:
    if not cell.isascii() and _UNDECODED.search(cell):
        # Not UTF-8, so most likely Excel's plain "CSV" on Windows.
        cell = cell.encode("utf-8", "surrogateescape").decode("cp1252", "replace")
    return original_cell(cell)


def _bytes(column: str, cell: str, numbers: Numbers) -> int | None:
    if not cell:
        return None
    if len(cell) < 19 and cell.isascii() and cell.isdigit():
        return int(cell)
    value = _number(column, cell, numbers)
    if value < _SMALLEST_ROUNDED_BYTES and value != round(value):
        raise ValueError(f"{column} {cell[:40]!r} is not a whole number of bytes. Convert the column to bytes")
    return round(value)


def _number(column: str, cell: str, numbers: Numbers) -> Decimal:
    try:
        value = numbers.read(_text(cell))
    except ValueError as error:
        raise ValueError(f"{column} {cell[:40]!r} {error}") from None
    if value >= _LARGEST_NUMBER:
        raise ValueError(f"{column} {cell[:40]!r} is too large to be real. Correct it, or leave the cell empty")
    return value
