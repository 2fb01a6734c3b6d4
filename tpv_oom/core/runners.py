"""Which of Galaxy's job runners keep their failures from the handler."""

from __future__ import annotations

_GALAXY_PACKAGE = "galaxy.jobs.runners."
_ENDS_JOBS_ITSELF = "it can make a failed job final before Galaxy calls any failure handler"
_REASONS = {
    "aws": _ENDS_JOBS_ITSELF,
    "chronos": _ENDS_JOBS_ITSELF,
    "gcp_batch": _ENDS_JOBS_ITSELF,
    "godocker": _ENDS_JOBS_ITSELF,
}


def why_runner_cannot_work(load: str) -> str | None:
    """A clause that starts with "it". `load` is "module:Class" or a module, as in a job config."""
    module = load.partition(":")[0].strip()
    return _REASONS.get(module.removeprefix(_GALAXY_PACKAGE))
