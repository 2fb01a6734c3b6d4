"""The lines that record a job, run by real shells. The cgroups here are plain folders; tests/kernel has real ones."""

import os
import random
import re
import shutil
import signal
from pathlib import Path

import pytest
from support.measured_job import MeasuredJob

from tpv_oom.harness.api import wait_for
from tpv_oom.measure import lines
from tpv_oom.measure.reading import Measurement

MB = 1 << 20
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
COMMANDS = [
    "echo out",
    "echo err >&2",
    "false",
    "sh -c 'exit 3'",
    "echo data > file",
    "yes | head -2",
    "false | cat",
    "echo a | grep b",
    f"{KILLED} | cat",
    "no_such_program",
    ": last; echo $_",
    'echo "$? ${!:+job} $# $LINENO"',
    "true & wait",
    "sh -c 'exit 4' & wait $!",
    "cat",
    "umask",
    "umask 077",
    "ls /proc/self/fd",
    "ls -A",
    "env | grep -v '^_=' | sort | cksum",
    "cd /",
    "set -e",
    "set -u",
    "set -C",
    "IFS=:",
    "trap 'echo bye $?' EXIT",
    "exit 5",
    "exec echo replaced",
    "exec 3>&1",
    "printf 'a\\nb\\n' | while read -r x; do echo $x; done",
    "bash -c 'false | true; echo $? $-; trap'",
    "grep ^SigIgn /proc/self/status",
]
BASH_COMMANDS = [
    'false | true; echo "${PIPESTATUS[@]}"',
    "set -o pipefail",
    "set -E; trap 'echo failed $? $LINENO' ERR",
    "[[ ab =~ a(b) ]] && echo ${BASH_REMATCH[1]}",
    "cat <(echo a | cat)",
    "read <<< word; echo $REPLY",
    "(set -x; : traced; echo traced)",
]
WRAPPINGS = ["{{ {}; }}", "{{ {}; }}", "( {} )", 'echo "$( {} )"', "f() {{ {}; }}; f", "{{ {}; }} | cat", "! {{ {}; }}"]


@pytest.fixture
def job(tmp_path):
    return MeasuredJob(tmp_path / "job")


def random_command(rng, choices):
    command = "true"
    for _ in range(rng.randint(2, 7)):
        command += rng.choice(["; ", "; ", " && ", " || "]) + rng.choice(WRAPPINGS).format(rng.choice(choices))
    return command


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
def test_a_tool_behaves_as_it_does_unmeasured(job, shell):
    is_bash = shell.startswith("bash")
    for seed in range(int(os.environ.get("TPV_OOM_SEEDS", 25 if is_bash else 5))):
        rng = random.Random(f"{shell} {seed}")
        command = random_command(rng, COMMANDS + BASH_COMMANDS * is_bash)
        options = {"tool_shell": shell, "strict": rng.random() < 0.5, "site": rng.choice(["", "set -eu", "set -C"])}
        assert seen(job, command, **options) == seen(job, command, measured=False, **options), command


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


def test_a_subshell_in_the_background_is_still_the_process_that_it_runs(job):
    command = "(cd .; sh -c 'echo $$ > pid') & wait; [ $! = $(cat pid) ]"
    assert job.run(command)["status"] == seen(job, command, measured=False)["status"]


@pytest.mark.parametrize(
    "damage", [f"rm {lines.FUNCTIONS}", f"mkdir metadata/{lines.JOB_RECORD} outputs/{lines.TOOL_RECORD}"]
)
def test_a_job_that_cannot_record_runs_all_the_same(job, damage):
    result = job.run(f"{KILLED} | cat", site=f"set -eu; cd {job.folder}; {damage}", strict=True)
    assert (result["status"], result["stdout"], result["stderr"], result["job_stderr"]) == (0, b"part\n", b"", b"")
    assert job.measurement == Measurement()


