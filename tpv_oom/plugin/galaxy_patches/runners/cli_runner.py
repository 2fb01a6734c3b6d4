"""Galaxy's `cli` runner takes any job that has left the scheduler's queue for a success, without asking why."""

from __future__ import annotations

from galaxy.jobs.runners import AsynchronousJobState

from tpv_oom.plugin.diagnosis.facts import Kill
from tpv_oom.plugin.galaxy_patches.failure_report import VERDICTS
from tpv_oom.plugin.galaxy_patches.job_files import Output
from tpv_oom.plugin.galaxy_patches.runners.every_runner import Runner
from tpv_oom.plugin.galaxy_patches.wrapper import AttemptWrapper
from tpv_oom.plugin.measure.reading import Measurement


class Cli(Runner):
    OWNER = "galaxy.jobs.runners.cli:ShellJobRunner"

    def why_killed(
        self, wrapper: AttemptWrapper, job_state: AsynchronousJobState, output: Output, seen: Measurement
    ) -> Kill | None:
        has_ended = output.exit_code is not None
        if (
            job_state.runner_state
            or not getattr(job_state, "job_id", None)
            or (has_ended and seen.oom_kills is not None)
        ):
            return None
        params = self.target.parse_destination_params(job_state.job_destination.params)
        shell, scheduler = self.target.get_cli_plugins(*params)
        if not (command := scheduler.get_failure_reason(job_state.job_id)):
            return None
        cause = VERDICTS.get(scheduler.parse_failure_reason(shell.execute(command).stdout, job_state.job_id))
        return Kill(cause, f"The scheduler says that this job {cause.outcome}.") if cause else None
