"""The memory of the machine that Galaxy's `gcp_batch` runner picks for a job."""

from __future__ import annotations

from tpv_oom.core.record import Request
from tpv_oom.core.request import Params
from tpv_oom.core.sizes import as_number

RUNNER = "galaxy.jobs.runners.gcp_batch"
_GB_PER_VCPU = {"highcpu": 1, "standard": 4, "highmem": 8}


def machine_request(params: Params, runner_params: Params, form: Params | None = None) -> Request | None:
    """Return the machine type as a request. `form` has the job resource parameters that the user chose."""
    try:
        from galaxy.jobs.runners.util import gcp_batch
    except (ImportError, OSError):  # 25.1 has no such runner, and 26.0's wheel lacks its scripts. `check` goes on.
        return None
    # The form outranks `cores` and `mem`, but not the requests and limits.
    chosen = {"cores": (form or {}).get("processors"), "mem": (form or {}).get("mem")}
    params = {**runner_params, **params, **{key: str(value) for key, value in chosen.items() if value}}
    cpus = next((params[key] for key in ("requests_cpu", "limits_cpu", "cores") if key in params), params.get("vcpu"))
    mem_gb = as_number(params.get("mem"))
    memory = next(
        (params[key] for key in ("requests_memory", "limits_memory") if key in params),
        int(mem_gb * 1024) if mem_gb else params.get("memory_mib"),
    )
    machine = gcp_batch.compute_machine_type(
        gcp_batch.convert_cpu_to_milli(cpus), gcp_batch.convert_memory_to_mib(memory)
    )
    _, kind, vcpus = machine.split("-")
    return Request(_GB_PER_VCPU[kind] * int(vcpus), machine) if kind in _GB_PER_VCPU else None
