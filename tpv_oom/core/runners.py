"""Which of Galaxy's job runners keep their failures from the handler."""

from __future__ import annotations

_END_JOBS_THEMSELVES = ("aws", "chronos", "gcp_batch", "godocker")


def why_runner_cannot_work(load: str) -> str | None:
    """Return a clause that starts with "it". `load` is "module:Class" or a module, as in a job config."""
    if load.partition(":")[0].strip().removeprefix("galaxy.jobs.runners.") in _END_JOBS_THEMSELVES:
        return "it can make a failed job final before Galaxy calls any failure handler"
    return None
