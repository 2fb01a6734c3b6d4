"""A job's files: the lines that we put into its scripts, and the output and the record that it leaves."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from galaxy.job_execution.output_collect import default_exit_code_file
from galaxy.jobs import MinimalJobWrapper
from galaxy.jobs.command_factory import SETUP_GALAXY_FOR_METADATA
from galaxy.jobs.runners import JobState
from galaxy.model import Job
from galaxy.tool_util.output_checker import DETECTED_JOB_STATE

from tpv_oom.plugin.core.sizes import BYTES_PER_GB, as_number
from tpv_oom.plugin.diagnosis.facts import AttemptFacts
from tpv_oom.plugin.diagnosis.judge import Outcome
from tpv_oom.plugin.diagnosis.text import read_output
from tpv_oom.plugin.measure import job_record
from tpv_oom.plugin.measure.job_record import PIPES_RECORD, TOOL_RECORD, Measurement, Pipe, functions, read_pipes

log = logging.getLogger(__name__)

FROM_PULSAR = "metadata"
"""Where Pulsar puts a job's metrics and its whole streams. Its messages and live updates stop after a MiB."""
# With extended metadata on its own side, Pulsar sends back only this folder.
_MODEL_STORE = "metadata/outputs_populated"


@dataclass(frozen=True)
class Output:
    """What an attempt printed, and how it exited. The streams are named as Galaxy's arguments are."""

    tool_stdout: str = ""
    tool_stderr: str = ""
    job_stdout: str | None = None
    job_stderr: str | None = None
    exit_code: int | None = None
    has_started: bool = False
    detected_state: str = DETECTED_JOB_STATE.OK
    """What the tool's own rules make of it."""


@dataclass(frozen=True)
class Result:
    """All that is known of an attempt that has ended, and the judge's outcome."""

    output: Output
    facts: AttemptFacts
    outcome: Outcome


def tool_command(wrapper: MinimalJobWrapper, command: str | None) -> str | None:
    """Return what `get_command_line` gave, with our line between the version command and the tool's own command."""
    # With `remote_tool_eval` there is no command yet, and the node will append both after our line.
    if not _has_tool_script(wrapper) or (command is None and wrapper.tool and wrapper.tool.version_string_cmd):
        return command
    return after_version_command(wrapper, command, job_record.BEFORE_TOOL)


def after_version_command(wrapper: MinimalJobWrapper, command: str | None, statement: str) -> str:
    """Return the command with `statement` between its version command, if any, and the rest."""
    version_command = (command and wrapper.version_command_line) or ""
    return version_command + statement + (command or "").removeprefix(version_command)


def job_command(
    wrapper: MinimalJobWrapper, command: str, options: Mapping[str, Any], may_end_job: bool, request_gb: float | None
) -> str:
    """Return what `build_command` gave for these keyword `options`, between our lines."""
    if not _has_tool_script(wrapper):
        return command
    is_remote = bool(options.get("remote_job_directory"))
    is_extended = wrapper.get_destination_configuration("metadata_strategy", None) == "extended"
    folder = _MODEL_STORE if is_remote and is_extended and options.get("include_metadata") else "metadata"
    path = Path(wrapper.working_directory, job_record.FUNCTIONS)
    draft = path.with_suffix(".draft")  # A shell that read half of the file would stop.
    try:
        path.parent.mkdir(exist_ok=True)
        request_bytes = round((request_gb or 0) * BYTES_PER_GB)
        draft.write_text(functions(may_end_job=may_end_job, request_bytes=request_bytes, record_folder=folder))
        draft.chmod(0o644)
        draft.replace(path)
    except OSError as error:
        log.warning("(%s) tpv-oom cannot measure this job, which runs all the same: %s", wrapper.job_id, error)
        return command
    if not wrapper.is_cwl_job:  # For those, this line comes before the outputs are moved.
        command = command.replace(SETUP_GALAXY_FOR_METADATA, job_record.BEFORE_METADATA + SETUP_GALAXY_FOR_METADATA, 1)
    return job_record.around_job(command, is_remote=is_remote)


def read_job_record(wrapper: MinimalJobWrapper) -> tuple[Measurement, tuple[Pipe, ...]]:
    """Return what the job has recorded so far. From Pulsar, the record arrives with the outputs."""
    if not wrapper.working_directory_exists():
        return Measurement(), ()

    def first(name: str, *folders: str) -> bytes:
        texts = (job_record.read_file(Path(wrapper.working_directory, folder, name)) for folder in folders)
        return next(filter(None, texts), b"")

    of_job = first(job_record.JOB_RECORD, "metadata", _MODEL_STORE)
    of_tool, of_pipes = (first(name, "outputs", "metadata", _MODEL_STORE) for name in (TOOL_RECORD, PIPES_RECORD))
    return job_record.measurement_of(of_job, of_tool), read_pipes(of_pipes or of_tool)


def own_base_directory(job: Job) -> str | None:
    """Return the `job_working_directory` of the job's destination, which Galaxy obeys from 26.2."""
    return getattr(job, "working_directory", None)


def read_exit_code(job_state: JobState) -> int | None:
    """Return the exit code that the job script wrote. Galaxy takes a missing one for 0."""
    wrapper = job_state.job_wrapper
    # The pbs runner looks for it in a file that the job script does not write.
    paths = (job_state.exit_code_file, default_exit_code_file(wrapper.working_directory, wrapper.get_id_tag()))
    number = as_number((read_text(paths[0]) or read_text(paths[1])).strip())
    return None if number is None else int(number)


def read_text(path: str | Path | None) -> str:
    """Return both ends of a file that the job wrote, or nothing if it cannot be read."""
    try:
        # Opening a named pipe would wait for ever.
        return read_output(path) if path and os.path.isfile(path) else ""
    except OSError:
        return ""


def _has_tool_script(wrapper: MinimalJobWrapper) -> bool:
    """Tell whether the tool runs in a shell of its own. On Windows it does not."""
    return bool(wrapper.commands_in_new_shell) and wrapper.shell.lower() != "none"
