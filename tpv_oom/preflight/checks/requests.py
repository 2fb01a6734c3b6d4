"""Whether the scheduler's request and Java's heap follow `mem`, and whether a request can outgrow the cluster."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from tpv.core.entities import Destination

from tpv_oom.config_files.entries import Entry
from tpv_oom.core.request import Request, read_request
from tpv_oom.core.sizes import as_number, exceeds
from tpv_oom.mapping.limits import destination_limit_gb
from tpv_oom.preflight.checks.layout import Layout
from tpv_oom.preflight.checks.rule_sets import RuleSets
from tpv_oom.preflight.expressions import printed
from tpv_oom.preflight.findings import Finding, warning

_SIZES_GB = (20, 640)
"""Two values of `mem` at which to compare what a template prints."""
_HEAP = re.compile(r"-Xmx((?:\{[^{}]*\}|[\d.])+[kmgt]?)", re.IGNORECASE)
_HEAP_FIX = "Write -Xmx{int(mem * 1024 * 0.9)}M."
_READS_MEMORY = re.compile(r"\b(mem|retry|destination_params|state)\b")


def check_requests(layout: Layout, sets: RuleSets, runner_loads: Mapping[str, str]) -> Iterator[Finding]:
    default, margins = sets.config.tools.get(sets.default_name or ""), []
    entries = {each.key: each for file in layout.files for each in file["destinations"]}
    for destination in sets.destinations:
        runner, entry = runner_loads.get(str(destination.runner), str(destination.runner)), entries[destination.id]
        params = {**(getattr(default, "params", None) or {}), **(destination.params or {})}
        small, large = (_request_at(size, params, destination.env, layout.context, runner) for size in _SIZES_GB)
        margins.append(small.mem_gb / _SIZES_GB[0] if small and small != large else 1)
        if small and small == large and _could_take_more(destination, small):
            message = f"{entry.key} asks its scheduler for the same memory whatever mem is, so no job is retried there."
            fix = "Write the request with {mem}, or set max_accepted_mem to what it gives."
            yield warning("fixed-request", entry, message, fix)
        is_kubernetes = "kubernetes" in runner or not params.keys().isdisjoint(("requests_memory", "limits_memory"))
        if is_kubernetes and not destination_limit_gb(destination) and not destination.mem:
            message = f"{entry.key} has no ceiling, and a pod that no Kubernetes node can hold waits for ever."
            yield warning("no-ceiling", entry, message, "Set max_accepted_mem to what the largest node can give a pod.")
    yield from _check_heaps(layout, max(min(margins, default=1), 1))


def _request_at(mem_gb: float, params: Any, env: Any, context: Mapping[str, object], runner: str) -> Request | None:
    filled = {name: printed(str(value), mem_gb, context) for name, value in params.items()}
    variables = [{**each, "value": printed(str(each.get("value")), mem_gb, context)} for each in env or ()]
    return read_request(filled, variables, runner)


def _could_take_more(destination: Destination, request: Request) -> bool:
    """Return whether the destination takes jobs larger than its request, with no rules that choose among sizes."""
    chooses = any(_READS_MEMORY.search(str(each.if_condition)) for each in destination.rules.values())
    takes_more = exceeds(destination_limit_gb(destination) or float("inf"), request.mem_gb * 1.1)
    return takes_more and not chooses and not as_number(destination.mem)


def _check_heaps(layout: Layout, margin: float) -> Iterator[Finding]:
    """Check each -Xmx. `margin` is the least that a destination asks its scheduler for, over `mem`."""
    too_large: dict[str, list[Entry]] = defaultdict(list)
    for holder in layout.holders:
        if holder.keys[-2] == "destinations" and isinstance(holder["mem"].value, (int, float)):
            continue  # Every job here has the same memory, so its heap can be fixed too.
        for entry in (*holder["env"].descendants(), *holder["params"].descendants()):
            if not isinstance(entry.value, str) or not (match := _HEAP.search(entry.value)):
                continue
            # Java writes sizes as Docker does.
            small, large = (_request_at(gb, {"docker_memory": match[1]}, (), layout.context, "") for gb in _SIZES_GB)
            if small and small == large:
                message = f"{match[0]} does not follow mem, so Java's heap stays the same on every retry."
                yield warning("fixed-heap", entry, message, _HEAP_FIX)
            elif small and small.mem_gb >= _SIZES_GB[0] * margin * 0.99:
                too_large[entry.file].append(entry.with_value(match[0]))
    for first, *others in too_large.values():
        more = f" This file has {len(others)} more of the kind." if others else ""
        message = f"{first.value} gives Java's heap the whole request, so the scheduler kills the job before it fills."
        yield warning("whole-heap", first, message + more, _HEAP_FIX)
