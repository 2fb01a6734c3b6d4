"""What a job's own record says that the kernel did to it."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Measurement:
    """The defaults mean that nothing was seen."""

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
    need_bytes: int | None = None
    """The most memory that it held and could not have given back."""
    peak_bytes: int | None = None
    """The peak of its own cgroup, with the page cache."""
    limit_bytes: int | None = None
    """The limit of its own cgroup. A job that is killed whole records no need, and this is what it then held."""
