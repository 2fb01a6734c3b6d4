"""The memory that an attempt has: what its destination asks a scheduler for, and what its tool is told."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tpv_oom.plugin.core.record import Attempt, Cause, FailedAttempt, Record, Request
from tpv_oom.plugin.core.sizes import BYTES_PER_GB, denoised, format_gb, int_if_whole

Params = Mapping[str, Any]

_MB = 1024**2
_SIZE = re.compile(r"(\d{1,20}\.?\d*(?:e\d\d?)?|\.\d+)\s*([kmgtp]?)(i?b?)", re.IGNORECASE)
_CLI_OPTIONS = {"ncpus": "-c", "memory": "-M", "Resource_List": "-l"}
_PER_JOB = ("mem", "vmem", "h_vmem", "h_rss", "m_mem_free", "s_vmem", "h_data", "mem_free", "virtual_free", "vf")
_LEAST_LSF_GB = 0.1
"""No job of Galaxy's starts with less, so a smaller LSF limit is in a larger unit."""
_HEAP_OPTION = re.compile(r"(?:-Xmx|-XX:MaxHeapSize=)(\d{1,15})([kKmMgGtT]?)\b")
# Java needs memory beside its heap, for classes, threads and its collector. It reserves far more than it uses.
_HEAP_SHARE = 0.85
_LEAST_REST_MB = 128
_LEAST_VIRTUAL_REST_MB = 3072
_NOTICE = "Picked up _JAVA_OPTIONS: "


def read_request(
    params: Params, env: Iterable[Params] = (), runner: str = "", in_docker: bool | None = None
) -> Request | None:
    """Return the scheduler's request or Docker's limit, whichever is less; or else GALAXY_MEMORY_MB.

    `runner` is the runner's `load`, or its name. Sites give all jobs parameters that only some runners read.
    Unless `in_docker` tells, Docker is taken to run the job if no other kind of container is permitted.
    """
    readers = next((each for word, each in _READERS_BY_RUNNER.items() if re.search(word, runner)), _ALL_READERS)
    scheduled = next(filter(None, (read(params) for read in readers)), None)
    if in_docker is None:
        in_docker = not is_on(params.get("singularity_enabled"))
    is_permitted = is_on(params.get("docker_enabled", not scheduled))
    limit = _docker(params) if in_docker and is_permitted and runs_in_docker("docker", params, runner) else None
    return min(filter(None, (scheduled, limit)), key=lambda each: each.mem_gb, default=None) or _told_to_the_tool(env)


def runs_in_docker(container_type: str | None, params: Params, runner: str = "") -> bool:
    """Return whether a job with this container runs its tool under Docker's daemon, outside the job's own cgroup.

    Galaxy also records `docker` for a pod and for HTCondor's docker universe, where the whole script is inside.
    """
    has_a_pods_keys = not runner.startswith("galaxy.jobs.runners.") and _kubernetes(params) is not None
    is_pod = has_a_pods_keys or is_on(params.get("k8s_enabled")) or re.search("(?i)kubernetes|k8s", runner)
    return container_type == "docker" and not is_pod and str(params.get("universe")).lower() != "docker"


def with_requests(attempt: Attempt, params: Params, env: Sequence[Params], runner: str) -> Attempt:
    """Return the attempt with its request. Where that depends on Docker, both are kept for `ran_in`."""
    docker, plain = (read_request(params, env, runner, in_docker) for in_docker in (True, False))
    if docker != plain:
        attempt = replace(attempt, docker_request=docker, plain_request=plain)
    return with_request(attempt, read_request(params, env, runner))


def with_request(attempt: Attempt, request: Request | None) -> Attempt:
    """Return the attempt with the request's size in place of TPV's `mem`."""
    mem_gb = attempt.mem_gb and denoised(attempt.mem_gb)
    if not request:
        return replace(attempt, mem_gb=mem_gb, request=None, tpv_mem_gb=attempt.mem_gb)
    size_gb = request.mem_gb
    if request.lacks_unit and mem_gb:
        in_each_unit = (int_if_whole(size_gb * 1024.0**power) for power in range(-2, 3))
        size_gb = next((each for each in in_each_unit if mem_gb / 4 < each < mem_gb * 4), size_gb)
    # A request in whole MB for 3.8 GB is still told as 3.8.
    if mem_gb and abs(size_gb - mem_gb) < min(1 / 1024, mem_gb / 100):
        size_gb = mem_gb
    return replace(
        attempt, mem_gb=size_gb, request=request.text, tpv_mem_gb=attempt.mem_gb, reserved_gb=request.reserved_gb
    )


def ran_in(attempt: Attempt, container_type: str | None) -> Attempt:
    """Return the attempt with the request that applied to it. `docker_enabled` only permits Docker."""
    if not attempt.docker_request:
        return attempt
    in_docker = container_type == "docker"
    attempt = replace(attempt, mem_gb=attempt.tpv_mem_gb, ran_in_docker=in_docker)
    return with_request(attempt, attempt.docker_request if in_docker else attempt.plain_request)


