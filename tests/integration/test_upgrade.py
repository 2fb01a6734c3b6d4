"""pip replaces an earlier release by this one, and the ladders that it began go on."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import distributions

import pytest
from support.galaxy import (
    ROOT,
    RULES,
    SAMPLES,
    file_present,
    record_of,
    runnable_release,
    stored_params,
    unpacked,
    wait_for_retry,
)

from tpv_oom.plugin.core.record import PARAMETER

RELEASES = {"00486e7": 1, "1eef99f": 2, "ac7688a": 2}
"""The commit of each release, and the version of the record that it wrote."""
PACKAGED = ("tpv_oom", "galaxy_plugins", "setup.cfg", "pyproject.toml", "README.md", "LICENSE")
OFFLINE = ("--no-index", "--no-build-isolation", "--no-deps", "--quiet")


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def wheel_of(source):
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", source / "dist", source)
    [wheel] = (source / "dist").glob("*.whl")
    return wheel


def git_url_of(source):
    run("git", "init", "--quiet", cwd=source)
    run("git", "add", ".", cwd=source)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "Release", cwd=source)
    return f"git+{source.as_uri()}"


def shipped_files(folder):
    files = (each for package in PACKAGED[:2] for each in (folder / package).rglob("*.*"))
    return {each.relative_to(folder): each.read_bytes() for each in files if each.suffix != ".pyc"}


@pytest.fixture(scope="module")
def last_releases_wheel(tmp_path_factory):
    return wheel_of(unpacked(list(RELEASES)[-1], tmp_path_factory.mktemp("last") / "release", *PACKAGED))


@pytest.mark.parametrize("published", [wheel_of, git_url_of])
def test_pip_install_replaces_the_last_release(last_releases_wheel, published, tmp_path):
    (source := tmp_path / "source").mkdir()
    for name in PACKAGED:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    run(sys.executable, "-m", "venv", "--without-pip", venv := tmp_path / "venv")
    [site_packages] = venv.glob("lib/*/site-packages")
    # This environment lends the new one setuptools and our dependencies.
    (site_packages / "lent.pth").write_text(sysconfig.get_path("purelib"))
    options = {"cwd": tmp_path, "env": {name: os.environ[name] for name in ("PATH", "HOME")}}
    install = (venv / "bin" / "python", "-m", "pip", "install", *OFFLINE, "--no-compile")
    run(*install, "--ignore-installed", last_releases_wheel, **options)

    run(*install, published(source), **options)

    assert shipped_files(site_packages) == shipped_files(ROOT)
    [installed] = distributions(name="tpv-oom", path=[str(site_packages)])
    assert [each for each in installed.requires if each.startswith("pytest") and "extra" not in each] == []
    assert "simulate" in run(venv / "bin" / "tpv-oom", "--help", **options)


@pytest.mark.parametrize("commit", RELEASES)
def test_retries_that_wait_under_a_release_go_on_after_the_upgrade(start_galaxy, one_server, tmp_path, commit):
    release = runnable_release(commit, tmp_path / "release")
    galaxy = start_galaxy(
        [SAMPLES / "scale_mem.yml", RULES / "gate.yml", RULES / "settings.yml"],
        tools=["hog", "gated", "delayed"],
        env={"PYTHONPATH": str(release)},
    )
    ended = galaxy.run(need_gb=300)
    with file_present(galaxy.folder / "gate"):
        jobs = [galaxy.submit(tool, need_gb=40) for tool in ("gated", "delayed")]
        for job in jobs:
            wait_for_retry(galaxy, job)
        galaxy.kill()
    assert {json.loads(stored_params(galaxy, job)[PARAMETER])["version"] for job in (ended, *jobs)} == {
        RELEASES[commit]
    }

    release.rename(tmp_path / "uninstalled")
    galaxy.start()
    assert [(job.wait().state, job.sizes_gb, job.output) for job in jobs] == [
        ("ok", [5, 10, 20, 40], "attempt 4\n")
    ] * 2
    assert [[each.mem_gb for each in record_of(galaxy, job).attempts] for job in (ended, *jobs)] == [
        [5, 10, 20, 40]
    ] * 3
    newest = json.loads(stored_params(galaxy, jobs[0])[PARAMETER])
    assert "raised" in newest["current"], "the release was still in use"
    one_server.stop()
