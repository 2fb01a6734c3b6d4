"""Spreadsheets' cells: text that must not run as a formula, and numbers such as 1,234.5, 1 234,5 or 1.2E+10."""

import re
from collections.abc import Iterable
from decimal import Decimal

_FORMULA_STARTS = ("=", "+", "-", "@")
_MARK_NAMES = {".": "point", ",": "comma"}
# Spaces of three widths, and the Swiss apostrophes.
_SEPARATORS = " \u00a0\u202f\u2009'\u2019"


def safe_cell(text: str) -> str:
    """Put an apostrophe before text that could pass for a formula. `original_cell` undoes it."""
    return f"'{text}" if _needs_apostrophe(text) else text


def original_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _needs_apostrophe(cell) else cell


def _needs_apostrophe(text: str) -> bool:
    # Looking past apostrophes gives text that already has some one more, so that it too comes back as it was.
    bare = text.lstrip("'")
    return bare.startswith(("\t", "\r", "\n")) or bare.lstrip().startswith(_FORMULA_STARTS)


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
