"""The need that a job records, over the smallest limit under which it works at full speed. Real programs, real kernel.

usage: python benchmarks/measure_need.py [1|2] [PROGRAM...]

The number is the version of cgroups. It needs the full guest of `.ci/install-guest`. Every run starts with a cold page
cache. A run is at full speed if the emulator spends at most 1.5 times the CPU that it does under a loose limit.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.guest import Guest
from support.measured_job import MeasuredJob

MB = 1 << 20
LOOSE_MB = 512
SEARCH_STEPS = 5

MAKE_DATA = """
import random, sqlite3
rng = random.Random(0)
open("random.bin", "wb").write(rng.randbytes(1 << 20) * 100)
open("lines.txt", "w").writelines(rng.randbytes(500).hex() + "\\n" for _ in range(60_000))
genome = rng.randbytes(200_000).translate(b"ACGT" * 64).decode()
open("genome.fa", "w").write(f">g\\n{genome}\\n")
starts = [rng.randrange(199_000) for _ in range(40_000)]
with open("reads.fa", "w") as fasta:  # Long comments make bwa need memory, and little time.
    fasta.writelines(f">{at} XX:Z:{'x' * 1500}\\n{genome[at:at + 30]}\\n" for at in starts[:15_000])
with open("reads.sam", "w") as sam:
    sam.write("@SQ\\tSN:g\\tLN:200000\\n")
    sam.writelines(f"{at}\\t0\\tg\\t{at + 1}\\t60\\t1000M\\t*\\t0\\t0\\t{genome[at:at + 1000]}\\t*\\n" for at in starts)
with sqlite3.connect("table.db") as db:
    db.execute("create table t (n, filler)")
    db.executemany("insert into t values (?, zeroblob(3900))", ((n,) for n in range(15_000)))
open("Churn.java", "w").write('''class Churn { public static void main(String[] args) {
    byte[][] live = new byte[600][];
    for (int i = 0; i < 3000; i++) live[i % 600] = new byte[100_000];
} }''')
"""
PROGRAMS = {
    "gzip": "gzip -1 < lines.txt.half > $OUT",
    "sort": "sort -S 40M -T $DIR lines.txt > $OUT",
    "samtools-sort": "samtools sort -m 40M -l 0 -T $DIR/part -o $OUT reads.sam",
    "bwa-mem": "bwa mem -C genome.fa reads.fa > $OUT",
    "java": "java -Xmx128m Churn",
    "R": "Rscript --default-packages=base -e 'for (i in 1:3) x <- sum(numeric(6e6) + i)'",
    "xz": "head -c 1M lines.txt | xz -6 > $OUT",
    "brief-spike": "cat random.bin > $OUT; dd if=/dev/zero of=/dev/null bs=60M count=1",
    "mapped-sqlite": "(echo 'pragma mmap_size=1000000000;'; yes 'select sum(n) from t;' | head -30) | sqlite3 table.db",
}


class Run(NamedTuple):
    has_worked: bool
    cpu_seconds: float
    need_mb: float
    peak_mb: float


def run(guest, command, limit_mb, timeout_seconds=300):
    job = MeasuredJob(guest.share / "job")
    script = job.write(f"cd /scratch; DIR=/scratch/work OUT=/scratch/work/out; {command}", strict=True)
    guest.run("rm -rf /scratch/work; mkdir /scratch/work; sync; as-root sh -c 'echo 3 > /proc/sys/vm/drop_caches'")
    (emulator,) = psutil.Process().children()
    before = sum(emulator.cpu_times()[:2])
    status = guest.run(f"timeout {timeout_seconds} in-cgroup {limit_mb} {script}", check=False).returncode
    guest.run("sync")  # A loose limit only puts off the writing.
    cpu_seconds = sum(emulator.cpu_times()[:2]) - before
    found = job.measurement
    return Run(not (status or found.oom_kills), cpu_seconds, (found.need_bytes or 0) / MB, (found.peak_bytes or 0) / MB)


def smallest_limit_mb(guest, command, loose):
    """Return the largest limit that failed and the smallest that worked. A bound that was never tried is None."""
    failed = worked = None
    for _ in range(SEARCH_STEPS):
        limit_mb = round(((failed or loose.need_mb / 4) * (worked or loose.need_mb * 2)) ** 0.5)
        tight = run(guest, command, limit_mb, timeout_seconds=round(30 + 8 * loose.cpu_seconds))
        if tight.has_worked and tight.cpu_seconds <= 1.5 * loose.cpu_seconds:
            worked = limit_mb
        else:
            failed = limit_mb
    return failed, worked


def make_data(guest):
    (guest.share / "make_data.py").write_text(MAKE_DATA)
    guest.run(
        f"python3 {guest.share}/make_data.py && head -c 30M lines.txt > lines.txt.half"
        " && bwa index genome.fa && /opt/conda/bin/javac Churn.java && sync"
    )


def main(cgroups="2", *names):
    with Guest("full", cgroups=int(cgroups)) as guest:
        make_data(guest)
        print("program         peak MB  need MB  fails at  works at  need/works  goal met")
        for name in names or PROGRAMS:
            run(guest, PROGRAMS[name], LOOSE_MB)  # The emulator translates the program's code the first time.
            loose = run(guest, PROGRAMS[name], LOOSE_MB)
            assert loose.has_worked, name
            failed, worked = smallest_limit_mb(guest, PROGRAMS[name], loose)
            ratio = loose.need_mb / worked if worked else float("nan")
            is_met = bool(worked) and 0.95 * worked - 8 <= loose.need_mb <= 1.3 * worked + 8
            sizes = f"{loose.peak_mb:8.0f} {loose.need_mb:8.0f} {failed!s:>9} {worked!s:>9}"
            print(f"{name:14} {sizes} {ratio:11.2f}  {is_met}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
