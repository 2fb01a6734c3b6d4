"""A runner that changes a part of Galaxy as a later release might."""

from galaxy.jobs.handler import JobHandlerQueue
from galaxy.jobs.runners import BaseJobRunner


class ChangesAPart(BaseJobRunner):
    runner_name = "ChangesAPart"

    def __init__(self, app, nworkers):
        super().__init__(app, 0)
        verify = JobHandlerQueue._JobHandlerQueue__verify_job_ready

        def changed(self, job, job_wrapper, novelty=None):
            return verify(self, job, job_wrapper)

        JobHandlerQueue._JobHandlerQueue__verify_job_ready = changed

    def start(self):
        pass

    def shutdown(self):
        pass
