"""What the commands print: tables, JSON, CSV, warnings and progress."""

from __future__ import annotations

import importlib.util
import io
import json
import logging
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from tqdm import tqdm

from tpv_oom.plugin.core.errors import InputError

_LOG_SECONDS = 5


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


@contextmanager
def quiet_galaxy() -> Iterator[None]:
    """Silence logs, warnings and printing while Galaxy is used. It affects the whole process: not for a server."""
    if not (importlib.util.find_spec("galaxy") and importlib.util.find_spec("galaxy.jobs")):
        raise InputError("this command needs Galaxy. Run it in Galaxy's environment, or install the `galaxy` extra.")
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def utc(unix_time: float | None) -> str | None:
    return None if unix_time is None else time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(unix_time))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def progress_bar(stream: TextIO | None = None, **options: Any) -> tqdm[Any]:
    """Return a bar with these of tqdm's options. A terminal's is wiped at the end; a log shows none for quick work."""
    stream = stream or sys.stderr
    pace = {"leave": False} if stream.isatty() else {"delay": _LOG_SECONDS, "mininterval": _LOG_SECONDS}
    return tqdm(file=stream, miniters=0, **pace | options)
