"""Ladders that an earlier release began go on under this one."""

import json
import subprocess

import pytest
from support.galaxy import ROOT, RULES, SAMPLES, file_present, record_of, stored_params, wait_for_retry

from tpv_oom.core.record import PARAMETER

RELEASES = {"00486e7": 1}
"""The commit of each release, and the version of the record that it wrote."""


@pytest.mark.parametrize("commit", RELEASES)
def test_retries_that_wait_under_a_release_go_on_after_the_upgrade(start_galaxy, one_server, tmp_path, commit):
    archive = subprocess.run(["git", "archive", commit, "tpv_oom", "galaxy_plugins"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout does not have the commit {commit}")
    (release := tmp_path / "release").mkdir()
    subprocess.run(["tar", "--extract"], cwd=release, input=archive.stdout, check=True)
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
    assert all(record_of(galaxy, job).current.request for job in jobs), "the release was still in use"
    one_server.stop()
