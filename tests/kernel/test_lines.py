"""What the lines that record a job make of a real kernel's counters, with no Galaxy."""

import itertools
import shlex

import pytest
from support.guest import Guest
from support.measured_job import MeasuredJob

pytestmark = pytest.mark.kernel

MB = 1 << 20
NUMBERS = itertools.count()
READER = """
import mmap, sys, time
file, until = open("/scratch/database", "rb"), time.time() + float(sys.argv[2])
if sys.argv[1] == "map":
    database = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    while time.time() < until:
        database[::4096]
else:
    held = bytearray(b"x") * (48 << 20)
    while time.time() < until:
        file.read(1 << 18) or file.seek(0)
"""


def spike(mb):
    return f"dd if=/dev/zero of=/dev/null bs={mb}M count=1"


def reader(how, seconds):
    return f"python3 -c {shlex.quote(READER)} {how} {seconds}"


@pytest.fixture(scope="module", params=[1, 2], ids=["v1", "v2"])
def guest(request):
    with Guest(cgroups=request.param) as guest:
        guest.run("head -c 80M /dev/zero > /scratch/database; sync")
        yield guest


@pytest.fixture
def measure(guest):
    def measure(command, launch="in-cgroup 64 {}", **options):
        job = MeasuredJob(guest.share / f"job-{next(NUMBERS)}")
        guest.run(launch.format(job.write(command, **options)), check=False)
        print(job.records)
        return job.measurement

    return measure


def uncache(guest):
    guest.run("dd if=/scratch/database iflag=nocache count=0")


def test_a_brief_spike_is_seen_after_the_cache_has_filled_the_cgroup(measure):
    found = measure(f"head -c 100M /dev/zero > /scratch/$$; sleep 2; {spike(40)}; rm /scratch/$$")
    assert (found.peak_bytes, found.oom_kills) == (64 * MB, 0)
    assert 40 * MB <= found.need_bytes <= 60 * MB


def test_a_mapped_database_counts_although_another_job_read_it_first(guest, measure):
    guest.run("cat /scratch/database > /dev/null")
    found = measure(reader("map", 3), "in-cgroup 256 {}")
    assert found.peak_bytes < 40 * MB
    assert 80 * MB <= found.need_bytes <= 112 * MB
    assert not found.thrashed


@pytest.mark.parametrize(("how", "thrashed"), [("map", True), ("read", False)])
def test_a_mapped_file_that_does_not_fit_thrashes_and_a_streamed_one_does_not(guest, measure, how, thrashed):
    uncache(guest)
    found = measure(reader(how, 15))
    assert (found.thrashed, found.oom_kills) == (thrashed, 0)


def test_the_metadata_steps_need_counts(measure):
    assert 40 * MB <= measure("true", metadata=spike(40)).need_bytes <= 52 * MB


def test_a_pod_whose_first_process_is_the_script(guest, measure):
    kind, place = ("cgroup2", "/sys/fs/cgroup") if guest.cgroups == 2 else ("cgroup -o memory", "/sys/fs/cgroup/memory")
    mount = f"umount {place}; mount -t {kind} pod {place}"
    # As under a container's runtime, nothing outside the pod is in its cgroup.
    enter = f"exec in-cgroup 64 unshare --cgroup sh -c {shlex.quote(mount + '; exec $0')} $0"
    launch = f"as-root unshare --pid --fork --mount-proc sh -c {shlex.quote(enter)} {{}}"
    assert measure(f"{spike(100)}; true", launch).oom_kills == 1


def test_a_daemon_of_the_tools_is_not_taken_for_a_neighbour(measure):
    assert measure("setsid --fork sleep 3; sleep 2").oom_kills == 0


def test_a_neighbour_that_comes_later_is_noticed(measure):
    neighbour = "until [ -e /scratch/began ]; do sleep 0.2; done; in-cgroup 64 sh -c 'sleep 3; %s'; rm /scratch/began"
    launch = f"export CGROUP_NAME=node; in-cgroup 64 {{}} & {neighbour % spike(100)}; wait"
    found = measure("touch /scratch/began; while [ -e /scratch/began ]; do sleep 1; done", launch)
    assert (found.oom_kills, found.need_bytes) == (None, None)


def test_a_job_that_computes_in_silence_after_a_kill_is_left_to_finish(measure):
    found = measure(f"{spike(100)}; timeout 12 sh -c 'while :; do :; done'", hang_seconds=6)
    assert (found.oom_kills, found.hung) == (1, False)


def test_a_kill_in_a_slurm_step_that_has_ended_is_never_acquitted(guest, measure):
    if guest.cgroups == 2:
        pytest.skip("Only version 1 loses a step's count.")
    guest.run("as-root start-slurm")
    found = measure(f"srun {spike(100)}", "sbatch --wait --mem=64 --output=/dev/null {}")
    assert found.oom_kills != 0
    assert 56 * MB <= found.need_bytes <= 72 * MB
