"""Progress on stderr: one line that changes on a terminal, and a line now and then in a log."""

from __future__ import annotations

import sys

from tpv_oom.commands.wording import counted

_JOBS_PER_LOG_LINE = 50_000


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
