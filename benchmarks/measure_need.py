"""The need that a job records, beside the smallest limit under which it works. Real programs, on a real kernel.

usage: python benchmarks/measure_need.py [1|2] [PROGRAM...]

The number is the version of cgroups. It needs the full guest of `.ci/install-guest`. Every run starts with a cold page
cache. The goal is a need of at most 1.3 times that limit plus 16 MB, and at least 0.9 times what the program is known
to hold for five seconds. A mapped file may count in full. The last columns compare the run at that limit with a loose
one: the emulator's CPU time, and the share of the job's time that it recorded as lost.
"""

import os
import shlex
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.guest import Guest
from support.measured_job import MeasuredJob

MB = 1 << 20
LOOSE_MB = 850
SEARCH_STEPS = int(os.environ.get("TPV_OOM_SEARCH_STEPS", 4))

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


def python(*lines):
    return "python3 -c " + shlex.quote("\n".join(["import hashlib, mmap, os, threading, time", *lines]))


HOLD = "time.sleep(5)"
STREAM = "cat random.bin > /dev/null"
WORKLOADS = {
    "temporary-files": "split -b 10M lines.txt $DIR/x; cat $DIR/x* | tr a b > /dev/null; rm $DIR/x*; "
    "for i in $(seq 400); do echo $i | cat > $OUT; done",
    "short-pythons": "for i in $(seq 12); do python3 -c pass; done",
    "shared-memory": python("m = mmap.mmap(-1, 80 << 20); m[::4096] = bytes(80 << 8)", f"os.system('{STREAM}')", HOLD),
    # As jemalloc does with `muzzy_decay_ms:-1`.
    "freed-lazily": python(
        "m = mmap.mmap(-1, 120 << 20, flags=mmap.MAP_PRIVATE); m[: 60 << 20 : 4096] = bytes(60 << 8)",
        "m.madvise(mmap.MADV_FREE); m[::4096] = bytes(120 << 8)",
        HOLD,
    ),
    "threads": python(
        "for _ in range(1000): threading.Thread(target=threading.Event().wait, daemon=True).start()",
        HOLD,
        "os._exit(0)",
    ),
    "full-pipes": python("for _ in range(450): os.write(os.pipe()[1], bytes(64 << 10))", HOLD),
    "spike-in-a-pause": f"{STREAM}; sleep 8; dd if=/dev/zero of=/dev/null bs=80M count=1; {STREAM}",
    "java-default-heap": "java Live",
    "plain-sqlite": "yes 'select sum(n) from t;' | head -10 | sqlite3 table.db",
    "mapped-passes": python(
        "f = open('random.bin'); m = mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ)", "for _ in range(4): hashlib.md5(m)"
    ),
}
HELD_MB = {"shared-memory": 80, "freed-lazily": 120, "threads": 30, "full-pipes": 28, "java-default-heap": 140}
MAPPED_MB = {"mapped-sqlite": 59, "mapped-passes": 100}
LIVE = """class Live { public static void main(String[] args) throws Exception {
    byte[][] live = new byte[1400][];
    for (int i = 0; i < 2800; i++) live[i % 1400] = new byte[104_000];
    Thread.sleep(5000);
} }"""


class Run(NamedTuple):
    has_worked: bool
    seconds: float
    cpu_seconds: float
    stalled_seconds: float
    need_mb: float
    peak_mb: float


def run(guest, command, limit_mb, timeout_seconds=300):
    job = MeasuredJob(guest.share / "job")
    command = f"cd /scratch; DIR=/scratch/work OUT=/scratch/work/out; {command}"
    script = job.write(command, strict=True, request_mb=limit_mb)
    guest.run("rm -rf /scratch/work; mkdir /scratch/work; sync; as-root sh -c 'echo 3 > /proc/sys/vm/drop_caches'")
    (emulator,) = psutil.Process().children()
    began, before = time.monotonic(), sum(emulator.cpu_times()[:2])
    status = guest.run(f"timeout {timeout_seconds} in-cgroup {limit_mb} {script}", check=False).returncode
    seconds, cpu_seconds = time.monotonic() - began, sum(emulator.cpu_times()[:2]) - before
    found = job.measurement
    sizes_mb = ((size or 0) / MB for size in (found.need_bytes, found.peak_bytes))
    return Run(not (status or found.oom_kills), seconds, cpu_seconds, found.stalled_seconds or 0, *sizes_mb)


def smallest_limit_mb(guest, command, loose):
    """Return the largest limit that failed, if any, and the smallest that worked, with its run."""
    failed, worked, best = None, None, loose
    steps = SEARCH_STEPS if loose.need_mb > 20 else 1  # A need that is this small meets the goal under any limit.
    limit_mb = round(loose.need_mb)
    while steps > 0 or not worked:
        tight = run(guest, command, limit_mb, timeout_seconds=round(30 + 8 * loose.seconds))
        if tight.has_worked:
            worked, best = limit_mb, tight
        else:
            failed = limit_mb
        limit_mb = round((failed * worked) ** 0.5 if failed and worked else worked / 1.4 if worked else failed * 1.4)
        steps -= 1
    return failed, worked, best


def make_data(guest):
    (guest.share / "make_data.py").write_text(MAKE_DATA)
    (guest.share / "Live.java").write_text(LIVE)
    guest.run(
        f"python3 {guest.share}/make_data.py && head -c 30M lines.txt > lines.txt.half"
        f" && bwa index genome.fa && /opt/conda/bin/javac -d . Churn.java {guest.share}/Live.java && sync"
    )


def main(cgroups="2", *names):
    commands = PROGRAMS | WORKLOADS
    with Guest("full", cgroups=int(cgroups)) as guest:
        make_data(guest)
        print("program            peak MB  need MB  fails at  works at  goal met  CPU there  recorded as lost")
        for name in names or commands:
            loose = run(guest, commands[name], LOOSE_MB)
            assert loose.has_worked, name
            failed, worked, tight = smallest_limit_mb(guest, commands[name], loose)
            # A limit that was tried and failed is below the smallest that works, so the goal is checked against that.
            most_mb = 1.3 * (failed or 4) + 16 + MAPPED_MB.get(name, 0)
            is_met = 0.9 * HELD_MB.get(name, 0) <= loose.need_mb <= most_mb
            sizes = f"{loose.peak_mb:8.0f} {loose.need_mb:8.0f} {failed or '':>9} {worked:9}"
            cost = f"{tight.cpu_seconds / loose.cpu_seconds:10.2f} {tight.stalled_seconds / tight.seconds:17.0%}"
            print(f"{name:17} {sizes} {is_met!s:>9} {cost}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
