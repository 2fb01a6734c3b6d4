"""Tell whether tpv-oom can work with the installed Galaxy and TPV. It needs no server, so `check` uses it too."""

from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from importlib.metadata import version

from tpv_oom.plugin.galaxy_patches.patches import Part, why_not_imported

_NEWEST_TESTED_GALAXY = (26, 1)


def incompatibilities() -> list[str]:
    """Return each reason why we cannot work at all."""
    try:
        from tpv_oom.plugin.galaxy_patches.declarations import REQUIRED
    except ImportError as error:
        return [why_not_imported(error)]
    return _incompatibilities(REQUIRED)


def why_left_to_galaxy(runner: type) -> str | None:
    """Return why we cannot work on runners of this class."""
    from tpv_oom.plugin.galaxy_patches.declarations import patches_for

    if not (patches := patches_for(runner)):
        return f"{runner.__name__} is not built on Galaxy's BaseJobRunner"
    return "; ".join(_incompatibilities(patches.parts())) or None


def runner_incompatibilities(loads: Iterable[str]) -> dict[str, str]:
    """Return the reason for each runner that would be left to Galaxy, by its `load`. Only Galaxy's own are imported."""
    reasons = {}
    for load in loads:
        module_name, _, name = load.partition(":")
        if module_name.startswith("galaxy.jobs.runners."):
            with suppress(ImportError, AttributeError, OSError):  # Galaxy itself cannot load such a runner.
                module = import_module(module_name)
                if reason := why_left_to_galaxy(getattr(module, name or module.__all__[0])):
                    reasons[load] = reason
    return reasons


def untested_galaxy() -> str | None:
    """Return a warning if the installed Galaxy is newer than any that we have tested."""
    from galaxy.version import VERSION_MAJOR

    if tuple(map(int, VERSION_MAJOR.split("."))) <= _NEWEST_TESTED_GALAXY:
        return None
    return f"tpv-oom {version('tpv-oom')} has not been tested with Galaxy {VERSION_MAJOR}."


def _incompatibilities(parts: Iterable[Part]) -> list[str]:
    return list(dict.fromkeys(filter(None, (part.incompatibility() for part in parts))))
