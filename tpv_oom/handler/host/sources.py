"""Keep what an upload or a history export removes as it runs, so that its retry finds it again.

An uploaded file is kept as a hard link in the job's directory, which takes neither time nor room. An export's folder
holds only lists and links, and is copied.
"""

from __future__ import annotations

import errno
import json
import logging
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from galaxy.jobs import JobWrapper
from galaxy.model import JobExportHistoryArchive
from sqlalchemy import select

from tpv_oom.config_files.entries import Entry

log = logging.getLogger(__name__)

FOLDER = "tpv_oom_sources"
_EXPORT = "__EXPORT_HISTORY__"


def keep(wrapper: JobWrapper) -> None:
    try:
        for source, kept in _sources(wrapper):
            if not kept.exists():
                kept.parent.mkdir(parents=True, exist_ok=True)
                _fill(wrapper, source, draft := kept.with_suffix(".draft"))
                draft.rename(kept)
    except (OSError, ValueError) as error:
        log.info("(%s) tpv-oom can retry this job only until its tool removes its input: %s", wrapper.job_id, error)


def restore(wrapper: JobWrapper) -> None:
    """Put back what the tool has removed. Raises OSError if a source that was not kept may no longer be whole."""
    for source, kept in _sources(wrapper):
        if kept.exists():
            _fill(wrapper, kept, source)
        elif not source.is_file():
            raise OSError(errno.ENOENT, "the tool has already used up its input", str(source))


def release(wrapper: JobWrapper) -> None:
    """Delete what was kept. In a directory that the site keeps, it would outlast a purge of the dataset."""
    if wrapper.working_directory_exists():
        shutil.rmtree(Path(wrapper.working_directory, FOLDER), ignore_errors=True)


def _fill(wrapper: JobWrapper, origin: Path, target: Path) -> None:
    """Give `target` all that it lacks of the file or folder `origin`."""
    if origin.is_dir() and not origin.is_symlink():
        target.mkdir(exist_ok=True)
        for each in origin.iterdir():
            _fill(wrapper, each, target / each.name)
    elif not os.path.lexists(target):
        duplicate = shutil.copy2 if wrapper.get_job().tool_id == _EXPORT else os.link
        duplicate(origin, target, follow_symlinks=False)


def _sources(wrapper: JobWrapper) -> list[tuple[Path, Path]]:
    """Return each source with the place where it is kept."""
    paths = (Path(each) for each in _paths(wrapper) if os.path.isabs(each))
    return [(path, Path(wrapper.working_directory, FOLDER, str(number))) for number, path in enumerate(paths)]


def _paths(wrapper: JobWrapper) -> Iterator[str]:
    job = wrapper.get_job()
    if job.tool_id == _EXPORT:
        archives = wrapper.sa_session.scalars(select(JobExportHistoryArchive).filter_by(job_id=job.id))
        yield from (archive.temp_directory for archive in archives)
    elif job.tool_id == "__DATA_FETCH__":
        for item in _objects(json.loads(json.loads(job.raw_param_dict()["request_json"]))):
            if item.get("src") == "path" and item.get("purge_source"):
                yield str(item["path"])
    elif job.tool_id == "upload1":
        for item in _objects(json.loads(Path(json.loads(job.raw_param_dict()["paramfile"])).read_bytes())):
            if item.get("purge_source", True) and item.get("type") not in ("server_dir", "path_paste"):
                yield str(item.get("path") or item.get("primary_file") or "")


def _objects(document: object) -> Iterator[dict[str, object]]:
    """Return the objects within a JSON document."""
    return (each.value for each in Entry("", document).descendants() if each.is_mapping)
