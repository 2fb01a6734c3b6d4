"""Tell a job that was killed from one that ended well, where the tool's own rules see no failure."""

from __future__ import annotations

from tpv_oom.core.causes import Cause
from tpv_oom.diagnosis.ending import standing_sightings
from tpv_oom.diagnosis.signs import SignKind, Signs
from tpv_oom.diagnosis.text import clean_ends
from tpv_oom.diagnosis.verdict import Failure, diagnose


def was_killed(job_stderr: str, exit_code: int | None, signs: Signs) -> bool:
    """Tell whether the scheduler says that it killed the job at a limit, or the exit code that something did.

    A mere shortage in `job_stderr` is not enough: the job may have got over it. With no exit code, it never ended.
    """
    if exit_code is None or exit_code < 0 or diagnose(Failure(exit_code=exit_code), signs).cause is not Cause.OTHER:
        return True
    kills = (SignKind.MEMORY_KILL, SignKind.WALLTIME)
    return any(each.kind in kills for each in standing_sightings(clean_ends(job_stderr), signs))
