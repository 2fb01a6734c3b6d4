"""The memory that a destination's parameters ask for, as each scheduler reads them."""

import pytest

from tpv_oom.plugin.core.record import Attempt, Cause, FailedAttempt, Record
from tpv_oom.plugin.core.request import (
    as_it_will_run,
    ran_in,
    read_request,
    runs_in_docker,
    with_request,
    with_requests,
)

RUNNERS = "galaxy.jobs.runners."


def gb(params, env=(), runner=""):
    request = read_request(params, env, runner)
    return request and request.mem_gb


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--nodes=1 --mem=28672 --time=1:00:00", 28),
        ("--mem 8G", 8),
        ("--mem=1T", 1024),
        ("--mem=1024 --mem=2048", 2),
        ("--mem-per-cpu=2048", 2),
        ("--mem-per-cpu=2G --ntasks=4", 8),
        ("-n 2 -c4 --mem-per-cpu=1G", 8),
        ("--ntasks-per-node=3 --cpus-per-task 2 --mem-per-cpu=1G", 6),
        ("--gres=gpu:a100:2 --mem-per-gpu=40G", 80),
        ("--mem-per-gpu=8192 --gres=gpu:2,tmp:100", 16),
        ("--mem-per-gpu=8G --gres=tmp:100G,gpu:a100", 8),
        ("--mem-per-gpu=8G --gres=gpu:a100:1,gpu:v100:2,gpumem:40", 24),
        ("--mem-per-gpu=8G --gpus-per-task=2", 16),
        ("--mem-per-gpu=8G --gpus-per-task=a100:2 -n 3", 48),
        ("--mem-per-gpu=8G -G a100:1,v100:1", 16),
        ("-M 16777216", 16),
        ("-M 500MB", 500 / 1024),
        ("-l nodes=1:ppn=4,mem=16gb,walltime=10:00:00", 16),
        ("-l nodes=1:ppn=4 -l pmem=2048mb", 8),
        ("-l select=1:ncpus=8:mem=32GB", 32),
        ("-pe smp 4 -l h_vmem=2G,h_rt=1:00:00", 8),
        ("-l h_vmem=1g", 10**9 / 2**30),
        ("-n 4 -M 8192", 8),
        ('-R "select[mem>100] rusage[tmp=1:mem=6GB]"', 6),
        ("--mem=0 --exclusive", None),
        ("--mem=$MEMORY", None),
        ("--mem-bind=local --partition=mem -M ann@example.org", None),
        ("--mem=" + "9" * 500, None),
    ],
)
def test_a_native_specification(options, expected):
    for name in ("native_specification", "nativeSpecification", "submit_native_specification"):
        assert gb({name: options}) == expected


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"job_plugin": "Slurm", "job_--mem": 4096}, 4),
        ({"job_plugin": "Slurm", "job_--mem-per-cpu": "1G", "job_ncpus": 3}, 3),
        ({"job_plugin": "LSF", "job_memory": 2048}, 2),
        ({"job_plugin": "Torque", "job_Resource_List": "mem=3gb"}, 3),
        ({"Resource_List": "walltime=1:00:00,vmem=5gb"}, 5),
        ({"request_memory": 6144}, 6),
        ({"Request_Memory": "11.4 GB"}, 11.4),
        ({"submit_request_memory": "7G"}, 7),
        ({"request_memory": "ifThenElse(MemoryUsage > 1, 2, 3)"}, None),
        ({"requests_memory": "1Gi", "limits_memory": "2048Mi"}, 2),
        ({"requests_memory": "1G"}, 10**9 / 2**30),
        ({"limits_memory": "1Gi", "tool_limits_memory": "4Gi"}, 4),
        (
            {
                "request_memory": "8G",
                "docker_run_extra_arguments": "-m 4G",
                "docker_enabled": True,
                "singularity_enabled": True,
            },
            8,
        ),
        (
            {
                "request_memory": "8G",
                "docker_run_extra_arguments": "-m 4G",
                "docker_enabled": True,
                "universe": "docker",
            },
            8,
        ),
        ({"limits_memory": "8Gi", "docker_run_extra_arguments": "-m 4G", "docker_enabled": True}, 8),
        ({"docker_run_extra_arguments": "-m 512m"}, 0.5),
        ({"docker_enabled": True, "docker_memory": "4G"}, None),
        ({"docker_enabled": False, "docker_run_extra_arguments": "-m 4G"}, None),
        ({"docker_enabled": "true", "docker_run_extra_arguments": "--memory=3g --memory-swap=9g"}, 3),
        ({"request_memory": "8G", "docker_run_extra_arguments": "-m 4G"}, 8),
        ({"request_memory": "8G", "docker_run_extra_arguments": "-m 4G", "docker_enabled": True}, 4),
    ],
)
def test_other_parameters(params, expected):
    assert gb(params) == expected


