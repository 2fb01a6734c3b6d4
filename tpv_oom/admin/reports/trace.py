"""Traces: CSV files with one finished job per row, oldest first, however a spreadsheet has saved them."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import charset_normalizer
from dateutil import parser as dates
from pydantic import NonNegativeInt, TypeAdapter
from typing_extensions import TypedDict

from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.learning.observations import Input, Observation, Submission

COLUMNS = ("workflow", "tool", "input_bytes", "peak_bytes", "runtime_s", "requested_bytes")
OPTIONAL_COLUMNS = ("submitted_at", "inputs", "parameters", "input_count", "cores", "need_bytes")

# Latin-1 takes the five bytes that Windows-1252 does not define, so that every file has a reading.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
_LONGEST_CELL = 2**24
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
_FORMULA_STARTS = ("=", "+", "-", "@")
_MARK_NAMES = {".": "point", ",": "comma"}
# Spaces of three widths, and the Swiss apostrophes.
_SEPARATORS = " \u00a0\u202f\u2009'\u2019"


class _InputCell(TypedDict, total=False):
    bytes: NonNegativeInt | None
    format: str | None


_JSON_CELLS: dict[str, tuple[TypeAdapter[Any], str]] = {
    "inputs": (TypeAdapter(dict[str, _InputCell]), '{"reads": {"bytes": 5000, "format": "fastq"}}'),
    "parameters": (TypeAdapter(dict[str, Any]), '{"database": "standard"}'),
}


def _pattern(mark: str, separator: str) -> re.Pattern[str]:
    # Groups of two before the last are India's.
    grouped = rf"[1-9]\d{{0,2}}(?P<separator>[{separator}{_SEPARATORS}])(?:\d{{2,3}}(?P=separator))*\d{{3}}"
    return re.compile(
        rf"\+?(?=[{mark}]?\d)(?P<whole>\d*|{grouped})(?:[{mark}](?P<fraction>\d*))?(?P<exponent>[eE][+-]?\d{{1,3}})?",
        re.ASCII,
    )


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


class Numbers:
    """Reads one file's numbers. A cell that can be read only one way settles the decimal mark for the rest."""

    def __init__(self, sample: Iterable[str], point_by_default: bool) -> None:
        self._point_by_default = point_by_default
        self._mark: str | None = None
        self._settled_by = ""
        for cell in sample:
            if not cell.isdigit() and self._settle(cell, _readings(cell)):
                break

    def read(self, cell: str) -> Decimal:
        """Raises ValueError, with the rest of a sentence that starts with the cell."""
        if self._mark and (value := _reading(cell, self._mark)) is not None:
            return value
        readings = _readings(cell)
        if not readings:
            if _readings(cell.removeprefix("-")):
                raise ValueError("is negative. Correct it, or leave the cell empty")
            raise ValueError("is not a number. Write digits with no unit, or leave the cell empty")
        if self._mark:
            raise ValueError(
                f"does not have the decimal {_MARK_NAMES[self._mark]} that {self._settled_by!r} implies. "
                "Write all numbers the same way"
            )
        self._settle(cell, readings)
        values = sorted(set(readings.values()))
        if len(values) == 1:
            return values[0]
        if self._point_by_default and "." in cell:
            return readings["."]
        raise ValueError(
            f"could mean {values[0]} or {values[1]}. "
            "Save the file with commas between cells, decimal points and no thousands separators"
        )

    def _settle(self, cell: str, readings: dict[str, Decimal]) -> bool:
        if len(readings) == 1:
            self._mark, self._settled_by = next(iter(readings)), cell
        return self._mark is not None


def _readings(cell: str) -> dict[str, Decimal]:
    return {mark: value for mark in _PATTERNS if (value := _reading(cell, mark)) is not None}


def _reading(cell: str, mark: str) -> Decimal | None:
    match = _PATTERNS[mark].fullmatch(cell)
    if not match:
        return None
    whole = match["whole"].replace(match["separator"], "") if match["separator"] else match["whole"]
    fraction = f".{match['fraction']}" if match["fraction"] else ""
    return Decimal(f"{whole}{fraction}{match['exponent'] or ''}")


