"""What overrules a success. test_tool_script.py follows the same cases from a real shell to the outcome."""

import random
from pathlib import Path

import pytest

from tpv_oom.plugin.core.record import Cause
from tpv_oom.plugin.diagnosis.facts import AttemptFacts, Kill
from tpv_oom.plugin.diagnosis.judge import RULES, judge
from tpv_oom.plugin.diagnosis.signs import compile_site_pattern
from tpv_oom.plugin.measure.job_record import Measurement, Pipe, read_pipes

OOM_KILL = "slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch."
TIME_LIMIT = "slurmstepd: error: *** JOB 5 ON node1 CANCELLED AT 2025-01-02T03:04:05 DUE TO TIME LIMIT ***"
CANCELLED = "slurmstepd: error: *** JOB 5 ON node1 CANCELLED AT 2025-01-02T03:04:05 ***"
TOUCHED = "slurmstepd: error: Exceeded step memory limit at some point."
HEAP = 'Exception in thread "main" java.lang.OutOfMemoryError: Java heap space'
WORDS = ["std::bad_alloc", "Killed", "MemoryError", HEAP, TOUCHED, ""]
BY_THE_SCHEDULER = Kill(Cause.MEMORY, "out of memory")
SEEN = ("oom_kills", "later_oom_kills", "script_was_killed", "thrashed")


def outcome_of(exit_code=0, tool="", stdout="", job="", looks_successful=True, **facts):
    seen = Measurement(**{name: facts.pop(name) for name in SEEN if name in facts})
    streams = {"tool_streams": (tool, stdout), "job_streams": (job, "")}
    facts = AttemptFacts(exit_code, measurement=seen, looks_successful=looks_successful, **streams, **facts)
    return judge(facts, patterns=[compile_site_pattern("table is full")])


def stage(words, *statuses):
    return {"pipes": (Pipe(statuses or (1, 0), words.encode()),)}


LOST_PROCESSES = [
    {"oom_kills": 1},
    {"later_oom_kills": 1, "oom_kills": 0, "has_extended_metadata": True},
    {"job": OOM_KILL},
    {"job": OOM_KILL, "oom_kills": 0},
    {"job": OOM_KILL, "oom_kills": 1, "later_oom_kills": 1},
    {"kill": BY_THE_SCHEDULER},
    stage("", 137, 0),
    stage("", 0, 247),
    stage("std::bad_alloc"),
    stage("our table is full"),
    stage("Process 'wigToBigWig' finished with -9"),
    stage(HEAP + "\n\tat a.B.c(B.java:1)" * 40),
    stage("fatal error: runtime: out of memory\n\ngoroutine 1 [running]:" + "\nmain.f(0x1)\n\t/a/b.go:3 +0x1" * 20),
    *({"exit_code": code} for code in (137, 247, -9)),
]
CUT_SHORT = [
    ({"script_was_killed": True}, Cause.MEMORY),
    ({"kill": Kill.by_signal(9)}, Cause.MEMORY),
    ({"kill": Kill.by_signal(15)}, Cause.OTHER),
    ({"kill": Kill(Cause.OTHER, "No node has enough memory."), "tool": "std::bad_alloc"}, Cause.OTHER),
    ({"kill": BY_THE_SCHEDULER, "exit_code": None}, Cause.MEMORY),
    ({"job": TIME_LIMIT}, Cause.WALLTIME),
    ({"job": OOM_KILL, "exit_code": None}, Cause.MEMORY),
    ({"job": CANCELLED, "exit_code": None}, Cause.OTHER),
    ({"has_started": True, "exit_code": None}, Cause.OTHER),
]
NO_PROOF = [
    {"exit_code": 1},
    {"exit_code": 152},
    {"thrashed": True},
    {"oom_kills": 0, "later_oom_kills": 1, "job": OOM_KILL, "kill": BY_THE_SCHEDULER},
    {"kill": BY_THE_SCHEDULER, "job": TOUCHED},
    {"kill": BY_THE_SCHEDULER, "oom_kills": 0},
    {"tool": OOM_KILL, "job": OOM_KILL},
    {"tool": "std::bad_alloc", "stdout": "MemoryError", **stage("")},
    stage("no such column"),
    stage("std::bad_alloc", 141, 0),
    stage("std::bad_alloc", 0, 1),
    stage("Warning: out of memory, using the disk"),
    stage("MemoryError" + "\nnext read" * 20),
    stage("../tool_script.sh: line 9:  4242 Killed                  redis-server"),
    {**stage("Killed"), "oom_kills": 0},
    *map(stage, ["s2_HeatKilled", "HeatKilled\t9", "s2_MemoryError_b", "bloom_killer", "mushroom killed", "anOOM"]),
    stage("checkout of memory"),
]


