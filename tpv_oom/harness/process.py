"""One Galaxy process on a loopback port."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

LOOPBACK = "127.0.0.1"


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
        application = "tpv_oom.harness.application:factory"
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
