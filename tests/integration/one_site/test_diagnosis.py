"""Real programs that declare nothing to Galaxy really exhaust a small limit. A megabyte stands for each GB."""

import shutil
import subprocess
import sys

import pytest
from support.galaxy import record_of

from tpv_oom.plugin.core.record import Cause

SOURCES = {
    "Hog.java": "class Hog { public static void main(String[] a) { byte[] b = new byte[25 << 20]; } }",
    "hog.cpp": "#include <vector>\nint main() { return std::vector<char>(25 << 20, 0).back(); }",
}
COMPILERS = {"Hog.java": ["javac", "Hog.java"], "hog.cpp": ["g++", "-static", "-o", "hog", "hog.cpp"]}
PYTHON_HOG = """
import os, resource
limit = int(open("/proc/self/statm").read().split()[0]) * 4096 + (int(os.environ["TPV_OOM_MEM_GB"]) << 20)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
bytearray(25 << 20)
"""
CUDA = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    (folder / "hog.py").write_text(PYTHON_HOG)
    for name, command in COMPILERS.items():
        if shutil.which(command[0]):
            (folder / name).write_text(SOURCES[name])
            subprocess.run(command, cwd=folder, check=True)
    return folder


def script_for(program, folder):
    if program in ("Hog.class", "hog") and not (folder / program).exists():
        pytest.skip(f"No compiler for {program}")
    return {
        "Hog.class": f"{shutil.which('java')} -Xmx${{TPV_OOM_MEM_GB}}m -XX:+UseSerialGC -Xmn2m -cp {folder} Hog",
        "hog": f"ulimit -v $((TPV_OOM_MEM_GB * 1024)); exec {folder}/hog",
        "hog.py": f"{sys.executable} -S {folder}/hog.py",
        "sigkill": "[ $TPV_OOM_MEM_GB -gt 25 ] || kill -9 $$",
    }[program]


@pytest.mark.parametrize("cleanup", ["always", "onsuccess", "never"])
@pytest.mark.parametrize("program", ["Hog.class", "hog.py", "hog", "sigkill"])
def test_a_real_shortage_escalates(galaxy, programs, program, cleanup):
    job = galaxy.run(f"cleanup_{cleanup}", script=script_for(program, programs))
    # Java's retry gets a heap of real gigabytes, in place of the few megabytes of its own option.
    assert (job.state, job.sizes_gb) == ("ok", [5, 10] if program == "Hog.class" else [5, 10, 20, 40])


@pytest.mark.parametrize(
    "script",
    [
        "exit 1",
        "echo data > /dev/full",
        "kill -SEGV $$",
        "echo 'cannot open out_of_memory.txt: No such file or directory' >&2; exit 2",
        "echo 'MemoryError: Unable to allocate 16.0 EiB for an array' >&2; exit 1",
        "echo 'java.lang.OutOfMemoryError: unable to create native thread' >&2; exit 1",
    ],
)
def test_a_look_alike_is_not_retried(galaxy, script):
    job = galaxy.run(script=script)
    assert (job.state, job.sizes_gb) == ("error", [5])
    assert "Ran out of" not in job.info


def test_a_job_that_succeeded_is_never_retried_whatever_it_printed(galaxy):
    job = galaxy.run(script="echo 'slurmstepd: error: Exceeded step memory limit at some point. std::bad_alloc' >&2")
    assert (job.state, job.sizes_gb) == ("ok", [5])


def test_a_full_gpu_gets_no_more_host_memory_even_if_the_tool_calls_it_memory(galaxy):
    job = galaxy.run(script=f"echo '{CUDA}' >&2; exit 42")
    assert (job.state, job.sizes_gb) == ("error", [5])
    assert job.info.startswith("Ran out of GPU memory after 1 attempt")


@pytest.mark.parametrize("and_then", ["exit 0", f"echo '{CUDA}' >&2; exit 1"])
def test_a_schedulers_memory_kill_outranks_exit_code_0_and_a_full_gpu(galaxy, and_then):
    job = galaxy.run("judged", script=f"[ $ATTEMPT != 1 ] || {{ echo memory_limit_reached > ../verdict; {and_then}; }}")
    assert (job.state, job.sizes_gb, job.output) == ("ok", [5, 10], "attempt 2\n")


