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
LAZY_FREE = """
import mmap, time
block = mmap.mmap(-1, 40 << 20, flags=mmap.MAP_PRIVATE)
def fill(): block[::4096] = b"x" * (40 << 8)
fill(); block.madvise(mmap.MADV_FREE); fill(); time.sleep(3)
"""
SHARED = """
import mmap, time
block = mmap.mmap(-1, 40 << 20)
block[::4096] = b"x" * (40 << 8)
with open("/scratch/database", "rb") as file:
    while file.read(1 << 18): pass
time.sleep(3)
"""
FULL_PIPES = "import os, time; [os.write(os.pipe()[1], bytes(64 << 10)) for _ in range(450)]; time.sleep(5)"
THREADS = """
import os, threading, time
for _ in range(1000): threading.Thread(target=threading.Event().wait).start()
time.sleep(5); os._exit(0)
"""
SUBREAPER = "import ctypes, subprocess, sys; ctypes.CDLL(None).prctl(36, 1); subprocess.run(sys.argv[1:])"
SERVER = "import subprocess, sys, threading; threading.Thread(target=subprocess.run, args=[sys.argv[1:]]).start()"
ORPHAN = "setsid --fork sleep 8; sleep 2"
KILLED = "dd if=/dev/zero of=/dev/null bs=200M count=1"


def python(program):
    return f"python3 -c {shlex.quote(program)}"


def reader(how, seconds):
    return f"{python(READER)} {how} {seconds}"


def until(path):
    return f"until [ -e {path} ]; do sleep 0.5; done"


@pytest.fixture(scope="module", params=[1, 2], ids=["v1", "v2"])
def guest(request):
    with Guest(cgroups=request.param) as guest:
        guest.run("head -c 80M /dev/zero > /scratch/database; sync")
        yield guest


@pytest.fixture(scope="module")
def slurm(guest):
    guest.run("as-root start-slurm")
    return "sbatch --wait --mem=64 --output=/dev/null"


def new_job(guest):
    return MeasuredJob(guest.share / f"job-{next(NUMBERS)}")


@pytest.fixture
def run(guest):
    def run(command, launch="in-cgroup 64 {}", **options):
        job = new_job(guest)
        result = guest.run(launch.replace("{}", str(job.write(command, **options))), check=False)
        # The kernel may take a launcher together with the hog.
        guest.run(f"while pgrep -f '{job.folder}/metadata/tpv_oom.s[h]'; do sleep 0.5; done")
        print(job.records, result.stderr)
        return job

    return run


@pytest.fixture
def measure(run):
    return lambda *arguments, **options: run(*arguments, **options).measurement


def uncache(guest):
    guest.run("dd if=/scratch/database iflag=nocache count=0")


def in_a_pod(guest, command):
    """As under a container's runtime, nothing outside the pod is in its cgroup."""
    kind, place = ("cgroup2", "/sys/fs/cgroup") if guest.cgroups == 2 else ("cgroup -o memory", "/sys/fs/cgroup/memory")
    inside = f"umount {place}; mount -t {kind} pod {place}; {command}"
    enter = f"exec in-cgroup 64 unshare --cgroup sh -c {shlex.quote(inside)} $0"
    return f"as-root unshare --pid --fork --mount-proc sh -c {shlex.quote(enter)} {{}}"


def test_temporary_files_and_short_commands_need_little(measure):
    found = measure("head -c 100M /dev/zero > /scratch/$$; rm /scratch/$$; for i in $(seq 60); do echo | cat; done")
    assert (found.peak_bytes, found.oom_kills, found.thrashed) == (64 * MB, 0, False)
    assert found.need_bytes <= 12 * MB


@pytest.mark.parametrize("program", [LAZY_FREE, SHARED], ids=["freed_lazily", "shared"])
def test_memory_counts_once(guest, measure, program):
    uncache(guest)
    found = measure(python(program), "in-cgroup 256 {}", request_mb=256)
    assert 40 * MB <= found.need_bytes <= 60 * MB


@pytest.mark.parametrize("program", [FULL_PIPES, THREADS], ids=["pipes", "threads"])
def test_the_kernels_own_memory_counts(measure, program):
    found = measure(python(program), "in-cgroup 256 {}", request_mb=256)
    assert 0.9 * found.peak_bytes <= found.need_bytes <= found.peak_bytes + 16 * MB


def test_a_mapped_database_counts_although_another_job_read_it_first(guest, measure):
    guest.run("cat /scratch/database > /dev/null")
    found = measure(reader("map", 3), "in-cgroup 256 {}", request_mb=256)
    assert found.peak_bytes < 40 * MB
    assert 80 * MB <= found.need_bytes <= 112 * MB
    assert found.stalled_seconds == 0


@pytest.mark.parametrize("how", ["map", "read"])
def test_a_job_that_rereads_a_file_which_does_not_fit_loses_its_time(guest, measure, how):
    uncache(guest)
    found = measure(reader(how, 20))
    assert (found.thrashed, found.oom_kills) == (True, 0)
    assert found.stalled_seconds >= 10


def test_the_metadata_steps_need_counts(measure):
    hold = python("import time; held = b'x' * (40 << 20); time.sleep(4)")
    assert 40 * MB <= measure("true", metadata=hold).need_bytes <= 60 * MB


@pytest.mark.parametrize("start", ["exec $0", "sleep 11; $0; exit"], ids=["at_once", "after_staging"])
def test_a_pods_cgroup_is_the_jobs_whatever_its_limit(guest, measure, start):
    assert measure(f"{ORPHAN}; {KILLED}; true", in_a_pod(guest, start), request_mb=0).oom_kills == 1


