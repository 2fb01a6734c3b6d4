"""Keep this process's file for `tpv-oom status` up to date."""

from __future__ import annotations

from tpv_oom.handler.site import Site
from tpv_oom.history.handler_status import HandlerStatus, OpenBreaker, status_folder

_EVERY_SECONDS = 1


def keep_writing(site: Site, server_name: str) -> None:
    """Write each change until Galaxy shuts down. It has a thread of its own, so that a slow disk holds up no job."""
    written, folder = None, status_folder(site.stop_file)
    while True:
        now = site.now()
        breakers = tuple(
            OpenBreaker(tool=key.tool_id, user_id=key.user_id, open_until=until)
            for key, until in site.breaker.open_until(now).items()
        )
        status = HandlerStatus(handler=server_name, breakers=breakers, holds=site.waiting.holds(now))
        try:
            if status != written:
                status.write(folder)
                written = status
        except OSError as error:
            site.report_once(f"{folder}: {error.strerror}. Retries go on, but `tpv-oom status` cannot see all.")
        if site.stopping.wait(_EVERY_SECONDS):
            return
