"""The shell lines that make a job record itself."""

from __future__ import annotations

import re
import shlex
from importlib.resources import files

JOB_RECORD = "__instrument_tpv_oom_job"
TOOL_RECORD = "__instrument_tpv_oom_tool"
"""Pulsar sends back the files of `metadata` that are named like those of job metrics."""

MAX_RECORD_BYTES = 1 << 20

# It shares the command's first line, which keeps the line numbers in the shell's messages. Galaxy would strip a final
# "; ", and with `remote_tool_eval` the command is appended later: hence the tab.
BEFORE_TOOL = "[ ! -r ../tpv_oom_tool.sh ] || { . ../tpv_oom_tool.sh || :; } 2> /dev/null;\t"


def around_job(
    command: str,
    *,
    may_end_job: bool,
    is_remote: bool = False,
    record_folder: str = "metadata",
    hang_seconds: int = 90,
    cgroup_root: str = "/sys/fs/cgroup",
) -> str:
    """Return a job script's command between the lines that start and end the record. The exit code stays the same.

    The command starts in the job's directory, or on Pulsar (`is_remote`) in `working`. It must run a script that begins
    with `BEFORE_TOOL`, in `working`.
    """
    functions = _script("start.sh").replace("@ARGUMENTS@", f"{shlex.quote(cgroup_root)} {hang_seconds} {may_end_job:d}")
    tool_script = f"{functions}\n{_script('tool.sh').replace('@TOOL_RECORD@', TOOL_RECORD)}"
    folder, tool_record = f'"$_tpv_oom_job"/{shlex.quote(record_folder)}', f'"$_tpv_oom_job"/outputs/{TOOL_RECORD}'
    start = [
        f"_tpv_oom_job={'${PWD%/*}' if is_remote else '$PWD'}",
        f"_tpv_oom_record={folder}/{JOB_RECORD}",
        f"mkdir -p {folder}",
        f'rm -f "$_tpv_oom_record" {tool_record}',
        '_tpv_oom_cgroup >| "$_tpv_oom_job/tpv_oom_cgroup"',
        _write(_script("watch.sh"), "tpv_oom_watch.sh"),
        _write(tool_script, "tpv_oom_tool.sh"),
        "_tpv_oom_start",
    ]
    if not re.search(r"\btrap\b", command):  # Galaxy sets one for Docker.
        # Bash runs this trap however it ends, except by SIGKILL.
        start.append(
            '[ -n "${BASH_VERSION-}" ] && ! _tpv_oom_has_trap EXIT && '
            "trap '{ _tpv_oom_stop || :; } 2> /dev/null' EXIT && "
            'echo "trapped 1" >> "$_tpv_oom_record"'
        )
    stop = ["_tpv_oom_stop"]
    if is_remote:
        stop.append(f"[ -f {tool_record} ] && head -c {MAX_RECORD_BYTES} {tool_record} >| {folder}/{TOOL_RECORD}")
    end = f'_tpv_oom_end() {{ set -- $?; {_quietly(stop)}; return "$1"; }}'
    return f"{_quietly([functions, end, *start])}\n{command}; _tpv_oom_end"


def _quietly(commands: list[str]) -> str:
    lines = "\n".join(commands)
    return f"{{ {lines}\n}} 2> /dev/null || :"


def _write(text: str, name: str) -> str:
    path = f'"$_tpv_oom_job/{name}"'
    return f"printf '%s\\n' {shlex.quote(text)} >| {path} || rm -f {path}"


def _script(name: str) -> str:
    """Return a file of this package without its comments and indentation."""
    lines = (line.strip() for line in files(__package__).joinpath(name).read_text().splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("#"))
