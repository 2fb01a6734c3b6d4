"""What the integration tests ask of a harness Galaxy, beyond its public interface."""

import glob
import json
import shutil
import subprocess
from contextlib import contextmanager, suppress
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path

import pytest
import sqlalchemy
import yaml

from tpv_oom.harness.process import wait_for
from tpv_oom.plugin.core.record import read_record
from tpv_oom.plugin.history.handler_status import read_status

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "sample_configs"
INTEGRATION = ROOT / "tests" / "integration"
RULES = INTEGRATION / "rules"
TOOLS = INTEGRATION / "tools"

GALAXY_RELEASE = tuple(int(part) for part in version("galaxy-app").split(".")[:2])
WITH_SITE_PLUGINS = {"PYTHONPATH": f"{INTEGRATION}/site_plugins:{ROOT}"}
SABOTEUR = {"saboteur": {"load": "saboteur:Saboteur"}}


def tools_in(*tpv_files):
    """The ids of the tools that these TPV files have an entry for."""
    entries = [yaml.safe_load(file.read_text())["tools"] for file in tpv_files]
    return sorted({name for tools in entries for name in tools if name.isidentifier()} - {"default"})


def query(galaxy, sql, **values):
    engine = sqlalchemy.create_engine(galaxy.database_url, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        return connection.execute(sqlalchemy.text(sql), values).all()


def stored_params(galaxy, job):
    [(params,)] = query(galaxy, "SELECT destination_params FROM job WHERE id = :id", id=job.id)
    return json.loads(bytes(params)) if params else {}


def record_of(galaxy, job):
    return read_record(stored_params(galaxy, job))


def states_of(galaxy, job):
    return [
        state
        for (state,) in query(galaxy, "SELECT state FROM job_state_history WHERE job_id = :id ORDER BY id", id=job.id)
    ]


def status_of(galaxy):
    return read_status(galaxy.folder / "data" / "tpv_oom_status" / "main.json")


def files_in(folder, pattern):
    """Like `Path.glob`, which raises if Galaxy deletes a folder meanwhile."""
    return [folder / each for each in glob.glob(pattern, root_dir=folder, recursive=True)]


def directories_of(galaxy, job):
    """The job's working directory and its archives, as far as they exist."""
    return files_in(galaxy.folder / "data" / "jobs_directory", f"**/000/{job.id}")


def unpacked(commit, folder, *paths):
    archive = subprocess.run(["git", "archive", commit, *paths], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout does not have the commit {commit}")
    folder.mkdir()
    subprocess.run(["tar", "--extract"], cwd=folder, input=archive.stdout, check=True)
    return folder


def runnable_release(commit, folder):
    """Unpack a release with today's harness, as the half of it that runs in Galaxy must match the test's."""
    unpacked(commit, folder, "tpv_oom", "galaxy_plugins")
    shutil.copytree(ROOT / "tpv_oom" / "harness", folder / "tpv_oom" / "harness", dirs_exist_ok=True)
    return folder


def stored_files(galaxy):
    sizes = {}
    for each in filter(Path.is_file, (galaxy.folder / "data" / "objects").rglob("*")):
        with suppress(FileNotFoundError):  # Galaxy is deleting it.
            sizes[each] = each.stat().st_size
    return sizes


def log_lines_of(galaxy, job):
    return [line for line in galaxy.log.splitlines() if f"({job.id}) tpv-oom" in line]


def wait_for_retry(galaxy, job, failures=1):
    """Until the job waits for the attempt after that many failures."""

    def is_waiting():
        record = record_of(galaxy, job)
        return record and record.is_waiting and len(record.failures) == failures and job.state == "new"

    wait_for(is_waiting, f"job {job.id} to wait for a retry", 120)


def wait_for_attempt(job, number):
    wait_for(lambda: len(job.attempts) >= number, f"attempt {number} of job {job.id}", 120)


def let_galaxy_catch_up(galaxy):
    """A later job has run to its end, so Galaxy has looked at all earlier ones."""
    assert galaxy.run().state == "ok"


def ran_twice_at_once(job):
    return any(first.ended_at and first.ended_at > second.started_at for first, second in pairwise(job.attempts))


@contextmanager
def file_present(path, text=""):
    path.write_text(text)
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


def while_present(path):
    """A shell command that lasts as long as the file does."""
    return f"while [ -e {path} ]; do sleep 0.1; done"


@contextmanager
def trap(galaxy, point, action="pause"):
    """Have the saboteur do one of its actions at one of its points. Yields a wait for that."""
    caught = galaxy.folder / f"caught.{point}"
    caught.unlink(missing_ok=True)  # An earlier trap's.
    with file_present(galaxy.folder / f"trap.{point}", action):
        yield lambda: wait_for(caught.exists, f"a job to reach {point}", 90)