@pytest.mark.parametrize("facts", LOST_PROCESSES, ids=lambda facts: str(facts)[:80])
def test_a_lost_process_counts_unless_the_tool_may_lose_processes(facts):
    outcome = outcome_of(**facts)
    assert (outcome.is_damaged, outcome.cause) == (True, Cause.MEMORY)
    assert not outcome_of(may_lose_processes=True, **facts).is_damaged


@pytest.mark.parametrize(("facts", "cause"), CUT_SHORT, ids=str)
def test_a_script_that_was_cut_short_counts_for_any_tool(facts, cause):
    outcome = outcome_of(may_lose_processes=True, **facts)
    assert (outcome.is_damaged, outcome.cause) == (True, cause)


@pytest.mark.parametrize("facts", NO_PROOF, ids=lambda facts: str(facts)[:80])
def test_these_prove_no_damage(facts):
    assert not outcome_of(**facts).is_damaged


def test_a_stage_that_was_killed_for_another_reason_is_damage_but_no_shortage():
    outcome = outcome_of(oom_kills=0, stdout="MemoryError", **stage("", 137, 0))
    assert (outcome.is_damaged, outcome.cause) == (True, Cause.OTHER)


@pytest.mark.parametrize("name", ["s2_HeatKilled", "HeatKilled\t9", "mushroom killed"])
def test_a_name_does_not_turn_an_ordinary_error_into_a_kill(name):
    assert outcome_of(1, stdout=name, looks_successful=False).cause is Cause.OTHER


@pytest.mark.parametrize(
    ("facts", "is_full"),
    [
        ({"tool": HEAP}, True),
        ({"stdout": HEAP + "\nError: not enough memory for the index"}, True),
        ({"tool": HEAP, "oom_kills": 1}, False),
        ({"tool": HEAP, "job": OOM_KILL}, False),
        ({"tool": "java.lang.OutOfMemoryError: Metaspace"}, False),
        ({"tool": HEAP, "job": TIME_LIMIT}, False),
    ],
)
def test_a_full_heap_is_told_from_a_kill(facts, is_full):
    assert outcome_of(1, looks_successful=False, **facts).heap_was_full is is_full


@pytest.mark.parametrize("seed", range(30))
def test_words_alone_never_count(seed):
    chance = random.Random(seed)
    tool, stdout = ("\n".join(chance.choices([*WORDS, OOM_KILL, TIME_LIMIT], k=4)) for _ in range(2))
    job = "\n".join([*chance.choices(WORDS, k=3), chance.choice(["", tool])])
    assert not outcome_of(tool=tool, stdout=stdout, job=job, oom_kills=chance.choice([None, 0]), **stage("")).is_damaged


def test_the_pipes_that_0_2_0_recorded_are_read():
    assert read_pipes(b"same 1\npipe 137 0\npipe 1 0\npipe 137 0\n") == (Pipe((137, 0)), Pipe((1, 0)))


def test_words_on_stderr_cannot_pass_for_a_pipe():
    assert read_pipes(b"pipe 1 0\n> pipe 137 0\n\n") == (Pipe((1, 0), b"pipe 137 0\n"),)


def test_the_manual_shows_the_table():
    manual = (Path(__file__).parents[2] / "docs" / "diagnosis.md").read_text()
    rows = [line.split(" | ") for line in manual.splitlines() if line[2:3].isdigit() and line.startswith("| ")]
    damage = ["no" if not rule.damage else "yes*" if rule.is_a_lost_process else "yes" for rule in RULES]
    assert [row[1] for row in rows] == [rule.test.__doc__ for rule in RULES]
    assert [row[3].strip(" |").replace("\\", "") for row in rows] == damage
