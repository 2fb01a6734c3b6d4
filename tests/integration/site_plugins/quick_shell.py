"""A runner that makes the cli runner look sooner for a command's end. It waits 3 s, and runs two for each ended job."""

from functools import partialmethod

from galaxy.jobs.runners import BaseJobRunner
from galaxy.jobs.runners.util.cli.shell.local import LocalShell


class QuickShell(BaseJobRunner):
    runner_name = "QuickShell"

    def __init__(self, app, nworkers):
        super().__init__(app, 0)

    def start(self):
        LocalShell.execute = partialmethod(LocalShell.execute, timeout_check_interval=0.1)

    def shutdown(self):
        pass
