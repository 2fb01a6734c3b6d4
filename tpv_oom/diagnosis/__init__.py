"""Why an attempt failed, and whether its result is damaged. Nothing here imports Galaxy or TPV.

`text` cuts and cleans a stream, `matches` finds the signs of `signs.yml` in it, and `judge` weighs them with the facts.
"""

from tpv_oom.diagnosis.judge import Outcome, judge
from tpv_oom.diagnosis.kills import AttemptFacts, Kill
from tpv_oom.diagnosis.memory_regex import MemoryPattern, compile_memory_regex
from tpv_oom.diagnosis.signs import Signs, load_signs
from tpv_oom.diagnosis.text import plain_tail, read_ends, read_output

__all__ = [
    "AttemptFacts",
    "Kill",
    "MemoryPattern",
    "Outcome",
    "Signs",
    "compile_memory_regex",
    "judge",
    "load_signs",
    "plain_tail",
    "read_ends",
    "read_output",
]
