# ruff: noqa: F401, F811 (fixtures are imported)
import json
import subprocess
import sys
from dataclasses import replace

import pytest
from galaxy import model
from sqlalchemy import create_engine
from sqlalchemy.orm import Session
from support.history import GB, Job, any_history, failure, history, ladder, postgres, postgres_history

from tpv_oom.plugin.core.record import PARAMETER, Attempt, Cause, Record, Stop, with_record
from tpv_oom.plugin.history.reader import read_jobs
from tpv_oom.plugin.history.stored_job import live_inputs, total_bytes
from tpv_oom.plugin.learning.observations import Observation, Submission


def stored(history, job):
    history.add(job)
    [read] = read_jobs(history.engine, [1])
    return read


def sizes_seen(job):
    return replace(job.observation(), submission=Submission())


def test_a_rescued_job_teaches_what_failed_and_what_was_enough(any_history):
    job = stored(any_history, ladder(4, 8, 16, peak_gb=11, runtime_s=90, input_bytes=(5, 7), user=3))
    assert sizes_seen(job) == Observation("sort", 12, 11 * GB, 16 * GB, 8 * GB, 90, 3, 4 * GB)


def test_a_lost_job_teaches_only_what_failed(history):
    job = stored(history, ladder(4, 8, stop=Stop.CEILING, peak_gb=8, user=None))
    assert sizes_seen(job) == Observation("sort", GB, failed_bytes=8 * GB, configured_bytes=4 * GB)


def test_running_out_of_time_is_no_lack_of_memory(history):
    record = Record((failure(4, Cause.WALLTIME),), Attempt("slurm", 4))
    assert stored(history, Job(params=with_record({}, record))).observation().failed_bytes is None


def test_a_learned_size_is_not_taken_for_the_configured_one(history):
    record = Record(current=Attempt("slurm", 16, sized_by="history: x", configured_mem_gb=4))
    seen = stored(history, Job(params=with_record({}, record))).observation()
    assert (seen.configured_bytes, seen.enough_bytes) == (4 * GB, 16 * GB)


@pytest.mark.parametrize(
    ("params", "metrics", "expected_gb"),
    [
        (with_record({"tpv_mem": "6"}, Record(current=Attempt("slurm", 5))), {"galaxy_memory_mb": 7168}, 5),
        (with_record({"tpv_mem": "6"}, Record(current=Attempt("slurm"))), {"galaxy_memory_mb": 7168}, 6),
        ({"tpv_mem": "3.8"}, {}, 3.8),
        ({"tpv_mem": "None"}, {"galaxy_memory_mb": 7168}, 7),
        ({"tpv_mem": "-1"}, {}, None),
        (None, {}, None),
    ],
)
def test_the_size_comes_from_the_best_source(history, params, metrics, expected_gb):
    assert stored(history, Job(params=params, metrics=metrics)).last_attempt.mem_gb == expected_gb


@pytest.mark.parametrize(
    ("containers", "params", "columns", "has_peak"),
    [
        ((), {}, {}, True),
        (("singularity",), {}, {}, True),
        (("docker", "singularity"), {}, {}, True),
        (("singularity", "docker"), {}, {}, False),
        (("docker",), {}, {"job_runner_name": "slurm"}, False),
        (("docker",), {}, {"job_runner_name": "k8s"}, True),
        (("docker",), {}, {"job_runner_name": "cluster", "job_runner_external_id": "gxy-galaxy-x7k2p"}, True),
        (("docker",), {"limits_memory": "8Gi"}, {}, True),
        (("docker",), {"universe": "docker"}, {}, True),
    ],
)
def test_a_peak_counts_unless_the_job_script_ran_docker(history, containers, params, columns, has_peak):
    params = {"tpv_mem": "8", "docker_enabled": "true", **params}
    job = stored(history, Job(params=params, peak_gb=2, containers=containers, columns=columns))
    assert job.observation().peak_bytes == (2 * GB if has_peak else None)


@pytest.mark.parametrize(("container", "expected_gb"), [("docker", 4), ("singularity", 8)])
def test_dockers_limit_counts_only_if_docker_ran(history, container, expected_gb):
    params = {"request_memory": "8G", "docker_enabled": "true", "docker_run_extra_arguments": "-m 4G"}
    assert stored(history, Job(params=params, containers=(container,))).last_attempt.mem_gb == expected_gb


def test_the_local_runner_has_no_scheduler_to_ask(history):
    job = Job(params={"native_specification": "--mem=28672", "tpv_mem": "8"}, columns={"job_runner_name": "local"})
    assert stored(history, job).last_attempt.request is None


def test_without_the_table_of_containers_a_destination_that_permits_docker_has_no_peaks(any_history):
    any_history.extend(Job(params={"tpv_mem": "8", "docker_enabled": on}, peak_gb=2) for on in (True, False))
    any_history.execute("DROP TABLE job_container_association")
    assert [job.observation().peak_bytes for job in read_jobs(any_history.engine, [1, 2])] == [None, 2 * GB]


