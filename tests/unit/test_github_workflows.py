import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ACTIONLINT = shutil.which("actionlint", path=os.pathsep.join([f"{ROOT}/.parts/actionlint/bin", *os.get_exec_path()]))


@pytest.mark.skipif(not ACTIONLINT, reason="actionlint is not installed")
def test_actionlint_finds_nothing_in_the_workflows():
    workflows = sorted(ROOT.glob(".github/workflows/*.yml"))
    assert workflows
    result = subprocess.run([ACTIONLINT, *workflows], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
