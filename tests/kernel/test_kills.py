"""A real kernel kills processes of real Galaxy jobs: under Slurm through the `cli` runner, and in a bare cgroup.

The limit is 64 MB at first, and the tools need 80.
"""

import pytest
from support.guest_jobs import MB, hog, lines, python, runs

from tpv_oom.plugin.core.record import Cause

pytestmark = pytest.mark.kernel

SLURM = ("slurm_v2", "slurm_v1")
OWN_CGROUP = (*SLURM, "bare_v2", "bare_v1")

HOG = hog(80)
PIPE = f"{HOG} | cat > $OUTPUT"
# The shell would say "Killed".
QUIET_CHILD = f"{{ {HOG} > $OUTPUT || lost=yes; }} 2> /dev/null"
OWN_FOLDER = "/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)"
POOL = """
import multiprocessing
def fill(mb): return len(b"x" * (mb << 20)) >> 20
print(*multiprocessing.get_context("fork").Pool(1).map(fill, [80]))
"""
TOUCH_ALL = """
block = bytearray(80 << 20)
for _ in range(500): block[::4096] = bytes(80 << 8)
print("done")
"""
# Uses what malloc returns without a look at it.
UNCHECKED = """
import ctypes
malloc = ctypes.CDLL(None).malloc
malloc.restype = ctypes.c_void_p
ctypes.memset(malloc(80 << 20), 1, 1)
print("done")
"""


def assert_rescued(job, output=None):
    assert (job.state, job.journal, job.output) == ("ok", [64, 128], output or lines(80))
    assert [failure.cause for failure in job.failures] == [Cause.MEMORY]


# The long ones come first, as jobs start in the order of their tests.
@runs(
    f"""{QUIET_CHILD}; [ -z "$lost" ] || while echo working; do sleep 1; done; echo finished >> $JOURNAL""",
    on=[*SLURM, "bare_v2"],
)
def test_a_job_that_works_on_after_a_kill_is_ended_and_retried(job):
    assert (job.state, job.journal, job.output) == ("ok", [64, 128, "finished"], lines(80))


@runs(f"{python(POOL)} > $OUTPUT", on=[*SLURM, "bare_v2"])
def test_a_pool_that_hangs_after_its_workers_death_is_ended_and_retried(job):
    assert_rescued(job, "80\n")


@runs(f"{python(TOUCH_ALL)} > $OUTPUT", on=["slurm_swap", "slurm_swap_v1"], tool="one_minute")
def test_a_job_that_thrashes_until_its_time_limit_gets_more_memory(job):
    assert_rescued(job, "done\n")
    assert job.failures[0].thrashed


@runs("sleep 600", on=["slurm_v2"], tool="one_minute")
def test_a_job_that_is_only_slow_does_not(job):
    assert (job.state, job.journal) == ("error", [64])
    assert [(failure.cause, failure.thrashed) for failure in job.failures] == [(Cause.WALLTIME, False)]


@runs(
    {
        "hog": f"{HOG} > $OUTPUT",
        "pipe": PIPE,
        "parent_exits_0": QUIET_CHILD,
        "parent_fails": f"""{QUIET_CHILD}; [ -z "$lost" ] || {{ echo "KeyError: 'result'" >&2; exit 1; }}""",
    },
    on=OWN_CGROUP,
)
def test_a_job_that_lost_a_process_is_retried_whatever_its_exit_code(job):
    assert_rescued(job)


@runs(f'as-root sh -c "echo 1 > {OWN_FOLDER}/memory.oom.group"; {PIPE}', on=["slurm_v2", "bare_v2"])
def test_a_job_that_is_killed_as_a_group_is_retried(job):
    assert_rescued(job)


@runs("head -c 80M /dev/zero > /dev/shm/$$; rm /dev/shm/$$; seq 80 > $OUTPUT", on=OWN_CGROUP)
def test_a_job_that_fills_shared_memory_is_retried(job):
    assert_rescued(job)


