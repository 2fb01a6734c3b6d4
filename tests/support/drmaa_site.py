"""What the tests of the runners that submit over DRMAA share."""

import os
from importlib.util import find_spec

import pytest

from .galaxy import SABOTEUR
from .slurm import Slurm

RUNNERS = {"drmaa": {"load": "galaxy.jobs.runners.drmaa:DRMAAJobRunner"}, **SABOTEUR}

needs_drmaa = pytest.mark.skipif(not find_spec("drmaa"), reason="Galaxy needs the package drmaa for this")
needs_slurm_drmaa = [
    needs_drmaa,
    pytest.mark.skipif(not Slurm.available(), reason="Slurm is not installed: run .ci/install-services"),
    pytest.mark.skipif(
        not os.environ.get("DRMAA_LIBRARY_PATH"), reason="Set DRMAA_LIBRARY_PATH to your build of slurm-drmaa"
    ),
]
