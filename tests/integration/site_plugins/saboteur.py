"""A runner that lets a test stop Galaxy at an exact point in our code, or repeat a report. Files steer it."""

import copy
import errno
import functools
import os
import threading
import time
from contextlib import suppress
from pathlib import Path

from galaxy.jobs import JobWrapper
from galaxy.jobs.handler import JobHandlerQueue
from galaxy.jobs.runners import BaseJobRunner
from sqlalchemy.exc import OperationalError

from tpv_oom.plugin.galaxy_patches import workspace
from tpv_oom.plugin.galaxy_patches.galaxy_job import GalaxyJob
from tpv_oom.plugin.galaxy_patches.runners.every_runner import Runner
from tpv_oom.plugin.handler import failure, phases

POINTS = {
    "deciding": (failure, "decide"),
    "recording": (phases, "record_failure"),
    "clearing": (workspace, "clear_attempt"),
    "requeueing": (phases, "requeue"),
    "mapping": (GalaxyJob, "use_last_mapping"),
    "checking_limits": (JobHandlerQueue, "_JobHandlerQueue__check_user_jobs"),
    "dispatching": (JobWrapper, "enqueue"),
    "preparing": (JobWrapper, "prepare"),
    "failing": (JobWrapper, "fail"),
    "finishing": (JobWrapper, "finish"),
    "discovering": (JobWrapper, "discover_outputs"),
    "storing_the_id": (JobWrapper, "set_external_id"),
}


class Saboteur(BaseJobRunner):
    runner_name = "Saboteur"

    def __init__(self, app, nworkers):
        super().__init__(app, 0)
        self._first_reports = {}

    def start(self):
        for point, (module, name) in POINTS.items():
            setattr(module, name, _with_trap(point, getattr(module, name)))
        Runner.finish_unless_failed = self._keeping_reports(Runner.finish_unless_failed)
        threading.Thread(target=self._repeat_reports, daemon=True).start()

    def _keeping_reports(self, finish):
        def keep_and_finish(patches, call, job_state, *arguments, **options):
            self._first_reports.setdefault(job_state.job_wrapper.job_id, (patches.target, copy.copy(job_state)))
            finish(patches, call, job_state, *arguments, **options)

        return keep_and_finish

    def _repeat_reports(self):
        while True:
            for request in Path().glob("repeat.*"):
                runner, job_state = self._first_reports[int(request.suffix[1:])]
                job_state.stop_job = True
                job_state.job_wrapper.change_state("queued")
                runner.fail_job(copy.copy(job_state))
                runner._finish_or_resubmit_job(copy.copy(job_state), "", "")
                job_state.job_wrapper.fail("a late report")
                request.unlink()
            time.sleep(0.1)

    def shutdown(self):
        pass


def _with_trap(point, function):
    trap, caught = Path(f"trap.{point}"), Path(f"caught.{point}")

    @functools.wraps(function)
    def trapped(*arguments, **options):
        action = None
        with suppress(FileNotFoundError):
            action = trap.read_text()
        if action and (not caught.exists() or action == "pause all"):
            caught.touch()
            if action == "raise":
                raise RuntimeError(f"sabotage while {point}")
            if action == "fill the disk":
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), "/sabotage")
            if action == "lose the answer":
                function(*arguments, **options)
            if action.startswith("lose"):
                raise OperationalError("SELECT secret FROM job", {}, Exception("server closed the connection"))
            while trap.exists():
                time.sleep(0.05)
        return function(*arguments, **options)

    return trapped
