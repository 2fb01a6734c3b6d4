"""Leave a job's files as they were before its failed attempt, or tell that they cannot be. Doing it twice is harmless.

A tool may leave a link where its output should be. The stores follow links, so each is removed before they are called.
Uploads, imports and exports may use up their input. That is never changed here, and only validated paths are looked at.
"""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from galaxy.exceptions import MessageException, ObjectNotFound
from galaxy.files.sources.posix import PosixFilesSource
from galaxy.jobs import JobWrapper
from galaxy.model import Dataset, DatasetInstance, Job, JobExportHistoryArchive, MetadataFile
from galaxy.model.store import ATTRS_FILENAME_DATASETS
from galaxy.objectstore import ObjectStore
from galaxy.util import directory_hash_id
from sqlalchemy import select

from tpv_oom.plugin.core.decision import CannotRetry
from tpv_oom.plugin.core.record import Record, Stop
from tpv_oom.plugin.galaxy_patches.claims import copy_voids, has_voids
from tpv_oom.plugin.galaxy_patches.job_files import own_base_directory, read_text
from tpv_oom.plugin.handler.site import is_transient_db_error
from tpv_oom.plugin.mapping.attempts import temporary_attributes
from tpv_oom.plugin.measure.job_record import read_file

# Galaxy's own names for these places, as its stores take them.
_WORKING_DIRECTORY: dict[str, Any] = {"base_dir": "job_work", "dir_only": True, "obj_dir": True}
_ARCHIVE: dict[str, Any] = {**_WORKING_DIRECTORY, "extra_dir": "_cleared_contents", "extra_dir_at_root": True}
_PREPARED = "tpv_oom_prepared"
# Galaxy fills these before it queues an export, and a job that sets metadata.
_GIVEN_FOLDERS = ("working", "metadata")
_METADATA_FILES: dict[str, Any] = {"extra_dir": "_metadata_files", "extra_dir_at_root": True}
_NOTE = "metadata/tpv_oom_input"
_NO_PROOF = (OSError, ValueError, LookupError, MessageException)
_NOT_RETRIED = "It was not retried, as it may already have moved or changed its input. Start again from the original."


def outputs(job: Job) -> list[DatasetInstance]:
    return [each.dataset for each in job.output_datasets] + [each.dataset for each in job.output_library_datasets]


def clear_attempt(wrapper: JobWrapper, record: Record) -> None:
    """Leave the job with empty outputs and a new working directory. Any error of storage is raised as OSError."""
    job, store = wrapper.get_job(), wrapper.app.object_store
    require_unchanged_input(wrapper)  # Or what the tool wrote may be the only copy of an upload.
    try:
        _delete_unowned_files(wrapper)
        for dataset in _own_datasets(job):
            _delete_dataset(store, dataset)
            if not dataset.purged:
                store.create(dataset)
        _renew_working_directory(wrapper, f"attempt-{len(record.failures)}-")
        if job.get_destination_configuration({}, wrapper.app.config, "cleanup_job") == "always":
            delete_archives(store, job, record)
    except Exception as error:  # Each store raises its own library's errors, and Galaxy a bare Exception.
        if isinstance(error, OSError) or is_transient_db_error(error):
            raise
        raise OSError(str(error)) from error


def begin_preparing(wrapper: JobWrapper) -> bool:
    """Note what Galaxy has put in the job's directory. Return True if it was prepared before, and renewed."""
    note = Path(wrapper.working_directory, _PREPARED)
    delete_input_links(wrapper)
    if was_prepared := note.exists():
        _renew_working_directory(wrapper, "interrupted-")
    _note_input(wrapper)
    given = (f"{folder}/{each.name}" for folder in _GIVEN_FOLDERS for each in (note.parent / folder).glob("*"))
    with suppress(FileNotFoundError):  # Galaxy makes a missing directory itself.
        note.write_text("\n".join(given))
    return was_prepared


def abandon_discovery(wrapper: JobWrapper, message: str) -> None:
    """Mark the collections of a job that fails unfinished as failed, and delete the files that were meant for them."""
    job = wrapper.get_job()
    instances = (each.dataset_collection_instance for each in job.output_dataset_collection_instances)
    collections = [each.dataset_collection for each in job.output_dataset_collections]
    for collection in (*collections, *(each.collection for each in instances if not each.implicit_output_name)):
        if collection.populated_state == collection.populated_states.NEW:
            collection.handle_population_failed(message)
    _delete_unowned_files(wrapper)