@pytest.mark.parametrize("start", [f"exec {python(SERVER)} $0", "sleep 60 & sleep 1; (setsid --fork --wait $0); exit"])
def test_a_container_in_which_something_else_runs_is_not(guest, measure, start):
    assert measure(f"{KILLED}; true", in_a_pod(guest, start)).oom_kills is None


@pytest.mark.parametrize(
    "launch", ["in-cgroup 64 {}", f"in-cgroup 64 {python(SUBREAPER)} {{}}"], ids=["init", "subreaper"]
)
def test_an_orphan_of_the_tools_is_not_taken_for_a_neighbour(measure, launch):
    found = measure(f"{ORPHAN}; {KILLED}; true", launch)
    assert found.oom_kills
    assert found.reached_limit


@pytest.mark.parametrize("request_mb", [16, 64])
def test_jobs_in_one_cgroup_neither_count_nor_end_each_other(guest, request_mb):
    jobs = [new_job(guest) for _ in range(3)]
    over = jobs[2].folder / "over"
    commands = [f"{until(over)}; echo whole"] * 2 + [f"sleep 4; {KILLED}; sleep 10; touch {over}"]
    launch = f"export CGROUP_NAME=three-{request_mb}"
    for job, command in zip(jobs, commands, strict=True):
        script = job.write(f"touch ../began; {command}", request_mb=request_mb)
        launch += f"; setsid --fork in-cgroup 64 {script}; {until(job.folder / 'began')}"
    guest.run("; ".join([launch, *(until(job.folder / "exit_code") for job in jobs)]))
    assert [job.read("outputs/tool_stdout") for job in jobs[:2]] == [b"whole\n"] * 2
    assert [job.measurement.oom_kills for job in jobs] == [None] * 3


def test_a_neighbour_that_lives_and_dies_between_two_samples_is_not_this_jobs_kill(guest, measure):
    began, over = (guest.share / name for name in ("began", "over"))
    watcher = "$(pgrep -of 'tpv_oom.sh --watc[h]')"
    neighbour = f"{until(began)}; kill -STOP {watcher}; in-cgroup 128 {KILLED}; kill -CONT {watcher}; touch {over}"
    found = measure(f"touch {began}; {until(over)}", f"export CGROUP_NAME=node; in-cgroup 128 {{}} & {neighbour}; wait")
    assert (found.oom_kills, found.need_bytes) == (None, None)


def test_htcondors_limit_is_found_on_the_slice_above_the_job(guest, measure):
    if guest.cgroups == 1:
        pytest.skip("HTCondor makes slices only on version 2.")
    name = "_var_lib_condor_execute_slot1_2@node.example"
    above = f"/sys/fs/cgroup/bare/{name}.slice"
    make = f"mkdir -p {above}/{name}.scope; cd {above}; echo +memory > cgroup.subtree_control; echo 64M > memory.max"
    launch = f'as-root sh -c "{make}; echo $$ > {name}.scope/cgroup.procs"; _CONDOR_SLOT=slot1_2 exec {{}}'
    found = measure(f"env -i {ORPHAN}; {KILLED}; true", launch, request_mb=0)
    assert (found.oom_kills, found.reached_limit, found.limit_bytes) == (1, True, 64 * MB)


@pytest.mark.parametrize("metadata", [None, "true"])
def test_a_kill_whose_victim_was_the_watcher_is_counted(measure, metadata):
    # The kernel takes the watcher first, and the hog ends before it can take another.
    watcher = "/proc/$(pgrep -of 'tpv_oom.sh --watc[h]')"
    fill = "while [ -e $watcher/fd/4 ]; do head -c 256K /dev/zero; done > /dev/shm/$$; rm /dev/shm/$$"
    command = f"watcher={watcher}; echo 1000 > $watcher/oom_score_adj; head -c 8M /dev/zero > /dev/shm/$$.more; {fill}"
    found = measure(f"{command}*", "in-cgroup 16 {}", request_mb=16, metadata=metadata)
    assert found.oom_kills >= 1


def test_a_doomed_attempt_is_ended_and_its_script_writes_the_exit_code(run):
    job = run(f"{KILLED}; sleep 1; echo error; timeout 300 sh -c 'while :; do :; done'; echo finished")
    assert (job.read("exit_code"), job.read("outputs/tool_stdout")) == (b"137\n", b"error\n")
    assert job.measurement.oom_kills == 1


def test_a_tool_that_may_lose_processes_is_left_to_idle_after_a_kill(run):
    job = run(f"{KILLED}; sleep 12", may_end_job=False)
    assert (job.read("exit_code"), job.measurement.oom_kills) == (b"0\n", 1)


def test_slurms_cgroup_is_the_jobs_whatever_orphans_it_has(slurm, measure):
    assert measure(f"env -i {ORPHAN}; {KILLED}; true", f"{slurm} {{}}", request_mb=0).oom_kills == 1


def test_but_not_if_a_server_in_the_allocation_started_the_job(slurm, measure):
    launch = f"{slurm} --wrap {shlex.quote(f'exec {python(SERVER)} {{}}')}"
    assert measure(f"{KILLED}; true", launch).oom_kills is None


@pytest.mark.parametrize("is_log_open", [True, False])
def test_a_kill_in_a_slurm_step_that_has_ended_is_counted_or_else_never_acquitted(guest, slurm, measure, is_log_open):
    guest.run(f"as-root sysctl kernel.dmesg_restrict={int(not is_log_open)}")
    unseen = "watcher=$(pgrep -of 'tpv_oom.sh --watc[h]'); kill -STOP $watcher; %s; sleep 3; kill -CONT $watcher"
    found = measure(unseen % f"srun {KILLED} 2> /dev/null", f"{slurm} {{}}")
    assert found.need_bytes, "The watcher did not finish."
    assert found.oom_kills == (1 if is_log_open or guest.cgroups == 2 else None)
