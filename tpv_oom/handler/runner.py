"""A job config has no key for state handlers, so ours loads as a runner that runs no jobs."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from galaxy.jobs.runners import BaseJobRunner

from tpv_oom.core.errors import InputError
from tpv_oom.core.settings import parse_settings
from tpv_oom.handler.requirements import unmet_requirements

log = logging.getLogger(__name__)


class ResubmitHandler(BaseJobRunner):  # type: ignore[misc]
    runner_name = "ResubmitHandler"

    def __init__(self, app: Any, nworkers: int, **settings: object) -> None:
        super().__init__(app, 0)
        try:
            self._settings = parse_settings(settings)
        except InputError as error:
            raise InputError(f"{app.config.job_config_file}, the tpv-oom runner: {error}") from None
        self._stop: Callable[[], None] | None = None

    def start(self) -> None:
        """Galaxy calls this once all runners exist, and before it recovers or starts any job."""
        try:
            if not (problems := unmet_requirements(self.app)):
                # Imported late: it stands on the parts that were just checked.
                from tpv_oom.handler.install import install

                self._stop = install(self.app, self._settings)
                return
        except Exception as error:
            log.exception("tpv-oom could not start")
            problems = [str(error)]
        log.critical("tpv-oom IS NOT ACTIVE, and Galaxy's own resubmission stays in place: %s", "; ".join(problems))

    def put(self, job_wrapper: Any) -> bool:
        job_wrapper.fail("This job was sent to the tpv-oom runner, which runs no jobs. Tell your administrator.")
        return False

    def stop_job(self, job_wrapper: Any) -> None:
        """No job runs here."""

    def shutdown(self) -> None:
        if self._stop:
            self._stop()
