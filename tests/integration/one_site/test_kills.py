"""A job that lost a process never ends green, and no other is touched. tests/kernel has the cases with a cgroup."""

import os
from functools import cache

import pytest
from support.galaxy import file_present, record_of, wait_for_retry

from tpv_oom.plugin.core.record import Cause

# Writes its first line, and its second only with 10 GB.
DIES = "sh -c 'echo one; [ $TPV_OOM_MEM_GB -ge 10 ] || {how}; echo two'"
KILLED = DIES.format(how="kill -9 $$")
SLURMS_WORD = "slurmstepd: error: Detected 1 oom_kill event in StepId=5.batch."
TO_JOB_STDERR = f"echo '{SLURMS_WORD}' >> /proc/$PPID/fd/2"
WHOLE = "echo one > $OUTPUT; {}; echo two >> $OUTPUT"

RETRIED = {
    "first stage killed": ("shell", f"{KILLED} | cat > $OUTPUT"),
    "killed in an earlier pipe": ("shell", f"{KILLED} | cat > part && cp part $OUTPUT"),
    "stage out of memory": ("shell", DIES.format(how="{ echo std::bad_alloc >&2; exit 1; }") + " | cat > $OUTPUT"),
    "stage of a Python wrapper": ("shell", DIES.format(how="exit 247") + " | cat > $OUTPUT"),
    "script killed": ("shell", WHOLE.format("[ $GB -ge 10 ] || kill -9 0")),
    "scheduler's word": ("shell", WHOLE.format(f"[ $GB -ge 10 ] || {TO_JOB_STDERR}")),
    "137 that the tool ignores": ("shell_legacy", WHOLE.format("[ $GB -ge 10 ] || exit 137")),
    "137 in an open range of warnings": ("shell_warns", WHOLE.format("[ $GB -ge 10 ] || exit 137")),
    "script of a tool that survives kills": ("shell_harmless", WHOLE.format("[ $GB -ge 10 ] || kill -9 0")),
}
UNTOUCHED = {
    "closed pipe": ("shell", "yes | head -1 > $OUTPUT"),
    "stage that finds nothing": ("shell", "grep -c nothing /dev/null | cat > $OUTPUT"),
    "words": ("shell", f"echo std::bad_alloc Killed >&2; echo '{SLURMS_WORD}' >&2"),
    "words from another moment": ("shell", "echo MemoryError >&2; grep -c a /dev/null | cat; echo Killed >&2"),
    "a stage of the version command": ("shell_versioned", "printf 'HeatKilled\\t9\\n' | tee $OUTPUT"),
    "137 declared harmless": ("shell_harmless", "exit 137"),
    "stage of a tool that declares so": ("shell_harmless", f"{KILLED} | cat > $OUTPUT"),
    "measuring off": ("shell_unmeasured", f"{KILLED} | cat > $OUTPUT; {TO_JOB_STDERR}"),
}
LOST = {
    "never fits": ("shell", "sh -c 'echo one; kill -9 $$' | cat > $OUTPUT"),
    "terminated": ("shell", WHOLE.format("kill -TERM 0")),
}


@cache
def finished_cases(galaxy):
    """They run side by side, which takes a fraction of the time."""
    cases = {**RETRIED, **UNTOUCHED, **LOST}
    jobs = {name: galaxy.submit(tool, script=script) for name, (tool, script) in cases.items()}
    return {name: job.wait() for name, job in jobs.items()}


@pytest.mark.parametrize("case", RETRIED)
def test_a_job_that_lost_a_process_is_retried_whatever_its_exit_code(galaxy, case):
    job = finished_cases(galaxy)[case]
    assert (job.state, job.output, record_of(galaxy, job).causes) == ("ok", "one\ntwo\n", [Cause.MEMORY])


@pytest.mark.parametrize("case", UNTOUCHED)
def test_any_other_job_that_ends_well_is_left_alone(galaxy, case):
    job = finished_cases(galaxy)[case]
    assert (job.state, record_of(galaxy, job).failures) == ("ok", ())
    assert "tpv_oom" not in job.details["command_line"]


@pytest.mark.parametrize(("case", "causes"), [("never fits", [Cause.MEMORY] * 4), ("terminated", [Cause.OTHER])])
def test_with_no_retry_left_it_fails_and_says_that_its_output_is_incomplete(galaxy, case, causes):
    job = finished_cases(galaxy)[case]
    assert (job.state, job.dataset["state"], record_of(galaxy, job).causes) == ("error", "error", causes)
    assert "incomplete" in job.info
    assert "incomplete" in job.details["job_messages"][0]["desc"]


@pytest.mark.parametrize("reason", ["node_failure", "preempted"])
def test_a_lost_node_goes_to_the_rules_and_is_never_memory(galaxy, reason):
    job = galaxy.run("judged_again", script=f"[ $ATTEMPT = 2 ] || {{ echo {reason} > ../verdict; kill -9 $$; }}")
    assert (job.state, job.sizes_gb, record_of(galaxy, job).causes) == ("ok", [5, 5], [Cause.OTHER])


@pytest.mark.parametrize(("reason", "state"), [("a_new_reason", "ok"), ("output_size_limit", "error")])
def test_any_reason_but_the_sites_own_limits_goes_to_the_rules(galaxy, reason, state):
    assert galaxy.run("judged_again", script=f"[ $ATTEMPT = 2 ] || echo {reason} > ../verdict").state == state


def test_a_retry_that_the_job_cache_serves_keeps_no_stale_text(galaxy):
    script = f"mkdir {galaxy.folder}/first_of_two && exit 137; echo done > $OUTPUT".encode().hex()

    def submit(**options):
        request = {"tool_id": "shell_gated", "history_id": galaxy.history_of(), "inputs": {"script": script}}
        return galaxy.job(galaxy.api("POST", "tools", {**request, **options})["jobs"][0]["id"])

    with file_present(galaxy.folder / "gate"):
        retried = submit(use_cached_job=True)
        wait_for_retry(galaxy, retried)
        assert submit().wait().state == "ok"
    assert retried.wait().details["copied_from_job_id"]
    assert (retried.state, retried.output) == ("ok", "done\n")
    assert "attempt" not in f"{retried.info} {retried.dataset['misc_info']}"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_a_real_users_files_are_read_once_galaxy_has_reclaimed_them(galaxy):
    give_away = "mv ../outputs/tool_stderr ../hidden; chmod 777 ..; chown nobody .."
    script = f"[ $ATTEMPT = 2 ] || {{ echo std::bad_alloc >&2; echo unknown_error > ../verdict; {give_away}; }}"
    job = galaxy.run("as_real_user", script=script)
    assert (job.state, job.sizes_gb) == ("ok", [5, 10])
