"""Progress on stderr: one line that changes on a terminal, and an update now and then in a log."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from typing import Any, TextIO

from tqdm import tqdm

from tpv_oom.commands.output import counted

_LOG_SECONDS = 5


def progress_bar(stream: TextIO | None = None, **options: Any) -> tqdm[Any]:
    """Return a bar with these of tqdm's options. A terminal's is wiped at the end; a log shows none for quick work."""
    stream = stream or sys.stderr
    pace = {"leave": False} if stream.isatty() else {"delay": _LOG_SECONDS, "mininterval": _LOG_SECONDS}
    return tqdm(file=stream, miniters=0, **pace | options)


class ProgressLine(ExitStack):
    """Shows how many jobs have been read, until its `with` block ends."""

    def __init__(self) -> None:
        super().__init__()
        form = "tpv-oom: read {desc}{percentage:3.0f}%|{bar}| {elapsed}"
        self._bar = self.enter_context(progress_bar(total=1, desc="0 jobs: ", bar_format=form))

    def show(self, jobs: int, share: float) -> None:
        self._bar.set_description(counted(jobs, "job"), refresh=False)
        self._bar.update(share - self._bar.n)
