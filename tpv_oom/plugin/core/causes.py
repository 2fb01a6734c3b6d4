"""Why an attempt failed."""

from enum import Enum


class Cause(str, Enum):
    MEMORY = "memory"
    GPU_MEMORY = "gpu_memory"
    WALLTIME = "walltime"
    OTHER = "other"

    @property
    def resource(self) -> str | None:
        """Return what the attempt lacked, in a user's words."""
        return {Cause.MEMORY: "memory", Cause.GPU_MEMORY: "GPU memory", Cause.WALLTIME: "time"}.get(self)

    @property
    def outcome(self) -> str:
        """Return what a user is told that the attempt did."""
        return f"ran out of {self.resource}" if self.resource else "failed"
