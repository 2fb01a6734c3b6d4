"""One Galaxy process on a loopback port."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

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
        """None unless it is running."""
        return self._process.pid if self._process and self._process.poll() is None else None

    def kill(self) -> None:
        """SIGKILL, for Galaxy alone: its jobs go on."""
        if self._process:
            self._process.kill()
            self._process.wait()

    def kill_with_jobs(self) -> None:
        self.kill()
        # Each local job has a process group of its own, but stays in Galaxy's session.
        while members := [pid for pid in _running_processes() if _session_of(pid) in self._sessions]:
            for pid in members:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        self._sessions.clear()

    def log(self) -> str:
        return self.log_file.read_text(errors="replace") if self.log_file.exists() else ""


def _running_processes() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _session_of(pid: int) -> int | None:
    """None for a process that has ended, even if nobody has collected it."""
    try:
        state, _, _, session = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()[:4]
    except (OSError, ValueError):
        return None
    return None if state == "Z" else int(session)
