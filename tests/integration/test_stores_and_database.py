"""A site on PostgreSQL, with a distributed object store of two disks and a real S3 server."""

import re
import shutil
import time
from uuid import UUID

import pytest
from support.galaxy import RULES, SAMPLES, TOOLS, files_in, query, ran_twice_at_once, states_of
from support.postgres import Postgres
from support.s3 import BUCKET, KEYS, s3_server

from tpv_oom.harness.process import wait_for

pytestmark = pytest.mark.skipif(
    not Postgres.available(), reason="PostgreSQL is not installed: run .ci/install-services"
)


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module")
def s3():
    with s3_server() as url_and_bucket:
        yield url_and_bucket


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    return tmp_path_factory.mktemp("stores")


@pytest.fixture(scope="module")
def galaxy_config(postgres, s3, stores, one_server):
    def backend(name, weight, **settings):
        folders = [{"type": kind, "path": str(stores / name / kind)} for kind in ("job_work", "temp")]
        return {"id": name, "weight": weight, "store_by": "uuid", "extra_dirs": folders, **settings}

    bucket = {"auth": KEYS, "bucket": {"name": BUCKET}, "connection": {"endpoint_url": s3[0], "region": "us-east-1"}}
    backends = [
        *(backend(name, 1, type="disk", files_dir=str(stores / name / "files")) for name in ("first", "second")),
        backend("s3", 0, type="boto3", cache={"path": str(stores / "s3" / "files"), "size": 1}, **bucket),
    ]
    yield {
        "database_connection": postgres.create_database("galaxy"),
        "object_store_config": {"type": "distributed", "backends": backends},
    }
    one_server.stop()


@pytest.fixture
def galaxy(start_galaxy, galaxy_config):
    return start_galaxy(
        [SAMPLES / "scale_mem.yml", RULES / "stores.yml"],
        tools=[
            *("hog", "on_s3", "on_s3_extended", "from_disk_to_s3_to_disk"),
            *(TOOLS / name for name in ("discover_extended.xml", "stores/indexed_extended.xml")),
        ],
        galaxy_config=galaxy_config,
    )


def empty_the_cache(stores):
    for each in (stores / "s3" / "files").iterdir():
        shutil.rmtree(each)


def stored_files(stores, s3):
    """The size of each file in the three stores, by its store and its name."""
    on_disk = ((name, path) for name in ("first", "second") for path in (stores / name / "files").rglob("*"))
    files = {(name, str(path)): path.stat().st_size for name, path in on_disk if path.is_file()}
    return files | {("s3", each.key): each.size for each in s3[1].objects.all()}


def unowned_files(galaxy, stores, s3):
    sql = """SELECT object_store_id, uuid FROM dataset UNION
        SELECT dataset.object_store_id, metadata_file.uuid FROM metadata_file
        JOIN history_dataset_association hda ON hda.id = hda_id JOIN dataset ON dataset.id = hda.dataset_id"""
    rows = query(galaxy, sql)
    owners = {(store, str(UUID(uuid))) for store, uuid in rows}
    named = (
        (store, name, re.search(r"(?:dataset|metadata)_([-\w]{36})", name)) for store, name in stored_files(stores, s3)
    )
    return [name for store, name, uuid in named if not (uuid and (store, uuid[1]) in owners)]


def test_s3_holds_the_last_attempts_bytes_once_the_cache_is_emptied(galaxy, stores):
    jobs = [galaxy.submit(tool, need_gb=10) for tool in ("on_s3", "on_s3_extended")]
    jobs.append(galaxy.submit("on_s3_extended", need_gb=10, script="[ $ATTEMPT = 1 ] || : > $OUTPUT"))
    assert [job.wait().state for job in jobs] == ["ok"] * 3
    empty_the_cache(stores)
    assert [job.output for job in jobs] == ["attempt 2\n", "attempt 2\n", ""]


def test_a_retry_moves_to_the_store_that_its_destination_names(galaxy, stores, s3):
    job = galaxy.run("from_disk_to_s3_to_disk", need_gb=20)
    assert (job.state, job.output, job.dataset["object_store_id"]) == ("ok", "attempt 3\n", "second")
    assert unowned_files(galaxy, stores, s3) == []
    wait_for(lambda: not files_in(stores, f"*/job_work/**/000/{job.id}"), "its directories to be deleted", 30)


@pytest.mark.parametrize("tool", ["discover_extended", "indexed_extended"])
def test_extended_metadata_leaves_no_file_that_no_dataset_owns(galaxy, stores, s3, tool):
    user, before = f"{tool}@example.org", stored_files(stores, s3)
    job = galaxy.run(tool, user=user)
    assert (job.state, states_of(galaxy, job).count("resubmitted")) == ("ok", 1)
    assert unowned_files(galaxy, stores, s3) == []
    added = {name: size for (_, name), size in stored_files(stores, s3).items() if (_, name) not in before}
    assert not [name for name in added if "at_5_gb" in name]
    used = galaxy.api("GET", "users/current", user=user)["total_disk_usage"]
    assert used == sum(size for name, size in added.items() if "_metadata_files" not in name)


@pytest.mark.logs_errors
def test_no_ladder_is_lost_when_postgresql_restarts(galaxy, postgres):
    jobs = [galaxy.submit(need_gb=40, script="sleep 0.2") for _ in range(50)]
    for down_seconds in (0, 4, 0):
        started = sum(len(job.attempts) for job in jobs)
        assert started < 190, "the ladders ended too soon for this test"
        wait_for(lambda least=started + 10: sum(len(job.attempts) for job in jobs) >= least, "more attempts")
        with postgres.stopped():
            time.sleep(down_seconds)
    unfinished = "SELECT count(*) FROM job WHERE state NOT IN ('ok', 'error')"
    wait_for(lambda: query(galaxy, unfinished) == [(0,)], "all jobs to end")
    assert [(job.sizes_gb, job.output) for job in jobs] == [([5, 10, 20, 40], "attempt 4\n")] * 50
    # A job that Galaxy was finishing just then fails, as it does on Galaxy alone. Four threads can be at it.
    failed = [job for job in jobs if job.state != "ok"]
    assert len(failed) <= 3 * 4
    assert all("Unable to finish job" in job.info for job in failed)
    assert not any(map(ran_twice_at_once, jobs))
