"""The CPU that recording adds to a job of one minute, with this machine's shells.

usage: python benchmarks/measure_cost.py

The job's cgroup is a folder that links to the counters of this machine's own, so the kernel does its real work for each
sample. Its list of processes is a plain file, with the job's 2 or 200.
"""

import ctypes
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.measured_job import MeasuredJob

SECONDS = 60
CGROUP = "execute_slot1@node"  # As HTCondor names the cgroup of a job.
PR_SET_CHILD_SUBREAPER = 36
WORKERS = "for i in $(seq {}); do sleep {} & echo $! >> $PROCS; done; wait"
TOOLS = {
    "2 processes": WORKERS.format(2, SECONDS),
    "200 processes": WORKERS.format(200, SECONDS),
}


def link_own_cgroup(folder):
    paths = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = Path(f"/sys/fs/cgroup/memory{paths['memory']}" if "memory" in paths else f"/sys/fs/cgroup{paths['']}")
    folder.mkdir()
    for counter in own.glob("memory.*"):
        (folder / counter.name).symlink_to(counter)


def cpu_seconds(folder, tool, measured):
    job, before = MeasuredJob(folder / "job"), os.times()
    site = f"export PROCS={folder}/{CGROUP}/cgroup.procs; echo $$ > $PROCS"
    job.run(tool, measured=measured, cgroups=f"{folder}/{CGROUP}", site=f"{site}; export _CONDOR_SLOT=slot1")
    with suppress(ChildProcessError):
        os.wait()  # For the watcher, which the job leaves to us.
    after = os.times()
    assert job.measurement.need_bytes or not measured, job.records
    return after.children_user + after.children_system - before.children_user - before.children_system


if __name__ == "__main__":
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    for name, tool in TOOLS.items():
        with tempfile.TemporaryDirectory() as directory:
            link_own_cgroup(Path(directory, CGROUP))
            plain, measured = (cpu_seconds(Path(directory), tool, each) for each in (False, True))
        print(
            f"{name}: {plain:.2f} s of CPU, measured {measured:.2f} s; {(measured - plain) / SECONDS:.2%} of a minute"
        )
