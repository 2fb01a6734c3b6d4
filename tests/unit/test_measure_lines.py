"""The lines that record a job, run by real shells. The cgroups here are plain folders; tests/kernel has real ones."""

import re
import shutil
import signal
import subprocess
from pathlib import Path
from unittest.mock import ANY

import pytest
from support.measured_job import MeasuredJob

from tpv_oom.harness.process import wait_for
from tpv_oom.plugin.measure import job_record
from tpv_oom.plugin.measure.job_record import Measurement

MB = 1 << 20
RECORD = f"../metadata/{job_record.JOB_RECORD}"
# The watcher and its children keep this job's file of functions open.
KILL_WATCHER = (
    f"for fd in /proc/[0-9]*/fd/4; do [ $fd -ef ../{job_record.FUNCTIONS} ] || continue; "
    "kill -9 $(echo $fd | cut -d/ -f3); while [ -e $fd ]; do sleep 0.1; done; done"
)
KILLED = "sh -c 'echo part; kill -9 $$'"
SHELLS = [
    "bash",
    "bash --posix",
    "dash",
    *(
        pytest.param(shell, marks=pytest.mark.skipif(not shutil.which(shell.split()[0]), reason=f"needs {shell}"))
        for shell in ("busybox sh", "zsh")
    ),
]


@pytest.fixture
def job(tmp_path):
    return MeasuredJob(tmp_path / "job")


def seen(job, command, **options):
    shutil.rmtree(job.folder, ignore_errors=True)
    result = job.run(command, **options)
    return {**result, "stderr": re.sub(rb" +\d+ (Killed|Done|Exit|Broken)", rb" \1", result["stderr"])}


def processes_of(job):
    def is_ours(process):
        try:
            return (process / "cwd").readlink().is_relative_to(job.folder)
        except OSError:
            return False

    return [process.name for process in Path("/proc").glob("[0-9]*") if is_ours(process)]


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize("site", ["set -u", "set -eu", "IFS=:; umask 077; trap 'echo site' EXIT"])
def test_a_job_script_behaves_as_it_does_unmeasured(job, shell, site):
    options = {"shell": f"/usr/bin/env -S {shell}", "site": site, "metadata": "wait; echo metadata"}
    for command in ("echo out", "exit 3"):
        expected = seen(job, command, measured=False, **options)
        assert seen(job, command, **options) == expected
        wait_for(lambda: not processes_of(job), "the watcher to end", 10)


def test_no_process_outlives_the_job(job):
    job.run("true")
    assert processes_of(job) == []


@pytest.mark.parametrize(
    "damage", [f"rm {job_record.FUNCTIONS}", f"mkdir metadata/{job_record.JOB_RECORD} outputs/{job_record.TOOL_RECORD}"]
)
def test_a_job_that_cannot_record_runs_all_the_same(job, damage):
    result = job.run(f"{KILLED} | cat", site=f"set -eu; cd {job.folder}; {damage}", strict=True)
    assert (result["status"], result["stdout"], result["stderr"], result["job_stderr"]) == (0, b"part\n", b"", b"")
    assert job.measurement == Measurement()


@pytest.mark.parametrize("shell", ["/bin/bash", "/bin/dash"])
@pytest.mark.parametrize("replace", ["mkfifo", "ln -s $PWD/file", "ln file", "mkdir"])
@pytest.mark.parametrize("watcher_dies", [False, True])
def test_a_record_that_the_tool_replaced_is_neither_written_through_nor_waited_for(
    job, cgroup, shell, replace, watcher_dies
):
    command = f"echo data > file; rm {RECORD}; {replace} {RECORD}; {KILL_WATCHER if watcher_dies else ':'}"
    result = job.run(command, shell=shell, metadata="echo metadata", **cgroup.options)
    assert (result["status"], result["job_stdout"], result["job_stderr"]) == (0, b"metadata\n", b"")
    assert result["files"]["file"][0] == b"data\n"
    wait_for(lambda: not processes_of(job), "the watcher to end", 10)


@pytest.mark.parametrize("shell", SHELLS)
def test_the_job_script_has_no_new_job_or_descriptor(job, shell):
    options = {"shell": f"/usr/bin/env -S {shell}", "metadata": 'echo "[$!]"; jobs; ls /proc/self/fd'}
    assert seen(job, "ls /proc/self/fd", **options) == seen(job, "ls /proc/self/fd", measured=False, **options)


