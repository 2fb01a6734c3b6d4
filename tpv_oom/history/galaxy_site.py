"""Read Galaxy's id secret, and the place of tpv-oom's stop file, from galaxy.yml and without Galaxy.

The files hold secrets, so no message quotes them.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from tpv_oom.core.errors import InputError
from tpv_oom.core.yaml_limits import MAX_BYTES, require_within_limits

_DEFAULT_ID_SECRET = "USING THE DEFAULT IS NOT SECURE!"


class GalaxySite:
    def __init__(self, config_file: Path) -> None:
        self._file = config_file
        self._folder = config_file.absolute().parent
        self._section = _mapping(_load_yaml(config_file).get("galaxy"))

    def decode_id(self, encoded: str) -> int:
        """Return the number behind an id that Galaxy shows, which is hexadecimal."""
        from Crypto.Cipher import Blowfish  # Late, as `status` must start quickly.

        secret = self._setting("id_secret") or _DEFAULT_ID_SECRET
        try:
            return int(Blowfish.new(secret.encode(), Blowfish.MODE_ECB).decrypt(bytes.fromhex(encoded)).lstrip(b"!"))
        except ValueError:
            raise InputError(
                f"the id_secret of {self._file} does not decode this id. Check the id, and that it is this Galaxy's."
            ) from None

    def stop_files(self) -> list[Path]:
        """Return where the stop file may be. A relative path starts at a folder that galaxy.yml does not name."""
        if named := self._handler_settings().get("stop_file"):
            paths = [root / str(named).strip() for root in self._roots]
        elif data_dir := self._setting("data_dir"):
            paths = [root / data_dir / "tpv_oom.stop" for root in self._roots]
        else:
            paths = [folder / "tpv_oom.stop" for folder in (self._folder / "data", self._folder.parent / "database")]
        return list(dict.fromkeys(Path(os.path.normpath(path)) for path in paths))

    @property
    def _roots(self) -> tuple[Path, ...]:
        return self._folder.parent, self._folder, Path.cwd()

    def _setting(self, key: str) -> str | None:
        """Return a value as Galaxy finds it: one variable overrides the file, and another fills in for it."""
        value = self._section.get(key, os.environ.get(f"GALAXY_CONFIG_{key.upper()}"))
        value = os.environ.get(f"GALAXY_CONFIG_OVERRIDE_{key.upper()}", value)
        return str(value) if isinstance(value, (str, int, float)) else None

    def _handler_settings(self) -> dict[str, Any]:
        job_config = self._section.get("job_config") or self._job_config_in_a_file()
        runners = map(_mapping, _mapping(_mapping(job_config).get("runners")).values())
        ours = next((runner for runner in runners if "tpv_oom" in str(runner.get("load"))), {})
        return _mapping(ours.get("kwds", ours))

    def _job_config_in_a_file(self) -> dict[str, Any]:
        named = self._setting("job_config_file")
        folder = self._folder / (self._setting("config_dir") or "")
        names = [named] if named else ["job_conf.yml", "job_conf.xml"]
        paths = [base / name for base in (folder, folder.parent) for name in names]
        path = next(filter(os.path.exists, paths), None)
        if path is None and named:
            raise InputError(f"{self._file}: its job_config_file is not at {paths[0]}.")
        if path is None:
            return {}
        return _runners_in_xml(path) if ".xml" in path.name else _load_yaml(path)


def _load_yaml(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    require_within_limits(content.decode(errors="replace"), str(path))
    try:
        return _mapping(yaml.load(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    except (yaml.YAMLError, ValueError, RecursionError):
        raise InputError(f"{path}: this is not valid YAML. `tpv-oom check` says where.") from None


def _runners_in_xml(path: Path) -> dict[str, Any]:
    try:
        plugins = ElementTree.parse(path).findall("plugins/plugin")
    except ElementTree.ParseError as error:
        raise InputError(f"{path}, line {error.position[0]}: this is not valid XML.") from None
    runners = {
        plugin.get("id"): {"load": plugin.get("load"), **{param.get("id"): param.text for param in plugin}}
        for plugin in plugins
    }
    return {"runners": runners}


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