def purge_outputs(wrapper: JobWrapper) -> None:
    """Delete all that a cancelled job has put in the store."""
    _delete_unowned_files(wrapper)
    for dataset in _own_datasets(wrapper.get_job()):
        if dataset.state == Dataset.states.DISCARDED or dataset.purged:
            _delete_dataset(wrapper.app.object_store, dataset)
            dataset.deleted = dataset.purged = True


def delete_archives(store: ObjectStore, job: Job, record: Record) -> None:
    places = {(each.object_store_id or job.object_store_id, each.job_working_directory) for each in record.failures}
    for store_id, base in places | {(job.object_store_id, own_base_directory(job))}:
        with temporary_attributes(job, object_store_id=store_id):
            remove_tree(_archives(store, job, base))


def may_change_store(job: Job) -> bool:
    """Tell whether all outputs are empty files of the job's own, so that Galaxy may create them anew elsewhere."""
    return {each for each in _own_datasets(job) if not each.purged} == {output.dataset for output in outputs(job)}


def leave_old_places(wrapper: JobWrapper, old_directory: str | None, old_ids: dict[Job | Dataset, str | None]) -> None:
    """Delete the empty outputs and the working directory of a retry to which Galaxy has given others."""
    for each, old_id in old_ids.items():
        if isinstance(each, Dataset) and each.object_store_id != old_id:
            with temporary_attributes(each, object_store_id=old_id), suppress(ObjectNotFound):
                wrapper.app.object_store.delete(each)
    if old_directory and os.path.realpath(old_directory) != os.path.realpath(wrapper.working_directory):
        _bring_back_given(Path(old_directory), Path(wrapper.working_directory))
        if not has_voids(old_directory):
            remove_tree(Path(old_directory))


def remove_tree(path: Path) -> None:
    """Delete a file, a link or a folder, even one that the tool has made read-only."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    with suppress(OSError):  # It may be another user's, and writable all the same.
        path.chmod(0o700)
        for parent, folders, _ in os.walk(path):
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink():
                    folder.chmod(0o700)
    with suppress(FileNotFoundError):  # Another thread is at it too.
        shutil.rmtree(path)


def _renew_working_directory(wrapper: JobWrapper, prefix: str) -> None:
    """Move the working directory to the job's archives, and bring back what Galaxy gave the tool before queueing it."""
    job = wrapper.get_job()
    if not wrapper.working_directory_exists():
        wrapper._setup_working_directory(job=job)
        return
    archives = _archives(wrapper.app.object_store, job, own_base_directory(job))
    archives.mkdir(parents=True, exist_ok=True)
    archive = Path(tempfile.mktemp(prefix=prefix, dir=archives))
    shutil.move(wrapper.working_directory, archive)
    wrapper._setup_working_directory(job=job)
    copy_voids(str(archive), wrapper.working_directory)
    _bring_back_given(archive, Path(wrapper.working_directory))


def _bring_back_given(old: Path, new: Path) -> None:
    """Move the files that `begin_preparing` noted into a new job directory."""
    if not (note := read_text(old / _PREPARED)):
        return
    given = set(note.splitlines())
    for folder in _GIVEN_FOLDERS:
        # The job script keeps an untouched copy of `working`, which is whole once it has gone on to `outputs`.
        source = old / ("_working" if folder == "working" and (old / "_outputs").is_dir() else folder)
        for each in () if source.is_symlink() else list(source.glob("*")):
            if f"{folder}/{each.name}" in given:
                (new / folder).mkdir(exist_ok=True)
                shutil.move(each, new / folder / each.name)
    (new / _PREPARED).write_text(note)  # In case it is cleared again.


def _archives(store: ObjectStore, job: Job, base_directory: str | None) -> Path:
    """Return the folder of the job's old working directories, on the file system that holds the directory itself."""
    if base_directory:
        return Path(base_directory, _ARCHIVE["extra_dir"], *directory_hash_id(job.id), str(job.id))
    return Path(store.construct_path(job, **_ARCHIVE))


def _own_datasets(job: Job) -> set[Dataset]:
    """Return the outputs that hold nothing but what the job made."""
    inputs = [each.dataset for each in job.input_datasets] + [each.dataset for each in job.input_library_datasets]
    datasets = {output.dataset for output in outputs(job) if output.dataset} - {each.dataset for each in inputs if each}
    return {dataset for dataset in datasets if not dataset.external_filename}


