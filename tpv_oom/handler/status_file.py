"""Keep this process's file for `tpv-oom status` up to date."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from tpv_oom.history.handler_status import HEARTBEAT_SECONDS, HandlerStatus, OpenBreaker, status_folder

if TYPE_CHECKING:
    from tpv_oom.handler.site import Site

log = logging.getLogger(__name__)

_EVERY_SECONDS = 1


def keep_writing(site: Site, server_name: str) -> None:
    """Write until Galaxy shuts down. Give it a thread of its own, so that a slow disk holds up no job."""

    def status() -> HandlerStatus:
        now = site.now()
        breakers = tuple(
            OpenBreaker(tool=key.tool_id, user_id=key.user_id, open_until=until)
            for key, until in site.breaker.open_until(now).items()
        )
        return HandlerStatus(
            handler=server_name,
            mode="observing" if site.settings.observe_only else "active",
            breakers=breakers,
            holds=site.waiting.holds(now),
        )

    _write_until(site.stopping, site.stop_file, status)


def staying_out(stop_file: str, server_name: str, reason: str) -> Callable[[], None]:
    """Start a thread that tells why this handler is not active, and return the function that stops it."""
    # An error's text can hold what UTF-8 cannot, such as an undecodable path.
    status = HandlerStatus(handler=server_name, mode="staying_out", reason=reason.encode(errors="replace").decode())
    arguments = (stopping := threading.Event(), stop_file, lambda: status)
    threading.Thread(target=_write_until, args=arguments, name="tpv-oom status", daemon=True).start()
    return stopping.set


def _write_until(stopping: threading.Event, stop_file: str, current: Callable[[], HandlerStatus]) -> None:
    """Write each change, and at each heartbeat, so that a dead handler's file can be told from a quiet one's."""
    written, due, has_failed, folder = None, 0.0, False, status_folder(stop_file)
    while True:
        try:
            if (status := current()) != written or time.monotonic() >= due:
                status.stamped().write(folder)
                written, due = status, time.monotonic() + HEARTBEAT_SECONDS
        except OSError as error:
            if not has_failed:
                log.error("tpv-oom: %s: %s. Jobs go on, but `tpv-oom status` cannot see all.", folder, error.strerror)
            has_failed = True
        if stopping.wait(_EVERY_SECONDS):
            return