def write_trace(rows: Iterable[Observation], file: TextIO) -> int:
    """Write to a file opened with newline="", and return the number of jobs."""
    writer = csv.writer(file, lineterminator="\n")
    # Before Python 3.13, csv leaves a carriage return unquoted unless it is in the line terminator.
    quoting_writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerow(COLUMNS + OPTIONAL_COLUMNS)
    jobs = 0
    for row in rows:
        names = (safe_cell(row.workflow or ""), safe_cell(row.tool))
        numbers = (row.input_bytes, row.peak_bytes, row.runtime_s, row.configured_bytes)
        asked = row.submission
        time = asked.submitted_at and datetime.fromtimestamp(asked.submitted_at, timezone.utc).replace(tzinfo=None)
        inputs = {name: each._asdict() for name, each in asked.inputs.items()}
        objects = (json.dumps(each, separators=(",", ":")) for each in (inputs, asked.parameters))
        further = (time and time.isoformat(), *objects, asked.input_count, asked.cores, row.need_bytes)
        # A spreadsheet that splits on semicolons or tabs must not find a formula in the middle of a name either.
        risky = any(character in name for name in names for character in ";\t\r")
        (quoting_writer if risky else writer).writerow((*names, *numbers, *further))
        jobs += 1
    return jobs


def read_trace(path: str | os.PathLike[str]) -> Iterator[Observation]:
    """Yield a trace's rows, however a spreadsheet saved it. Raises InputError at the first row that is in doubt."""
    name, data = os.fspath(path), Path(path).read_bytes()
    for signature, problem in _OTHER_FORMATS.items():
        if data.startswith(signature):
            raise InputError(f"{name}: this file is {problem}.")
    readings = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False)
    file = io.TextIOWrapper(io.BytesIO(data), readings[0].encoding, "replace", newline="")
    del readings  # Each holds the whole text.
    csv.field_size_limit(_LONGEST_CELL)
    header_line, delimiter, names = _find_header(file, name)
    records = _records(file, name, header_line, delimiter, names)
    ahead = list(islice(records, _ROWS_TO_FIND_DECIMAL_MARK))
    sample = (original_cell(cell) for _, cells in ahead for cell in (*cells[2 : len(COLUMNS)], cells[-1]))
    numbers = Numbers(sample, point_by_default=delimiter == ",")
    for line, cells in chain(ahead, records):
        try:
            yield _row(cells, numbers)
        except ValueError as error:
            raise InputError(f"{name}, line {line}: {error}.") from None


def _find_header(file: TextIO, name: str) -> tuple[int, str, list[str]]:
    """Return the header's line, delimiter and names, passing over titles, blank lines and Excel's `sep=`."""
    best_line, missing = 0, list(COLUMNS)
    for line in range(1, _HEADER_WITHIN_LINES + 1):
        text = file.readline(_LONGEST_HEADER).replace("\0", "")
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
            names = [_column_name(cell) for cell in cells]
            absent = [column for column in COLUMNS if column not in names]
            if not absent:
                if twice := [column for column in (*COLUMNS, "need_bytes") if names.count(column) > 1]:
                    raise InputError(f"{name}, line {line}: there are two columns named {twice[0]}. Delete one.")
                return line, delimiter, names
            if len(absent) < len(missing):
                best_line, missing = line, absent
    problem = f"line {best_line}: the header lacks {', '.join(missing)}" if best_line else "line 1: there is no header"
    raise InputError(f"{name}, {problem}. A trace starts with the line {','.join(COLUMNS)}")


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.replace("\ufeff", "").removeprefix("ï»¿").strip().lower())


