"""`tpv-oom diagnose`, run as a user runs it."""

import json
import os
import subprocess
import sys

import pytest

R_FAILURE = b"Error: cannot allocate vector of size 7.5 Gb\n"


def run(*arguments, stdin=b"", python_options=(), **environment):
    command = [sys.executable, *python_options, "-m", "tpv_oom", "diagnose", *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, env={**os.environ, **environment}, check=False)


def test_a_file_is_diagnosed_as_json(tmp_path):
    (tmp_path / "log").write_bytes(R_FAILURE)
    result = run("--json", tmp_path / "log")
    assert (result.returncode, result.stderr) == (0, b"")
    assert json.loads(result.stdout) == {"cause": "memory", "evidence": R_FAILURE.decode().strip(), "needed_gb": 7.5}


def test_a_long_standard_input_is_diagnosed_as_text():
    result = run("-", stdin=b"working\n" * 500_000 + R_FAILURE)
    assert result.stdout == b"cause:    memory\nevidence: " + R_FAILURE + b"needed:   at least 7.5 GiB\n"


@pytest.mark.parametrize(("exit_code", "cause"), [(137, "memory"), (-9, "memory"), (1, "other")])
def test_the_exit_code_is_evidence(exit_code, cause):
    result = run("--exit-code", exit_code, "--json", "-")
    answer = json.loads(result.stdout)
    assert (result.returncode, answer["cause"]) == (0, cause)
    assert f"exit code {exit_code}" in answer["evidence"]


def test_a_terminal_that_knows_only_ascii_gets_the_answer():
    result = run("-", stdin="MemoryError: größe".encode(), PYTHONIOENCODING="ascii")
    assert rb"evidence: MemoryError: gr\xf6\xdfe" in result.stdout


def test_a_signs_file_extends_the_table(tmp_path):
    (tmp_path / "signs.yml").write_text("Ours: {gpu_memory: [card is full]}")
    assert b"gpu_memory" in run("--signs", tmp_path / "signs.yml", "-", stdin=b"card is full").stdout


def test_a_bad_memory_regex_is_reported_and_the_others_still_count():
    result = run("--memory-regex", "full (", "--memory-regex", "is full", "--json", "-", stdin=b"table is full")
    assert json.loads(result.stdout)["cause"] == "memory"
    assert b"'full (' is not a regular expression" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["no-such.log"], b"no-such.log: No such file"),
        (["."], b".: Is a directory"),
        (["--signs", "no-such.yml", "-"], b"no-such.yml: No such file"),
        (["--exit-code", "killed", "-"], b"--exit-code"),
        ([], b"FILE"),
    ],
)
def test_bad_input_gets_a_message_and_status_2(arguments, complaint):
    result = run(*arguments)
    assert (result.returncode, result.stdout) == (2, b"")
    assert complaint in result.stderr
    assert b"Traceback" not in result.stderr


def test_it_starts_without_galaxy_or_tpv():
    report = run("-", python_options=["-X", "importtime"]).stderr.decode()
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in report.splitlines()}
    assert "tpv_oom" in packages
    assert not packages & {"galaxy", "tpv", "sqlalchemy"}
