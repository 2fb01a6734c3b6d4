"""Join a running handler process: verify every patch, apply them all, and undo them all on any error."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, cast

from galaxy.jobs.handler import JobHandler, JobHandlerQueue, JobHandlerStopQueue

from tpv_oom.plugin.checks.review import log_findings
from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.core.settings import Settings
from tpv_oom.plugin.galaxy_patches.compatibility import incompatibilities, untested_galaxy, why_left_to_galaxy
from tpv_oom.plugin.galaxy_patches.declarations import patches_for
from tpv_oom.plugin.galaxy_patches.queue import NewJobs, StoppedJobs
from tpv_oom.plugin.galaxy_patches.runners.every_runner import JobScripts
from tpv_oom.plugin.handler.site import Database, Site
from tpv_oom.plugin.history.advisor import Advisor
from tpv_oom.plugin.history.handler_status import keep_writing_status
from tpv_oom.plugin.mapping.tpv_internals import refine_rules_in_tpv

if TYPE_CHECKING:
    from galaxy.app import GalaxyManagerApplication

log = logging.getLogger(__name__)


def install(app: GalaxyManagerApplication, settings: Settings, stop_file: str) -> ExitStack:
    """Return what to close at shutdown. Raises, with nothing changed, if we cannot work here."""
    handler = app.job_manager.job_handler
    assert isinstance(handler, JobHandler)
    assert handler.dispatcher
    new_jobs, stopped_jobs = cast(JobHandlerQueue, handler.job_queue), cast(JobHandlerStopQueue, handler.job_stop_queue)
    if "job_wrapper" in vars(new_jobs):
        log.warning("tpv-oom is listed twice under runners. The first entry's settings apply.")
        return ExitStack()
    if not app.config.track_jobs_in_database:
        raise InputError("it needs track_jobs_in_database: true in galaxy.yml")
    if problems := incompatibilities():
        raise InputError("; ".join(problems))
    runners = {
        name: runner
        for name, runner in handler.dispatcher.job_runners.items()
        if not type(runner).__module__.startswith("tpv_oom.plugin.")
    }
    database = Database(app.model.engine, app.model.context)
    site = Site(settings, stop_file, database, lambda: app.execution_timer_factory.galaxy_statsd_client)
    with ExitStack() as undo, ExitStack() as running:
        patched = _patch_runners(site, runners, undo)
        NewJobs(site, new_jobs, frozenset(runners.keys() - patched)).apply(undo)
        StoppedJobs(site, stopped_jobs, new_jobs).apply(undo)
        if not settings.observe_only:
            undo.enter_context(refine_rules_in_tpv())
        running.callback(site.stopping.set)
        if settings.learn:
            site.advisor = advisor = Advisor(app.model.engine, settings)
            advisor.start()
            running.callback(advisor.stop)
        running.callback(keep_writing_status(stop_file, partial(site.status, app.config.server_name)))
        if warning := untested_galaxy():
            log.warning("%s All the parts that it relies on are as it expects, so it runs.", warning)
        undo.pop_all()  # The patches outlast the shutdown, as the other runners' threads may.
        stop = running.pop_all()
    log.info(
        "tpv-oom %s the runners %s. To stop all retries, create %s",
        "only observes" if settings.observe_only else "is active on",
        ", ".join(patched),
        stop_file,
    )
    log_findings(app)
    return stop


def _patch_runners(site: Site, runners: Mapping[str, object], undo: ExitStack) -> list[str]:
    """Patch each runner that is compatible, and return their names."""
    patched, script_modules = [], set()
    for name, runner in runners.items():
        reason, patches = why_left_to_galaxy(type(runner)), patches_for(type(runner))
        if reason or not patches or not hasattr(runner, "runner_state_handlers"):
            log.error("tpv-oom leaves the runner %s to Galaxy: %s", name, reason or "runner_state_handlers is missing")
            continue
        patches(site, runner).apply(undo)
        patched.append(name)
        script_modules.add(patches.SCRIPTS_MODULE)
    for module in script_modules:
        JobScripts(site, import_module(module)).apply(undo)
    return patched
