"""Clear what a failed attempt wrote, through the object store's own calls. Doing it twice is harmless.

A tool may leave a link where its output should be. The stores follow links, so each is removed before they are called.
"""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from galaxy.exceptions import ObjectNotFound
from galaxy.jobs import JobWrapper
from galaxy.model import Dataset, DatasetInstance, Job, MetadataFile
from galaxy.model.store import ATTRS_FILENAME_DATASETS
from galaxy.objectstore import ObjectStore
from sqlalchemy import select

from tpv_oom.core.record import Record
from tpv_oom.handler.host.claims import copy_voids, has_voids
from tpv_oom.handler.outages import may_pass
from tpv_oom.mapping.resubmitted import showing

# Galaxy's own names for these places, as its stores take them.
_WORKING_DIRECTORY: dict[str, Any] = {"base_dir": "job_work", "dir_only": True, "obj_dir": True}
_ARCHIVE: dict[str, Any] = {**_WORKING_DIRECTORY, "extra_dir": "_cleared_contents", "extra_dir_at_root": True}
_METADATA_FILES: dict[str, Any] = {"extra_dir": "_metadata_files", "extra_dir_at_root": True}


def outputs(job: Job) -> list[DatasetInstance]:
    return [each.dataset for each in job.output_datasets] + [each.dataset for each in job.output_library_datasets]


def clear_attempt(wrapper: JobWrapper, record: Record) -> None:
    """Leave the job with empty outputs and a new working directory. Raises OSError, whatever the store raised."""
    job, store = wrapper.get_job(), wrapper.app.object_store
    with _as_os_error():
        _delete_unowned_files(wrapper)
        for dataset in _own_datasets(job):
            _delete_dataset(store, dataset)
            store.create(dataset)
        renew_working_directory(wrapper, f"attempt-{len(record.failures)}-")
        if wrapper.get_job().get_destination_configuration({}, wrapper.app.config, "cleanup_job") == "always":
            delete_archives(wrapper, record)


def renew_working_directory(wrapper: JobWrapper, prefix: str) -> None:
    """Move the working directory to where Galaxy's own resubmission keeps old ones."""
    job, store = wrapper.get_job(), wrapper.app.object_store
    archive = None
    if wrapper.working_directory_exists():
        store.create(job, **_ARCHIVE)
        archive = tempfile.mktemp(prefix=prefix, dir=store.get_filename(job, **_ARCHIVE))
        shutil.move(wrapper.working_directory, archive)
    wrapper._setup_working_directory(job=job)
    if archive:
        copy_voids(archive, wrapper.working_directory)


def delete_archives(wrapper: JobWrapper, record: Record) -> None:
    job = wrapper.get_job()
    for store_id in {failure.object_store_id or job.object_store_id for failure in record.failures}:
        with showing(job, object_store_id=store_id):
            # A caching store logs an error if the folder is not there, unless it is asked about it first.
            if wrapper.app.object_store.exists(job, **_ARCHIVE):
                wrapper.app.object_store.delete(job, entire_dir=True, **_ARCHIVE)


def may_change_store(job: Job) -> bool:
    """Tell whether all outputs are empty files of the job's own, so that Galaxy may create them anew elsewhere."""
    return _own_datasets(job) == {output.dataset for output in outputs(job)}


def delete_from_old_store(wrapper: JobWrapper, old_ids: dict[Job | Dataset, str | None]) -> None:
    """Delete the empty outputs and working directory of a job that Galaxy has given another store."""
    store = wrapper.app.object_store
    for each, old_id in old_ids.items():
        if each.object_store_id == old_id:
            continue
        with showing(each, object_store_id=old_id), suppress(ObjectNotFound):
            if isinstance(each, Dataset):
                store.delete(each)
            elif not has_voids(store.get_filename(each, **_WORKING_DIRECTORY)):
                store.delete(each, entire_dir=True, **_WORKING_DIRECTORY)


def _own_datasets(job: Job) -> set[Dataset]:
    inputs = [each.dataset for each in job.input_datasets] + [each.dataset for each in job.input_library_datasets]
    datasets = {output.dataset for output in outputs(job) if output.dataset} - {each.dataset for each in inputs if each}
    return {dataset for dataset in datasets if not (dataset.purged or dataset.external_filename)}


def _delete_dataset(store: ObjectStore, dataset: Dataset) -> None:
    _delete(store, dataset)
    # With no name, the folder would be the one that holds other datasets too.
    if not dataset._extra_files_path and (name := dataset.extra_files_path_name_from(store)):
        _delete(store, dataset, dir_only=True, extra_dir=name)


def _delete(store: ObjectStore, stored: Dataset | MetadataFile, **where: Any) -> None:
    """Delete a file or a folder from the store and its cache, without following a link."""
    local = Path(store.construct_path(stored, in_cache=True, **where))
    if local.is_absolute():
        if local.is_dir() and not local.is_symlink():
            shutil.rmtree(local)
        else:
            local.unlink(missing_ok=True)
    if store.exists(stored, **where):
        store.delete(stored, entire_dir=where.get("dir_only", False), **where)
        if store.exists(stored, **where):
            raise OSError(f"The object store did not delete {local}")


def _delete_unowned_files(wrapper: JobWrapper) -> None:
    """Delete the discovered datasets and the metadata files that extended metadata has put in the store.

    They get rows only when Galaxy finishes the job. The job wrote the list, so nothing that has a row is touched.
    """
    store, session = wrapper.app.object_store, wrapper.sa_session
    for kind, uuid, store_id in _listed_files(wrapper):
        if session.scalar(select(kind.id).where(kind.uuid == uuid)) is not None:
            continue
        stand_in = kind(uuid=uuid)
        stand_in.object_store_id = store_id
        if store.get_store_by(stand_in) != "uuid":
            continue
        if isinstance(stand_in, Dataset):
            _delete_dataset(store, stand_in)
        else:
            _delete(store, stand_in, alt_name=f"metadata_{uuid}.dat", **_METADATA_FILES)


def _listed_files(wrapper: JobWrapper) -> Iterator[tuple[type[Dataset | MetadataFile], UUID, str | None]]:
    if not wrapper.working_directory_exists():
        return
    listing = Path(wrapper.working_directory, "metadata", "outputs_populated", ATTRS_FILENAME_DATASETS)
    # A job that was killed leaves no list, or half of one.
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        for entry in json.loads(listing.read_bytes()) if listing.is_file() else ():
            store_id = entry["dataset"]["object_store_id"]
            yield Dataset, UUID(entry["dataset"]["uuid"]), store_id
            for value in entry["metadata"].values():
                if isinstance(value, dict) and value.get("model_class") == MetadataFile.__name__:
                    yield MetadataFile, UUID(value["uuid"]), store_id


@contextmanager
def _as_os_error() -> Iterator[None]:
    """Raise any error of storage as OSError. Each store raises its own library's, and Galaxy a bare Exception."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) or may_pass(error):
            raise
        raise OSError(str(error)) from error
