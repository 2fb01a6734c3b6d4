"""Clear a failed attempt's files. Doing it twice is harmless."""

from __future__ import annotations

import os
import shutil
import stat
import tempfile
from contextlib import suppress
from typing import Any

from galaxy.exceptions import ObjectNotFound

from tpv_oom.handler.claims import keep_voids
from tpv_oom.handler.job_rows import outputs

# Where Galaxy's own resubmission keeps old working directories.
_ARCHIVE = {
    "base_dir": "job_work",
    "dir_only": True,
    "obj_dir": True,
    "extra_dir": "_cleared_contents",
    "extra_dir_at_root": True,
}


def clear_attempt(wrapper: Any, number: int, keep_files: bool) -> None:
    job, store = wrapper.get_job(), wrapper.app.object_store
    inputs = {each.dataset.dataset_id for each in job.input_datasets + job.input_library_datasets if each.dataset}
    for dataset in {output.dataset for output in outputs(job)}:
        if not (dataset.purged or dataset.external_filename or dataset.id in inputs):
            _empty(dataset, store)
    archive = None
    if wrapper.working_directory_exists():
        store.create(job, **_ARCHIVE)
        archive = tempfile.mktemp(prefix=f"attempt-{number}-", dir=store.get_filename(job, **_ARCHIVE))
        shutil.move(wrapper.working_directory, archive)
    wrapper._setup_working_directory(job=job)
    if archive:
        keep_voids(archive, wrapper.working_directory)
    if not keep_files:
        delete_archive(wrapper)


def delete_archive(wrapper: Any) -> None:
    with suppress(ObjectNotFound):
        wrapper.app.object_store.delete(wrapper.get_job(), entire_dir=True, **_ARCHIVE)


def _empty(dataset: Any, store: Any) -> None:
    # A link whose target is gone counts as no file, and has no name but the one that it would be given.
    path = dataset.get_file_name(sync_cache=False) or store.construct_path(dataset)
    if os.path.isabs(path) and os.path.isdir(os.path.dirname(path)):
        _replace_with_empty_file(path)
    if not dataset._extra_files_path and dataset.extra_files_path_exists():
        store.delete(dataset, entire_dir=True, dir_only=True, extra_dir=dataset.extra_files_path_name)


def _replace_with_empty_file(path: str) -> None:
    """Never truncates: the tool may have made its output a link, hard or symbolic, to someone's data."""
    mode = None
    with suppress(FileNotFoundError):
        status = os.lstat(path)
        if stat.S_ISREG(status.st_mode) and status.st_nlink == 1:
            mode = stat.S_IMODE(status.st_mode) | stat.S_IWUSR
        if stat.S_ISDIR(status.st_mode):
            shutil.rmtree(path)
        else:
            os.unlink(path)
    with open(path, "x"):
        if mode is not None:
            os.chmod(path, mode)