def test_a_job_that_the_scheduler_fails_keeps_its_last_attempts_stderr(galaxy):
    job = galaxy.run("judged", script="echo try $ATTEMPT >&2; echo memory_limit_reached > ../verdict")
    assert (job.state, job.details["tool_stderr"]) == ("error", "try 4\n")
    assert job.info.startswith("Ran out of memory after 4 attempts (5, 10, 20, 40 GB)")


def test_a_job_that_a_scheduler_killed_and_forgot_escalates(galaxy):
    jobs_stderr = "/proc/$(cut -d' ' -f5 /proc/$$/stat)/fd/2"
    kill = f"echo 'slurmstepd: error: Detected 1 oom_kill event in StepId=5.batch.' >> {jobs_stderr}; kill -9 0"
    job = galaxy.run(script=f"[ $ATTEMPT != 1 ] || {{ {kill}; }}")
    assert (job.state, job.sizes_gb) == ("ok", [5, 10])


@pytest.mark.parametrize(("needed", "sizes_gb"), [("15.9 GiB", [5, 20]), ("90 GiB", [5, 64]), ("900 GiB", [5])])
def test_steps_that_cannot_be_enough_are_skipped_within_the_ceiling(galaxy, needed, sizes_gb):
    message = f"numpy._core._exceptions._ArrayMemoryError: Unable to allocate {needed} for an array"
    assert galaxy.run(script=f"echo '{message}' >&2; [ $ATTEMPT != 1 ]").sizes_gb == sizes_gb


def test_a_rule_can_name_a_tools_own_message(galaxy):
    script = "echo 'table of 512 buckets is full' >&2; [ $ATTEMPT != 1 ]"
    assert galaxy.run("own_message", script=script).sizes_gb == [5, 10]
    assert galaxy.run("hog", script=script).sizes_gb == [5]


@pytest.mark.logs_errors
def test_a_bad_memory_regex_disables_only_itself(galaxy):
    assert galaxy.run("bad_regex", need_gb=20).sizes_gb == [5, 10, 20]
    assert galaxy.log.count("tpv-oom: memory_regex: ") == 1


def test_hostile_output_is_diagnosed_and_shown_as_short_plain_text(galaxy):
    noise = "head -c 20000000 /dev/urandom >&2; printf '\\n\\033[31m$(touch x) std::bad_alloc\\033[0m\\r\\n' >&2"
    job = galaxy.run(script=f"[ $ATTEMPT != 1 ] || {{ {noise}; exit 1; }}")
    assert (job.state, job.sizes_gb) == ("ok", [5, 10])
    [failure] = record_of(galaxy, job).failures
    assert (failure.cause, failure.evidence) == (Cause.MEMORY, "$(touch x) std::bad_alloc")
    assert len(failure.stderr_tail) <= 2000


@pytest.mark.parametrize("tool", ["static_small", "no_metrics"])
def test_a_silent_kill_escalates_with_job_metrics_on_and_off(galaxy, tool):
    job = galaxy.run(tool, script="[ $ATTEMPT != 1 ] || kill -9 $$")
    assert (job.state, job.sizes_gb) == ("ok", [1, 50])


def with_cgroup(peak_bytes, kills=0):
    """A command that fills the folder from which Galaxy's cgroup metrics are read here."""
    folder = "../cgroup/$(sed -n 's/^0:://p' /proc/self/cgroup)"
    files = f"echo {peak_bytes} > {folder}/memory.peak; echo oom_kill {kills} > {folder}/memory.events"
    return f"mkdir -p {folder}; touch ../cgroup/cgroup.controllers; {files}"


def test_the_peak_of_a_failed_attempt_is_kept(galaxy):
    job = galaxy.run("with_peaks", need_gb=10, script=with_cgroup(5000000))
    assert record_of(galaxy, job).failures[0].peak_bytes == 5000000


@pytest.mark.parametrize(("peak_gb", "state"), [(1, "ok"), (240, "error")])
def test_a_kill_counts_in_the_jobs_own_cgroup_and_not_in_the_nodes(galaxy, peak_gb, state):
    assert galaxy.run("with_peaks", script=f"{with_cgroup(peak_gb << 30, kills=1)}; [ $ATTEMPT != 1 ]").state == state
