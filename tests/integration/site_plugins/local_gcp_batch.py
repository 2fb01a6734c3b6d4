"""Galaxy's own gcp_batch runner with no cloud: its client runs each job here, and answers with Google's own types."""

import json
import os
import re
import subprocess
from pathlib import Path

from galaxy.jobs.runners import BaseJobRunner
from galaxy.jobs.runners.gcp_batch import GoogleCloudBatchJobRunner
from google.api_core.exceptions import NotFound
from google.cloud.batch_v1 import Job, JobStatus, StatusEvent

# Google's troubleshooting guide gives these for Batch's own exit codes.
REASONS = {50001: " due to Spot VM preemption", 50005: " due to task runs over the maximum runtime"}


def events_of(name, code):
    """Return a job's events. Only a task's have `task_execution`; a job's quote the task's last event in their text."""
    steps = [("QUEUED", "SCHEDULED"), ("SCHEDULED", "RUNNING"), ("RUNNING", "FAILED" if code else "SUCCEEDED")]
    texts = [f"Job state is set from {old} to {new} for job {name}." for old, new in steps]
    if code:
        texts[-1] += (
            "Job failed due to task failure. Specifically, task with index 0 failed due to the following task event: "
            '"Task state is updated from RUNNING to FAILED on zones/us-central1-a/instances/137'
            f'{REASONS.get(code, "")} with exit code {code}."'
        )
    return [StatusEvent(type_="STATUS_CHANGED", description=text) for text in texts]


class LocalClient:
    def __init__(self):
        self._jobs = {}

    def create_job(self, request):
        task = request.job.task_groups[0].task_spec
        script = Path(re.search(r'/bin/bash "(\S+\.sh)"', task.runnables[0].script.text)[1])
        asked = {"machine": request.job.allocation_policy.instances[0].policy.machine_type}
        with Path(f"batch.{request.job.labels['galaxy-job-id']}").open("a") as file:
            file.write(json.dumps({**asked, "seconds": task.max_run_duration.seconds}) + "\n")
        process = subprocess.Popen(["bash", script], cwd=script.parent, preexec_fn=os.setpgrp)
        name = f"{request.parent}/jobs/{request.job_id}"
        self._jobs[name] = process, script.parent / "batch_code"
        return Job(name=name)

    def get_job(self, name):
        """A job leaves the exit code that Batch would give it in a file, or 404 to be deleted."""
        process, file = self._jobs.get(name, (None, None))
        if process and process.poll() is None:
            return Job(name=name, status=JobStatus(state=JobStatus.State.RUNNING))
        code = 404 if not process else int(file.read_text()) if file.exists() else process.returncode
        if code == 404:
            raise NotFound(name)
        events = events_of(name, 128 - code if code < 0 else code)
        state = JobStatus.State.FAILED if code else JobStatus.State.SUCCEEDED
        return Job(name=name, status=JobStatus(state=state, status_events=events))

    def delete_job(self, name):
        self._jobs.pop(name, None)


class NoCloud(BaseJobRunner):
    """Listed before Galaxy's runner, it gives that one the local client."""

    def __init__(self, app, nworkers):
        super().__init__(app, 0)
        GoogleCloudBatchJobRunner._init_batch_client = lambda runner: setattr(runner, "batch_client", LocalClient())
        GoogleCloudBatchJobRunner._get_container_image = lambda runner, job_wrapper: "none"

    def shutdown(self):
        pass
