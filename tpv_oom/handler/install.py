"""Join a running Galaxy handler process."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from tpv_oom.core.settings import Settings
from tpv_oom.handler.advisor import HistoryAdvisor
from tpv_oom.handler.claims import hook_recovery
from tpv_oom.handler.runner import ResubmitHandler
from tpv_oom.handler.runner_hooks import hook_runner
from tpv_oom.handler.site import Site
from tpv_oom.handler.startup_check import log_findings
from tpv_oom.handler.wrapper import AttemptWrapper
from tpv_oom.mapping.refinement import refine_rules_in_tpv

log = logging.getLogger(__name__)


def install(app: Any, settings: Settings) -> Callable[[], None]:
    """Returns what to call at shutdown."""
    site = Site(app, settings)
    queue, dispatcher = app.job_manager.job_handler.job_queue, app.job_manager.job_handler.dispatcher
    if isinstance(queue.job_wrapper, partial) and queue.job_wrapper.func is AttemptWrapper:
        log.warning("tpv-oom is listed twice under runners. The first entry's settings apply.")
        return lambda: None
    runners = {name: each for name, each in dispatcher.job_runners.items() if not isinstance(each, ResubmitHandler)}

    queue.sa_session = site.parking.hiding(queue.sa_session)
    queue.job_wrapper = partial(AttemptWrapper, site, queue)
    if not settings.observe_only:
        hook_recovery(queue)
        refine_rules_in_tpv()
    for runner in runners.values():
        hook_runner(site, runner)
    log.info(
        "tpv-oom %s the runners %s. To stop all retries, create %s",
        "only observes" if settings.observe_only else "is active on",
        ", ".join(runners),
        site.stop_file,
    )
    log_findings(app)
    if not settings.learn:
        return lambda: None
    site.advisor = advisor = HistoryAdvisor(app.model.engine, settings)
    advisor.start()
    return advisor.stop
