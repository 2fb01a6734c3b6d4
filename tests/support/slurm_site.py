"""A harness Galaxy whose jobs run on the test Slurm, as Slurm's unprivileged user."""

import os
import shlex
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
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


def galaxy_as_account():
    """Start Galaxy as the scheduler's user. DRMAA submits as the user of the process, and has no command to wrap."""
    return _galaxy_started_by(python_as_account())


def galaxy_bound_by_permissions():
    """Start Galaxy so that a read-only folder is read-only to it, also when the tests run as root."""
    drop = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.geteuid() == 0 else []
    return _galaxy_started_by([*drop, sys.executable])


@contextmanager
def _galaxy_started_by(command):
    with tempfile.TemporaryDirectory(prefix="python-") as folder, pytest.MonkeyPatch.context() as patch:
        python = Path(folder, "python")
        python.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        python.chmod(0o755)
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
