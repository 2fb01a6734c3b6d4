"""Run the static checks inside a Galaxy server, beside its work, and log what they find."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from galaxy.structured_app import MinimalManagerApp

log = logging.getLogger(__name__)

THREAD_NAME = "tpv-oom-check"
_NO_DIGITS = str.maketrans("", "", "0123456789")


def log_findings(app: MinimalManagerApp) -> None:
    """Check `app`'s job config and its TPV files in a thread. Returns at once, and never raises."""
    try:
        checks = vars(app).setdefault("tpv_oom_checks", _Checks())
        threading.Thread(target=checks.run, args=(app,), name=THREAD_NAME, daemon=True).start()
    except Exception:
        log.exception("tpv-oom could not start to check the resubmit rules")


class _Checks:
    """Remembers only what it has logged, and which files it read; the rules themselves are dropped after each run."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._logged: set[tuple[str, ...]] = set()
        self._stamps: dict[str, tuple[int, int] | None] | None = None

    def run(self, app: MinimalManagerApp) -> None:
        with self._lock:
            try:
                if self._stamps is None or self._stamps != _stamps(self._stamps):
                    self._check(app)
            except Exception as error:
                if self._is_new(repr(error)):
                    log.warning("tpv-oom could not check the resubmit rules; they apply all the same", exc_info=True)

    def _check(self, app: MinimalManagerApp) -> None:
        # Imported here, so that it is this thread that waits.
        from tpv_oom.plugin.checks.environments import settings_of
        from tpv_oom.plugin.checks.job_config import local_paths, running_job_config, setup_of
        from tpv_oom.plugin.checks.review import Review

        job_config = running_job_config(app)
        self._stamps = _stamps(local_paths(job_config))
        ignored = settings_of(job_config).ignore_findings
        for each in Review(setup_of(job_config, folders=())).findings:
            words = each.message.translate(_NO_DIGITS)  # Line numbers move with any edit above them.
            if each.code not in ignored and self._is_new(each.file, each.key, each.code, words):
                log.warning(
                    "tpv-oom: %s: %s: %s Fix: %s [%s]", each.place, each.severity, each.message, each.fix, each.code
                )

    def _is_new(self, *identity: str) -> bool:
        is_new = identity not in self._logged
        self._logged.add(identity)
        return is_new


def _stamps(paths: Iterable[str]) -> dict[str, tuple[int, int] | None]:
    statuses = {path: os.stat(path) if os.path.exists(path) else None for path in paths}
    return {path: (status.st_mtime_ns, status.st_size) if status else None for path, status in statuses.items()}