@pytest.mark.parametrize(("sent", "is_killed"), [(signal.SIGKILL, True), (signal.SIGTERM, False)])
def test_a_script_that_died_of_sigkill_is_told_from_one_that_was_stopped(job, sent, is_killed):
    assert job.run(f"kill -{sent.value} $PPID")["status"] == -sent
    wait_for(lambda: not processes_of(job), "the watcher to end", 10)
    assert job.measurement.script_was_killed is is_killed


def test_a_script_that_cannot_reach_its_watcher_is_not_taken_for_killed(job):
    assert job.run(f"rm ../{job_record.FUNCTIONS}")["status"] == 0
    wait_for(lambda: b"gone" in job.records[0], "the watcher to end", 10)
    assert not job.measurement.script_was_killed


def test_a_job_that_vanishes_as_with_its_node_says_nothing(job):
    assert job.run("kill -9 0")["status"] == -signal.SIGKILL
    assert job.measurement == Measurement()


class FakeCgroup:
    """A folder with the files of a cgroup of 64 MB, which holds 10 MB, and has seen 5 kills before the job."""

    def __init__(self, root, version):
        self.path = root / "memory" if version == 1 else root
        self.path.mkdir(parents=True)
        self.events = self.path / ("memory.oom_control" if version == 1 else "memory.events")
        self.events.write_text("oom_kill_disable 0\noom 5\noom_kill 5\n")
        if version == 1:
            stat = f"rss 1\nhierarchical_memory_limit {64 * MB}\ntotal_rss {10 * MB}\n"
            sizes = {"usage_in_bytes": 50 * MB, "max_usage_in_bytes": 50 * MB}
        else:
            stat = f"anon {10 * MB}\ninactive_file {40 * MB}\n"
            sizes = {"current": 50 * MB, "peak": 50 * MB, "max": 64 * MB}
        for name, text in {"stat": stat, **{name: f"{size}\n" for name, size in sizes.items()}}.items():
            (self.path / f"memory.{name}").write_text(text)
        self.options = {"cgroups": str(root), "site": f"echo $$ > {self.path}/cgroup.procs"}
        self.kill = self.counting("oom 6\\noom_kill 6")

    def counting(self, events):
        return f"printf '{events}\\n' > {self.path}/new; mv {self.path}/new {self.events}"


def about(size_mb):
    """The real shell's program is mapped too."""
    return pytest.approx((size_mb + 3) * MB, abs=3 * MB)


def until_recorded(word):
    return f"until grep -q '^{word}' {RECORD}; do sleep 0.1; done"


@pytest.fixture
def cgroup(tmp_path, request):
    return FakeCgroup(tmp_path / "cgroups", getattr(request, "param", 2))


@pytest.mark.parametrize("cgroup", [1, 2], indirect=True)
@pytest.mark.parametrize("shell", ["/bin/bash", "/bin/dash"])
def test_kills_count_from_the_start_of_the_job(job, cgroup, shell):
    job.run("true", shell=shell, **cgroup.options)
    sizes = {"need_bytes": about(10), "limit_bytes": 64 * MB}
    assert job.measurement == Measurement(oom_kills=0, stalled_seconds=0, tool_seconds=ANY, **sizes)
    job.run(cgroup.kill, shell=shell, **cgroup.options)
    assert job.measurement.oom_kills == 1


def test_the_tools_time_ends_where_the_metadata_step_begins(job, cgroup):
    job.run("sleep 0.3", metadata=f"{until_recorded('worked')}; sleep 0.5", **cgroup.options)
    whole_ms = int(re.search(r"later_worked (\d+)", (job.folder / "metadata" / job_record.JOB_RECORD).read_text())[1])
    assert 0.29 <= job.measurement.tool_seconds <= whole_ms / 1000 - 0.49


@pytest.mark.parametrize("shell", SHELLS[1:4])
def test_the_watcher_runs_on_any_sh(job, cgroup, shell):
    script = job.write(f"{cgroup.kill}; sleep 100", **cgroup.options)
    functions = job.folder / job_record.FUNCTIONS
    functions.write_text(functions.read_text().replace(" /bin/sh ", f" {shell} "))
    assert subprocess.run([script], timeout=90, capture_output=True).returncode == 137
    assert (job.measurement.oom_kills, job.measurement.need_bytes) == (1, about(10))


