"""Galaxy's `cli` runner takes any job that has left the scheduler's queue for a success, without asking why."""

from __future__ import annotations

from galaxy.jobs.runners import AsynchronousJobState

from tpv_oom.plugin.diagnosis.facts import Kill
from tpv_oom.plugin.galaxy_patches.failure_report import VERDICTS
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
