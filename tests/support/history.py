"""Job histories in Galaxy's own tables, for tests and benchmarks."""

import json
import os
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import count, islice

import pytest
from galaxy import model
from sqlalchemy import create_engine
from sqlalchemy.schema import CreateIndex, CreateTable

from tpv_oom.cli import main
from tpv_oom.plugin.core.record import Attempt, Cause, Ending, FailedAttempt, Record, Stop, with_record
from tpv_oom.plugin.learning.observations import Observation

from .postgres import Postgres

GB = 2**30
START = datetime(2025, 1, 1)
BWA = "toolshed.g2.bx.psu.edu/repos/devteam/bwa/bwa_mem"
GRANTED_TABLES = ("job", "job_metric_numeric", "job_to_input_dataset", "history_dataset_association", "dataset")
_OPTIONAL_TABLES = ("job_state_history", "job_parameter", "job_container_association")
TABLES = {name: model.Base.metadata.tables[name] for name in (*GRANTED_TABLES, *_OPTIONAL_TABLES)}
_EMPTY_COLUMNS = dict.fromkeys(
    ("handler", "exit_code", "info", "job_messages", "tool_stdout", "tool_stderr", "job_stdout", "job_stderr")
) | dict.fromkeys(("job_runner_name", "job_runner_external_id"))


@dataclass
class Job:
    tool: str | None = "sort"
    params: object = None
    state: str = "ok"
    peak_gb: float | None = None
    runtime_s: float | None = 3600
    input_bytes: tuple[int | None, ...] = (GB,)
    user: int | None = 1
    id: int | None = None
    ended: datetime | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    need_gb: float | None = None
    measured: dict[str, float] = field(default_factory=dict)
    """The metrics of the plugin tpv_oom."""
    parameters: dict[str, object] = field(default_factory=dict)
    columns: dict[str, object] = field(default_factory=dict)
    containers: tuple[str, ...] = ()
    """The type of each attempt's container."""
    copies_of: tuple[int, ...] = ()
    """Further inputs: earlier jobs' datasets, which are numbered from 1."""
    states: tuple[tuple[str, int], ...] = ()
    """Each state that it entered, and how many seconds after START."""


def failure(mem_gb, cause=Cause.MEMORY, seconds=1800, **details):
    return FailedAttempt(Attempt("slurm", mem_gb, 1), cause, seconds=seconds, **details)


def ladder(*sizes_gb, stop=None, detail="", **job):
    """A job that ran out of memory at each size but the last; with `stop`, at the last too."""
    if stop:
        record = Record(tuple(map(failure, sizes_gb)), ending=Ending(stop, detail))
    else:
        record = Record(tuple(map(failure, sizes_gb[:-1])), Attempt("slurm", sizes_gb[-1], 1))
    return Job(**{"params": with_record({}, record), "state": "error" if stop else "ok", **job})


def traced(workflow, tool, input_bytes, peak_bytes, runtime_s, requested_bytes, **further):
    """A job of a trace, from its cells."""
    cells = {"runtime_s": runtime_s, "configured_bytes": requested_bytes, "workflow": workflow}
    return Observation(tool, input_bytes, peak_bytes, **cells, **further)


