"""The `retry` object that TPV expressions read."""

from __future__ import annotations

from dataclasses import dataclass

from tpv_oom.plugin.core.conditions import COUNT_NAMES
from tpv_oom.plugin.core.record import Record
from tpv_oom.plugin.core.sizes import int_if_whole


@dataclass(frozen=True)
class Retry:
    """Fields can also be read as `retry["attempt"]`, so that a plain mapping in `global.context` can stand in."""

    attempt: int = 1
    factor: float = 1
    time_factor: float = 1
    causes: tuple[str, ...] = ()
    memory_failures: int = 0
    gpu_memory_failures: int = 0
    walltime_failures: int = 0
    other_failures: int = 0

    def __getitem__(self, name: str) -> object:
        return vars(self)[name]


FIRST_ATTEMPT = Retry()


def retry_of(record: Record | None, mem_gb: float | None = None) -> Retry:
    """Return `retry` for the attempt being mapped, which gets `mem_gb` or else what its plan asks for."""
    if record is None or record.plan is None:
        return FIRST_ATTEMPT
    causes = record.causes
    return Retry(
        len(causes) + 1,
        memory_factor(record, mem_gb or record.plan.mem_gb),
        record.plan.time_factor,
        tuple(cause.value for cause in causes),
        **{name: causes.count(cause) for cause, name in COUNT_NAMES.items()},
    )


def memory_factor(record: Record | None, mem_gb: float | None) -> float:
    """Return `mem_gb` over the first attempt's memory."""
    if record is None or not mem_gb or not record.base_sizes_gb:
        return 1
    return int_if_whole(round(mem_gb / record.base_sizes_gb[0], 9))