def test_the_peak_of_cgroups_version_1_is_read(any_history):
    assert stored(any_history, Job(metrics={"memory.max_usage_in_bytes": 3 * GB + 1})).peak_bytes == 3 * GB + 1


@pytest.mark.parametrize(
    "job",
    [
        Job(state="error", peak_gb=1),
        Job(tool=None, peak_gb=1),
        ladder(4, 8, state="running"),
        ladder(4, 8, state="deleted"),
        ladder(4, 8, columns={"copied_from_job_id": 9}),
        ladder(4, 8, columns={"dynamic_tool_id": 9}),
        ladder(4, 8, columns={"imported": True}),
    ],
)
def test_jobs_that_prove_nothing_about_the_tool_teach_nothing(history, job):
    assert stored(history, job).observation() is None


@pytest.mark.parametrize(
    "text",
    [
        "{",
        "[]",
        7,
        json.dumps({"version": 99}),
        *(
            with_record({}, Record((replace(failure(4), **change),)))[PARAMETER]
            for change in (
                {"seconds": None},
                {"seconds": float("nan")},
                {"seconds": 10**400},
                {"peak_bytes": -1},
                {"given": Attempt("slurm", "lots")},
            )
        ),
    ],
)
def test_a_damaged_record_is_named_and_teaches_nothing(history, text):
    job = stored(history, Job(params={PARAMETER: text}, peak_gb=1))
    assert PARAMETER in job.damage
    assert (job.record, job.observation()) == (Record(), None)


@pytest.mark.parametrize(
    ("plugin", "name", "attribute", "possible", "impossible"),
    [
        ("measured", "need_bytes", "need_bytes", 8 * GB, 9 * GB),
        ("measured", "peak_bytes", "peak_bytes", 500 * GB, 10**15),
        ("metrics", "memory.peak", "peak_bytes", 500 * GB, 10**15),
        ("metrics", "runtime_seconds", "runtime_s", 10**7, 10**9),
        ("measured", "stalled_seconds", "stalled_seconds", 3600, 4000),
        ("measured", "stalled_seconds", "stalled_seconds", 0, -1),
        ("measured", "tool_seconds", "tool_seconds", 3590.25, 4000),
    ],
)
def test_an_impossible_value_is_no_measurement(history, plugin, name, attribute, possible, impossible):
    history.extend(ladder(8, **{plugin: {name: value}}) for value in (possible, impossible))
    assert [getattr(job, attribute) for job in read_jobs(history.engine, [1, 2])] == [possible, None]


def test_a_need_beyond_any_machine_is_no_measurement_in_a_job_of_unknown_size(history):
    assert stored(history, Job(measured={"need_bytes": 10**15})).need_bytes is None


def test_nor_is_an_impossible_value_of_a_failed_attempt(history):
    failures = (failure(4, need_bytes=4 * GB, peak_bytes=5 * GB), failure(8, need_bytes=9 * GB, peak_bytes=10**15))
    job = stored(history, Job(params=with_record({}, Record(failures, Attempt("slurm", 16)))))
    assert [(each.need_bytes, each.peak_bytes) for each in job.failures] == [(4 * GB, 5 * GB), (None, None)]


def test_parameters_that_are_not_json_are_damage(any_history):
    any_history.add(Job())
    any_history.execute("UPDATE job SET destination_params = 'not json'")
    assert "not JSON" in read_jobs(any_history.engine, [1])[0].damage


def test_a_live_job_and_its_rows_have_the_same_input_size(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path / 'whole.sqlite'}")
    with engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA synchronous = OFF")
        model.Base.metadata.create_all(connection)
        connection.commit()

    def in_history(dataset):
        return model.HistoryDatasetAssociation(dataset=dataset, create_dataset=False, flush=False)

    reads, twin, deferred = (model.Dataset(file_size=size) for size in (100, 100, None))
    inputs = [
        [in_history(reads), in_history(reads), in_history(twin), None],
        [in_history(reads), in_history(deferred)],
        [],
    ]
    with Session(engine) as session:
        jobs = [model.Job() for _ in inputs]
        session.add_all(jobs)
        for job, datasets in zip(jobs, inputs, strict=True):
            for dataset in datasets:
                job.add_input_dataset("input", dataset)
        session.commit()
        assert [total_bytes(live_inputs(job)) for job in jobs] == [200, None, 0]
        assert [job.input_bytes for job in read_jobs(engine, [job.id for job in jobs])] == [200, None, 0]


def test_reading_needs_no_galaxy():
    code = (
        "import sys, tpv_oom.plugin.history.advisor, tpv_oom.admin.commands.report, tpv_oom.admin.commands.suggest;"
        "import tpv_oom.admin.commands.status;"
        "print([name for name in ('galaxy', 'tpv', 'matplotlib') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
