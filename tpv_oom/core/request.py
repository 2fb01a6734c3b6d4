"""Read the memory that a destination's final parameters ask a scheduler for."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tpv_oom.core.record import Attempt
from tpv_oom.core.sizes import BYTES_PER_GB, denoised, int_if_whole

Params = Mapping[str, Any]

_MB = 1024**2
_SIZE = re.compile(r"(\d{1,20}\.?\d*(?:e\d\d?)?|\.\d+)\s*([kmgtp]?)(i?b?)", re.IGNORECASE)
_CLI_OPTIONS = {"ncpus": "-c", "memory": "-M", "Resource_List": "-l"}
_PER_JOB = ("mem", "vmem", "h_vmem", "h_rss", "m_mem_free", "s_vmem", "h_data", "mem_free", "virtual_free", "vf")


@dataclass(frozen=True)
class Request:
    mem_gb: float
    text: str
    """The words that ask for it, such as `--mem=4096`."""


def read_request(params: Params, env: Iterable[Params] = (), runner: str = "") -> Request | None:
    """Return the scheduler's request or Docker's limit, whichever is less; or else GALAXY_MEMORY_MB.

    `runner` is the runner's `load`, or its name. Sites give all jobs parameters that only some runners read.
    """
    readers = next((each for word, each in _READERS_BY_RUNNER.items() if word in runner.lower()), _ALL_READERS)
    scheduled = next(filter(None, (read(params) for read in readers)), None)
    limits = filter(None, (scheduled, _docker(params) if uses_docker(params, not scheduled) else None))
    return min(limits, key=lambda each: each.mem_gb, default=None) or _told_to_the_tool(env)


def uses_docker(params: Params, by_default: bool = False) -> bool:
    return str(params.get("docker_enabled", by_default)).lower() in ("true", "yes", "on", "1")


def with_request(attempt: Attempt, request: Request | None) -> Attempt:
    """Return the attempt with the request's size in place of TPV's `mem`."""
    mem_gb = attempt.mem_gb and denoised(attempt.mem_gb)
    # A request in whole MB for 3.8 GB is still told as 3.8.
    if request and not (mem_gb and abs(request.mem_gb - mem_gb) < min(1 / 1024, mem_gb / 100)):
        mem_gb = request.mem_gb
    return replace(attempt, mem_gb=mem_gb, request=request.text if request else None, tpv_mem_gb=attempt.mem_gb)


def _drmaa(params: Params) -> Request | None:
    options = str(params.get("nativeSpecification") or params.get("native_specification") or "")
    return _from_options(options) if options else None


def _cli(params: Params) -> Request | None:
    """Read the `cli` runner's `job_<option>` parameters, and the `pbs` runner's, which have PBS's own names."""
    names = {str(key).removeprefix("job_"): value for key, value in params.items() if str(key).startswith("job_")}
    names.update((key, params[key]) for key in ("Resource_List", "-l") if key in params)
    options = " ".join(f"{_CLI_OPTIONS.get(name, name)} {value}" for name, value in names.items())
    return _from_options(options) if options else None


def _htcondor(params: Params) -> Request | None:
    name = next((key for key in params if str(key).lower() in ("request_memory", "requestmemory")), None)
    return _request(f"{name}={params[name]}", params[name], _MB) if name else None


def _kubernetes(params: Params) -> Request | None:
    for name in ("limits_memory", "requests_memory"):
        if value := params.get(name) or params.get(f"tool_{name}"):
            return _request(f"{name}={value}", value, 1, is_decimal="i" not in str(value).lower())
    return None


def _pulsar(params: Params) -> Request | None:
    """Read the parameters that start with `submit_`, which Pulsar hands to its own scheduler."""
    remote = {str(key).removeprefix("submit_"): value for key, value in params.items() if "submit_" in str(key)}
    return _drmaa(remote) or _cli(remote) or _htcondor(remote) or _kubernetes(params)


def _docker(params: Params) -> Request | None:
    # Galaxy puts the extra arguments after its own --memory.
    size = _option(str(params.get("docker_run_extra_arguments") or ""), "--memory", "-m") or params.get("docker_memory")
    return _request(f"--memory={size}", size, 1) if size else None


def _told_to_the_tool(env: Iterable[Params]) -> Request | None:
    values = [each.get("value") for each in env if each.get("name") == "GALAXY_MEMORY_MB"]
    return _request(f"GALAXY_MEMORY_MB={values[-1]}", values[-1], _MB) if values else None


