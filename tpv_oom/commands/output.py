"""What the commands print: tables, JSON and warnings."""

from __future__ import annotations

import io
import json
import sys
from collections.abc import Callable, Iterable, Sequence


def print_json(value: object, default: Callable[[object], object] | None = None) -> None:
    print(json.dumps(value, indent=2, default=default))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], right: Iterable[int] = ()) -> None:
    """Print aligned columns. `right` holds the indexes of those to align on the right."""
    lines = [list(header), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    on_the_right = set(right)
    for line in lines:
        cells = (
            cell.rjust(width) if index in on_the_right else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(line, widths, strict=True))
        )
        print("  ".join(cells).rstrip())


def printable(text: str) -> str:
    """Return the text with a space for each control character, so that users' text cannot drive the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def warn(message: str) -> None:
    print(f"tpv-oom: {printable(message)}", file=sys.stderr)


def print_any_text(encoding: str | None = None) -> None:
    """Make stdout escape the characters that its encoding lacks. Output that is a file names its own `encoding`."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