class History:
    """The tables that tpv-oom reads, with their indexes but without keys into other tables."""

    def __init__(self, url):
        self.url = url
        self.engine = create_engine(url)
        self._job_ids, self._dataset_ids = count(1), count(1)
        with self.engine.begin() as connection:
            for table in TABLES.values():
                connection.execute(CreateTable(table, include_foreign_key_constraints=[]))
                for index in table.indexes:
                    connection.execute(CreateIndex(index))

    def add(self, *jobs: Job) -> None:
        self.extend(jobs)

    def extend(self, jobs: Iterable[Job]) -> None:
        """Jobs without an id or an end get the next id, and end that many seconds after START."""
        remaining = iter(jobs)
        while batch := list(islice(remaining, 10_000)):
            rows = {name: [] for name in TABLES}
            for job in batch:
                self._lay_out(job, rows)
            with self.engine.begin() as connection:
                for name, table in TABLES.items():
                    if rows[name]:
                        connection.execute(table.insert(), rows[name])

    def change(self, job_id, **columns):
        with self.engine.begin() as connection:
            connection.execute(TABLES["job"].update().where(TABLES["job"].c.id == job_id).values(**columns))

    def execute(self, sql):
        with self.engine.begin() as connection:
            connection.exec_driver_sql(sql)

    def _lay_out(self, job, rows):
        job_id = job.id or next(self._job_ids)
        ended = job.ended or START + timedelta(seconds=job_id)
        rows["job_state_history"] += [
            {"job_id": job_id, "state": state, "create_time": START + timedelta(seconds=after)}
            for state, after in job.states
        ]
        rows["job"].append(
            {
                **_EMPTY_COLUMNS,
                "id": job_id,
                "create_time": ended,
                "update_time": ended,
                "tool_id": job.tool,
                "state": job.state,
                "user_id": job.user,
                "destination_id": "slurm",
                "destination_params": job.params,
                "copied_from_job_id": None,
                "dynamic_tool_id": None,
                "imported": False,
                **job.columns,
            }
        )
        metrics = {"runtime_seconds": job.runtime_s, "memory.peak": job.peak_gb and int(job.peak_gb * GB)}
        rows["job_metric_numeric"] += [
            {
                "job_id": job_id,
                "plugin": "cgroup" if "." in name else "core",
                "metric_name": name,
                "metric_value": value,
            }
            for name, value in {**metrics, **job.metrics}.items()
            if value is not None
        ]
        rows["job_metric_numeric"] += [
            {"job_id": job_id, "plugin": "tpv_oom", "metric_name": name, "metric_value": value}
            for name, value in {"need_bytes": job.need_gb and int(job.need_gb * GB), **job.measured}.items()
            if value is not None
        ]
        rows["job_parameter"] += [
            {"job_id": job_id, "name": name, "value": json.dumps(value)} for name, value in job.parameters.items()
        ]
        rows["job_container_association"] += [{"job_id": job_id, "container_type": each} for each in job.containers]
        for size in job.input_bytes:
            dataset_id = next(self._dataset_ids)
            rows["dataset"].append({"id": dataset_id, "file_size": size})
            rows["history_dataset_association"].append({"id": dataset_id, "dataset_id": dataset_id})
            rows["job_to_input_dataset"].append({"job_id": job_id, "dataset_id": dataset_id})
        for original in job.copies_of:
            copy_id = next(self._dataset_ids)
            rows["history_dataset_association"].append({"id": copy_id, "dataset_id": original})
            rows["job_to_input_dataset"].append({"job_id": job_id, "dataset_id": copy_id})


def busy_site(jobs: int, tools: list[str]) -> Iterator[Job]:
    """Made-up jobs of 50 users. Each has a record, an input and a peak; a few percent climb from 8 GB towards 32."""
    chance = random.Random(0)
    usual_gb = {tool: chance.lognormvariate(0.3, 0.9) for tool in tools}
    ladders = {size: ladder(*(8, 16, 32)[:steps]).params for steps, size in enumerate((8, 16, 32), 1)}
    lost = ladder(8, 16, 32, stop=Stop.CEILING).params
    for _ in range(jobs):
        tool, input_gb = chance.choice(tools), chance.lognormvariate(0, 1)
        need_gb = usual_gb[tool] * (0.7 + 0.3 * input_gb) * chance.uniform(0.9, 1.1)
        params = next((params for size, params in ladders.items() if need_gb <= size), lost)
        yield Job(
            tool,
            params,
            state="error" if params is lost else "ok",
            peak_gb=min(need_gb, 32),
            runtime_s=chance.randrange(60, 7200),
            input_bytes=(int(input_gb * GB),),
            user=chance.randrange(1, 51),
            metrics={"galaxy_slots": 1},
        )


# Test modules import the fixtures that they use.

_database_numbers = count()


@pytest.fixture(scope="module")
def postgres():
    if not Postgres.available():
        pytest.skip("PostgreSQL's server is not installed")
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_history(postgres):
    made = History(postgres.create_database(f"history{next(_database_numbers)}"))
    yield made
    made.engine.dispose()


@pytest.fixture
def history(tmp_path):
    made = History(f"sqlite:///{tmp_path / 'universe.sqlite'}")
    yield made
    made.engine.dispose()


@pytest.fixture(params=["history", "postgres_history"], ids=["sqlite", "postgres"])
def any_history(request):
    return request.getfixturevalue(request.param)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def tpv_oom(capsys, monkeypatch, tmp_path):
    """Runs the command where it can find no Galaxy but the test's."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("GALAXY_CONFIG_")]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("TPV_OOM_FULL_TRACEBACK", raising=False)

    def run(*arguments):
        return Outcome(main([str(argument) for argument in arguments]), *capsys.readouterr())

    return run
