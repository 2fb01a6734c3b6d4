"""Load tpv-oom into Galaxy. A job config has no key for state handlers, so ours is a runner that runs no jobs."""

from __future__ import annotations

import logging
import os
from contextlib import ExitStack
from typing import TYPE_CHECKING

from galaxy.jobs.runners import BaseJobRunner

from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.core.settings import parse_settings
from tpv_oom.plugin.galaxy_patches.patches import before_runners_start, why_not_imported
from tpv_oom.plugin.history.handler_status import report_staying_out

if TYPE_CHECKING:
    from galaxy.app import GalaxyManagerApplication
    from galaxy.jobs import MinimalJobWrapper

log = logging.getLogger(__name__)


class ResubmitHandler(BaseJobRunner):
    runner_name = "ResubmitHandler"

    def __init__(self, app: GalaxyManagerApplication, nworkers: int, **settings: object) -> None:
        super().__init__(app, 0)
        try:
            self._settings = parse_settings(settings)
        except InputError as error:
            raise InputError(f"{app.config.job_config_file}, the tpv-oom runner: {error}") from None
        self._running: ExitStack | None = None
        before_runners_start(self.start)

    def start(self) -> None:
        """Join the server, whole or not at all. Galaxy calls this before it recovers or starts any job."""
        if self._running is not None:
            return
        self._running = ExitStack()
        stop_file = self._settings.stop_file or os.path.join(self.app.config.data_dir, "tpv_oom.stop")
        try:
            # Imported late, as it stands on parts of Galaxy and TPV that may not be there.
            from tpv_oom.plugin.galaxy_patches.install import install

            self._running = install(self.app, self._settings, stop_file)
        except Exception as error:
            reason = why_not_imported(error) if isinstance(error, ImportError) else str(error)
            log.critical(
                "tpv-oom IS NOT ACTIVE, and Galaxy's own resubmission stays in place: %s",
                reason,
                exc_info=not isinstance(error, (InputError, ImportError)),
            )
            self._running.callback(report_staying_out(stop_file, self.app.config.server_name, reason))

    def put(self, job_wrapper: MinimalJobWrapper) -> bool:
        job_wrapper.fail("This job was sent to the tpv-oom runner, which runs no jobs. Tell your administrator.")
        return False

    def stop_job(self, job_wrapper: MinimalJobWrapper) -> None:
        """Do nothing, as no job runs here."""

    def shutdown(self) -> None:
        if self._running:
            self._running.close()
