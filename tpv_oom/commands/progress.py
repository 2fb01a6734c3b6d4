"""Progress on stderr: one line that changes on a terminal, and a line now and then in a log."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import TextIO, TypeVar

from tqdm import tqdm

from tpv_oom.commands.wording import counted

_JOBS_PER_LOG_LINE = 50_000


_Item = TypeVar("_Item")


def progress(items: Iterable[_Item], unit: str, total: int | None, stream: TextIO) -> Iterable[_Item]:
    """Shows a bar once the work has taken two seconds. A log gets an update every ten."""
    interval = 0.1 if stream.isatty() else 10
    return tqdm(items, total=total, unit=f" {unit}", file=stream, delay=2, mininterval=interval, leave=False)


class ProgressLine:
    def __init__(self) -> None:
        self._on_terminal = sys.stderr.isatty()
        self._log_lines = 0
        self._width = 0

    def __enter__(self) -> ProgressLine:
        return self

    def __exit__(self, *_: object) -> None:
        if self._width:
            print(f"\r{'':{self._width}}\r", end="", file=sys.stderr, flush=True)

    def show(self, jobs: int, share: float) -> None:
        text = f"tpv-oom: read {counted(jobs, 'job')} ({share:.0%})"
        if self._on_terminal:
            self._width = len(text)
            print(f"\r{text}", end="", file=sys.stderr, flush=True)
        elif jobs // _JOBS_PER_LOG_LINE > self._log_lines:
            self._log_lines += 1
            print(text, file=sys.stderr, flush=True)
