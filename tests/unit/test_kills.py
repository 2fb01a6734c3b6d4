import random

import pytest

from tpv_oom.core.causes import Cause
from tpv_oom.diagnosis import Failure, load_signs
from tpv_oom.diagnosis.kills import Kill, evidence_of_kill
from tpv_oom.measure.reading import Measurement

OOM_KILL = "slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch."
TIME_LIMIT = "slurmstepd: error: *** JOB 5 ON node1 CANCELLED AT 2025-01-02T03:04:05 DUE TO TIME LIMIT ***"
CANCELLED = "slurmstepd: error: *** JOB 5 ON node1 CANCELLED AT 2025-01-02T03:04:05 ***"
WORDS = ["std::bad_alloc", "Killed", "MemoryError", "slurmstepd: error: Exceeded step memory limit at some point.", ""]
BY_THE_SCHEDULER = Kill(Cause.MEMORY, "out of memory")


def is_killed(exit_code=0, tool="", job="", kill=None, survives=False, **seen):
    failure = Failure(exit_code=exit_code, tool_streams=(tool, ""), job_streams=(job, ""))
    return evidence_of_kill(failure, Measurement(**seen), kill, survives, load_signs()) is not None


LOST_PROCESSES = [
    {"oom_kills": 1},
    {"job": OOM_KILL},
    {"job": OOM_KILL, "oom_kills": 0},
    {"job": OOM_KILL, "oom_kills": 1, "later_oom_kills": 1},
    {"kill": BY_THE_SCHEDULER},
    {"stage_was_killed": True},
    {"stage_was_killed": True, "oom_kills": 0},
    {"stage_failed": True, "tool": "std::bad_alloc"},
    *({"exit_code": code} for code in (137, 152, -9, -15)),
]
CUT_SHORT = [
    {"script_was_killed": True},
    {"hung": True},
    {"kill": Kill(None, "signal 15")},
    {"kill": BY_THE_SCHEDULER, "exit_code": None},
    {"job": TIME_LIMIT},
    *({"job": words, "exit_code": None} for words in (OOM_KILL, CANCELLED)),
]


@pytest.mark.parametrize("facts", LOST_PROCESSES, ids=str)
def test_a_lost_process_counts_unless_the_tool_survives_kills(facts):
    assert (is_killed(**facts), is_killed(survives=True, **facts)) == (True, False)


@pytest.mark.parametrize("facts", CUT_SHORT, ids=str)
def test_a_script_that_was_cut_short_counts_for_any_tool(facts):
    assert is_killed(survives=True, **facts)


@pytest.mark.parametrize(
    "facts",
    [
        {"exit_code": 1},
        {"stage_failed": True, "tool": "no such column"},
        {"thrashed": True},
        {"oom_kills": 0, "later_oom_kills": 1, "job": OOM_KILL, "kill": BY_THE_SCHEDULER},
        {"tool": OOM_KILL, "job": OOM_KILL},
    ],
    ids=str,
)
def test_these_show_no_kill_of_the_tool(facts):
    assert not is_killed(**facts)


@pytest.mark.parametrize("seed", range(30))
def test_words_alone_never_count(seed):
    chance = random.Random(seed)
    tool = "\n".join(chance.choices([*WORDS, OOM_KILL, TIME_LIMIT], k=4))
    job = "\n".join([*chance.choices(WORDS, k=3), chance.choice(["", tool])])
    assert not is_killed(tool=tool, job=job, oom_kills=chance.choice([None, 0]))