@pytest.mark.parametrize(
    "command",
    [
        "{} | cat",
        "{} | cat > file && echo next",
        "echo a | {} | cat; echo next",
        "echo a | {}; echo next",
        "{} | (cat; false)",
        "({} | cat)",
        "(cd .; {} | cat) | cat",
        "x=$({} | cat)",
        "f() {{ {} | cat; }}; f",
        "for i in 1 2; do {} | cat; done",
        "if {} | grep -q part; then :; fi",
        "IFS=,; cd /; {} | cat",
        "set -u; trap 'echo bye' EXIT; {} | cat",
        "{} | cat; exec true",
        "for i in $(seq 4000); do :; done; {} | cat",
    ],
)
@pytest.mark.parametrize(("shell", "strict"), [("env -i bash", True), ("bash --posix", False)])
def test_a_killed_stage_is_seen(job, command, shell, strict):
    job.run(command.format(KILLED), tool_shell=shell, strict=strict)
    assert job.measurement.stage_was_killed


@pytest.mark.parametrize(
    ("command", "failed"),
    [("yes | head -1", False), ("echo a | grep b || true", False), (f"{KILLED}; true", False), ("false | cat", True)],
)
def test_other_endings_of_a_pipe(job, command, failed):
    job.run(command)
    assert job.measurement == Measurement(stage_failed=failed)


@pytest.mark.parametrize(("sent", "is_killed"), [(signal.SIGKILL, True), (signal.SIGTERM, False)])
def test_a_script_that_died_of_sigkill_is_told_from_one_that_was_stopped(job, sent, is_killed):
    assert job.run(f"kill -{sent.value} $PPID")["status"] == -sent
    wait_for(lambda: not processes_of(job), "the watcher to end", 10)
    assert job.measurement.script_was_killed is is_killed


def test_a_job_that_vanishes_as_with_its_node_says_nothing(job):
    assert job.run("kill -9 0")["status"] == -signal.SIGKILL
    assert job.measurement == Measurement()


class FakeCgroup:
    """A folder with the files of a cgroup of 64 MB, which holds 10 MB, and has seen 5 kills before the job."""

    def __init__(self, root, version):
        self.path = root / "memory" if version == 1 else root
        self.path.mkdir(parents=True)
        self.events = self.path / ("memory.oom_control" if version == 1 else "memory.events")
        self.events.write_text("oom_kill_disable 0\noom_kill 5\n")
        if version == 1:
            stat = f"active_anon 1\nhierarchical_memory_limit {64 * MB}\ntotal_active_anon {10 * MB}\n"
            sizes = {"usage_in_bytes": 50 * MB, "max_usage_in_bytes": 50 * MB}
        else:
            stat = f"active_anon {10 * MB}\ninactive_file {40 * MB}\n"
            sizes = {"current": 50 * MB, "peak": 50 * MB, "max": 64 * MB}
        for name, text in {"stat": stat, **{name: f"{size}\n" for name, size in sizes.items()}}.items():
            (self.path / f"memory.{name}").write_text(text)
        self.prefix = "total_" * (version == 1)
        self.usage = self.path / ("memory.usage_in_bytes" if version == 1 else "memory.current")
        self.options = {"cgroups": str(root), "site": f"echo $$ > {self.path}/cgroup.procs"}
        self.join = f"echo $$ >> {self.path}/cgroup.procs"
        self.kill = f"echo oom_kill 6 > {self.path}/new; mv {self.path}/new {self.events}"

    def counting(self, **counters):
        """A command after which memory.stat has these counters."""
        text = "".join(f"{self.prefix}{name} {value}\\n" for name, value in counters.items())
        return f"printf '{text}' > {self.path}/new; mv {self.path}/new {self.path}/memory.stat"


def about(size_mb):
    """The real shell's program is mapped too."""
    return pytest.approx((size_mb + 3) * MB, abs=3 * MB)


@pytest.fixture
def cgroup(tmp_path, request):
    return FakeCgroup(tmp_path / "cgroups", getattr(request, "param", 2))


@pytest.mark.parametrize("cgroup", [1, 2], indirect=True)
@pytest.mark.parametrize("shell", ["/bin/bash", "/bin/dash"])
def test_kills_count_from_the_start_of_the_job(job, cgroup, shell):
    job.run("true", shell=shell, **cgroup.options)
    assert job.measurement == Measurement(oom_kills=0, need_bytes=about(10), limit_bytes=64 * MB)
    job.run(cgroup.kill, shell=shell, **cgroup.options)
    assert job.measurement.oom_kills == 1


