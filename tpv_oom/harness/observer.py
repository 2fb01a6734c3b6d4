"""Runs inside the harness's Galaxy. It notes every dispatch, with or without tpv-oom, and stands in for the cluster."""

from __future__ import annotations

import json
import os
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from galaxy.jobs import JobWrapper
from galaxy.jobs.runners import BaseJobRunner

if TYPE_CHECKING:
    from galaxy.app import GalaxyManagerApplication

_CONTAINER_SWITCHES = ("docker_enabled", "singularity_enabled", "require_container")


class Observer(BaseJobRunner):
    runner_name = "Observer"

    def __init__(self, app: GalaxyManagerApplication, nworkers: int, journal: str, quick_metadata: bool) -> None:
        super().__init__(app, 0)
        self._journal = Path(journal)
        self._cleared_at: dict[int, float] = {}
        # The default for all destinations. The harness puts an empty galaxy-set-metadata on the PATH, and Galaxy
        # then sets metadata in this process, which saves each job the seconds that importing Galaxy takes.
        vars(app.config).update(use_metadata_binary=quick_metadata)
        self._quick_metadata = quick_metadata

    def start(self) -> None:
        dispatcher: Any = self.app.job_manager.job_handler.dispatcher
        dispatcher.job_runners = _LocalForAnyOther(dispatcher.job_runners)
        for name, runner in dispatcher.job_runners.items():
            runner.queue_job = self._noting(runner.queue_job, is_local=name == "local")
            if self._quick_metadata:
                # Pulsar's and Kubernetes' runners ignore that setting.
                runner._handle_metadata_externally = lambda *_, **__: None
        threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()

    def shutdown(self) -> None:
        """Do nothing, as there are no workers to stop."""

    def _noting(self, queue_job: Callable[[JobWrapper], None], is_local: bool) -> Callable[[JobWrapper], None]:
        def note_and_queue(wrapper: JobWrapper) -> None:
            destination = wrapper.job_destination
            facts = {name: getattr(destination, name) for name in ("runner", "params")}
            facts.update(destination=destination.id, tags=destination.tags or [], handler=self.app.config.server_name)
            with (self._journal / f"{wrapper.job_id}.dispatches").open("a") as file:
                file.write(json.dumps({**facts, "dispatched_at": time.time()}, default=str) + "\n")
            clear = self._a_second_apart(wrapper.clear_working_directory, wrapper.job_id)
            vars(wrapper).update(clear_working_directory=clear)
            if is_local:
                _drop_what_needs_the_cluster(wrapper)
            queue_job(wrapper)

        return note_and_queue

    def _a_second_apart(self, clear: Callable[[], None], job_id: int) -> Callable[[], None]:
        """Return `clear` with a second between calls: Galaxy names each old directory after the time, in seconds."""

        def wait_and_clear() -> None:
            time.sleep(max(0, self._cleared_at.get(job_id, 0) + 1 - time.time()))
            clear()
            self._cleared_at[job_id] = time.time()

        return wait_and_clear


class _LocalForAnyOther(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        return self["local"]


def _drop_what_needs_the_cluster(wrapper: JobWrapper) -> None:
    destination = wrapper.job_destination
    destination.params = {name: value for name, value in destination.params.items() if name not in _CONTAINER_SWITCHES}
    if destination.runner != "local":
        destination.env = [entry for entry in destination.env if entry.get("name")]
    # Galaxy also reads the parameters that it has stored with the job.
    configured = wrapper.get_destination_configuration
    vars(wrapper)["get_destination_configuration"] = lambda key, default=None: (
        key not in _CONTAINER_SWITCHES and configured(key, default)
    )


def _end_with(parent_id: int) -> None:
    """Kill this Galaxy once its parent is gone, as a harness that was killed outright cannot stop it."""
    while os.getppid() == parent_id:
        time.sleep(1)
    os.killpg(0, signal.SIGKILL)
