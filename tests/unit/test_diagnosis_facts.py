"""What the kernel did to a job, and whose words a stream holds."""

import pytest

from tpv_oom.plugin.core.record import Cause
from tpv_oom.plugin.diagnosis.facts import AttemptFacts, Kill
from tpv_oom.plugin.diagnosis.judge import judge
from tpv_oom.plugin.diagnosis.signs import compile_site_pattern
from tpv_oom.plugin.measure.job_record import Measurement, Pipe

KILLED_STAGE = (Pipe((137, 0)),)
CANCELLED = "slurmstepd: error: *** JOB 5 ON n1 CANCELLED AT 2025-01-02T03:04:05 ***"
TIME_LIMIT = "slurmstepd: error: *** JOB 5 ON n1 CANCELLED AT 2025-01-02T03:04:05 DUE TO TIME LIMIT ***"
SLURM_KILL = "slurmstepd: error: Detected 1 oom-kill event(s) in StepId=5.batch."
TOUCHED = "slurmstepd: error: Exceeded step memory limit at some point."
TYPO = "tool_script.sh: line 9: samtols: command not found"
METADATA_SHORT = (
    'Traceback (most recent call last):\n  File "/jobs/1/metadata/set.py", line 4, in <module>\nMemoryError'
)
METADATA_KILLED = "/jobs/1/galaxy_1.sh: line 131:  4242 Killed                  python metadata/set.py"


def cause_of(tool="", job="", oom_kills=None, later_oom_kills=0, thrashed=False, **facts):
    seen = Measurement(oom_kills=oom_kills, later_oom_kills=later_oom_kills, thrashed=thrashed)
    return judge(AttemptFacts(tool_streams=(tool,), job_streams=(job,), measurement=seen, **facts)).cause


@pytest.mark.parametrize("exit_code", [0, 1, None])
@pytest.mark.parametrize(
    ("tool", "job", "cause"),
    [
        ("", "", Cause.MEMORY),
        ("KeyError: 'result'", "", Cause.MEMORY),
        ("", TIME_LIMIT, Cause.MEMORY),
        ("", CANCELLED, Cause.OTHER),
    ],
)
def test_a_kill_in_the_jobs_cgroup_is_memory_unless_the_job_was_cancelled(exit_code, tool, job, cause):
    assert cause_of(tool, job, exit_code=exit_code, oom_kills=1) is cause


@pytest.mark.parametrize(
    "sigkill",
    [
        {"exit_code": 137},
        {"exit_code": -9},
        {"tool": "line 3: 42 Killed  sort"},
        {"exit_code": 0, "pipes": KILLED_STAGE},
    ],
)
@pytest.mark.parametrize(("oom_kills", "cause"), [(None, Cause.MEMORY), (1, Cause.MEMORY), (0, Cause.OTHER)])
def test_a_count_of_no_kills_acquits_a_bare_sigkill(sigkill, oom_kills, cause):
    assert cause_of(oom_kills=oom_kills, **sigkill) is cause


@pytest.mark.parametrize("word", [{"tool": "std::bad_alloc"}, {"job": SLURM_KILL}, {"kill": Kill(Cause.MEMORY, "")}])
def test_it_does_not_acquit_a_refused_allocation_or_a_schedulers_own_kill(word):
    assert cause_of(exit_code=137, oom_kills=0, **word) is Cause.MEMORY


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ({"job": CANCELLED}, Cause.OTHER),
        ({"job": TIME_LIMIT}, Cause.WALLTIME),
        ({"tool": "timeout: sending signal KILL to command 'sort'"}, Cause.OTHER),
    ],
)
def test_a_sigkill_with_another_explanation_is_not_memory(words, cause):
    assert cause_of(pipes=KILLED_STAGE, **words) is cause


