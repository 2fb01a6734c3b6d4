"""Put the lines that record a job into the scripts that Galaxy builds, and read the record back."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from galaxy.jobs import MinimalJobWrapper

from tpv_oom.measure import lines, reading
from tpv_oom.measure.measurement import Measurement

# With extended metadata on its own side, Pulsar sends back only this folder.
_MODEL_STORE = "metadata/outputs_populated"


def tool_command(wrapper: MinimalJobWrapper, command: str | None) -> str | None:
    """Return what `get_command_line` gave, with our line before it. The command line that Galaxy stores is another."""
    return lines.BEFORE_TOOL + (command or "") if _has_tool_script(wrapper) else command


def job_command(wrapper: MinimalJobWrapper, command: str, options: Mapping[str, Any], may_end_job: bool) -> str:
    """Return what `build_command` gave for these keyword `options`, between our lines."""
    if not _has_tool_script(wrapper):
        return command
    is_remote = bool(options.get("remote_job_directory"))
    is_extended = wrapper.get_destination_configuration("metadata_strategy", None) == "extended"
    folder = _MODEL_STORE if is_remote and is_extended and options.get("include_metadata") else "metadata"
    return lines.around_job(command, may_end_job=may_end_job, is_remote=is_remote, record_folder=folder)


def read(wrapper: MinimalJobWrapper) -> Measurement:
    """Return what the job has recorded so far. From Pulsar, the record arrives with the outputs."""
    if not wrapper.working_directory_exists():
        return Measurement()

    def first(name: str, *folders: str) -> bytes:
        texts = (reading.read_file(Path(wrapper.working_directory, folder, name)) for folder in folders)
        return next(filter(None, texts), b"")

    return reading.measurement_of(
        first(lines.JOB_RECORD, "metadata", _MODEL_STORE), first(lines.TOOL_RECORD, "outputs", "metadata", _MODEL_STORE)
    )


def _has_tool_script(wrapper: MinimalJobWrapper) -> bool:
    """Tell whether the tool runs in a shell of its own. On Windows it does not."""
    return bool(wrapper.commands_in_new_shell) and wrapper.shell.lower() != "none"
