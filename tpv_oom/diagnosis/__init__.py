"""Why a job died: host memory, GPU memory, time or something else. Nothing here imports Galaxy or TPV.

`text` cuts and cleans a stream, `sightings` marks its lines with the table in `signs.yml`, `ending` drops what the job
outlived, and `verdict` weighs the rest.
"""

from tpv_oom.diagnosis.memory_regex import MemoryPattern, compile_memory_regex
from tpv_oom.diagnosis.signs import Signs, load_signs
from tpv_oom.diagnosis.text import plain_tail, read_ends, read_output
from tpv_oom.diagnosis.verdict import Diagnosis, Failure, diagnose

__all__ = [
    "Diagnosis",
    "Failure",
    "MemoryPattern",
    "Signs",
    "compile_memory_regex",
    "diagnose",
    "load_signs",
    "plain_tail",
    "read_ends",
    "read_output",
]