def _delete_dataset(store: ObjectStore, dataset: Dataset) -> None:
    _delete(store, dataset)
    # With no name, the folder would be the one that holds other datasets too.
    if not dataset._extra_files_path and (name := dataset.extra_files_path_name_from(store)):
        _delete(store, dataset, dir_only=True, extra_dir=name)


def _delete(store: ObjectStore, stored: Dataset | MetadataFile, **where: Any) -> None:
    """Delete a file or a folder from the store and its cache, without following a link."""
    local = Path(store.construct_path(stored, in_cache=True, **where))
    if local.is_absolute():
        remove_tree(local)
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


def _note_input(wrapper: JobWrapper) -> None:
    """Store the input's fingerprint before the tool runs. If that fails, the job runs but cannot be retried."""
    with suppress(*_NO_PROOF):
        if fingerprint := _fingerprint(wrapper):
            (note := Path(wrapper.working_directory, _NOTE)).parent.mkdir(exist_ok=True)
            note.write_bytes(fingerprint)


def require_unchanged_input(wrapper: JobWrapper) -> None:
    """Raise CannotRetry unless the job's input is provably as `_note_input` found it."""
    with suppress(*_NO_PROOF):
        fingerprint = _fingerprint(wrapper)
        if not fingerprint or fingerprint == read_file(Path(wrapper.working_directory, _NOTE)):
            return
    raise CannotRetry(Stop.INPUT_CHANGED, _NOT_RETRIED)


def delete_input_links(wrapper: JobWrapper) -> None:
    """Delete the hard links that 0.2.0 made to a job's input. They would outlast a purge of the dataset."""
    if wrapper.working_directory_exists():
        shutil.rmtree(Path(wrapper.working_directory, "tpv_oom_sources"), ignore_errors=True)


def _fingerprint(wrapper: JobWrapper) -> bytes | None:
    """Return a digest that changes when any file of the input is written, replaced or moved. None if there is none."""
    states: list[object] = []
    for source in _sources(wrapper):
        if isinstance(source, Path):
            states += map(_state, (source, *sorted(source.rglob("*"))))
            continue
        store = wrapper.app.file_sources.find_best_match(source.strip())
        if isinstance(store, PosixFilesSource) and (store.template_config.delete_on_realize or store.prefer_links()):
            raise ValueError("The tool may move this file, as from gxftp, and only the tool validates its path.")
    return hashlib.sha256(repr(states).encode()).hexdigest().encode() if states else None


def _state(path: Path) -> tuple[object, ...]:
    if path.is_file() or path.is_dir():  # NFS may answer from its cache until the file is opened.
        os.close(os.open(path, os.O_RDONLY))
    found = path.lstat()
    return str(path), found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _sources(wrapper: JobWrapper) -> Iterator[Path | str]:
    """Yield each path and each URL that the job's tool may use up."""
    job = wrapper.get_job()
    if job.tool_id == "__DATA_FETCH__":  # Galaxy validates each `src` under `targets`, and nothing else.
        yield from _fetched(json.loads(json.loads(job.raw_param_dict()["request_json"]))["targets"])
    elif job.tool_id == "upload1":
        for dataset in json.loads(Path(json.loads(job.raw_param_dict()["paramfile"])).read_bytes() or "[]"):
            parts = [part["path"] for part in dataset.get("composite_file_paths", {}).values() if part]
            for source in (dataset.get("primary_file") or dataset["path"], *parts):
                yield Path(source) if os.path.isabs(source) else source
    elif job.tool_id == "__IMPORT_HISTORY__":  # A file is only read, so this counts only if it is a URL.
        yield str(json.loads(job.raw_param_dict()["__ARCHIVE_SOURCE__"]))
    elif job.tool_id == "__EXPORT_HISTORY__":
        archives = wrapper.sa_session.scalars(select(JobExportHistoryArchive).filter_by(job_id=job.id))
        yield from (Path(archive.temp_directory) for archive in archives)


def _fetched(part: object) -> Iterator[Path | str]:
    if isinstance(part, dict):
        if part.get("src") in ("path", "url"):
            yield Path(str(part["path"])) if part["src"] == "path" else str(part["url"])
        part = list(part.values())
    for each in part if isinstance(part, list) else ():
        yield from _fetched(each)
