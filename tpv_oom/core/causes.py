"""Why an attempt failed."""

from enum import Enum


class Cause(str, Enum):
    MEMORY = "memory"
    GPU_MEMORY = "gpu_memory"
    WALLTIME = "walltime"
    OTHER = "other"
