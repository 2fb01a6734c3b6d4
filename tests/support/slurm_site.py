"""A harness Galaxy whose jobs run on the test Slurm, as Slurm's unprivileged user."""

import os
import shutil
from contextlib import contextmanager

CLI_RUNNER = {"cli": {"load": "galaxy.jobs.runners.cli:ShellJobRunner"}}


@contextmanager
def open_umask():
    before = os.umask(0)
    try:
        yield
    finally:
        os.umask(before)


def open_to_slurm(galaxy):
    for folder in (galaxy.folder, galaxy.folder / "tools" / "journal"):
        folder.chmod(0o777)
    # The tests' own Python may lie in a private home.
    if system_python := shutil.which("python3", path=os.defpath):
        python = galaxy.folder / "tools" / "python"
        python.unlink()
        python.symlink_to(system_python)
