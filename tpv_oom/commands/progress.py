"""Progress on stderr: one line that changes on a terminal, and an update now and then in a log."""

from __future__ import annotations

import sys
from typing import Any, TextIO

from tqdm import tqdm

_LOG_SECONDS = 5


def progress_bar(stream: TextIO | None = None, **options: Any) -> tqdm[Any]:
    """Return a bar with these of tqdm's options. A terminal's is wiped at the end; a log shows none for quick work."""
    stream = stream or sys.stderr
    pace = {"leave": False} if stream.isatty() else {"delay": _LOG_SECONDS, "mininterval": _LOG_SECONDS}
    return tqdm(file=stream, miniters=0, **pace | options)
