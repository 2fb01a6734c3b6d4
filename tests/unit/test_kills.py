import pytest

from tpv_oom.diagnosis import load_signs
from tpv_oom.diagnosis.kills import was_killed

KILLS = [
    "slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch. Some of the step tasks have been OOM Killed.",
    "slurmstepd: error: Detected 2 oom-kill event(s) in StepId=7.batch cgroup.",
    "slurmstepd: error: Job 7 exceeded memory limit (139264 > 51200), being killed",
    "slurmstepd: error: *** JOB 7 ON node CANCELLED AT 2026-08-01T10:00:00 DUE TO TIME LIMIT ***",
    "=>> PBS: job killed: mem 2097152kb exceeded limit 1048576kb",
]
SURVIVED = [
    "",
    "slurmstepd: error: Exceeded job memory limit at some point.",
    "MemoryError",
    "script.sh: line 3: 4711 Killed    helper --optional",
    "slurmstepd: error: *** JOB 7 ON node CANCELLED AT 2026-08-01T10:00:00 DUE TO PREEMPTION ***",
]


@pytest.mark.parametrize("exit_code", [None, -9, 0, 1, 137, 143])
@pytest.mark.parametrize("message", KILLS)
def test_the_schedulers_word_counts_whatever_the_exit_code(message, exit_code):
    assert was_killed(f"loading modules\n{message}\ncleaning up\n", exit_code, load_signs())


@pytest.mark.parametrize("exit_code", [0, 1])
@pytest.mark.parametrize("message", SURVIVED)
def test_a_job_that_ran_to_its_end_is_left_to_the_tools_rules(message, exit_code):
    assert not was_killed(message, exit_code, load_signs())


@pytest.mark.parametrize("exit_code", [None, -9, 137, -15])
def test_a_silent_kill_shows_in_the_exit_code(exit_code):
    assert was_killed("", exit_code, load_signs())
