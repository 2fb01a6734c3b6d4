"""A throwaway Galaxy: its folder, its processes and its jobs."""

from __future__ import annotations

import importlib.util
import os
import secrets
import shutil
import tempfile
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tpv_oom.harness import configs
from tpv_oom.harness.jobs import Job
from tpv_oom.harness.process import GalaxyProcess, HarnessError, call, wait_for
from tpv_oom.plugin.core.errors import InputError

_LOG_TAIL_CHARS = 3000


class Galaxy:
    """A Galaxy server that runs while its `with` block does. docs/testing-rules.md explains the arguments."""

    folder: Path

    def __init__(
        self,
        tpv_files: Iterable[str | Path],
        *,
        tools: Iterable[str | Path] = ("hog",),
        rules_module: str = "tpv_oom.rules",
        handler: Mapping[str, Any] | bool = True,
        job_config: Mapping[str, Any] | None = None,
        galaxy_config: Mapping[str, Any] | None = None,
        env: Mapping[str, str] | None = None,
        processes: Sequence[str] = ("main",),
        quick_metadata: bool = True,
    ) -> None:
        if importlib.util.find_spec("uvicorn") is None or importlib.util.find_spec("galaxy.webapps") is None:
            raise InputError("The harness needs a Galaxy server. Install tpv-oom with its `galaxy` extra.")
        self._tpv_files = [_source(file) for file in ([tpv_files] if isinstance(tpv_files, (str, Path)) else tpv_files)]
        self._tools = [tools] if isinstance(tools, str) else list(tools)
        self._rules_module = rules_module
        self._handler = handler if isinstance(handler, Mapping) else {} if handler else None
        self._changes = (job_config or {}, galaxy_config or {}, env or {})
        self._process_names = processes
        self._quick_metadata = quick_metadata
        self._processes: list[GalaxyProcess] = []
        self._users: dict[str, tuple[str, str]] = {}
        self._creating_a_user = threading.Lock()

    def __enter__(self) -> Galaxy:
        self.folder = Path(tempfile.mkdtemp(prefix="tpv-oom-")).resolve()
        try:
            self._lay_out()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        try:
            for process in self._processes:
                process.kill_with_jobs()
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)

    def start(self) -> None:
        """Start the processes that are not running, with `job_config` and `galaxy_config` as they now are."""
        configs.write_yaml(self.folder / "job_conf.yml", self.job_config)
        configs.write_yaml(self.folder / "galaxy.yml", {"galaxy": self.galaxy_config})
        # One at a time, as the first creates the database.
        for process in self._processes:
            if process.pid is None:
                process.start()
                _wait_until_ready(process)

    def kill(self) -> None:
        """SIGKILL all of Galaxy's processes. `start` brings them back."""
        for process in self._processes:
            process.kill()

    def submit(
        self,
        tool: str = "hog",
        *,
        need_gb: float = 0,
        script: str = "",
        user: str = configs.ADMIN_EMAIL,
        inputs: Mapping[str, Any] | None = None,
    ) -> Job:
        """Start a job that runs `script`, if any, and then needs `need_gb`."""
        order = {"need_gb": need_gb, "script": script.encode().hex(), "input": None, **(inputs or {})}
        body = {"tool_id": tool, "history_id": self.history_of(user), "inputs": order}
        return self.job(self.api("POST", "tools", body, user=user)["jobs"][0]["id"])

    def run(self, tool: str = "hog", **options: Any) -> Job:
        """Submit a job and wait for its end."""
        return self.submit(tool, **options).wait()

    def job(self, encoded_id: str) -> Job:
        return Job(self.api, self.folder / "tools" / "journal", encoded_id)

    def api(self, method: str, path: str, body: object = None, *, user: str = configs.ADMIN_EMAIL) -> Any:
        """Call /api/`path` as the user with this e-mail address, who is created on first use."""
        return call(self._processes[0].url, self._key_and_history(user)[0], method, path, body)

    def history_of(self, user: str = configs.ADMIN_EMAIL) -> str:
        return self._key_and_history(user)[1]

    @property
    def log(self) -> str:
        return "".join(process.log() for process in self._processes)

    @property
    def pids(self) -> list[int]:
        return [pid for process in self._processes if (pid := process.pid)]

    @property
    def database_url(self) -> str:
        return str(self.galaxy_config["database_connection"])

    def _lay_out(self) -> None:
        job_changes, galaxy_changes, env_changes = self._changes
        configs.write_tools(self.folder, self._tools)
        base = configs.job_config(self.folder, self._tpv_files, self._rules_module, self._handler, self._quick_metadata)
        self.job_config = configs.merged(base, job_changes)
        self.galaxy_config = configs.merged(configs.galaxy_config(self.folder), galaxy_changes)
        env = configs.environment(self.folder, self._quick_metadata, env_changes)
        self._processes = [GalaxyProcess(name, self.folder, env) for name in self._process_names]

    def _key_and_history(self, email: str) -> tuple[str, str]:
        with self._creating_a_user:
            if email not in self._users:
                url, bootstrap_key = self._processes[0].url, self.galaxy_config["bootstrap_admin_api_key"]
                account = {"email": email, "username": f"user{len(self._users)}", "password": secrets.token_hex(8)}
                user_id = call(url, bootstrap_key, "POST", "users", account)["id"]
                key = call(url, bootstrap_key, "POST", f"users/{user_id}/api_key")
                self._users[email] = key, call(url, key, "POST", "histories", {"name": "tpv-oom"})["id"]
        return self._users[email]


def _source(file: str | Path) -> str:
    if "://" in str(file):
        return str(file)
    if not os.path.isfile(file):
        raise InputError(f"{file}: there is no such TPV file.")
    return os.path.abspath(file)


def _wait_until_ready(process: GalaxyProcess) -> None:
    def answers() -> bool:
        if process.pid is None:
            raise HarnessError(
                f"Galaxy stopped while starting. The end of its log:\n{process.log()[-_LOG_TAIL_CHARS:]}"
            )
        try:
            return bool(call(process.url, "", "GET", "version"))
        except OSError:
            return False

    wait_for(answers, "Galaxy to start")
