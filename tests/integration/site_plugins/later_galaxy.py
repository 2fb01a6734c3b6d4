"""Runners that change Galaxy as they are loaded, as a later release does or might."""

import inspect
import os
import shutil
import textwrap

from galaxy.job_metrics import JobMetrics
from galaxy.jobs import MinimalJobWrapper, handler
from galaxy.jobs.handler import JobHandlerQueue
from galaxy.jobs.runners import BaseJobRunner, JobState
from galaxy.jobs.runners.pulsar import PulsarJobRunner
from galaxy.model import Job


class _Graft(BaseJobRunner):
    def __init__(self, app, nworkers):
        super().__init__(app, 0)
        self.graft()

    def start(self):
        pass

    def shutdown(self):
        pass


class ChangesAPart(_Graft):
    def graft(self):
        verify = JobHandlerQueue._JobHandlerQueue__verify_job_ready
        JobHandlerQueue._JobHandlerQueue__verify_job_ready = lambda self, job, wrapper: verify(self, job, wrapper)


class Release262(_Graft):
    """Each change of Galaxy 26.2 that concerns us, written from its description and grafted onto this release."""

    def graft(self):
        _add_update_output_states()
        _move_the_query_for_ready_jobs()
        _add_working_directories()
        _pass_the_job_to_metrics()
        _add_the_finishing_state()
        JobState.runner_states.NODE_FAILURE = "node_failure"


def _add_update_output_states():
    change_state = MinimalJobWrapper.change_state

    def changed(self, state, info=False, flush=True, job=None, update_output_states=True):
        if update_output_states:
            return change_state(self, state, info, flush, job)
        self.get_job().set_state(state)
        return self.sa_session.commit()

    MinimalJobWrapper.change_state = changed


def _move_the_query_for_ready_jobs():
    source = inspect.getsource(JobHandlerQueue._JobHandlerQueue__handle_waiting_jobs)
    start, end = source.index("            hda_not_ready = "), source.index("            # Filter jobs with invalid")
    query = textwrap.indent(textwrap.dedent(source[start:end]), " " * 8)
    moved = f"{source[:start]}            jobs_to_check = self._select_ready_jobs()\n{source[end:]}"
    scope = {}
    exec(
        f"class JobHandlerQueue:\n{moved}\n    def _select_ready_jobs(self):\n{query}        return jobs_to_check\n",
        vars(handler),
        scope,
    )
    for name in ("_JobHandlerQueue__handle_waiting_jobs", "_select_ready_jobs"):
        setattr(JobHandlerQueue, name, getattr(scope["JobHandlerQueue"], name))


def _add_working_directories():
    """The column is kept in memory."""
    bases, wrapper = {}, MinimalJobWrapper
    create, exists, cleanup = wrapper._create_working_directory, wrapper.working_directory_exists, wrapper.cleanup
    Job.working_directory = property(lambda job: bases.get(job.id))

    def own_path(job_id):
        return bases.get(job_id) and os.path.join(bases[job_id], "000", str(job_id))

    def create_anywhere(self, job):
        bases[job.id] = (job.destination_params or {}).get("job_working_directory")
        if not (path := own_path(job.id)):
            return create(self, job)
        os.makedirs(path, exist_ok=True)
        return path

    def clean_anywhere(self, delete_files=True):
        if delete_files and (path := own_path(self.job_id)):
            shutil.rmtree(path)
        cleanup(self, delete_files and not own_path(self.job_id))

    usual_path = wrapper.working_directory.fget
    wrapper.working_directory = property(lambda self: own_path(self.job_id) or usual_path(self))
    wrapper._create_working_directory, wrapper.cleanup = create_anywhere, clean_anywhere
    wrapper.working_directory_exists = lambda self: (
        os.path.isdir(path) if (path := own_path(self.job_id)) else exists(self)
    )


def _pass_the_job_to_metrics():
    collect = JobMetrics.collect_properties
    JobMetrics.collect_properties = lambda self, destination_id, job, folder: collect(
        self, destination_id, job.id, folder
    )

    def collect_metrics(self, has_metrics, job_metrics_directory=None):
        job, folder = has_metrics.get_job(), job_metrics_directory or self.working_directory
        for plugin, metrics in self.app.job_metrics.collect_properties(job.destination_id, job, folder).items():
            for name, value in metrics.items():
                has_metrics.add_metric(plugin, name, value)

    MinimalJobWrapper._collect_metrics = collect_metrics


def _add_the_finishing_state():
    """Pulsar's runner enters it once the outputs are back, and then offers a tool's failure to the state handlers."""
    finish_job = PulsarJobRunner.finish_job

    def finishing(self, job_state):
        job_state.job_wrapper.change_state("finishing", update_output_states=False)
        if self.get_client_from_state(job_state).full_status()["returncode"]:
            job_state.runner_state = JobState.runner_states.TOOL_DETECT_ERROR
            self._handle_runner_state("failure", job_state)
        if not job_state.runner_state_handled:
            finish_job(self, job_state)

    PulsarJobRunner.finish_job = finishing
