"""The tool's script with our line, in real shells: it does what it does alone, and the judge gets what it recorded."""

import os
import random
import re
import shutil
import subprocess

import pytest

from tpv_oom.plugin.core.record import Cause
from tpv_oom.plugin.diagnosis.facts import AttemptFacts
from tpv_oom.plugin.diagnosis.judge import judge
from tpv_oom.plugin.diagnosis.signs import compile_site_pattern
from tpv_oom.plugin.measure import job_record
from tpv_oom.plugin.measure.job_record import PIPES_RECORD, read_pipes

KILLED = "sh -c 'echo part; kill -9 $$'"
SHORT = "sh -c 'echo std::bad_alloc >&2; exit 1'"
RECORD = f"../outputs/{PIPES_RECORD}"
SHELLS = [
    pytest.param(shell, marks=pytest.mark.skipif(not shutil.which(shell.split()[0]), reason=f"needs {shell}"))
    for shell in ("bash", "bash --posix", "dash", "busybox sh", "zsh")
]
COMMANDS = [
    "echo out",
    "echo err >&2",
    "false",
    "sh -c 'exit 3'",
    "echo data >> file",
    "yes | head -2",
    "false | cat",
    "echo a | grep b",
    f"{KILLED} | cat",
    f"{SHORT} | cat",
    "no_such_program",
    ": last; echo $_",
    'echo "$? ${!:+job} $# $LINENO $-"',
    "{ true & wait; }",
    "{ sh -c 'exit 4' & wait $!; }",
    "{ (cd .; sh -c 'echo $$ > pid') & wait; [ $! = \"$(cat pid)\" ]; echo $?; rm pid; }",
    "{ (seq 3 | sort > conf && sh -c 'echo $$ > pid') & wait; [ $! = \"$(cat pid)\" ]; echo $?; rm pid; }",
    "[ ${BASHPID:-0} != $$ ] || kill -TERM $$",
    "cat",
    "umask",
    "umask 077",
    "ls /proc/self/fd",
    "ls -A",
    "env | grep -v '^_=' | sort | cksum",
    "cd .",
    "set -e",
    "set -u",
    "set -C",
    "set -f",
    "set -a",
    "set -- a b",
    "IFS=:",
    "readonly child=x",
    "ulimit -c 0; (ulimit -f 0; false | true)",
    "trap 'echo bye $?' EXIT",
    "{ trap 'echo signal' USR1; sh -c 'kill -USR1 $PPID'; :; }",
    "trap - EXIT",
    "trap",
    "exit 5",
    "exec echo replaced",
    "exec 3>&1",
    "printf 'a\\nb\\n' | while read -r x; do echo $x; done",
    "grep ^SigIgn /proc/self/status",
]
BASH_COMMANDS = [
    'false | true; echo "${PIPESTATUS[@]}"',
    "set -o pipefail",
    "set -T",
    "shopt -s lastpipe",
    "set -E; trap 'echo failed $? $LINENO' ERR",
    "[[ ab =~ a(b) ]] && echo ${BASH_REMATCH[1]}",
    "cat <(echo a | cat)",
    "for f in <(seq 2); do cat $f; done",
    "eval cat <(seq 2)",
    "read <<< word; echo $REPLY",
    "{ RANDOM=1; false | true; echo $RANDOM; }",
    "set -x; : traced; set +x",
    "log(){ :; }; g(){ trap 'rm -f a' RETURN; seq 3 >a; log; seq 4 6 >>a; cat a; }; g",
]
WRAPPINGS = [
    "{{ {}; }}",
    "( {} )",
    'echo "$( {} )"',
    "f{depth}() {{ {}; }}; f{depth}",
    "{{ {}; }} | cat",
    "! {{ {}; }}",
    "for i in 1 2; do {}; done",
    "if {}; then echo yes; else echo no; fi",
    "case a in a) {} ;; esac",
    "{{ {}; }} > /dev/null 2>&1",
    "{{ {{ {}; }} & wait; }}",
]


def random_command(rng, choices, depth=2):
    def part():
        if not depth or rng.random() < 0.5:
            return rng.choice(choices)
        return rng.choice(WRAPPINGS).format(random_command(rng, choices, depth - 1), depth=depth)

    rest = (rng.choice(["; ", "; ", " && ", " || "]) + part() for _ in range(rng.randint(depth, 2 * depth)))
    return part() + "".join(rest)


def run(folder, command, shell="bash", *, measured=True, strict=False, env=None):
    """Run a tool's script as Galaxy does, and return all that can be seen of it."""
    shutil.rmtree(folder, ignore_errors=True)
    for name in ("working", "outputs", "metadata"):
        (folder / name).mkdir(parents=True)
    (folder / job_record.FUNCTIONS).write_text(job_record.functions(may_end_job=False))
    script = f"{'set -e' if strict else ''}\n{job_record.BEFORE_TOOL if measured else ''}: start; {command}"
    (folder / "tool_script.sh").write_text(script)
    tool = f"cd working; {shell} ../tool_script.sh > ../outputs/tool_stdout 2> ../outputs/tool_stderr; (exit $?)"
    job = subprocess.run(
        ["bash", "-c", job_record.around_job(tool) if measured else tool],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env={**os.environ, "SHLVL": "1", **(env or {})},
        timeout=60,
    )
    stdout, stderr = (job_record.read_file(folder / "outputs" / name) for name in ("tool_stdout", "tool_stderr"))
    return {
        "status": job.returncode,
        "stdout": stdout,
        "stderr": re.sub(rb" +\d+ (Killed|Done|Exit|Broken|Termin)", rb" \1", stderr),
        "files": {path.name: (path.read_bytes(), path.stat().st_mode) for path in folder.glob("working/*")},
    }


