"""Galaxy's `cli` and `local` runners take a killed job script for a success, as neither asks how it ended."""

import threading
from contextlib import ExitStack
from subprocess import Popen
from typing import Any

from galaxy.jobs.runners import AsynchronousJobState, JobState

from tpv_oom.plugin.diagnosis.facts import Kill
from tpv_oom.plugin.galaxy_patches.failure_report import VERDICTS
from tpv_oom.plugin.galaxy_patches.patches import Part, replace
from tpv_oom.plugin.galaxy_patches.runners.every_runner import Runner


class Cli(Runner):
    OWNER = "galaxy.jobs.runners.cli:ShellJobRunner"

    def why_killed(self, job_state: AsynchronousJobState, exit_code: int | None, oom_kills: int | None) -> Kill | None:
        has_told_all = exit_code is not None and oom_kills is not None
        if job_state.runner_state or not getattr(job_state, "job_id", None) or has_told_all:
            return None
        params = self.target.parse_destination_params(job_state.job_destination.params)
        shell, scheduler = self.target.get_cli_plugins(*params)
        if not (command := scheduler.get_failure_reason(job_state.job_id)):
            return None
        cause = VERDICTS.get(scheduler.parse_failure_reason(shell.execute(command).stdout, job_state.job_id))
        return Kill(cause, f"The scheduler says that this job {cause.outcome}.") if cause else None


class _Processes(list[Popen[bytes]]):
    """The runner's list of job scripts. A thread removes its own just before it reports the job."""

    ended = threading.local()

    def remove(self, process: Popen[bytes]) -> None:
        self.ended.process = process
        super().remove(process)


class Local(Runner):
    OWNER = "galaxy.jobs.runners.local:LocalJobRunner"
    RELIES_ON = (Part(OWNER, "_procs"),)
    EXIT_CODE_WAIT_SECONDS = 0

    def apply(self, undo: ExitStack) -> None:
        super().apply(undo)
        replace(self.target, "_procs", _Processes(), undo)

    def why_killed(self, job_state: JobState, exit_code: int | None, oom_kills: int | None) -> Kill | None:
        process: Any = getattr(_Processes.ended, "process", None)
        if not process or str(process.pid) != str(job_state.job_wrapper.get_job().job_runner_external_id):
            return None
        status = process.returncode or 0
        # A shell that the site puts around the script reports the signal as an exit code.
        number = status - 128 if status > 128 and exit_code is None else -status
        if number <= 0 or getattr(process, "terminated_by_shutdown", False):
            return None
        return Kill.by_signal(number)
