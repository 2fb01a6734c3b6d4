"""Compare the cost of diagnosing a 1 MB log and a 1 GB log, for several kinds of content.

Time is this process's CPU time, the median of runs that alternate between the two files. Memory is the peak that
Python allocated. The large file is really written, one at a time, to the temporary folder.

example:
  python benchmarks/diagnose_size.py
"""

from __future__ import annotations

import argparse
import random
import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

from tpv_oom.admin.commands.output import print_table
from tpv_oom.plugin.core.record import Cause
from tpv_oom.plugin.diagnosis.facts import AttemptFacts
from tpv_oom.plugin.diagnosis.judge import judge
from tpv_oom.plugin.diagnosis.text import read_ends

MB = 10**6
ENDING = b"\nError: cannot allocate vector of size 7.5 Gb\n"
CONTENTS = {
    "log lines": b"[12:00:01] INFO aligned 250000 reads of sample S1, memory 3.1 GB\n",
    "colour and CR": b"\x1b[32m 42%\x1b[0m |#####     | 4200/10000\r",
    "binary": random.Random(0).randbytes(MB),
    "one line": b"ACGT",
    "a sign a line": b"Warning: out of memory, retrying\n",
    "near misses": b"if the gpu job or its memory is out of step, cannot kill cuda, ",
}


def write_log(path: Path, content: bytes, megabytes: int) -> None:
    block = (content * (MB // len(content) + 1))[:MB]
    with path.open("wb") as file:
        for _ in range(megabytes):
            file.write(block)
        file.write(ENDING)


def cpu_seconds(path: Path) -> float:
    start = time.process_time()
    diagnosis = judge(AttemptFacts(exit_code=1, tool_streams=(read_ends(path),)))
    seconds = time.process_time() - start
    if diagnosis.cause is not Cause.MEMORY:
        raise SystemExit(f"Wrong answer: {diagnosis}")
    return seconds


def peak_bytes(path: Path) -> int:
    tracemalloc.start()
    cpu_seconds(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def compare(small: Path, large: Path, runs: int) -> list[str]:
    cpu_seconds(small)  # Loads the table, which a handler does once.
    pairs = [(cpu_seconds(small), cpu_seconds(large)) for _ in range(runs)]
    small_ms, large_ms = (1000 * statistics.median(times) for times in zip(*pairs, strict=True))
    peaks = [f"{peak_bytes(path) / MB:.2f}" for path in (small, large)]
    return [f"{small_ms:.1f}", f"{large_ms:.1f}", f"{large_ms / small_ms:.2f}", *peaks]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--large-mb", type=int, default=1000, help="size of the large log (default: 1000)")
    parser.add_argument("--runs", type=int, default=9, help="timed runs per file (default: 9)")
    args = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.log"), Path(folder, "large.log")
        for name, content in CONTENTS.items():
            write_log(small, content, 1)
            write_log(large, content, args.large_mb)
            rows.append([name, *compare(small, large, args.runs)])
    header = ["content", "small ms", "large ms", "ratio", "small peak MB", "large peak MB"]
    print_table(header, rows, right=range(1, len(header)))


if __name__ == "__main__":
    main()
