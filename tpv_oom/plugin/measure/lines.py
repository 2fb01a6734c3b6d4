"""The shell lines that make a job record itself: a file of functions, and the calls that go into Galaxy's scripts.

The calls are short because Pulsar sends a job's command in a URL. They add no line, which keeps the line numbers in the
shell's messages. Without the file they do nothing.
"""

from __future__ import annotations

import re
import shlex
from importlib.resources import files

FUNCTIONS = "metadata/tpv_oom.sh"
"""Pulsar stages this folder, and containers can read it."""

JOB_RECORD = "__instrument_tpv_oom_job"
TOOL_RECORD = "__instrument_tpv_oom_tool"
"""Pulsar sends back the files of `metadata` that are named like those of job metrics."""

# Galaxy would strip a final "; ", and with `remote_tool_eval` the command is appended later: hence the tab.
BEFORE_TOOL = f"{{ [ -r ../{FUNCTIONS} ] && . ../{FUNCTIONS} && _tpv_oom_begin_tool || :; }} 2> /dev/null;\t"
BEFORE_METADATA = "_tpv_oom begin_metadata;"

# Calls a function in silence, and keeps `$?`.
_CALLER = '_tpv_oom() { set -- $? "$1"; { "_tpv_oom_$2" || :; } 2> /dev/null; return "$1"; }'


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