def as_it_will_run(record: Record, attempt: Attempt) -> Attempt:
    """Return a retry with its heap, and the request that applies in the kind of container that the job last had."""
    known = [each.given.ran_in_docker for each in record.failures if each.given.ran_in_docker is not None]
    if known:
        attempt = ran_in(attempt, "docker" if known[-1] else None)
    if attempt.is_only_told and any(_is_a_constant(attempt, each.given) for each in record.failures):
        attempt = with_request(replace(attempt, mem_gb=attempt.tpv_mem_gb), None)
    return with_heap(record, attempt)


def _is_a_constant(attempt: Attempt, earlier: Attempt) -> bool:
    """Tell whether `GALAXY_MEMORY_MB` says nothing of the size, as it is the same elsewhere or for twice the `mem`."""
    has_moved = attempt.placement and earlier.placement and attempt.placement != earlier.placement
    has_doubled = earlier.tpv_mem_gb and (attempt.tpv_mem_gb or 0) >= 2 * earlier.tpv_mem_gb
    return attempt.request == earlier.request and bool(has_moved or has_doubled)


def is_on(value: object) -> bool:
    return str(value).lower() in ("true", "yes", "on", "1")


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


def _kubernetes(params: Params, prefixes: Sequence[str] = ("",)) -> Request | None:
    def read(name: str) -> Request | None:
        value = next(filter(None, (params.get(prefix + name) for prefix in prefixes)), None)
        return _request(f"{name}={value}", value, 1, is_decimal="i" not in str(value).lower())

    limit, reserved = read("limits_memory"), read("requests_memory")
    return replace(limit, reserved_gb=reserved.mem_gb) if limit and reserved else limit or reserved


def _pulsar(params: Params) -> Request | None:
    """Read the parameters that start with `submit_`, which Pulsar hands to its own scheduler, or its tool's pod."""
    remote = {str(key).removeprefix("submit_"): value for key, value in params.items() if "submit_" in str(key)}
    return _drmaa(remote) or _cli(remote) or _htcondor(remote) or _kubernetes(params, ("tool_", ""))


def _docker(params: Params) -> Request | None:
    # Not `docker_memory`: Galaxy documents it, but never passes it to Docker.
    size = _option(str(params.get("docker_run_extra_arguments") or ""), "--memory", "-m")
    return _request(f"--memory={size}", size, 1) if size else None


def _told_to_the_tool(env: Iterable[Params]) -> Request | None:
    values = [each.get("value") for each in env if each.get("name") == "GALAXY_MEMORY_MB"]
    return _request(f"GALAXY_MEMORY_MB={values[-1]}", values[-1], _MB) if values else None


def _from_options(options: str) -> Request | None:
    return _slurm(options) or _pbs_or_grid_engine(options) or _lsf(options)


def _slurm(options: str) -> Request | None:
    if size := _option(options, "--mem"):
        return _request(f"--mem={size}", size, _MB)
    tasks = _count(_option(options, "--ntasks", "-n") or _option(options, "--ntasks-per-node"))
    if size := _option(options, "--mem-per-cpu"):
        cpus = tasks * _count(_option(options, "--cpus-per-task", "-c"))
        return _request(f"--mem-per-cpu={size}", size, _MB, max(cpus, _count(_option(options, "--mincpus"))))
    if size := _option(options, "--mem-per-gpu"):
        return _request(f"--mem-per-gpu={size}", size, _MB, _slurm_gpus(options, tasks))
    return None


def _slurm_gpus(options: str, tasks: int) -> int:
    def total(*names: str, only: str = "") -> int:
        """Add up a list such as `a100:2,v100:1`, or those of its items that match `only`."""
        items = (each for each in (_option(options, *names) or "").split(",") if each and re.match(only, each))
        return sum(_count(next(filter(str.isdigit, reversed(item.split(":"))), None)) for item in items)

    return max(
        total("--gpus", "-G"),
        total("--gpus-per-node"),
        total("--gres", only=r"(gres[:/])?gpu\b"),
        total("--gpus-per-task") * tasks,
        total("--gpus-per-socket") * _count(_option(options, "--sockets-per-node")),
        1,
    )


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
    """Read LSF's limit or reservation. A bare number is in the cluster's LSF_UNIT_FOR_LIMITS, KB by default."""
    limit = _option(options, "-M")
    reserved = re.search(r"rusage\[[^\]]*?\bmem=([\w.]+)", options)
    for text, size in ((f"-M {limit}", limit), (f"{reserved[0]}]", reserved[1]) if reserved else ("", None)):
        for unit_bytes in (1024, _MB, BYTES_PER_GB):
            request, has_unit = _request(text, size, unit_bytes), str(size)[-1].isalpha()
            if request and (has_unit or request.mem_gb >= _LEAST_LSF_GB):
                return replace(request, lacks_unit=not has_unit)
    return None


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