def _from_options(options: str) -> Request | None:
    return _slurm(options) or _pbs_or_grid_engine(options) or _lsf(options)


def _slurm(options: str) -> Request | None:
    if size := _option(options, "--mem"):
        return _request(f"--mem={size}", size, _MB)
    if size := _option(options, "--mem-per-cpu"):
        tasks = _option(options, "--ntasks", "-n") or _option(options, "--ntasks-per-node")
        cpus = _count(tasks) * _count(_option(options, "--cpus-per-task", "-c"))
        return _request(f"--mem-per-cpu={size}", size, _MB, max(cpus, _count(_option(options, "--mincpus"))))
    if size := _option(options, "--mem-per-gpu"):
        gpus = _option(options, "--gpus", "--gpus-per-node", "--gres", "-G") or ""
        return _request(f"--mem-per-gpu={size}", size, _MB, _count(gpus.rpartition(":")[2]))
    return None


def _pbs_or_grid_engine(options: str) -> Request | None:
    lists = re.findall(r"(?<!\S)-l\s*[\"']?([^\s\"']+)", options)
    resources = dict(re.findall(r"(\w+)=([^,:+ ]+)", " ".join(lists)))
    processes = _count(resources.get("ppn") or resources.get("procs") or resources.get("ncpus"))
    slots = re.search(r"(?<!\S)-pe\s+\S+\s+(\d+)", options)  # Grid Engine's limits are for each slot.
    counts = {**dict.fromkeys(_PER_JOB, _count(slots[1] if slots else None)), "pmem": processes, "pvmem": processes}
    for name, count in counts.items():
        if size := resources.get(name):
            # To Grid Engine, 1g is a thousand of 1m. PBS writes gb.
            return _request(f"{name}={size}", size, 1, count, is_decimal=size[-1] in "kmgt")
    return None


def _lsf(options: str) -> Request | None:
    """Read LSF's limit or reservation. A bare number is in the cluster's LSF_UNIT_FOR_LIMITS, taken to be MB."""
    limit = _option(options, "-M")
    reserved = re.search(r"rusage\[[^\]]*?\bmem=([\w.]+)", options)
    return _request(f"-M {limit}", limit, _MB) or (_request(f"{reserved[0]}]", reserved[1], _MB) if reserved else None)


def _option(options: str, *names: str) -> str | None:
    """Return the last value of any of these options: `--long=4`, `--long 4`, `-s 4` or `-s4`."""
    forms = "|".join(name + (r"[=\s]+" if name.startswith("--") else r"(?:[=\s]+|(?=\d))") for name in names)
    values: list[str] = re.findall(rf"(?<![^\s\"'])(?:{forms})[\"']?([^\s\"']+)", options)
    return values[-1] if values else None


def _count(text: str | None) -> int:
    digits = re.match(r"\d{1,9}", text or "")
    return max(int(digits[0]), 1) if digits else 1


def _request(text: str, size: object, bare_bytes: int, count: int = 1, is_decimal: bool = False) -> Request | None:
    """Return the request, or None for an expression and for 0, which means a whole node or no limit."""
    if not (match := _SIZE.fullmatch(str(size).strip(" \"'"))):
        return None
    power = " kmgtp".index(match[2].lower() or " ")
    unit_bytes = (1000 if is_decimal else 1024) ** power if match[2] or match[3] else bare_bytes
    mem_gb = float(match[1]) * unit_bytes * count / BYTES_PER_GB
    return Request(int_if_whole(mem_gb), text if count == 1 else f"{text} x {count}") if 0 < mem_gb < math.inf else None


_Readers = tuple[Callable[[Params], Request | None], ...]
_ALL_READERS: _Readers = (_drmaa, _cli, _htcondor, _pulsar)
_READERS_BY_RUNNER: dict[str, _Readers] = {
    "pulsar": (_pulsar,),
    "galaxy.jobs.runners.cli": (_cli,),
    "galaxy.jobs.runners.pbs": (_cli,),
    "galaxy.jobs.runners.kubernetes": (_kubernetes,),
    **{f"galaxy.jobs.runners.{name}": (_drmaa,) for name in ("drmaa", "slurm", "univa")},
    **{f"galaxy.jobs.runners.{name}": (_htcondor,) for name in ("condor", "htcondor")},
}
