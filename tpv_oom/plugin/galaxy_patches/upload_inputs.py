"""Uploads, imports and exports move, rewrite or delete their input as they run. Tell whether it is still as it was.

Nothing here changes an input, and only the paths that Galaxy has validated are looked at.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from galaxy.exceptions import MessageException
from galaxy.files.sources.posix import PosixFilesSource
from galaxy.jobs import JobWrapper
from galaxy.model import JobExportHistoryArchive
from sqlalchemy import select

from tpv_oom.plugin.core.decision import CannotRetry
from tpv_oom.plugin.core.record import Stop
from tpv_oom.plugin.measure.reading import read_file

_NOTE = "metadata/tpv_oom_input"
_NO_PROOF = (OSError, ValueError, LookupError, MessageException)
_NOT_RETRIED = "It was not retried, as it may already have moved or changed its input. Start again from the original."


def note_input(wrapper: JobWrapper) -> None:
    """Store the input's fingerprint before the tool runs. If that fails, the job runs but cannot be retried."""
    with suppress(*_NO_PROOF):
        if fingerprint := _fingerprint(wrapper):
            (note := Path(wrapper.working_directory, _NOTE)).parent.mkdir(exist_ok=True)
            note.write_bytes(fingerprint)


def require_unchanged(wrapper: JobWrapper) -> None:
    """Raise CannotRetry unless the job's input is provably as `note_input` found it."""
    with suppress(*_NO_PROOF):
        fingerprint = _fingerprint(wrapper)
        if not fingerprint or fingerprint == read_file(Path(wrapper.working_directory, _NOTE)):
            return
    raise CannotRetry(Stop.INPUT_CHANGED, _NOT_RETRIED)


def release(wrapper: JobWrapper) -> None:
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
