"""The memory and the life of a job's processes."""

import os
from pathlib import Path


def hold_memory(size_mb, seconds):
    """A shell command that fills memory, and keeps it for long enough that a scheduler which polls can see it."""
    return f"""perl -e '$block = ""; vec($block, {size_mb} << 20, 8) = 1; sleep {seconds}'"""


def is_running(pid):
    return _status(pid) is not None


def resident_bytes_of_session(session):
    statuses = (_status(name) for name in os.listdir("/proc") if name.isdigit())
    return sum(int(each[21]) for each in statuses if each and int(each[3]) == session) * os.sysconf("SC_PAGE_SIZE")


def _status(pid):
    """The fields after the name. None for a process that has ended, even if nobody has collected it."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except OSError:
        return None
    return fields if fields and fields[0] != "Z" else None
