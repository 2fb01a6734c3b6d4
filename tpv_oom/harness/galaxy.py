"""A throwaway Galaxy: its folder and config files, its processes and its jobs."""

from __future__ import annotations

import importlib.util
import json
import os
import secrets
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from tpv_oom.harness.hog import MEM_VARIABLE
from tpv_oom.harness.process import TIMEOUT_SECONDS, GalaxyProcess, HarnessError, call, wait_for
from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.core.sizes import int_if_whole

_FINAL_STATES = ("ok", "error", "deleted", "paused")
_LOG_TAIL_CHARS = 3000
ADMIN_EMAIL = "admin@example.org"
HANDLER_CLASS = "galaxy_plugins.tpv_oom:ResubmitHandler"

_HERE = Path(__file__).parent
# A tool entry that matches every id, under a name that no site uses. It tells the hog its memory.
_TELL_THE_HOG = {"tools": {"(?#harness).*": {"env": {MEM_VARIABLE: "{mem}"}}}}


@dataclass(frozen=True)
class Attempt:
    mem_gb: float | None
    destination: str
    runner: str
    handler: str
    params: dict[str, Any]
    tags: list[str]
    env: dict[str, str] = field(repr=False)
    dispatched_at: float
    started_at: float
    ended_at: float | None
    """None while it runs, and if it was killed."""
    exit_code: int | None


class Job:
    """A job on the harness's Galaxy. Its attempts are what the tool itself saw, not what tpv-oom recorded."""

    def __init__(self, api: Callable[..., Any], journal: Path, encoded_id: str) -> None:
        self._api = api
        self.encoded_id = encoded_id
        self.id: int = api("GET", f"configuration/decode/{encoded_id}")["decoded_id"]
        self._journal = journal / str(self.id)

    def __repr__(self) -> str:
        return f"<job {self.id}: {self.sizes_gb}>"

    def wait(self, timeout_seconds: float = TIMEOUT_SECONDS) -> Job:
        wait_for(lambda: self.state in _FINAL_STATES, f"job {self.id} to end", timeout_seconds)
        return self

    def cancel(self) -> None:
        self._api("DELETE", f"jobs/{self.encoded_id}")

    @property
    def state(self) -> str:
        return str(self._api("GET", f"jobs/{self.encoded_id}")["state"])

    @property
    def details(self) -> dict[str, Any]:
        """The job as Galaxy's API shows it to an admin."""
        return dict(self._api("GET", f"jobs/{self.encoded_id}?full=true"))

    @property
    def dataset(self) -> dict[str, Any]:
        """Its first output, as Galaxy's API shows it."""
        return dict(self._api("GET", f"datasets/{self._dataset_id}"))

    @property
    def info(self) -> str:
        """What the user reads on the dataset."""
        return self.dataset["misc_info"] or ""

    @property
    def output(self) -> str:
        return str(self._api("GET", f"datasets/{self._dataset_id}/display?raw=true"))

    @property
    def sizes_gb(self) -> list[float | None]:
        return [attempt.mem_gb for attempt in self.attempts]

    @property
    def attempts(self) -> list[Attempt]:
        runs, dispatches = self._read(".runs"), self._read(".dispatches")
        ends = {run.pop("number"): run for run in runs if "ended_at" in run}
        attempts = []
        for number, run in enumerate((run for run in runs if "started_at" in run), start=1):
            dispatch = [each for each in dispatches if each["dispatched_at"] <= run["started_at"]][-1]
            run["mem_gb"] = run["mem_gb"] and int_if_whole(run["mem_gb"])
            attempts.append(Attempt(**dispatch, **run, **ends.get(number, {"ended_at": None, "exit_code": None})))
        return attempts

    @property
    def _dataset_id(self) -> str:
        return str(next(iter(self._api("GET", f"jobs/{self.encoded_id}")["outputs"].values()))["id"])

    def _read(self, suffix: str) -> list[dict[str, Any]]:
        path = self._journal.with_suffix(suffix)
        # The last line may still be being written.
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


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
        write_yaml(self.folder / "job_conf.yml", self.job_config)
        write_yaml(self.folder / "galaxy.yml", {"galaxy": self.galaxy_config})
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
        user: str = ADMIN_EMAIL,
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

    def api(self, method: str, path: str, body: object = None, *, user: str = ADMIN_EMAIL) -> Any:
        """Call /api/`path` as the user with this e-mail address, who is created on first use."""
        return call(self._processes[0].url, self._key_and_history(user)[0], method, path, body)

    def history_of(self, user: str = ADMIN_EMAIL) -> str:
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
        _write_tools(self.folder, self._tools)
        base = _job_config(self.folder, self._tpv_files, self._rules_module, self._handler, self._quick_metadata)
        self.job_config = merged(base, job_changes)
        self.galaxy_config = merged(_galaxy_config(self.folder), galaxy_changes)
        env = _environment(self.folder, self._quick_metadata, env_changes)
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