LOCAL_RUNNER = "^local$|galaxy.jobs.runners.local"
_Readers = tuple[Callable[[Params], Request | None], ...]
_ALL_READERS: _Readers = (_drmaa, _cli, _htcondor, _pulsar)
_READERS_BY_RUNNER: dict[str, _Readers] = {
    "(?i)pulsar": (_pulsar,),
    LOCAL_RUNNER: (),
    "galaxy.jobs.runners.cli": (_cli,),
    "galaxy.jobs.runners.pbs": (_cli,),
    "galaxy.jobs.runners.kubernetes": (_kubernetes,),
    **{f"galaxy.jobs.runners.{name}": (_drmaa,) for name in ("drmaa", "slurm", "univa")},
    **{f"galaxy.jobs.runners.{name}": (_htcondor,) for name in ("condor", "htcondor")},
}


def heap_option(texts: Iterable[str]) -> str | None:
    """Return the option that sets the largest Java heap. Within each text only the last counts, as in Java."""
    options = ([each[0] for each in _HEAP_OPTION.finditer(text)] for text in texts)
    return max((each[-1] for each in options if each), key=_size_mb, default=None)


def with_heap(record: Record, attempt: Attempt) -> Attempt:
    """Return a retry with the heap that it gets, if an earlier attempt died of a full one."""
    full = [each.given for each in record.failures if each.heap_was_full]
    if not (full and attempt.mem_gb):
        return attempt
    size_mb, last = attempt.mem_gb * 1024, record.failures[-1]
    rest_mb = _LEAST_VIRTUAL_REST_MB if "vmem" in (attempt.request or "") else _LEAST_REST_MB
    heap_mb = int(max(min(size_mb * _HEAP_SHARE, size_mb - rest_mb), size_mb / 2))
    if not last.heap_was_full and last.given.heap_mb and last.given.mem_gb:
        heap_mb = min(heap_mb, int(last.given.heap_mb * attempt.mem_gb / last.given.mem_gb))
    sites_mb, full_mb = _size_mb(attempt.site_heap), full[-1].heap_mb or _size_mb(full[-1].site_heap)
    if (full_mb and sites_mb > full_mb) or heap_mb <= sites_mb <= size_mb:
        heap_mb = sites_mb
    return replace(attempt, heap_mb=heap_mb, raised=f"Java's heap to {format_gb(round(heap_mb / 1024, 2))}")


def has_a_larger_heap(attempt: Attempt, failure: FailedAttempt) -> bool:
    """Return whether a retry's heap is clearly larger than the one that was full can have been."""
    had_mb = max(failure.given.heap_mb or _size_mb(failure.given.site_heap), (failure.need_bytes or 0) / _MB)
    return failure.heap_was_full and (attempt.heap_mb or 0) > had_mb * 1.25


def ignored_its_heap(failure: FailedAttempt) -> bool:
    """Return whether an attempt's heap was full while it held less than half of the heap that it was given."""
    heap_mb = failure.given.heap_mb
    if not (failure.heap_was_full and heap_mb and failure.need_bytes):
        return False
    # One huge array fails with little memory held. Java's notice then shows that it had the heap.
    was_taken = _size_mb(heap_option(re.findall(f"{_NOTICE}.*", failure.stderr_tail))) == heap_mb
    return failure.need_bytes < heap_mb * _MB / 2 and not was_taken


def memory_statement(record: Record) -> str | None:
    """Return the command that tells a retry its size, unless the site does or Galaxy can ask the scheduler.

    It runs before Galaxy's own statement, which derives the size for each slot and applies any overhead.
    """
    if Cause.MEMORY not in record.causes or not (record.current and record.current.mem_gb):
        return None
    is_set = "${GALAXY_MEMORY_MB-}${GALAXY_MEMORY_MB_PER_SLOT-}${SGE_HGR_h_vmem-}"
    slurm_tells = "${SLURM_JOB_ID:+$(command -v scontrol)}"
    return f'[ -n "{is_set}{slurm_tells}" ] || export GALAXY_MEMORY_MB={int(record.current.mem_gb * 1024)}'


def heap_statement(attempt: Attempt) -> str:
    """Return the command that sets the heap in the tool's own shell, which is inside any container.

    `_JAVA_OPTIONS` outranks Java's command line, and its last -Xmx wins. Where the site's own option is the one
    to use, it is added only if it has not arrived.
    """
    option = f"-Xmx{attempt.heap_mb}m"
    sites = attempt.site_heap if _size_mb(attempt.site_heap) == attempt.heap_mb else option
    export = f'export _JAVA_OPTIONS="${{_JAVA_OPTIONS:+$_JAVA_OPTIONS }}{option}"'
    return f'case "${{_JAVA_OPTIONS-}}" in *{sites}*) ;; *) {export} ;; esac;\t'  # Galaxy would strip a final "; ".


def java_notice(attempt: Attempt) -> str:
    """Return a pattern, for both Python and sed, of the line that `heap_statement` makes Java write to stderr."""
    return f"^{_NOTICE}.*-Xmx{attempt.heap_mb}m.*"


def _size_mb(option: str | None) -> int:
    match = _HEAP_OPTION.fullmatch(option or "")
    return int(int(match[1]) * 1024 ** "bkmgt".index(match[2].lower() or "b") / _MB) if match else 0
