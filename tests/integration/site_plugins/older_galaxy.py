"""A runner, listed after ours, that hides a part of Galaxy until ours has started."""

from galaxy.jobs import MinimalJobWrapper
from galaxy.jobs.runners import BaseJobRunner


class LacksAPart(BaseJobRunner):
    runner_name = "LacksAPart"

    def __init__(self, app, nworkers):
        super().__init__(app, 0)
        self._part = MinimalJobWrapper.queue_with_limit
        del MinimalJobWrapper.queue_with_limit

    def start(self):
        MinimalJobWrapper.queue_with_limit = self._part

    def shutdown(self):
        pass
