"""The shell lines that make a job record itself, and the reading of that record, which a user's job can overwrite.

The calls in Galaxy's scripts are short, because Pulsar sends a job's command in a URL. They add no line, which keeps
the line numbers in the shell's messages. Without the file of functions they do nothing.

The job's script and the tool's script each write a record. A line is a word and numbers, and a word's last line counts.

    limit      the cgroup is the job's own; its limit in bytes, or 0
    shared     another's process was seen in the cgroup, so nothing that it counted is this job's
    kills      kills for memory since the script began; `later_kills` are those of Galaxy's metadata step
    reached    1 if the cgroup had reached its limit, or 0
    counted    `kills` is final and certain
    worked     milliseconds from the start until Galaxy's metadata step
    need, peak bytes
    stall      milliseconds since the start, then those lost by the kernel's pressure, and those lost by rereads
    revived    the first watcher died, and took its samples with it
    complete   the last sample was taken after the script's work had ended
    trapped    the script will write `exited` unless SIGKILL ends it
    exited     the script came to its end
    gone       the watcher outlived the script
    same       the tool's script is in the cgroup of the job's

Version 0.2.0 wrote no `reached`, `worked` or `stall`. It wrote `thrashed` itself.
"""

import os
import re
import shlex
import stat
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

FUNCTIONS = "metadata/tpv_oom.sh"
"""Pulsar stages this folder, and containers can read it."""

JOB_RECORD = "__instrument_tpv_oom_job"
TOOL_RECORD = "__instrument_tpv_oom_tool"
PIPES_RECORD = "__instrument_tpv_oom_pipes"
"""Pulsar sends back the files of `metadata` that are named like those of job metrics."""

# Galaxy would strip a final "; ", and with `remote_tool_eval` the command is appended later: hence the tab.
BEFORE_TOOL = f"{{ [ -r ../{FUNCTIONS} ] && . ../{FUNCTIONS} && _tpv_oom_begin_tool || :; }} 2> /dev/null;\t"
BEFORE_METADATA = "_tpv_oom begin_metadata;"

# Calls a function in silence, and keeps `$?`.
_CALLER = '_tpv_oom() { set -- $? "$1"; { "_tpv_oom_$2" || :; } 2> /dev/null; return "$1"; }'
_LINE = re.compile(rb"^([a-z_]{1,20})((?: [0-9]{1,15}){1,3})\n", re.MULTILINE)
_MAX_RECORD_BYTES = 1 << 20
_LARGEST_MACHINE_BYTES = 1 << 46
_BRIEF_STALL_MS = 5_000
_LATELY_MS = 120_000
_PIPE = re.compile(rb"^pipe((?: [0-9]{1,3}){2,100})\n((?:> .*\n)*)", re.MULTILINE)


def functions(
    *, may_end_job: bool, request_bytes: int = 0, record_folder: str = "metadata", cgroups: str = "/sys/fs/cgroup"
) -> str:
    """Return the text of the file `FUNCTIONS`."""
    settings = {"folder": record_folder, "may_end": int(may_end_job), "request": request_bytes, "cgroups": cgroups}
    watch, job, tool = (files(__package__).joinpath(f"{name}.sh").read_text() for name in ("watch", "job", "tool"))
    return "\n".join(
        [
            "# tpv-oom: records what the kernel does to this job.",
            *(f"_tpv_oom_{name}={shlex.quote(str(value))}" for name, value in settings.items()),
            f'if [ "${{1-}}" = --watch ]; then\n{watch}shift\nwatch_script "$@"\nexit\nfi\n',
            job,
            tool,
        ]
    )


def around_job(command: str, *, is_remote: bool = False) -> str:
    """Return a job script's command between the calls that start and end the record. Its exit code stays the same.

    The command starts in the job's directory, or on Pulsar (`is_remote`) in `working`.
    """
    job, stop = ("${PWD%/*}", "stop_remotely") if is_remote else ("$PWD", "stop")
    path = f'"{job}/{FUNCTIONS}"'
    sets_no_trap = not re.search(r"\btrap\b", command)  # Galaxy sets one for Docker.
    begin = f'{{ [ -r {path} ] && . {path} && _tpv_oom_begin_job "{job}" {sets_no_trap:d} || :; }} 2> /dev/null'
    return f"{_CALLER}; {begin}; {command}; _tpv_oom {stop}"