@runs(f"{hog(80, seconds=5)} | cat > $OUTPUT", on=OWN_CGROUP)
def test_the_need_is_recorded_for_a_killed_attempt_and_for_the_last(job):
    assert job.failures[0].killed_at_limit
    assert 0 < job.failures[0].need_bytes <= 64 * MB
    assert 80 * MB <= job.metrics["need_bytes"] <= 112 * MB


@runs(PIPE, on=[*SLURM, "bare_v2"], tool="one_attempt")
def test_with_no_retry_left_the_job_fails_and_says_that_its_output_is_incomplete(job):
    assert (job.state, job.journal) == ("error", [64])
    assert "incomplete" in job.info


@runs(
    "head -c 150M /dev/zero > /scratch/$$; wc -c < /scratch/$$ > $OUTPUT; cat /scratch/$$ > /dev/null; rm /scratch/$$",
    on=[*SLURM, "bare_v2"],
)
def test_a_job_that_only_fills_the_page_cache_succeeds_and_needs_little(job):
    assert (job.state, job.journal, job.output) == ("ok", [64], f"{150 * MB}\n")
    assert job.metrics["peak_bytes"] > 56 * MB
    assert "thrashed" not in job.metrics
    assert job.metrics["need_bytes"] < 24 * MB


@runs("echo 'std::bad_alloc Killed' >&2; yes | head -1 > $OUTPUT", on=["slurm_v2", "bare_v2"])
def test_neither_words_nor_a_closed_pipe_fail_a_job(job):
    assert (job.state, job.journal, job.output) == ("ok", [64], "y\n")


@runs({"tool": "sh -c 'kill -9 $$'", "stage": "sh -c 'kill -9 $$' | false"}, on=[*SLURM, "bare_v2"])
def test_somebodys_kill_is_not_memory(job):
    assert (job.state, job.journal) == ("error", [64])
    assert Cause.MEMORY not in [failure.cause for failure in job.failures]


@runs("echo half > $OUTPUT; kill -TERM 0", on=["slurm_v2", "bare_v2"])
def test_a_script_that_never_ended_is_neither_green_nor_short_of_memory(job):
    assert (job.state, job.journal) == ("error", [64])


@runs("echo exec tail /dev/zero > ../metadata_step.sh; samtols view", on=["slurm_v2", "bare_v2"])
def test_a_typo_is_not_retried_because_the_metadata_step_was_killed(job):
    assert (job.state, job.journal) == ("error", [64])
    assert "Killed" in job.details["job_stderr"]


@runs(
    '$RUN_IN_GUEST "CGROUP_NAME=node in-cgroup 64 tail /dev/zero" || echo killed >> $JOURNAL; seq 80 > $OUTPUT',
    on=["shared_v2", "shared_v1"],
)
def test_a_neighbours_kill_in_a_shared_cgroup_is_ignored(job):
    assert (job.state, job.journal, job.output) == ("ok", [64, "killed"], lines(80))
    assert "peak_bytes" not in job.metrics


@runs(f"in-cgroup $GALAXY_MEMORY_MB {PIPE}", on=["no_limit"])
def test_a_killed_stage_is_enough_where_the_job_has_no_cgroup(job):
    assert_rescued(job)


@runs(f"ulimit -v $((GALAXY_MEMORY_MB * 1024)); {python(UNCHECKED)} > $OUTPUT", on=["slurm_v2"], tool="segfault_rule")
def test_the_manuals_rule_rescues_a_segfault_under_a_limit_on_address_space(job):
    assert (job.state, job.journal, job.output) == ("ok", [64, 128], "done\n")
    assert [(failure.cause, failure.exit_code) for failure in job.failures] == [(Cause.OTHER, 139)]


@runs("sh -c 'kill -SEGV $$'", on=["slurm_v2"], tool="segfault_rule")
def test_and_gives_a_real_bug_one_more_attempt(job):
    assert (job.state, job.journal) == ("error", [64, 128])
