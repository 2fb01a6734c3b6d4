"""The CPU that recording adds to a job of one minute, with this machine's shells.

usage: python benchmarks/measure_cost.py

The job's cgroup is a folder that links to the counters of this machine's own, so the kernel does its real work for each
sample. Its list of processes is a plain file, with the job's 2 or 32.
"""

import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.measured_job import MeasuredJob

SECONDS = 60
WORKERS = "for i in $(seq {}); do sleep {} & echo $! >> $PROCS; done; wait"
TOOLS = {
    "2 processes": WORKERS.format(2, SECONDS),
    "32 processes": WORKERS.format(32, SECONDS),
    "a loop of the shell's own": f"seq 100000 | while read -r n; do :; done; sleep {SECONDS}",
}


def link_own_cgroup(folder):
    paths = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = Path(f"/sys/fs/cgroup/memory{paths['memory']}" if "memory" in paths else f"/sys/fs/cgroup{paths['']}")
    folder.mkdir()
    for counter in own.glob("memory.*"):
        (folder / counter.name).symlink_to(counter)


def cpu_seconds(folder, tool, measured):
    job, before = MeasuredJob(folder / "job"), os.times()
    site = f"export PROCS={folder}/cgroup/cgroup.procs; echo $$ > $PROCS"
    job.run(tool, measured=measured, cgroups=f"{folder}/cgroup", site=site)
    after = os.times()
    assert job.measurement.need_bytes or not measured, job.records
    return after.children_user + after.children_system - before.children_user - before.children_system


if __name__ == "__main__":
    for name, tool in TOOLS.items():
        with tempfile.TemporaryDirectory() as directory:
            link_own_cgroup(Path(directory, "cgroup"))
            plain, measured = (cpu_seconds(Path(directory), tool, each) for each in (False, True))
        print(
            f"{name}: {plain:.2f} s of CPU, measured {measured:.2f} s; {(measured - plain) / SECONDS:.2%} of a minute"
        )
