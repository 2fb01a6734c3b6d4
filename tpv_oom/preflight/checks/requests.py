"""Whether the scheduler's request and Java's heap follow `mem`, and whether a request can outgrow the cluster."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tpv_oom.core.request import Request, read_request
from tpv_oom.core.sizes import as_number, exceeds
from tpv_oom.mapping.limits import destination_limit_gb
from tpv_oom.preflight.checks.arithmetic import printed
from tpv_oom.preflight.checks.findings import Finding, warning
from tpv_oom.preflight.checks.layout import holders
from tpv_oom.preflight.checks.rule_sets import RuleSets
from tpv_oom.preflight.configs.entries import Entry

_SMALL_GB, _LARGE_GB = 20, 640
_HEAP = re.compile(r"-Xmx((?:\{[^{}]*\}|[\d.])+[kmgt]?)", re.IGNORECASE)
_HEAP_FIX = "Write -Xmx{int(mem * 1024 * 0.9)}M."
_READS_MEMORY = re.compile(r"\b(mem|retry|destination_params|state)\b")


def check_requests(sets: RuleSets, loads: Mapping[str, str]) -> Iterator[Finding]:
    """`loads` has each runner's `load`, if the job config is known."""
    all_holders = [holder for file in sets.files for holder in holders(file)]
    contexts = [file["global"]["context"] for file in sets.files] + [holder["context"] for holder in all_holders]
    constants = {item.key: item.value for context in contexts for item in context}
    default = sets.config.tools.get(sets.mapper.default_inherits)
    margins = []
    for destination in sets.destinations:
        entry = next(each for file in reversed(sets.files) if (each := file["destinations"][destination.id]).value)
        runner = loads.get(destination.runner, str(destination.runner))
        params = {**(getattr(default, "params", None) or {}), **(destination.params or {})}
        small, large = (
            _request_at(size, params, destination.env, constants, runner) for size in (_SMALL_GB, _LARGE_GB)
        )
        margins.append(small.mem_gb / _SMALL_GB if small and small != large else 1)
        if small and small == large and _could_take_more(destination, small):
            message = (
                f"{destination.id} asks its scheduler for the same memory whatever mem is, so no job is retried there."
            )
            fix = "Write the request with {mem}, or set max_accepted_mem to what it gives."
            yield warning("fixed-request", entry, message, fix)
        is_kubernetes = "kubernetes" in runner or not params.keys().isdisjoint(("requests_memory", "limits_memory"))
        if is_kubernetes and not destination_limit_gb(destination) and not destination.mem:
            message = f"{destination.id} has no ceiling, and a pod that no Kubernetes node can hold waits for ever."
            yield warning("no-ceiling", entry, message, "Set max_accepted_mem to what the largest node can give a pod.")
    yield from _check_heaps(all_holders, constants, max(min(margins, default=1), 1))


def _request_at(
    mem_gb: float, params: Mapping[str, Any], env: Any, constants: Mapping[str, object], runner: str
) -> Request | None:
    filled = {name: printed(str(value), mem_gb, constants) for name, value in params.items()}
    variables = [{**each, "value": printed(str(each.get("value")), mem_gb, constants)} for each in env or ()]
    return read_request(filled, variables, runner)


def _could_take_more(destination: Any, request: Request) -> bool:
    """A destination with one size is sound if it takes no larger job, or if its own rules choose among sizes."""
    if as_number(destination.mem) or any(
        _READS_MEMORY.search(str(each.if_condition)) for each in destination.rules.values()
    ):
        return False
    return exceeds(destination_limit_gb(destination) or float("inf"), request.mem_gb * 1.1)


def _check_heaps(all_holders: Sequence[Entry], constants: Mapping[str, object], margin: float) -> Iterator[Finding]:
    """`margin` is the least that a destination asks its scheduler for, over `mem`."""
    too_large: dict[str, list[Entry]] = defaultdict(list)
    for holder in all_holders:
        if holder.keys[-2] == "destinations" and isinstance(holder["mem"].value, (int, float)):
            continue  # Every job here has the same memory, so its heap can be fixed too.
        for entry in (*holder["env"].descendants(), *holder["params"].descendants()):
            if not isinstance(entry.value, str) or not (match := _HEAP.search(entry.value)):
                continue
            small_gb, large_gb = (_heap_gb(printed(match[1], size, constants)) for size in (_SMALL_GB, _LARGE_GB))
            if small_gb and small_gb == large_gb:
                message = f"{match[0]} does not follow mem, so Java's heap stays the same on every retry."
                yield warning("fixed-heap", entry, message, _HEAP_FIX)
            elif small_gb and small_gb >= _SMALL_GB * margin * 0.99:
                too_large[entry.file].append(entry.holding(match[0]))
    for first, *others in too_large.values():
        more = f" The same holds in {len(others)} more places in this file." if others else ""
        message = f"{first.value} gives Java's heap the whole request, so the scheduler kills the job before it fills."
        yield warning("whole-heap", first, message + more, _HEAP_FIX)


def _heap_gb(size: str) -> float | None:
    request = read_request({"docker_memory": size})  # Java writes sizes as Docker does.
    return request.mem_gb if request else None
