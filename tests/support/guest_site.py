"""A harness Galaxy whose jobs run in guests: on their schedulers, or under the `local` runner in a bare cgroup."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tpv_oom.harness import Galaxy
from tpv_oom.harness.galaxy import merged

from .galaxy import WITH_SITE_PLUGINS
from .slurm_site import CLI_RUNNER, open_umask

HOSTNAME = "emulated"
# The harness switches containers off for the runner that is named `local`.
RUNNERS = {
    **CLI_RUNNER,
    "local_in_guest": {"load": "galaxy.jobs.runners.local:LocalJobRunner", "workers": 6},
    "quick_shell": {"load": "quick_shell:QuickShell"},
}


@contextmanager
def visible_in_guests(share):
    """Temporary folders, and so Galaxy's and Pulsar's, are made in the shared folder, for every user to write to."""
    with pytest.MonkeyPatch.context() as patch, open_umask():
        patch.setattr(tempfile, "tempdir", str(share))
        yield


@contextmanager
def galaxy_in(share, tpv_files, job_config=None, env=None, **options):
    """Takes the arguments of `Galaxy`. It has RUNNERS, and its stand-in tool runs on the guest's Python."""
    job_config = merged({"runners": RUNNERS}, job_config or {})
    # Each squeue costs a guest about a second.
    options |= {"galaxy_config": {"job_runner_monitor_sleep": 5}, "env": {**WITH_SITE_PLUGINS, **(env or {})}}
    with visible_in_guests(share), Galaxy(tpv_files, job_config=job_config, **options) as galaxy:
        galaxy.folder.chmod(0o777)
        python = galaxy.folder / "tools" / "python"
        python.unlink()
        python.symlink_to("/usr/bin/python3")
        yield galaxy


def memory_mb(mb_per_gb=1024):
    """A TPV expression."""
    return f"{{int(mem * {mb_per_gb})}}"


def slurm_destination(guest, mb_per_gb=1024):
    """A TPV destination for a guest in which `as-root start-slurm` has run."""
    shell = {"shell_plugin": "RemoteShell", "shell_rsh": str(guest.runner)}
    return {
        "runner": "cli",
        "params": {**shell, "job_plugin": "Slurm", "job_--mem": memory_mb(mb_per_gb)},
        "env": variables(GALAXY_MEMORY_MB=memory_mb(mb_per_gb)),
    }


def local_destination(guest, launcher="in-cgroup $GALAXY_MEMORY_MB", mb_per_gb=1024):
    """A TPV destination of the `local` runner. The job script starts itself again in the guest, after `launcher`."""
    move = f'[ $HOSTNAME = {HOSTNAME} ] || exec {guest.runner} "exec {launcher} /bin/bash $0"'
    return {"runner": "local_in_guest", "env": [*variables(GALAXY_MEMORY_MB=memory_mb(mb_per_gb)), {"execute": move}]}


def variables(**values):
    """Entries of a TPV destination's `env`."""
    return [{"name": name, "value": value} for name, value in values.items()]


def clients(guest, *names):
    """A folder for the host's PATH, whose programs run their namesakes in the guest."""
    folder = Path(tempfile.mkdtemp(dir=guest.share), "bin")
    folder.mkdir(mode=0o755)
    folder.parent.chmod(0o755)
    for name in names:
        (folder / name).write_text(f'#!/bin/bash\nexec {guest.runner} "{name} ${{*@Q}}"\n')
        (folder / name).chmod(0o755)
    return folder
