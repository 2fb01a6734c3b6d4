"""The line by which a job script claims its directory, run by a real shell."""

import os
import subprocess

import pytest

from tpv_oom.plugin.galaxy_patches import claims


def runs(line, **env):
    done = subprocess.run(["sh", "-c", f"{line}\necho ran"], env={"PATH": os.defpath, **env}, capture_output=True)
    return done.stdout == b"ran\n"


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, "123"),
        ({"native_specification": "--mem=100 --comment=no-M x"}, "123"),
        ({"native_specification": "--clusters=east --mem=100"}, "123.east"),
        ({"nativeSpecification": "--mem=100 -M west,east"}, "123.east"),
    ],
)
def test_the_id_has_its_cluster_only_if_the_request_names_clusters(tmp_path, params, expected):
    assert runs(claims.claim_command(str(tmp_path)), SLURM_JOB_ID="123", SLURM_CLUSTER_NAME="east")
    assert claims.settle(str(tmp_path), params) == expected


def test_a_claim_from_an_older_release_gets_the_cluster_of_its_request(tmp_path):
    (tmp_path / "tpv_oom_claim_0").symlink_to("123")
    assert claims.settle(str(tmp_path), {"native_specification": "--clusters=east"}) == "123.east"


@pytest.mark.parametrize(
    ("variable", "own_id", "galaxys_id"),
    [("SLURM_JOB_ID", "2", "2"), ("SLURM_JOB_ID", "2", "2.east"), ("PBS_JOBID", "2.head.example.org", "2.head")],
)
def test_a_voided_job_runs_neither_its_own_script_nor_its_replacements(tmp_path, variable, own_id, galaxys_id):
    folder = str(tmp_path)
    first = claims.claim_command(folder)
    assert claims.settle(folder, {}) is None
    second = claims.claim_command(folder)
    claims.name_the_job(folder, galaxys_id)
    assert [runs(line, **{variable: "1"}) for line in (first, second)] == [False, False]
    assert runs(second, **{variable: own_id})
    assert runs(second)  # Under a scheduler that does not tell a job its id.
    assert claims.settle(folder, {}) == galaxys_id


def test_a_replacement_can_be_voided_in_its_turn(tmp_path):
    claims.settle(str(tmp_path), {})
    second = claims.claim_command(str(tmp_path))
    assert claims.settle(str(tmp_path), {}) is None
    assert not runs(second, JOB_ID="2")
