"""Join a running handler process: verify every patch, apply them all, and undo them all on any error."""

from __future__ import annotations

import logging
import os
import re
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING

from galaxy.jobs.handler import JobHandler
from galaxy.model import Job
from sqlalchemy import update
from sqlalchemy.exc import SQLAlchemyError
from tpv.core import entities

from tpv_oom.core.errors import InputError
from tpv_oom.core.settings import Settings
from tpv_oom.handler import status_file
from tpv_oom.handler.advisor import HistoryAdvisor
from tpv_oom.handler.host.declarations import PATCHES
from tpv_oom.handler.host.fit import misfits, untested_galaxy
from tpv_oom.handler.host.patches import Mode
from tpv_oom.handler.site import Site
from tpv_oom.handler.startup_check import log_findings

if TYPE_CHECKING:
    from galaxy.app import GalaxyManagerApplication

log = logging.getLogger(__name__)


def install(app: GalaxyManagerApplication, settings: Settings) -> ExitStack:
    """Return what to close at shutdown. Raises, with nothing changed, if we cannot work here."""
    handler = app.job_manager.job_handler
    assert isinstance(handler, JobHandler)
    assert handler.dispatcher
    if "tpv_oom_site" in vars(handler):
        log.warning("tpv-oom is listed twice under runners. The first entry's settings apply.")
        return ExitStack()
    if not app.config.track_jobs_in_database:
        raise InputError("it needs track_jobs_in_database: true in galaxy.yml")
    runners = {
        name: runner
        for name, runner in handler.dispatcher.job_runners.items()
        if not type(runner).__module__.startswith("tpv_oom.handler")
    }
    stop_file = settings.stop_file or os.path.join(app.config.data_dir, "tpv_oom.stop")
    site = Site(settings, stop_file, _Database(app), partial(_count, app))
    with ExitStack() as undo, ExitStack() as running:
        apply_patches(site, [handler.job_queue, entities, *runners.values()], undo)
        running.callback(site.stopping.set)
        if settings.learn:
            site.advisor = advisor = HistoryAdvisor(app.model.engine, settings)
            advisor.start()
            running.callback(advisor.stop)
        arguments = (site, app.config.server_name)
        threading.Thread(target=status_file.keep_writing, args=arguments, name="tpv-oom status", daemon=True).start()
        if warning := untested_galaxy():
            log.warning("%s All the parts that it relies on are as it expects, so it runs.", warning)
        vars(handler)["tpv_oom_site"] = site
        undo.pop_all()  # The patches outlast the shutdown, as the other runners' threads may.
        stop = running.pop_all()
    log.info(
        "tpv-oom %s the runners %s. To stop all retries, create %s",
        "only observes" if settings.observe_only else "is active on",
        ", ".join(runners),
        stop_file,
    )
    log_findings(app)
    return stop


def apply_patches(site: Site, objects: Sequence[object], undo: ExitStack) -> None:
    """Patch the queue, runners and modules among `objects`. Raises InputError, before any change, if one differs."""
    mode = Mode.OBSERVING if site.settings.observe_only else Mode.RETRYING
    chosen = [patch for patch in PATCHES if patch.mode in (mode, Mode.ALWAYS)]
    targets = [(patch, owner) for patch in chosen for owner in patch.owners_among(objects)]
    problems = misfits(kind.__module__ for each in objects for kind in type(each).__mro__) or [
        f"{type(owner).__name__}.{patch.part.name} is missing"
        for patch, owner in targets
        if getattr(owner, patch.part.name, None) is None
    ]
    if problems:
        raise InputError("; ".join(problems))
    for patch, owner in targets:
        patch.apply(site, owner, undo)


class _Database:
    def __init__(self, app: GalaxyManagerApplication) -> None:
        self._model = app.model

    def rollback(self) -> None:
        with suppress(SQLAlchemyError):
            self._model.context.rollback()

    def takes_writes(self) -> bool:
        """Try a write that changes no row. A standby that is yet to be promoted answers reads."""
        with suppress(SQLAlchemyError), self._model.engine.begin() as connection:
            connection.execute(update(Job).where(Job.id == -1).values(state=Job.state))
            return True
        return False


def _count(app: GalaxyManagerApplication, name: str, tags: dict[str, str]) -> None:
    if client := getattr(app.execution_timer_factory, "galaxy_statsd_client", None):
        # Galaxy writes tags into the packet as they are, and statsd has no way to quote.
        client.incr(
            name, tags={key: re.sub(r"[^\w./+-]", "_", value, flags=re.ASCII) for key, value in tags.items() if value}
        )
