"""Small pieces of text that the commands share."""

from __future__ import annotations

import io
import sys

from tpv_oom.commands.output import printable
from tpv_oom.core.sizes import format_number


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def gb(size_gb: float) -> str:
    return f"{format_number(round(size_gb, 2) or size_gb)} GB"


def warn(message: str) -> None:
    print(f"tpv-oom: {printable(message)}", file=sys.stderr)


def print_any_text(encoding: str | None = None) -> None:
    """Make stdout escape the characters that its encoding lacks. Output that is a file names its own `encoding`."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
