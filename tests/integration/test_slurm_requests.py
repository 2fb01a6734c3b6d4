"""Each request that our samples, pages and `check` suggest means the same to slurm-drmaa and to sbatch."""

import os
import re
import subprocess
from collections import UserDict

import pytest
from support.drmaa_site import needs_slurm_drmaa
from support.galaxy import ROOT
from support.slurm import Slurm
from support.slurm_site import python_as_account

from tpv_oom.admin.simulation.ladder_findings import _ALL_MB
from tpv_oom.harness.process import wait_for

pytestmark = [pytest.mark.real_runner, *needs_slurm_drmaa]

SOURCES = [*ROOT.glob("sample_configs/*.yml"), *ROOT.glob("tpv_oom/admin/simulation/*.py"), *ROOT.glob("docs/*.md")]
# An option whose value is a template, or a request for GPUs.
OPTION = re.compile(r"--(?:mem|time)=[\d:]*\{[^{}]+\}[\w:]*|--gres=[\w:]+")
# The second column of the table in docs/runners.md has the forms not to write.
ADVISED_AGAINST = re.compile(r"^(\| `--[^|]*\|)[^|]*", re.MULTILINE)
TEXTS = [ADVISED_AGAINST.sub(r"\1", file.read_text()) for file in (*SOURCES, ROOT / "README.md")]
OPTIONS = sorted({option for text in TEXTS for option in OPTION.findall(text.replace("{_ALL_MB}", _ALL_MB))})
SUBMIT = """
import sys, drmaa
with drmaa.Session() as session:
    template = session.createJobTemplate()
    template.remoteCommand, template.args = "/bin/sleep", ["60"]
    template.nativeSpecification = sys.argv[1]
    template.outputPath = ":/dev/null"
    print(session.runJob(template))
"""


class Retry(UserDict):
    __getattr__ = UserDict.__getitem__


@pytest.fixture(scope="module")
def slurm():
    with Slurm() as slurm:
        yield slurm


def granted(slurm, job_id):
    """What a job was given. It is then cancelled."""

    def fields():
        text = slurm.run("scontrol", "--details", "show", "job", job_id.strip())
        return dict(re.findall(r"\b(JobState|TimeLimit|MinMemoryNode|JOB_GRES)=(\S*)", text))

    wait_for(lambda: fields()["JobState"] == "RUNNING", "the job to start", 60)
    found = fields()
    slurm.run("scancel", job_id.strip())
    return found


def test_the_requests_are_found():
    assert {option.partition("=")[0] for option in OPTIONS} == {"--gres", "--mem", "--time"}


@pytest.mark.parametrize("option", OPTIONS)
def test_a_request_means_the_same_to_both(slurm, option):
    # The second is more than a day.
    sizes = [{"mem": mem, "minutes": 60, "retry": Retry(time_factor=factor)} for mem, factor in [(5, 1), (40.5, 32.5)]]
    for request in {eval(f"f'''{option}'''", size) for size in sizes}:
        over_drmaa = subprocess.run(
            [*python_as_account(), "-c", SUBMIT, request],
            cwd=slurm.folder,
            env={**os.environ, **slurm.env},
            capture_output=True,
            text=True,
        )
        assert over_drmaa.returncode == 0, over_drmaa.stderr
        first = granted(slurm, over_drmaa.stdout)
        second = granted(slurm, slurm.run("sbatch", "--parsable", "--output=/dev/null", request, "--wrap=sleep 60"))
        assert first == second