@pytest.mark.parametrize("cgroup", [1, 2], indirect=True)
def test_a_process_that_ends_during_a_sample_does_not_lift_the_need_over_the_peak(job, cgroup):
    job.run(f"echo 0 > {cgroup.usage}; {cgroup.counting(active_anon=30 * MB, pgfault=100_000)}", **cgroup.options)
    assert job.measurement.need_bytes == about(50)


@pytest.mark.parametrize("cgroup", [1, 2], indirect=True)
def test_mapped_shared_memory_counts_once(job, cgroup):
    job.run(cgroup.counting(active_anon=30 * MB, file_mapped=30 * MB, mapped_file=30 * MB), **cgroup.options)
    assert job.measurement.need_bytes == about(30)


@pytest.mark.parametrize(("ending", "need_mb"), [(":", 10), ("kill", 50)])
def test_faults_are_taken_for_a_spike_only_if_a_process_ended_unseen(job, cgroup, ending, need_mb):
    procs = cgroup.path / "cgroup.procs"
    faults = cgroup.counting(active_anon=10 * MB, pgfault=100_000)
    start = f"sleep 30 & a=$!; sleep 30 & b=$!; echo $a >> {procs}; echo $b >> {procs}; sleep 2.5"
    # One ends on each side of the faults, as a sample may fall between two commands.
    job.run(f"{start}; {ending} $a; {faults}; {ending} $b; sleep 2.5; kill $a $b; true", **cgroup.options)
    assert job.measurement.need_bytes == about(need_mb)


def test_a_kill_in_the_metadata_step_is_counted_apart(job, cgroup):
    counted = f"until grep -q counted ../metadata/{lines.JOB_RECORD}; do sleep 0.1; done"
    job.run("true", metadata=f"{counted}; {cgroup.kill}", **cgroup.options)
    assert (job.measurement.oom_kills, job.measurement.later_oom_kills) == (0, 1)


def test_a_script_that_waits_for_a_slow_watcher_starts_few_processes(job, tmp_path):
    (counting_sleep := tmp_path / "sleep").write_text(f'#!/bin/sh\necho >> {tmp_path}/sleeps; exec /bin/sleep "$1"\n')
    counting_sleep.chmod(0o755)
    pause = f"kill -STOP $_tpv_oom_watcher; (/bin/sleep 2; kill -CONT $_tpv_oom_watcher) & PATH={tmp_path}:$PATH"
    job.run("true", metadata=pause)
    assert 1 <= len((tmp_path / "sleeps").read_text()) <= 15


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


def test_a_job_that_hangs_after_a_kill_is_ended(job, cgroup):
    result = job.run(f"{cgroup.join}; {cgroup.kill}; exec sleep 100", hang_seconds=1, **cgroup.options)
    assert (result["exit_code"], job.measurement.hung) == (b"137\n", True)


def test_a_job_that_may_not_be_ended_hangs_on(job, cgroup):
    noted = f"until grep -q hung ../metadata/{lines.JOB_RECORD}; do sleep 1; done; sleep 0.2"
    result = job.run(f"{cgroup.join}; {cgroup.kill}; {noted}", hang_seconds=1, may_end_job=False, **cgroup.options)
    assert (result["status"], job.measurement.hung) == (0, True)


@pytest.mark.parametrize(("is_killed", "work"), [(True, "echo more"), (False, ":")])
def test_a_job_that_writes_or_lost_nothing_is_left_to_finish(job, cgroup, is_killed, work):
    command = f"{cgroup.join}; {cgroup.kill if is_killed else ':'}; for i in $(seq 8); do {work}; sleep 0.5; done"
    assert (job.run(command, hang_seconds=2, **cgroup.options)["status"], job.measurement.hung) == (0, False)


def test_the_calls_fit_in_a_url():
    assert len(lines.around_job("", is_remote=True)) < 400
