"""Galaxy's own gcp_batch runner with no cloud: its client runs each job here, and answers with Google's own types."""

import json
import os
import re
import subprocess
from pathlib import Path

from galaxy.jobs.runners import BaseJobRunner
from galaxy.jobs.runners.gcp_batch import GoogleCloudBatchJobRunner
from google.api_core.exceptions import NotFound
from google.cloud.batch_v1 import Job, JobStatus, StatusEvent, TaskExecution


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
        events = [StatusEvent(task_execution=TaskExecution(exit_code=128 - code if code < 0 else code)), StatusEvent()]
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
