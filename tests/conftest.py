import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public data sets that are not ours to ship; see docs/developing.md."""
    folder = os.environ.get("TPV_OOM_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("TPV_OOM_DATA does not name a folder of reference data")
    return Path(folder)
