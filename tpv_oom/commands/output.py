"""What the commands print: tables and JSON."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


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
