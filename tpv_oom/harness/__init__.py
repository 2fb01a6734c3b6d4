"""A throwaway Galaxy on which to try rules. docs/testing-rules.md is the manual.

Every pytest run in the environment imports this package for its plugin, so its names are imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tpv_oom.harness.galaxy import Attempt, Galaxy, Job
    from tpv_oom.harness.process import HarnessError

__all__ = ["Attempt", "Galaxy", "HarnessError", "Job"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.galaxy"), name)