@dataclass(frozen=True)
class Measurement:
    """What the kernel did to a job. The defaults mean that nothing was seen."""

    oom_kills: int | None = None
    """Kills for memory in a cgroup of the job's own, up to Galaxy's metadata step. 0 only if that is certain."""
    later_oom_kills: int = 0
    """Such kills in Galaxy's metadata step."""
    script_was_killed: bool = False
    """The job script itself died of SIGKILL."""
    thrashed: bool = False
    """It spent at least half of its time waiting for memory at its limit."""
    stalled_seconds: float | None = None
    """The time that it lost to a shortage of memory, by the kernel's counts. None if unknown."""
    tool_seconds: float | None = None
    """How long it ran before Galaxy's metadata step. Galaxy's own run time includes that step, in whole seconds."""
    reached_limit: bool = False
    """Its kills were at its own limit, and not because the node was full."""
    need_bytes: int | None = None
    """The most memory that it held and could not have given back."""
    peak_bytes: int | None = None
    """The peak of its own cgroup, with the page cache."""
    limit_bytes: int | None = None
    """The limit of its own cgroup. A job that is killed whole records no need, and this is what it then held."""


class _Record:
    """The lines of one record. `own` has the values only if they are of a cgroup that held nothing but this job."""

    def __init__(self, text: bytes) -> None:
        lines = [(word.decode(), [int(each) for each in rest.split()]) for word, rest in _LINE.findall(text)]
        self.values = {word: numbers[0] for word, numbers in lines}
        self.own = self.values if "limit" in self.values and "shared" not in self.values else {}
        self.stalls = [(each[0], max(each[1:])) for word, each in lines if word == "stall" and each[1:] and self.own]

    @property
    def thrashed(self) -> bool:
        """Tell whether it lost half of all its time, or half of its last minutes."""
        if not self.stalls:
            return bool(self.own.get("thrashed"))
        end_ms, lost_ms = self.stalls[-1]
        since_ms, lost_before_ms = max((each for each in self.stalls if each[0] <= end_ms - _LATELY_MS), default=(0, 0))
        is_half = lost_ms * 2 >= end_ms or (lost_ms - lost_before_ms) * 2 >= end_ms - since_ms
        return is_half and lost_ms >= _BRIEF_STALL_MS


def read_file(path: Path) -> bytes:
    """Return the start of a plain file, or nothing. A link is not followed, and a FIFO is not waited for."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK)) as file:
            return file.read(_MAX_RECORD_BYTES) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
    except OSError:
        return b""


def measurement_of(job_record: bytes, tool_record: bytes) -> Measurement:
    job, tool = _Record(job_record), _Record(tool_record)
    # Under Docker the tool has a cgroup of its own, and the job's says nothing about it.
    around_tool = job if "same" in tool.values else tool
    cgroups = [each.own for each in (job, tool) if each.own]
    kills = max((each.get("kills", 0) for each in cgroups), default=0)
    # A container takes its watcher with it, and the samples until then stand.
    is_whole = "need" in around_tool.own and (not job.own or "complete" in job.own)
    is_whole = is_whole and not any("revived" in each for each in cgroups)
    is_possible = all(each.get("need", 0) <= (each["limit"] or _LARGEST_MACHINE_BYTES) for each in cgroups)
    return Measurement(
        oom_kills=kills if kills or "counted" in around_tool.own else None,
        later_oom_kills=job.own.get("later_kills", 0),
        script_was_killed={"trapped", "gone"} <= job.values.keys() and "exited" not in job.values,
        thrashed=job.thrashed or tool.thrashed,
        stalled_seconds=around_tool.stalls[-1][1] / 1000 if around_tool.stalls and is_whole else None,
        tool_seconds=around_tool.own["worked"] / 1000 if "worked" in around_tool.own and is_whole else None,
        reached_limit=any(each.get("kills") and each.get("reached", 1) for each in cgroups),
        need_bytes=_largest("need", cgroups) if is_whole and is_possible else None,
        peak_bytes=_largest("peak", cgroups) if is_whole else None,
        limit_bytes=around_tool.own.get("limit") or None,
    )


def _largest(word: str, cgroups: list[dict[str, int]]) -> int | None:
    return max(each.get(word, 0) for each in cgroups) or None


@dataclass(frozen=True)
class Pipe:
    """A pipe at the top level of the tool's command in which a stage did not end with 0."""

    statuses: tuple[int, ...]
    stderr: bytes = b""


def read_pipes(record: bytes) -> tuple[Pipe, ...]:
    """Return each different pipe that tool.sh recorded, in order.

    Each starts with a line `pipe` and its stages' exit statuses. The lines that follow, each after `> `, are the end of
    what it wrote to stderr. A job that began under 0.2.0 has only the first kind of line, in its tool's record.
    """
    pipes = (
        Pipe(tuple(map(int, statuses.split())), re.sub(rb"(?m)^> ", b"", quoted))
        for statuses, quoted in _PIPE.findall(record)
    )
    return tuple(dict.fromkeys(pipes))
