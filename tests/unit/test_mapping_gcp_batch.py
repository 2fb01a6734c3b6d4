"""On Google Batch, more memory means a larger machine."""

import pytest
from support.galaxy import GALAXY_RELEASE
from support.tpv_site import job_config, run_json, tpv_config, write

from tpv_oom.plugin.mapping.one_job import machine_request

pytestmark = pytest.mark.skipif(GALAXY_RELEASE < (26, 1), reason="Before 26.1, no wheel has the whole runner")


@pytest.mark.parametrize(
    ("params", "runner_params", "machine", "mem_gb"),
    [
        ({"cores": "1", "mem": "7.6"}, {}, "n2-highmem-2", 16),
        ({"requests_cpu": "4", "limits_memory": "12Gi", "mem": "64"}, {}, "n2-standard-4", 16),
        ({"mem": "8"}, {"vcpu": "8"}, "n2-highcpu-16", 16),
        ({}, {"memory_mib": "30000"}, "n2-highmem-4", 32),
    ],
)
def test_the_size_is_that_of_the_machine(params, runner_params, machine, mem_gb):
    request = machine_request(params, runner_params)
    assert (request.text, request.mem_gb) == (machine, mem_gb)


@pytest.mark.parametrize(
    ("params", "form", "machine"),
    [
        ({"cores": "2", "mem": "3.8"}, {"mem": 30}, "n2-highmem-4"),
        ({"cores": "2", "mem": "8"}, {"processors": 8, "mem": None}, "n2-highcpu-16"),
        ({"requests_cpu": "2", "requests_memory": "16Gi"}, {"processors": 8, "mem": 64}, "n2-highmem-2"),
    ],
)
def test_the_form_outranks_cores_and_mem_but_not_a_request(params, form, machine):
    assert machine_request(params, {}, form).text == machine


def test_a_step_that_gives_the_same_machine_is_skipped(tmp_path, capsys):
    destinations = {"batch": {"runner": "gcp", "max_accepted_mem": 61, "params": {"cores": "{cores}", "mem": "{mem}"}}}
    write(tmp_path / "tpv.yml", tpv_config({"mem": 3.8}, destinations=destinations))
    runners = {"gcp": {"load": f"{'galaxy.jobs.runners.gcp_batch'}:GoogleCloudBatchJobRunner"}}
    _, ladder = run_json(
        capsys, "simulate", "--tool", "t", write(tmp_path / "job_conf.yml", job_config(runners=runners))
    )
    assert [(each["request"], each["mem"]) for each in ladder["attempts"]] == [
        ("n2-standard-2", 8),
        ("n2-highmem-2", 16),
        ("n2-highmem-4", 32),
        ("n2-highmem-8", 64),
    ]
