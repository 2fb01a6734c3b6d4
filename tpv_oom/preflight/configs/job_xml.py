"""An XML job config, turned by Galaxy into the form of a YAML one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from galaxy.jobs import job_config_xml_to_dict
from galaxy.util import xml_macros

from tpv_oom.config_files.entries import Entry, Keys
from tpv_oom.core.errors import InputError
from tpv_oom.core.rules import GALAXY_KEYS


def read_job_xml(path: str, galaxy_config: Any) -> tuple[Entry, list[Entry]]:
    """Return the config, and the attributes of its <resubmit> elements that Galaxy does not read."""
    try:
        root = xml_macros.load(path).getroot()
    except Exception as error:
        line = getattr(error, "lineno", None) or 1
        reason = str(getattr(error, "msg", None) or error).strip().partition("\n")[0].partition(", line ")[0]
        raise InputError(f"{path}:{line}: Galaxy cannot read this XML: {reason}. Mend it here or above.") from error
    if root.find("destinations") is None:
        raise InputError(f"{path}:{root.sourceline}: this is no job config, as it has no <destinations>. Add them.")
    try:
        value = job_config_xml_to_dict(galaxy_config, root)
    except ValueError as error:
        raise InputError(f"{path}: Galaxy cannot read one of its numbers ({error}). Write plain digits.") from error
    elements = dict(_elements(root))
    top = Entry(path, value, {keys: element.sourceline for keys, element in elements.items()})
    unread = [
        Entry(path, text, top.lines, (*keys, name))
        for keys, element in elements.items()
        if element.tag == "resubmit"
        for name, text in element.attrib.items()
        if name not in GALAXY_KEYS or name == "environment"
    ]
    return top, unread


def _elements(root: Any) -> Iterator[tuple[Keys, Any]]:
    """Yield each element under the keys that it has in Galaxy's result."""
    yield (), root
    for plugins in root.findall("plugins"):
        yield ("runners",), plugins
        for plugin in plugins.findall("plugin[@id]"):
            yield ("runners", plugin.get("id")), plugin
            yield from _params(plugin, ("runners", plugin.get("id"), "kwds"))
    for handler in root.findall("handlers/handler[@id]"):
        yield ("handling", "processes", handler.get("id")), handler
    for index, destination in enumerate(root.findall("destinations/destination[@id][@runner]")):
        keys = ("execution", "environments", str(index))
        yield keys, destination
        yield from _params(destination, (*keys, "params"))
        for position, rule in enumerate(destination.findall("resubmit")):
            yield (*keys, "resubmit", str(position)), rule


def _params(parent: Any, keys: Keys) -> Iterator[tuple[Keys, Any]]:
    return (((*keys, param.get("id")), param) for param in parent.findall("param[@id]"))
