"""Galaxy's `gcp_batch` runner makes a failed job final before it calls the state handlers, and gives no reason."""

import re
from contextlib import ExitStack
from typing import Any

from galaxy.jobs.runners import AsynchronousJobState
from galaxy.model import Job

from tpv_oom.plugin.core.record import Cause
from tpv_oom.plugin.diagnosis.facts import Kill
from tpv_oom.plugin.galaxy_patches.patches import Call, replace, replaces
from tpv_oom.plugin.galaxy_patches.runners.every_runner import Runner, wrapper_of

# A job's events have its task's exit code only in their text. Batch keeps the codes from 50001 for itself.
_EXIT_CODE = re.compile(r"with exit code (\d+)")
_KILLS = {
    137: Kill(None, "This job was killed by SIGKILL.", by_sigkill=True),
    50001: Kill(Cause.OTHER, "This job's machine was preempted."),
    50002: Kill(None, "This job's machine stopped answering."),
    50003: Kill(Cause.OTHER, "This job's machine was rebooted."),
    50004: Kill(None, "This job's machine did not answer, and its task could not be cancelled."),
    50005: Kill(Cause.WALLTIME, "This job ran longer than its max_run_duration."),
    50006: Kill(Cause.OTHER, "This job's machine was made anew."),
}


class GcpBatch(Runner):
    OWNER = "galaxy.jobs.runners.gcp_batch:GoogleCloudBatchJobRunner"

    @replaces()
    def check_watched_item(self, call: Call, job_state: AsynchronousJobState) -> object:
        """Keep a failed job in its state. `fail_job` follows, and sets the error if there is no retry."""
        wrapper = wrapper_of(job_state)
        change_state = wrapper.change_state

        def unless_error(state: str, *args: Any, **options: Any) -> None:
            if state != Job.states.ERROR:
                change_state(state, *args, **options)

        # Galaxy's worker may take the failure before this returns, and sets its state in another way.
        with ExitStack() as undo:
            replace(wrapper, "change_state", unless_error, undo)
            return call()

    def why_killed(self, job_state: AsynchronousJobState, exit_code: int | None, oom_kills: int | None) -> Kill | None:
        # Imported here, so that other sites do not load Google's libraries.
        from google.api_core.exceptions import NotFound

        params = self.target.runner_params
        if not getattr(job_state, "job_id", None):
            return None
        name = f"projects/{params['project_id']}/locations/{params['region']}/jobs/{job_state.job_id}"
        try:
            status = self.target.batch_client.get_job(name=name).status
        except NotFound:
            return Kill(Cause.OTHER, "This job was deleted from Google Cloud Batch.")
        codes = _EXIT_CODE.findall(" ".join(event.description for event in status.status_events))
        kill = _KILLS.get(int(codes[-1])) if codes and status.state.name == "FAILED" else None
        if kill and kill.cause is Cause.WALLTIME and wrapper_of(job_state).get_resource_parameters().get("walltime"):
            # Galaxy prefers the form's limit to any destination's, so a rule for more time cannot help.
            return Kill(Cause.OTHER, "This job ran longer than the time that was chosen in the tool's form.")
        return kill