@pytest.mark.parametrize("limit", [{"job": TIME_LIMIT}, {"kill": Kill(Cause.WALLTIME, "")}])
def test_a_time_limit_is_memory_only_if_the_job_thrashed(limit):
    assert cause_of(thrashed=True, oom_kills=0, **limit) is Cause.MEMORY
    assert cause_of(oom_kills=0, **limit) is Cause.WALLTIME


def test_thrashing_does_not_explain_an_ordinary_error():
    assert cause_of(TYPO, exit_code=127, thrashed=True) is Cause.OTHER


@pytest.mark.parametrize(("oom_kills", "cause"), [(0, Cause.OTHER), (1, Cause.MEMORY), (None, Cause.MEMORY)])
def test_an_old_slurms_verdict_on_a_job_that_succeeded_yields_to_the_kernels_count(oom_kills, cause):
    assert cause_of(job=TOUCHED, exit_code=0, kill=Kill(Cause.MEMORY, ""), oom_kills=oom_kills) is cause


@pytest.mark.parametrize(("tool", "exit_code"), [(TYPO, 127), (TYPO, 0), ("", 1), ("no such column", 2)])
@pytest.mark.parametrize(
    "afterwards",
    [
        {"job": METADATA_SHORT},
        {"job": METADATA_KILLED},
        {"job": f"Killed\n{SLURM_KILL}", "oom_kills": 0, "later_oom_kills": 1},
        {"job": METADATA_KILLED, "metrics_show_kill": True},
        {"job": f"{METADATA_KILLED}\n{SLURM_KILL}", "metrics_show_kill": True, "kill": Kill(Cause.MEMORY, "")},
    ],
)
def test_a_tool_that_failed_is_not_blamed_for_the_metadata_steps_shortage(tool, exit_code, afterwards):
    assert cause_of(tool, exit_code=exit_code, **afterwards) is Cause.OTHER


@pytest.mark.parametrize(
    "failure",
    [
        {"exit_code": 0, "job": METADATA_SHORT},
        {"exit_code": 0, "job": METADATA_KILLED, "oom_kills": 1},
        {"exit_code": 1, "job": METADATA_KILLED, "oom_kills": 1, "later_oom_kills": 1},
        {"exit_code": 137, "job": METADATA_KILLED, "oom_kills": 1},
        {"exit_code": 1, "job": METADATA_KILLED, "oom_kills": 1, "tool": "a worker is gone"},
        {"exit_code": 1, "job": METADATA_SHORT, "tool": "std::bad_alloc"},
        {"exit_code": 1, "job": SLURM_KILL, "tool": "a worker is gone"},
        {"exit_code": 1, "job": 'File "galaxy/tools/remote_tool_eval.py", line 9\nMemoryError'},
    ],
)
def test_a_shortage_counts_if_it_is_the_tools_or_all_that_went_wrong(failure):
    assert cause_of(**failure) is Cause.MEMORY


@pytest.mark.parametrize("line", ["std::bad_alloc", "Killed", SLURM_KILL, TIME_LIMIT, CANCELLED, "our table is full"])
@pytest.mark.parametrize("stream", ["tool_stderr", "tool_stdout", "job_stderr", "job_stdout", "runner_message"])
def test_the_stream_of_the_evidence_is_named(line, stream):
    def text(name):
        return line if name == stream else "started"

    failure = AttemptFacts(
        kill=Kill(None, text("runner_message")),
        tool_streams=(text("tool_stderr"), text("tool_stdout")),
        job_streams=(text("job_stderr"), text("job_stdout")),
    )
    diagnosis = judge(failure, patterns=[compile_site_pattern("table is full")])
    assert (diagnosis.evidence, diagnosis.stream) == (line, stream)


@pytest.mark.parametrize(
    "fact", [{"exit_code": 137}, {"metrics_show_kill": True}, {"kill": Kill(Cause.MEMORY, "")}, {}]
)
def test_a_fact_has_no_stream(fact):
    assert judge(AttemptFacts(tool_streams=("started",), **fact)).stream is None
