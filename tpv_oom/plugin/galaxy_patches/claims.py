"""Keep a job from running twice when Galaxy dies after submitting it and before storing the scheduler's id.

Galaxy submits such a job again at start-up. So each job script first claims its working directory, with a link that
holds its id at the scheduler. At start-up we race it for that link: if the script has it, Galaxy is given the id and
watches the job; if we get it, the script ends as soon as it starts. Without a link, the script simply runs.

Over DRMAA, a scheduler keeps only the path of a script, so the voided job would run its replacement's script. Once
there is a void, therefore, we write the link, and the script runs only as the job that the link names.

HTCondor needs no claim: it writes the id into the job's event log as it takes the job.
"""

import itertools
import logging
import os
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from galaxy.jobs.handler import JobHandlerQueue
from galaxy.model import Job

from tpv_oom.plugin.core.record import PARAMETER
from tpv_oom.plugin.galaxy_patches.condor_log import last_submitted

log = logging.getLogger(__name__)

# These run Galaxy's job script on a shared disk, under a scheduler that tells the script its id.
_RUNNERS = frozenset({"ShellJobRunner", "DRMAAJobRunner", "PBSJobRunner"})
_CONDOR_RUNNERS = frozenset({"CondorJobRunner", "HTCondorJobRunner"})
_UNKNOWN = "unknown"
_OWN_ID = f'"${{SLURM_JOB_ID:-${{PBS_JOBID:-${{LSB_JOBID:-${{JOB_ID:-{_UNKNOWN}}}}}}}}}"'
_OWN_CLUSTER = '"${SLURM_CLUSTER_NAME:+,$SLURM_CLUSTER_NAME}"'
_VOID = "void"
_WAIT_SECONDS = 300


def applies_to(runner: object) -> bool:
    return not _RUNNERS.isdisjoint(_kinds(runner))


def claim_command(working_directory: str) -> str:
    """Return the line for the job script that is about to be submitted."""
    path = _open_claim(working_directory)
    with suppress(OSError):
        os.unlink(path)  # After a node failure, Galaxy submits the job again from the same directory.
    link = shlex.quote(path)
    if not has_voids(working_directory):
        return f'ln -s {_OWN_ID}{_OWN_CLUSTER} {link} 2>/dev/null || [ "$(readlink {link})" != {_VOID} ] || exit 0'
    return (
        f"for _ in $(seq {_WAIT_SECONDS}); do [ -L {link} ] && break; sleep 1; done; "
        f'_claim=$(readlink {link}) || exit 1; _own={_OWN_ID}; [ "$_claim" != {_VOID} ] || exit 0; '
        f'[ "$_own" = {_UNKNOWN} ] || [ "${{_claim%%.*}}" = "${{_own%%.*}}" ] || exit 0'
    )


def name_the_job(working_directory: str, external_id: object) -> None:
    """Tell a script that replaces a voided one which job it may run as."""
    if has_voids(working_directory):
        with suppress(FileExistsError):
            os.symlink(str(external_id), _open_claim(working_directory))


def has_voids(directory: str) -> bool:
    return _voids_in(directory) > 0


def copy_voids(old_directory: str, new_directory: str) -> None:
    """Copy the cancellation markers to the new directory. A cancelled script may still be queued."""
    for number in range(_voids_in(old_directory)):
        with suppress(FileExistsError):
            os.symlink(_VOID, _claim(new_directory, number))


def find_submitted_job(queue: JobHandlerQueue, job: Job) -> None:
    """At start-up, give the job its id at the scheduler, if it got there without Galaxy storing that."""
    try:
        if _may_have_been_submitted(job) and (external_id := _find_or_void(queue, job)):
            log.info("(%s) tpv-oom found this job on the scheduler as %s", job.id, external_id)
            job.job_runner_external_id = external_id
    except Exception:
        log.exception("(%s) tpv-oom cannot tell whether this job was submitted; Galaxy submits it again", job.id)


def _may_have_been_submitted(job: Job) -> bool:
    return (
        job.state == job.states.QUEUED
        and job.job_runner_external_id is None
        and PARAMETER in (job.destination_params or {})
    )


def _find_or_void(queue: JobHandlerQueue, job: Job) -> str | None:
    """Return the job's id at its scheduler, if it has one that we can know."""
    kinds = _kinds(queue.dispatcher.job_runners.get(job.job_runner_name))
    if kinds & _CONDOR_RUNNERS:
        event_log = Path(queue.job_wrapper(job).working_directory, f"galaxy_{job.get_id_tag()}.condor.log")
        return last_submitted(event_log.read_text(errors="replace")) if event_log.exists() else None
    if kinds & _RUNNERS:
        params = job.destination_params if "DRMAAJobRunner" in kinds else None
        return settle(queue.job_wrapper(job).working_directory, params or {})
    return None


def settle(working_directory: str, drmaa_params: Mapping[str, object]) -> str | None:
    """Return the id of the job that has claimed the directory. If none has, void the claim."""
    path = _open_claim(working_directory)
    try:
        os.symlink(_VOID, path)
    except FileExistsError:
        job_id, _, cluster = os.readlink(path).partition(",")
        if job_id != _UNKNOWN:
            return job_id if "." in job_id else drmaa_id(job_id, cluster, drmaa_params)
    return None


def drmaa_id(job_id: str, cluster: str, params: Mapping[str, object]) -> str:
    """Return slurm-drmaa's id, which is `123.name` if the request named clusters. `cluster` may be unknown."""
    request = str(params.get("nativeSpecification") or params.get("native_specification") or "")
    named = re.findall(r"(?:^|\s)(?:--clusters=|-M\s+)(\S+)", request)
    return f"{job_id}.{cluster or named[-1].partition(',')[0]}" if named else job_id


def _kinds(runner: object) -> set[str]:
    return {kind.__name__ for kind in type(runner).__mro__}


def _open_claim(directory: str) -> str:
    return _claim(directory, _voids_in(directory))


def _voids_in(directory: str) -> int:
    return next(number for number in itertools.count() if not _is_void(_claim(directory, number)))


def _claim(directory: str, number: int) -> str:
    return os.path.join(os.path.abspath(directory), f"tpv_oom_claim_{number}")


def _is_void(path: str) -> bool:
    return os.path.islink(path) and os.readlink(path) == _VOID