def _records(file: TextIO, name: str, start: int, delimiter: str, names: list[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield each job's first line, and its cells in the order of COLUMNS and OPTIONAL_COLUMNS."""
    places = [names.index(column) for column in COLUMNS]
    needed = max(places) + 1
    places += [names.index(each) if each in names else len(names) for each in OPTIONAL_COLUMNS]
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        line = start + reader.line_num + 1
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
        if len(record) < needed or "".join(record[len(names) :]).strip():
            fix = "Complete the row or delete it" if len(record) < needed else f"Quote cells that hold {delimiter!r}"
            raise InputError(
                f"{name}, line {line}: the header has {len(names)} cells and this row has {len(record)}. {fix}."
            )
        cells = [record[place].strip() if place < len(record) else "" for place in places]
        # Exports that were joined end to end repeat the header.
        if cells[3][:1].isdigit() or tuple(map(_column_name, cells[: len(COLUMNS)])) != COLUMNS:
            yield line, cells


def _row(cells: list[str], numbers: Numbers) -> Observation:
    workflow, tool, size, peak, runtime, requested, *further, need = cells
    if not tool:
        raise ValueError("tool is empty. Name the tool, or delete the row if it is not a job")
    return Observation(
        original_cell(tool),
        _bytes("input_bytes", size, numbers),
        _bytes("peak_bytes", peak, numbers),
        runtime_s=float(_number("runtime_s", runtime, numbers)) if runtime else None,
        configured_bytes=_bytes("requested_bytes", requested, numbers),
        submission=_submission(further, numbers),
        need_bytes=_bytes("need_bytes", need, numbers),
        workflow=original_cell(workflow),
    )


def _submission(cells: list[str], numbers: Numbers) -> Submission:
    submitted_at, inputs, parameters, input_count, cores = cells
    try:
        return Submission(
            {name: Input(each.get("bytes"), each.get("format")) for name, each in _json("inputs", inputs).items()},
            _json("parameters", parameters),
            round(_number("input_count", input_count, numbers)) if input_count else None,
            _unix_time(submitted_at) if submitted_at else None,
            float(_number("cores", cores, numbers)) if cores else None,
        )
    except ValueError as error:
        raise ValueError(f"{error}. If the column holds something else, rename it") from None


def _json(column: str, cell: str) -> dict[str, Any]:
    adapter, example = _JSON_CELLS[column]
    try:
        return adapter.validate_json(cell) if cell else {}
    except ValueError:
        raise ValueError(f"{column} {cell[:40]!r} is not JSON of the form {example}") from None


def _unix_time(cell: str) -> float:
    try:
        if re.match(r"\d{4}-\d\d-", cell):
            times = {dates.isoparse(cell.upper().removesuffix(" UTC"))}
        else:
            # The readings differ if the day and the month could be swapped, or if a part of the date is missing.
            swap = not cell[:4].isdigit()
            times = {dates.parse(cell, default=datetime(year, 1, year), dayfirst=swap and year == 2) for year in (1, 2)}
        [time] = times
        return time.replace(tzinfo=time.tzinfo or timezone.utc).timestamp()
    except (ValueError, ArithmeticError):
        raise ValueError(
            f"submitted_at {cell[:40]!r} is not a time, or could mean two. Write 2025-01-31T14:00:00"
        ) from None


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
        value = numbers.read(original_cell(cell))
    except ValueError as error:
        raise ValueError(f"{column} {cell[:40]!r} {error}") from None
    if value >= _LARGEST_NUMBER:
        raise ValueError(f"{column} {cell[:40]!r} is too large to be real. Correct it, or leave the cell empty")
    return value


def safe_cell(text: str) -> str:
    """Put an apostrophe before text that could pass for a formula. `original_cell` undoes it."""
    return f"'{text}" if _needs_apostrophe(text) else text


def original_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _needs_apostrophe(cell) else cell


def _needs_apostrophe(text: str) -> bool:
    # Looking past apostrophes gives text that already has some one more, so that it too comes back as it was.
    bare = text.lstrip("'")
    return bare.startswith(("\t", "\r", "\n")) or bare.lstrip().startswith(_FORMULA_STARTS)
