"""The harness's tool: it really allocates memory under a real limit, with a megabyte standing for each GB.

Galaxy runs a copy of this file as a job, so it uses the standard library alone.
"""

import json
import math
import mmap
import os
import resource
import subprocess
import sys
import time
import traceback
from pathlib import Path

MEM_VARIABLE = "TPV_OOM_MEM_GB"
OUT_OF_MEMORY_EXIT_CODE = 42

_BYTES_PER_GB = 1024**2
_MOST_BYTES = 512 * 1024**2


def main(order_file: str, output: str) -> int:
    order = json.loads(Path(order_file).read_text())
    # Galaxy and Pulsar both run a job in <job id>/working. On Pulsar, a retry's id can have leading zeros.
    journal = Path(__file__).parent / "journal" / f"{Path.cwd().parent.name.lstrip('0')}.runs"
    number = 1 + (journal.read_text().count('"started_at"') if journal.exists() else 0)
    mem_gb = _given_gb()
    _note(journal, started_at=time.time(), mem_gb=mem_gb, env=dict(os.environ))
    with open(output, "a") as dataset:
        dataset.write(f"attempt {number}\n")

    script = bytes.fromhex(order["script"] or "").decode()
    variables = {**os.environ, "ATTEMPT": str(number), "OUTPUT": output}
    status = subprocess.call(["bash", "-c", script], env=variables) if script else 0
    status = (128 - status if status < 0 else status) or _allocate(float(order["need_gb"]), mem_gb)
    _note(journal, number=number, ended_at=time.time(), exit_code=status)
    return status


def _given_gb() -> float | None:
    try:
        return float(os.environ[MEM_VARIABLE])
    except (KeyError, ValueError):
        return None


def _allocate(need_gb: float, mem_gb: float | None) -> int:
    if not need_gb:
        return 0
    limit_gb = mem_gb or need_gb
    scale = min(_BYTES_PER_GB, _MOST_BYTES / limit_gb)
    before = resource.getrlimit(resource.RLIMIT_AS)
    need_bytes, limit_bytes = (_whole_pages(size_gb * scale) for size_gb in (need_gb, limit_gb))
    in_use_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    resource.setrlimit(resource.RLIMIT_AS, (in_use_bytes + limit_bytes, before[1]))
    try:
        try:
            block = mmap.mmap(-1, need_bytes)
        finally:
            resource.setrlimit(resource.RLIMIT_AS, before)
    except OSError:
        traceback.print_exc()
        return OUT_OF_MEMORY_EXIT_CODE
    for offset in range(0, need_bytes, mmap.PAGESIZE):
        block[offset] = 1
    return 0


def _whole_pages(size_bytes: float) -> int:
    return math.ceil(size_bytes / mmap.PAGESIZE) * mmap.PAGESIZE


def _note(journal: Path, **facts: object) -> None:
    with journal.open("a") as file:
        file.write(json.dumps(facts) + "\n")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
