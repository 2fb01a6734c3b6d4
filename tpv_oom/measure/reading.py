"""Turn what a job recorded into a Measurement. The job is a user's, so its files may hold anything.

The job's script and the tool's script each write a record. A line is a word and numbers, and a word's last line counts.

    began      the watcher runs
    limit      the cgroup holds only this job; its limit in bytes, or 0
    shared     another's process was seen in the cgroup, so nothing that it counted is this job's
    kills      kills for memory since the script began; `later_kills` are those of Galaxy's metadata step
    counted    `kills` is final
    thrashed   1 or 0
    hung       the job was idle after a kill
    need, peak bytes
    complete   the last sample was taken after the script's work had ended
    trapped    the script will write `exited` unless SIGKILL ends it
    exited     the script came to its end
    gone       the watcher outlived the script
    same       the tool's script is in the cgroup of the job's
    pipe       the exit statuses of the stages of a pipe; every such line counts
"""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

_LINE = re.compile(rb"^([a-z_]{1,20})((?: [0-9]{1,15}){1,100})\n", re.MULTILINE)
_MAX_RECORD_BYTES = 1 << 20
_SIGKILL, _SIGPIPE = 137, 141


@dataclass(frozen=True)
class Measurement:
    """What the kernel did to a job. The defaults mean that nothing was seen."""

    oom_kills: int | None = None
    """Kills for memory in a cgroup of the job's own, up to Galaxy's metadata step. 0 only if that is certain."""
    later_oom_kills: int = 0
    """Such kills in Galaxy's metadata step."""
    stage_was_killed: bool = False
    """A stage of a pipe died of SIGKILL."""
    stage_failed: bool = False
    """A stage of a pipe failed, other than by SIGPIPE, and the pipe's exit code hid that."""
    script_was_killed: bool = False
    """The job script itself died of SIGKILL."""
    hung: bool = False
    """The job did nothing more after a kill."""
    thrashed: bool = False
    """It spent much of its time waiting for memory at its limit."""
    stalled_seconds: float | None = None
    """The time that it lost to a shortage of memory, by the kernel's counts. None if unknown."""
    reached_limit: bool = False
    """Its kills were at its own limit, and not because the node was full."""
    need_bytes: int | None = None
    """The most memory that it held and could not have given back."""
    peak_bytes: int | None = None
    """The peak of its own cgroup, with the page cache."""
    limit_bytes: int | None = None
    """The limit of its own cgroup. A job that is killed whole records no need, and this is what it then held."""


@dataclass
class _Record:
    values: dict[str, int] = field(default_factory=dict)
    pipes: list[list[int]] = field(default_factory=list)

    @property
    def own(self) -> dict[str, int]:
        """The values, if they are of a cgroup that held only this job."""
        return self.values if "limit" in self.values and "shared" not in self.values else {}


def read_file(path: Path) -> bytes:
    """Return the start of a plain file, or nothing. A link is not followed, and a FIFO is not waited for."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK)) as file:
            return file.read(_MAX_RECORD_BYTES) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
    except OSError:
        return b""


def measurement_of(job_record: bytes, tool_record: bytes) -> Measurement:
    job, tool = _parse(job_record), _parse(tool_record)
    # Under Docker the tool has a cgroup of its own, and the job's says nothing about it.
    around_tool = job.own if "same" in tool.values else tool.own
    cgroups = [each for each in (job.own, tool.own) if each]
    is_complete = bool(around_tool) and all("complete" in each for each in cgroups)
    kills = max((each.get("kills", 0) for each in cgroups), default=0)
    return Measurement(
        oom_kills=kills if kills or "counted" in around_tool else None,
        later_oom_kills=job.own.get("later_kills", 0),
        stage_was_killed=any(_SIGKILL in pipe for pipe in tool.pipes),
        stage_failed=any(status not in (0, _SIGPIPE) for pipe in tool.pipes for status in pipe[:-1]),
        script_was_killed={"trapped", "gone"} <= job.values.keys() and "exited" not in job.values,
        hung=any(each.get("hung") for each in cgroups),
        thrashed=any(each.get("thrashed") for each in cgroups),
        need_bytes=_largest("need", cgroups) if is_complete else None,
        peak_bytes=_largest("peak", cgroups) if is_complete else None,
        limit_bytes=_largest("limit", [around_tool]),
    )


def _parse(text: bytes) -> _Record:
    record = _Record()
    for word, rest in _LINE.findall(text):
        numbers = [int(number) for number in rest.split()]
        if word == b"pipe":
            record.pipes.append(numbers)
        else:
            record.values[word.decode()] = numbers[0]
    return record


def _largest(word: str, cgroups: Iterable[dict[str, int]]) -> int | None:
    return max(each.get(word, 0) for each in cgroups) or None
