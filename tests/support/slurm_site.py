"""A harness Galaxy whose jobs run on the test Slurm, as Slurm's unprivileged user."""

import os
import shlex
import shutil
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from tpv_oom.harness import process

from . import unprivileged

CLI_RUNNER = {"cli": {"load": "galaxy.jobs.runners.cli:ShellJobRunner"}}


@contextmanager
def open_umask():
    before = os.umask(0)
    try:
        yield
    finally:
        os.umask(before)


def python_as_account():
    """The tests' Python, as the scheduler's user. Under root it still reaches every file, as it may lie in /root."""
    keep = ["--securebits=+no_setuid_fixup", "--inh-caps=+dac_override,+fowner", "--ambient-caps=+dac_override,+fowner"]
    return [*unprivileged.as_account(), *(keep if os.geteuid() == 0 else []), sys.executable]


@contextmanager
def galaxy_as_account():
    """Start Galaxy as the scheduler's user. DRMAA submits as the user of the process, and has no command to wrap."""
    with unprivileged.temporary_folder("python-") as folder, pytest.MonkeyPatch.context() as patch:
        script = f'#!/bin/sh\nexec {shlex.join(python_as_account())} "$@"\n'
        python = unprivileged.write_file(folder / "python", script, mode=0o755)
        patch.setattr(process, "sys", SimpleNamespace(executable=str(python)))
        yield


def open_to_slurm(galaxy):
    for folder in (galaxy.folder, galaxy.folder / "tools" / "journal"):
        folder.chmod(0o777)
    # The tests' own Python may lie in a private home.
    if system_python := shutil.which("python3", path=os.defpath):
        python = galaxy.folder / "tools" / "python"
        python.unlink()
        python.symlink_to(system_python)