def test_what_the_tool_is_told_counts_only_where_nothing_else_is_asked():
    env = [{"execute": "true"}, {"name": "GALAXY_MEMORY_MB", "value": "2048"}]
    assert (gb({}, env), gb({"request_memory": "8G"}, env)) == (2, 8)


@pytest.mark.parametrize(
    ("runner", "expected"),
    [
        ("slurm:SlurmJobRunner", 1),
        ("condor", 2),
        ("pulsar:PulsarMQJobRunner", 3),
        ("kubernetes", 4),
        ("cli", None),
        ("local:LocalJobRunner", None),
    ],
)
def test_a_runner_reads_only_its_own_parameters(runner, expected):
    params = {"native_specification": "--mem=1G", "request_memory": "2G", "submit_request_memory": "3G"}
    assert gb({**params, "limits_memory": "4Gi"}, runner=RUNNERS + runner) == expected


def test_a_request_in_whole_megabytes_is_told_as_the_mem_that_it_stands_for():
    told = [with_request(Attempt(mem_gb=3.8), read_request({"request_memory": mb})).mem_gb for mb in (3891, 4096)]
    assert told == [3.8, 4]


@pytest.mark.parametrize(("limit", "mem_gb"), [(16, 16), (16384, 16), (16777216, 16), (512, 0.5), (1048576, 1024)])
def test_tpvs_mem_tells_the_unit_of_an_lsf_limit(limit, mem_gb):
    request = read_request({"native_specification": f"-M {limit}"})
    assert with_request(Attempt(mem_gb=mem_gb), request).mem_gb == mem_gb


@pytest.mark.parametrize(("container", "expected"), [("docker", [4, 4]), ("singularity", [8, 16]), (None, [8, 16])])
def test_dockers_limit_counts_only_where_docker_ran(container, expected):
    def attempt(mem_gb):
        params = {"request_memory": f"{mem_gb}G", "docker_enabled": True, "docker_run_extra_arguments": "-m 4G"}
        return with_requests(Attempt(mem_gb=mem_gb), params, (), RUNNERS + "condor")

    first = ran_in(attempt(8), container)
    retry = as_it_will_run(Record((FailedAttempt(first, Cause.MEMORY),)), attempt(16))
    assert ([first.mem_gb, retry.mem_gb], retry.tpv_mem_gb) == (expected, 16)


@pytest.mark.parametrize(
    ("container", "params", "runner", "expected"),
    [
        ("docker", {}, "condor", True),
        ("singularity", {"docker_enabled": True}, "condor", False),
        ("docker", {}, "k8s", False),
        ("docker", {"limits_memory": "1Gi"}, "", False),
        ("docker", {"universe": "docker"}, "condor", False),
    ],
)
def test_a_pod_is_not_dockers_although_galaxy_records_it_so(container, params, runner, expected):
    assert runs_in_docker(container, params, runner) is expected


@pytest.mark.parametrize("mem_gb", [0.5, 8, 256, 1024])
def test_an_lsf_limit_that_ignores_mem_keeps_its_unit(mem_gb):
    assert with_request(Attempt(mem_gb=mem_gb), read_request({"native_specification": "-M 8192"})).mem_gb == 8
