"""Tell whether we fit the installed Galaxy and TPV. It needs no server, so `check` asks what a handler will."""

from __future__ import annotations

from collections.abc import Iterable
from importlib.metadata import version

from tpv_oom.handler.host.patches import why_not_imported

_NEWEST_TESTED_GALAXY = (26, 1)
_ONE_RUNNERS_MODULE = "galaxy.jobs.runners."


def misfits(runner_modules: Iterable[str] = ()) -> list[str]:
    """Return each reason why we cannot work. A part of one runner counts only if its module is among those given."""
    try:
        from tpv_oom.handler.host.declarations import PATCHES, RELIED_ON
    except ImportError as error:
        return [why_not_imported(error)]
    in_use = set(runner_modules)
    parts = dict.fromkeys((*(patch.part for patch in PATCHES), *RELIED_ON))
    modules = ((part, part.owner.partition(":")[0]) for part in parts)
    relevant = (part for part, module in modules if module in in_use or not module.startswith(_ONE_RUNNERS_MODULE))
    return [misfit for part in relevant if (misfit := part.misfit())]


def untested_galaxy() -> str | None:
    """Return a warning if the installed Galaxy is newer than any that we have tested."""
    from galaxy.version import VERSION_MAJOR

    if tuple(map(int, VERSION_MAJOR.split("."))) <= _NEWEST_TESTED_GALAXY:
        return None
    return f"tpv-oom {version('tpv-oom')} has not been tested with Galaxy {VERSION_MAJOR}."