def _write_tools(folder: Path, tools: Iterable[str | Path]) -> None:
    """Write the toolbox: a stand-in tool for each id, and each Path as it is."""
    (folder / "tools" / "journal").mkdir(parents=True)
    shutil.copy(_HERE / "hog.py", folder / "tools")
    (folder / "tools" / "python").symlink_to(sys.executable)
    toolbox = ElementTree.Element("toolbox")
    for number, tool in enumerate(tools):
        path = tool.resolve() if isinstance(tool, Path) else folder / "tools" / f"hog_{number}.xml"
        if isinstance(tool, str):
            hog = ElementTree.parse(_HERE / "hog.xml")
            hog.getroot().set("id", tool)
            # Pulsar would run a copy of the hog, which has no journal beside it.
            text = ElementTree.tostring(hog.getroot(), "unicode")
            path.write_text(text.replace("$__tool_directory__", str(path.parent)))
        ElementTree.SubElement(toolbox, "tool", file=str(path))
    ElementTree.ElementTree(toolbox).write(folder / "tool_conf.xml")
    (folder / "tool_data_tables.xml").write_text("<tables/>")


def _job_config(
    folder: Path, tpv_files: Sequence[str], rules_module: str, handler: Mapping[str, Any] | None, quick_metadata: bool
) -> dict[str, Any]:
    write_yaml(folder / "harness_tpv.yml", _TELL_THE_HOG)
    observer = {"journal": str(folder / "tools" / "journal"), "quick_metadata": quick_metadata}
    dispatcher = {
        "runner": "dynamic",
        "type": "python",
        "rules_module": rules_module,
        "function": "map_tool_to_destination",
        "tpv_config_files": [*tpv_files, str(folder / "harness_tpv.yml")],
    }
    return {
        "runners": {
            **({} if handler is None else {"tpv_oom": {"load": HANDLER_CLASS, **handler}}),
            "harness": {"load": "tpv_oom.harness.observer:Observer", **observer},
            "local": {"load": "galaxy.jobs.runners.local:LocalJobRunner", "workers": 4},
        },
        "execution": {"default": "tpv_dispatcher", "environments": {"tpv_dispatcher": dispatcher}},
    }


def _galaxy_config(folder: Path) -> dict[str, Any]:
    return {
        "data_dir": str(folder / "data"),
        "managed_config_dir": str(folder / "data"),
        "database_connection": f"sqlite:///{folder / 'galaxy.sqlite'}?isolation_level=IMMEDIATE&timeout=60",
        "job_config_file": str(folder / "job_conf.yml"),
        "tool_config_file": str(folder / "tool_conf.xml"),
        "bootstrap_admin_api_key": secrets.token_hex(16),
        "id_secret": secrets.token_hex(16),
        "admin_users": ADMIN_EMAIL,
        "log_level": "INFO",
        "job_handler_monitor_sleep": 0.2,
        "job_runner_monitor_sleep": 0.5,
        "workflow_monitor_sleep": 0.5,
        # Nothing here needs the network.
        "enable_celery_tasks": False,
        "tool_data_table_config_path": str(folder / "tool_data_tables.xml"),
        "conda_auto_init": False,
        "dependency_resolvers": [],
        "container_resolvers": [{"type": "explicit"}],
        "biotools_use_api": False,
    }


def _environment(folder: Path, quick_metadata: bool, changes: Mapping[str, str]) -> dict[str, str]:
    """Return Galaxy's environment, without the caller's own Galaxy settings, which could point at a real site."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("GALAXY_", "PYTHONDONTWRITE"))}
    env.update(changes)
    programs = folder / "bin"
    programs.mkdir()
    if quick_metadata:
        (programs / "galaxy-set-metadata").write_text("#!/bin/sh\n")
        (programs / "galaxy-set-metadata").chmod(0o755)
    path = os.pathsep.join([str(programs), os.path.dirname(sys.executable), *os.get_exec_path(env)])
    return {**env, "PATH": path}


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with the changes. Nested mappings are merged too, and None removes a key."""
    result = dict(base)
    for key, value in changes.items():
        both_are_mappings = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merged(base[key], value) if both_are_mappings else value
    return {key: value for key, value in result.items() if value is not None}


def write_yaml(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(yaml.safe_dump(content, sort_keys=False))
