"""The watcher's arithmetic, on the text of samples. Those in measure_samples/ were taken on Linux 6.1."""

import shutil
import subprocess
from importlib.resources import files
from pathlib import Path

import pytest

MB = 1 << 20
RECORDED = Path(__file__).with_name("measure_samples")
REPLAY = """
. "$0"; limit_bytes=$1 need_bytes=0 pressure_ms=0 reread_ms=0; shift
while [ $# -gt 0 ]; do reduce "$1" "$2"; shift 2; done
echo $need_bytes $pressure_ms $reread_ms
"""


@pytest.fixture(params=["dash", "bash --posix", "busybox sh"])
def reduce(request):
    """Takes samples by their milliseconds, and returns the need in MB, and the milliseconds lost by each count."""
    shell = request.param.split()
    if not shutil.which(shell[0]):
        pytest.skip(f"needs {shell[0]}")

    def reduce(samples, limit_mb=0):
        arguments = [str(each) for at_ms, text in samples.items() for each in (text, at_ms)]
        command = [
            *shell,
            "-c",
            REPLAY,
            str(files("tpv_oom.plugin.measure") / "watch.sh"),
            str(limit_mb * MB),
            *arguments,
        ]
        result = subprocess.run(command, capture_output=True, text=True, check=True)
        assert not result.stderr
        need_bytes, pressure_ms, reread_ms = map(int, result.stdout.split())
        return round(need_bytes / MB), pressure_ms, reread_ms

    return reduce


def sizes(**sizes_mb):
    return "".join(f"{key} {size * MB}\n" for key, size in sizes_mb.items())


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("name", "least_mb", "most_mb"), [("shared-80", 80, 96), ("full-pipes-28", 28, 48), ("cache-80", 1, 10)]
)
def test_recorded_samples(reduce, version, name, least_mb, most_mb):
    assert least_mb <= reduce({0: (RECORDED / f"{name}-v{version}.txt").read_text()})[0] <= most_mb


@pytest.mark.parametrize(
    ("sample", "need_mb"),
    [
        (sizes(anon=10, shmem=80, file_mapped=85), 95),
        (sizes(anon=10, swap=30, swapcached=5), 35),
        (sizes(anon=10, kernel=50, slab_reclaimable=30, kernel_stack=5), 30),
        (sizes(anon=10, slab_reclaimable=30, kernel_stack=5, pagetables=2), 17),
        (sizes(total_rss=10, kmem=500) + "Threads:\t1\nFDSize:\t256\n", 10),
        (sizes(total_rss=10, kmem=20) + "Threads:\t1000\n", 30),
        (sizes(anon=10) + "RssFile:\t  102400\n", 110),
        (sizes(anon=10) + "VmHWM:\t  81920\nVmHWM:\t  61440\n", 80),
    ],
)
def test_what_a_sample_holds(reduce, sample, need_mb):
    assert reduce({0: sample})[0] == need_mb


def test_the_need_is_the_largest_sample_up_to_the_limit(reduce):
    samples = {0: sizes(anon=10), 3000: sizes(anon=50, swap=30), 6000: sizes(anon=20)}
    assert (reduce(samples)[0], reduce(samples, limit_mb=64)[0]) == (80, 64)


def counts(usage_mb=64, user_ms=0, reread=0, loaded=0, pressure_ms=0):
    text = f"user_usec {user_ms * 1000}\nworkingset_refault_file {reread}\npgsteal {loaded}\n"
    return sizes(anon=10, usage=usage_mb) + text + f"pressure {pressure_ms * 1000}\n"


@pytest.mark.parametrize(
    ("sample", "lost_ms"),
    [
        (counts(user_ms=500, reread=50_000, loaded=50_000, pressure_ms=400), (400, 2500)),
        (counts(user_ms=500, reread=5_000, loaded=50_000), (0, 250)),
        (counts(user_ms=500, loaded=50_000), (0, 0)),
        (counts(user_ms=9000, reread=50_000, loaded=50_000), (0, 0)),
        (counts(reread=10, loaded=10), (0, 100)),
        (counts(reread=400, loaded=400), (0, 3000)),
        (counts(usage_mb=30, reread=50_000, loaded=50_000, pressure_ms=400), (0, 0)),
    ],
    ids=["rereads", "mostly_streams", "streams", "computes", "sleeps", "slow_disk", "below_its_limit"],
)
def test_the_time_that_a_job_loses(reduce, sample, lost_ms):
    assert reduce({0: counts(), 1000: "", 3000: sample}, limit_mb=64)[1:] == lost_ms


def test_an_old_version_1_has_only_major_faults_and_the_ticks_of_processes(reduce):
    def sample(faults, ticks):
        return sizes(total_rss=10, usage=64) + f"total_pgmajfault {faults}\n) D 1 2 3 0 -1 0 9 9 9 9 {ticks} 77 {ticks}"

    assert reduce({0: sample(0, 0), 3000: sample(9000, 50)}, limit_mb=64)[2] == 2000