@pytest.mark.parametrize(("events", "reached"), [("oom 6\\noom_kill 6", True), ("oom 5\\noom_kill 6", False)])
def test_a_kill_on_a_full_node_is_told_from_one_at_the_limit(job, cgroup, events, reached):
    job.run(cgroup.counting(events), **cgroup.options)
    assert (job.measurement.oom_kills, job.measurement.reached_limit) == (1, reached)


@pytest.mark.parametrize(("request_mb", "kills"), [(0, None), (32, None), (60, 1), (68, 1), (128, None)])
def test_an_unnamed_cgroup_is_the_jobs_only_if_its_limit_is_the_request(job, cgroup, request_mb, kills):
    job.run(cgroup.kill, request_mb=request_mb, **cgroup.options)
    assert job.measurement.oom_kills == kills


@pytest.mark.parametrize("metadata", [None, "true"])
@pytest.mark.parametrize("kills", [0, 1])
def test_kills_are_counted_although_the_watcher_died(job, cgroup, kills, metadata):
    job.run(f"{KILL_WATCHER}; {cgroup.kill if kills else ':'}", metadata=metadata, **cgroup.options)
    assert (job.measurement.oom_kills, job.measurement.need_bytes) == (kills, None)


def test_a_watcher_that_is_busy_reading_is_not_taken_for_dead(job, cgroup):
    cgroup.events.write_text("other 0\n" * 20_000 + "oom_kill 5\n")
    job.run("sleep 0.3", **cgroup.options)
    assert (job.measurement.oom_kills, job.measurement.need_bytes) == (0, about(10))


def test_a_second_watcher_does_not_forget_a_neighbour(job, cgroup):
    procs = cgroup.path / "cgroup.procs"
    visit = f"echo 1 >> {procs}; {until_recorded('shared')}; echo $PPID > {procs}"
    job.run(f"{visit}; {KILL_WATCHER}; {cgroup.kill}", **cgroup.options)
    assert job.measurement == Measurement()


def test_a_kill_in_the_metadata_step_is_counted_apart_and_ends_nothing(job, cgroup):
    result = job.run(
        "true", metadata=f"{until_recorded('counted')}; {cgroup.kill}; sleep 9 && echo done", **cgroup.options
    )
    assert (job.measurement.oom_kills, job.measurement.later_oom_kills, result["job_stdout"]) == (0, 1, b"done\n")


def test_a_cgroup_that_another_process_joins_says_nothing(job, cgroup):
    job.run(f"echo 1 >> {cgroup.path}/cgroup.procs; {cgroup.kill}", **cgroup.options)
    assert job.measurement == Measurement()


def test_a_cgroup_with_others_below_it_says_nothing(job, cgroup):
    (cgroup.path / "another_job").mkdir()
    job.run(cgroup.kill, **cgroup.options)
    assert job.measurement == Measurement()


def test_a_kernel_that_counts_no_kills_acquits_nobody(job, cgroup):
    cgroup.events.write_text("oom_kill_disable 0\n")
    job.run("true", **cgroup.options)
    assert (job.measurement.oom_kills, job.measurement.need_bytes) == (None, about(10))


def test_a_doomed_attempt_may_write_its_error_and_is_then_ended(job, cgroup):
    busy = "(sleep 100 | sleep 100) & while :; do echo working; sleep 0.2; done"
    result = job.run(f"{cgroup.kill}; sleep 2; echo error >&2; {busy}", metadata="echo metadata", **cgroup.options)
    assert (result["exit_code"], result["stderr"], result["job_stdout"]) == (b"137\n", b"error\n", b"metadata\n")
    assert (job.measurement.oom_kills, job.measurement.script_was_killed) == (1, False)
    wait_for(lambda: not processes_of(job), "the tool's processes to end", 10)


def test_a_job_that_may_not_be_ended_goes_on(job, cgroup):
    result = job.run(f"{cgroup.kill}; sleep 9", may_end_job=False, **cgroup.options)
    assert (result["status"], job.measurement.oom_kills) == (0, 1)


def test_the_calls_fit_in_a_url():
    assert len(job_record.around_job("", is_remote=True)) < 400
