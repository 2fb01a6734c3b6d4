"""The demo and the fixture, as an admin runs them."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.galaxy import GALAXY_RELEASE, ROOT, SAMPLES

from tpv_oom.harness.process import wait_for

ADMINS_TEST = """
from pathlib import Path

import tpv_oom

BWA = "toolshed.g2.bx.psu.edu/repos/devteam/bwa/bwa_mem/0.7.19"

def test_bwa(tpv_oom_galaxy):
    assert Path(tpv_oom.__file__).is_relative_to(Path.cwd())
    job = tpv_oom_galaxy(["scale_mem.yml", "site.yml"], tools=[BWA]).run(BWA, need_gb=100)
    assert job.sizes_gb == [32, 64, 128]
    assert (job.attempts[-1].runner, job.attempts[-1].params["native_specification"]) == ("slurm", "--mem=128G")
"""
ADMINS_RULES = """
tools:
  toolshed.g2.bx.psu.edu/repos/devteam/bwa/bwa_mem/.*:
    mem: 32
destinations:
  himem:
    runner: slurm
    params: {native_specification: "--mem={mem}G", singularity_enabled: true, require_container: true}
    env: [{execute: "module load nothing || exit 1"}]
"""


@pytest.fixture
def demo(one_server, tmp_path):
    one_server.stop()
    started = []

    def start(*options):
        command = [sys.executable, "-m", "tpv_oom", "demo", *options]
        env = {**os.environ, "TMPDIR": str(tmp_path)}
        started.append(subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.terminate()
    assert not list(tmp_path.glob("tpv-oom-*"))
    assert not processes_working_in(tmp_path)


def processes_working_in(folder):
    return [link for link in Path("/proc").glob("[0-9]*/cwd") if os.path.realpath(link).startswith(f"{folder}/")]


def test_the_demo_shows_a_job_escalate_and_succeed(demo):
    process = demo()
    assert process.communicate()[0].splitlines()[1:6] == [
        "  attempt 1:  5 GB on small_nodes: out of memory",
        "  attempt 2: 10 GB on small_nodes: out of memory",
        "  attempt 3: 20 GB on large_nodes: out of memory",
        "  attempt 4: 40 GB on large_nodes: ok",
        "The job succeeded on attempt 4.",
    ]
    assert process.returncode == 0


@pytest.mark.slow
def test_the_demo_shows_what_galaxy_does_alone(demo):
    output = demo("--without-plugin").communicate()[0]
    assert output.count(" 5 GB on small_nodes: out of memory") == (4 if GALAXY_RELEASE >= (26, 1) else 2)
    assert "The job failed." in output


def test_ctrl_c_leaves_nothing_behind(demo, tmp_path):
    process = demo()
    wait_for(lambda: processes_working_in(tmp_path), "Galaxy's process", 60)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130


@pytest.mark.slow
def test_an_admin_tests_their_own_rules_with_the_installed_wheel(one_server, tmp_path):
    one_server.stop()
    uv = [sys.executable, "-m", "uv"]
    subprocess.run([*uv, "build", "--quiet", "--out-dir", tmp_path / "dist", ROOT], check=True)
    [wheel] = (tmp_path / "dist").glob("*.whl")
    subprocess.run([*uv, "pip", "install", "--quiet", "--no-deps", "--target", tmp_path / "lib", wheel], check=True)
    (tmp_path / "scale_mem.yml").write_text((SAMPLES / "scale_mem.yml").read_text())
    (tmp_path / "site.yml").write_text(ADMINS_RULES)
    (tmp_path / "test_site.py").write_text(ADMINS_TEST)
    env = {**os.environ, "PYTHONPATH": str(tmp_path / "lib")}
    assert subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, env=env).returncode == 0