def outcome_of(folder, command, **options):
    """Judge a tool that ignores its exit code."""
    seen = run(folder, command, **options)
    pipes = read_pipes(job_record.read_file(folder / "outputs" / PIPES_RECORD))
    facts = AttemptFacts(seen["status"], (seen["stderr"], seen["stdout"]), pipes=pipes, looks_successful=True)
    return judge(facts, patterns=[compile_site_pattern("table is full")])


@pytest.mark.parametrize("shell", SHELLS)
def test_a_random_command_behaves_as_it_does_alone(tmp_path, shell):
    is_bash = shell.startswith("bash")
    for seed in range(int(os.environ.get("TPV_OOM_SEEDS", 60 if is_bash else 15))):
        rng = random.Random(f"{shell} {seed}")
        command, strict = random_command(rng, COMMANDS + BASH_COMMANDS * is_bash), rng.random() < 0.3

        def result(**options):
            seen = run(tmp_path / "job", command, shell, strict=strict, **options)  # noqa: B023
            return {**seen, "stderr": sorted(seen["stderr"])}  # The stages of a pipe write in any order.

        assert result() == result(measured=False), command


@pytest.mark.parametrize(
    "command",
    [
        "printf 'HeatKilled\\t9\\n' | tee out",
        f"false | cat; {SHORT} || echo fallback",
        f"set -o pipefail; {SHORT} | cat || echo fallback",
        "echo 'java.lang.OutOfMemoryError: Java heap space' > in.log; grep WARN in.log | wc -l > out; cat in.log",
        "grep a /dev/null | wc -l; echo MemoryError >&2",
        "echo MemoryError >&2; grep a /dev/null | wc -l",
        "grep a /dev/null | wc -l; sh -c 'echo MemoryError >&2' | cat",
        "sleep 9 & until false | test -e up; do touch up; done; kill -9 $!; wait; false | cat",
        "(seq 3 | sort > conf && sh -c 'trap \"echo flushed; exit\" TERM; touch up; while :; do sleep .1; done') & "
        "until [ -e up ]; do sleep .1; done; kill $!; wait $!",
        "for f in <(seq 2); do cat $f; done | cat; for f in <(seq 2); do cat $f; done",
        "log(){ :; }; f(){ trap 'rm -f a' RETURN; seq 3 >a; log; seq 4 6 >>a; cat a; }; f; true | cat",
        "yes | head -1",
        f"{KILLED}; true | cat",
        "readonly child=x IFS; false | cat",
        "exec 5> trace; BASH_XTRACEFD=5; set -x; true | true",
        f"rm -f {RECORD}; mkfifo {RECORD}; {KILLED} | cat",
        f"touch mine; ln -sf $PWD/mine {RECORD}; {KILLED} | cat",
        f"rm -f {RECORD}; mkdir {RECORD}; {KILLED} | cat",
        f"ulimit -f 0; {KILLED} | cat > /dev/null",
        "for i in $(seq 3000); do :; done; : last; echo $_ | cat",
    ],
)
def test_these_end_as_they_do_alone(tmp_path, command):
    assert run(tmp_path / "job", command) == run(tmp_path / "job", command, measured=False)
    assert not outcome_of(tmp_path / "job", command).is_damaged


@pytest.mark.parametrize(
    "command",
    [
        "{} | cat",
        "{} | cat > file && echo next",
        "echo a | {} | cat; echo next",
        "{} | (cat; false)",
        "{} | sh -c 'cat; exit 1'",
        "{{ {}; }} | cat",
        "for i in 1 2; do {} | cat; done",
        "if {} | grep -q part; then :; fi",
        "IFS=,; cd /; PATH=/bin; {} | cat",
        "set -u; trap 'echo bye' EXIT; {} | cat",
        "{} | cat; exec true",
        "echo start >&2; false | cat; {} | cat; echo end >&2",
        "sleep 1 & {} | cat - <(echo a) && echo --bootstrap 100",
        "readonly child=x; {} | cat",
    ],
)
@pytest.mark.parametrize("stage", [KILLED, SHORT])
def test_a_lost_stage_at_the_top_level_is_damage(tmp_path, command, stage):
    for shell, strict in [("env -i bash", True), ("bash --posix", False)]:
        outcome = outcome_of(tmp_path / "job", command.format(stage), shell=shell, strict=strict)
        assert (outcome.is_damaged, outcome.cause) == (True, Cause.MEMORY)


@pytest.mark.parametrize(
    "command",
    [
        "python3 -c 'import sys; sys.exit(-9)' | cat",
        "sh -c 'echo our table is full >&2; exit 1' | cat",
        f"echo a | {KILLED}; echo next",
        f"set -o pipefail; {KILLED} | cat; echo next",
        f"for i in $(seq 4000); do :; done; {KILLED} | cat",
        "kill -9 $$",
    ],
)
def test_other_ways_to_lose_a_process(tmp_path, command):
    outcome = outcome_of(tmp_path / "job", command)
    assert (outcome.is_damaged, outcome.cause) == (True, Cause.MEMORY)


@pytest.mark.parametrize("command", ["({} | cat)", "x=$({} | cat)", "f() {{ {} | cat; }}; f", "trap -p; {} | cat"])
def test_the_stated_limits(tmp_path, command):
    assert not outcome_of(tmp_path / "job", command.format(KILLED)).is_damaged
