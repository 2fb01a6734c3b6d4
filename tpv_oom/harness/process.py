"""One Galaxy process on a loopback port, and calls to its API."""

import gc
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import psutil
import requests

LOOPBACK = "127.0.0.1"
TIMEOUT_SECONDS = 300

_Result = TypeVar("_Result")


class HarnessError(Exception):
    """Galaxy did not do what the harness asked of it."""


class GalaxyProcess:
    def __init__(self, name: str, folder: Path, env: Mapping[str, str]) -> None:
        self.name = name
        self.log_file = folder / f"{name}.log"
        self.url = ""
        self._folder = folder
        self._env = {**env, "GALAXY_CONFIG_FILE": str(folder / "galaxy.yml"), "GALAXY_CONFIG_SERVER_NAME": name}
        self._process: subprocess.Popen[bytes] | None = None
        self._sessions: list[int] = []

    def start(self) -> None:
        with socket.socket() as probe:
            probe.bind((LOOPBACK, 0))
            port = probe.getsockname()[1]
        self.url = f"http://{LOOPBACK}:{port}"
        application = "tpv_oom.harness.process:factory"
        options = ["--factory", "--no-access-log", f"--host={LOOPBACK}", f"--port={port}"]
        with self.log_file.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "uvicorn", *options, application],
                cwd=self._folder,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self._sessions.append(self._process.pid)

    @property
    def pid(self) -> int | None:
        """The process's id, or None unless it is running."""
        return self._process.pid if self._process and self._process.poll() is None else None

    def kill(self) -> None:
        """Send SIGKILL to Galaxy alone: its jobs go on."""
        if self._process:
            self._process.kill()
            self._process.wait()

    def kill_with_jobs(self) -> None:
        self.kill()
        while members := list(self._members()):
            for process in members:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self._sessions.clear()

    def log(self) -> str:
        return self.log_file.read_text(errors="replace") if self.log_file.exists() else ""

    def _members(self) -> Iterator[psutil.Process]:
        """Yield what still runs in Galaxy's sessions. Each local job has its own process group, but stays in one."""
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if os.getsid(process.pid) in self._sessions and process.status() != psutil.STATUS_ZOMBIE:
                    yield process


def call(url: str, key: str, method: str, path: str, body: object = None) -> Any:
    """Return the answer of /api/`path`: decoded if it is JSON, or else as text. Raises HarnessError for a refusal."""
    with requests.Session() as session:
        session.trust_env = False  # No proxy and no .netrc.
        session.headers["x-api-key"] = key
        response = session.request(method, f"{url}/api/{path}", json=body, timeout=TIMEOUT_SECONDS)
    response.encoding = "utf-8"
    if not response.ok:
        raise HarnessError(f"{method} /api/{path}: {response.status_code} {response.text}")
    is_json = response.content and response.headers.get("content-type", "").startswith("application/json")
    return response.json() if is_json else response.text


def wait_for(check: Callable[[], _Result | None], what: str, timeout_seconds: float = TIMEOUT_SECONDS) -> _Result:
    """Call `check` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := check()):
        if time.monotonic() > deadline:
            raise HarnessError(f"Waited {timeout_seconds:g} s for {what}.")
        time.sleep(0.25)
    return result


def factory() -> Any:
    """Return what uvicorn serves: Galaxy's own application, started in half the time."""
    # Galaxy builds millions of lasting objects while it starts, and collecting among them is wasted.
    gc.disable()
    from galaxy.webapps.galaxy import fast_app, fast_factory

    # Nobody reads this server's API documentation.
    fast_app.include_legacy_openapi = lambda *_: None
    application = fast_factory.factory()
    gc.freeze()
    gc.enable()
    return application
