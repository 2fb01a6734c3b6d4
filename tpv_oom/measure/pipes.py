"""Read the pipes that tool.sh recorded. The job is a user's, so its files may hold anything.

Each starts with a line `pipe` and its stages' exit statuses. The lines that follow, each after `> `, are the end of
what the pipe wrote to stderr. A job that began under 0.2.0 has only the first kind of line, in its tool's record.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

PIPES_RECORD = "__instrument_tpv_oom_pipes"

_PIPE = re.compile(rb"^pipe((?: [0-9]{1,3}){2,100})\n((?:> .*\n)*)", re.MULTILINE)


@dataclass(frozen=True)
class Pipe:
    """A pipe at the top level of the tool's command in which a stage did not end with 0."""

    statuses: tuple[int, ...]
    stderr: bytes = b""


def read_pipes(record: bytes) -> tuple[Pipe, ...]:
    """Return each different pipe in the record, in order."""
    pipes = (
        Pipe(tuple(map(int, statuses.split())), re.sub(rb"(?m)^> ", b"", quoted))
        for statuses, quoted in _PIPE.findall(record)
    )
    return tuple(dict.fromkeys(pipes))
