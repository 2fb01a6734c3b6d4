"""The files of the harness's Galaxy."""

from __future__ import annotations

import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from tpv_oom.harness.hog import MEM_VARIABLE

ADMIN_EMAIL = "admin@example.org"
HANDLER_CLASS = "galaxy_plugins.tpv_oom:ResubmitHandler"

_HERE = Path(__file__).parent
# A tool entry that matches every id, under a name that no site uses. It tells the hog its memory.
_TELL_THE_HOG = {"tools": {"(?#harness).*": {"env": {MEM_VARIABLE: "{mem}"}}}}


def write_tools(folder: Path, tools: Iterable[str | Path]) -> None:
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


def job_config(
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


def galaxy_config(folder: Path) -> dict[str, Any]:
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


def environment(folder: Path, quick_metadata: bool, changes: Mapping[str, str]) -> dict[str, str]:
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
