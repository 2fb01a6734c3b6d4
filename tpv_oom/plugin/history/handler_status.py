"""The file in which each handler process tells `tpv-oom status` what only that process knows.

docs/status.md describes the format. A new field needs a default; any other change needs a new version.
"""

from __future__ import annotations

import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal
from urllib.parse import quote

import psutil
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from tpv_oom.plugin.core.errors import InputError

log = logging.getLogger(__name__)

Hold = Literal["breaker", "rule", "galaxy_limit", "database"]
"""What keeps a retry that is due from starting."""
Mode = Literal["active", "observing", "staying_out", "unknown"]

HEARTBEAT_SECONDS = 10
_EVERY_SECONDS = 1
_STALE_SECONDS = 60


class OpenBreaker(BaseModel, frozen=True):
    tool: str
    user_id: int | None
    open_until: FiniteFloat
    """Unix time."""


class HandlerStatus(BaseModel, frozen=True):
    version: Literal[1] = 1
    handler: str
    """Galaxy's `server_name`."""
    breakers: tuple[OpenBreaker, ...] = ()
    holds: dict[int, Hold] = {}
    """By job id."""
    mode: Mode = "unknown"
    reason: str | None = None
    """Why it stays out."""
    written_at: FiniteFloat | None = Field(default=None, ge=0, lt=2**37)
    """Unix time."""
    host: str | None = None
    pid: int | None = Field(default=None, gt=0, lt=2**31)

    def has_stopped(self, now: float) -> bool:
        """Return whether the handler is known to be gone. On its own host, that shows at once."""
        if self.pid and self.host == _this_host() and not psutil.pid_exists(self.pid):
            return True
        return self.written_at is not None and now - self.written_at > _STALE_SECONDS

    def write(self, folder: Path) -> None:
        """Replace this handler's file in one step. Raises OSError. Call it from one thread at a time."""
        path = folder / f"{quote(self.handler, safe='')}.json"
        draft = path.with_suffix(".draft")
        folder.mkdir(parents=True, exist_ok=True)
        draft.write_text(self.model_dump_json(), encoding="utf-8")
        draft.replace(path)


def _this_host() -> str:
    """Return the host's name and its namespace of process ids, as a container may share the name."""
    return f"{socket.gethostname()} {os.path.basename(os.path.realpath('/proc/self/ns/pid'))}"


def status_folder(stop_file: str | os.PathLike[str]) -> Path:
    return Path(stop_file).parent / "tpv_oom_status"


def read_status(path: Path) -> HandlerStatus:
    """Return what one handler wrote. Raises InputError if the file cannot be used."""
    try:
        return HandlerStatus.model_validate_json(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Run this as a user who may read it.") from None
    except ValidationError:
        raise InputError(
            f"{path}: it is damaged, or from a later tpv-oom. Upgrade tpv-oom here, or restart that handler."
        ) from None


def report_staying_out(stop_file: str, server_name: str, reason: str) -> Callable[[], None]:
    """Keep telling why this handler is not active, and return the function that stops that."""
    # An error's text can hold what UTF-8 cannot, such as an undecodable path.
    status = HandlerStatus(handler=server_name, mode="staying_out", reason=reason.encode(errors="replace").decode())
    return keep_writing_status(stop_file, lambda: status)


def keep_writing_status(stop_file: str, current: Callable[[], HandlerStatus]) -> Callable[[], None]:
    """Write in a thread, so that a slow disk holds up no job, and return the function that stops it."""
    stopping, folder = threading.Event(), status_folder(stop_file)
    threading.Thread(target=_write_until, args=(stopping, folder, current), name="tpv-oom status", daemon=True).start()
    return stopping.set


def _write_until(stopping: threading.Event, folder: Path, current: Callable[[], HandlerStatus]) -> None:
    """Write each change, and at each heartbeat, so that a dead handler's file can be told from a quiet one's."""
    written, due, has_failed = None, 0.0, False
    while True:
        try:
            if (status := current()) != written or time.monotonic() >= due:
                stamps = {"written_at": time.time(), "host": _this_host(), "pid": os.getpid()}
                status.model_copy(update=stamps).write(folder)
                written, due = status, time.monotonic() + HEARTBEAT_SECONDS
        except OSError as error:
            if not has_failed:
                log.error("tpv-oom: %s: %s. Jobs go on, but `tpv-oom status` cannot see all.", folder, error.strerror)
            has_failed = True
        if stopping.wait(_EVERY_SECONDS):
            return
