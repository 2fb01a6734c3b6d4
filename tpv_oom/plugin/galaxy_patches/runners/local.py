"""Galaxy's `local` runner drops the status of the job script, and so takes a killed one for a success."""

from __future__ import annotations

import threading
from contextlib import ExitStack
from subprocess import Popen
from typing import Any, ClassVar

from galaxy.jobs.runners import JobState

from tpv_oom.plugin.diagnosis.facts import Kill
from tpv_oom.plugin.galaxy_patches.patches import replace
from tpv_oom.plugin.galaxy_patches.runners.every_runner import Runner


class _Processes(list[Popen[bytes]]):
    """The runner's list of job scripts. A thread removes its own just before it reports the job."""

    ended = threading.local()

    def remove(self, process: Popen[bytes]) -> None:
        self.ended.process = process
        super().remove(process)


class Local(Runner):
    OWNER = "galaxy.jobs.runners.local:LocalJobRunner"
    RELIES_ON: ClassVar[dict[str, str | None]] = {"_procs": None}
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
