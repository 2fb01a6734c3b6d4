"""Why an attempt failed."""

from enum import Enum


class Cause(str, Enum):
    MEMORY = "memory"
    GPU_MEMORY = "gpu_memory"
    WALLTIME = "walltime"
    OTHER = "other"

    @property
    def outcome(self) -> str:
        """Return what a user is told that the attempt did."""
        lacked = {Cause.MEMORY: "memory", Cause.GPU_MEMORY: "GPU memory", Cause.WALLTIME: "time"}.get(self)
        return f"ran out of {lacked}" if lacked else "failed"
