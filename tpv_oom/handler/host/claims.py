"""Keep a job from running twice when Galaxy dies after submitting it and before storing the scheduler's id.

Galaxy submits such a job again at start-up. So each job script first claims its working directory, with a link that
holds its id at the scheduler. At start-up we race it for that link: if the script has it, Galaxy is given the id and
watches the job; if we get it, the script ends as soon as it starts. Without a link, the script simply runs.
"""

from __future__ import annotations

import itertools
import logging
import os
import shlex
from contextlib import suppress

from galaxy.jobs.handler import JobHandlerQueue
from galaxy.model import Job

from tpv_oom.core.record import PARAMETER
from tpv_oom.handler.host.patches import Hook

log = logging.getLogger(__name__)

# These run Galaxy's job script on a shared disk, under a scheduler that tells the script its id.
_RUNNERS = frozenset({"ShellJobRunner", "DRMAAJobRunner", "PBSJobRunner"})
_UNKNOWN = "unknown"
_OWN_ID = f'"${{SLURM_JOB_ID:-${{PBS_JOBID:-${{LSB_JOBID:-${{JOB_ID:-{_UNKNOWN}}}}}}}}}"'
_VOID = "void"


def applies_to(runner: object) -> bool:
    return any(kind.__name__ in _RUNNERS for kind in type(runner).__mro__)


def claim_command(working_directory: str) -> str:
    """Return the line for the job script that is about to be submitted."""
    path = _open_claim(working_directory)
    with suppress(OSError):
        os.unlink(path)  # After a node failure, Galaxy submits the job again from the same directory.
    link = shlex.quote(path)
    return f'ln -s {_OWN_ID} {link} 2>/dev/null || [ "$(readlink {link})" != {_VOID} ] || exit 0'


def has_voids(directory: str) -> bool:
    return _voids_in(directory) > 0


def copy_voids(old_directory: str, new_directory: str) -> None:
    """Keep voided scripts void. One may wait in the scheduler's queue for longer than its replacement takes to fail."""
    for number in range(_voids_in(old_directory)):
        with suppress(FileExistsError):
            os.symlink(_VOID, _claim(new_directory, number))


def check_job_at_startup(hook: Hook[JobHandlerQueue], job: Job) -> None:
    try:
        if _may_have_been_submitted(hook.owner, job):
            _settle(job, hook.owner.job_wrapper(job).working_directory)
    except Exception:
        log.exception("(%s) tpv-oom cannot tell whether this job was submitted; Galaxy submits it again", job.id)
    hook.original(job)


def _may_have_been_submitted(queue: JobHandlerQueue, job: Job) -> bool:
    return (
        job.state == job.states.QUEUED
        and job.job_runner_external_id is None
        and PARAMETER in (job.destination_params or {})
        and applies_to(queue.dispatcher.job_runners.get(job.job_runner_name))
    )


def _settle(job: Job, working_directory: str) -> None:
    path = _open_claim(working_directory)
    try:
        os.symlink(_VOID, path)
    except FileExistsError:
        if (external_id := os.readlink(path)) != _UNKNOWN:
            log.info("(%s) tpv-oom found this job on the scheduler as %s", job.id, external_id)
            job.job_runner_external_id = external_id


def _open_claim(directory: str) -> str:
    return _claim(directory, _voids_in(directory))


def _voids_in(directory: str) -> int:
    return next(number for number in itertools.count() if not _is_void(_claim(directory, number)))


def _claim(directory: str, number: int) -> str:
    return os.path.join(os.path.abspath(directory), f"tpv_oom_claim_{number}")


def _is_void(path: str) -> bool:
    return os.path.islink(path) and os.readlink(path) == _VOID
