"""A retry's memory reaches its tool. tests/kernel/test_retry_environment.py has containers and the recorded need."""

import shutil
from functools import cache

import pytest
from support.galaxy import record_of
from support.java import FILL_100_MB, needs_java

from tpv_oom.plugin.core.record import Stop

FILL = f"{FILL_100_MB} > $OUTPUT"
HELD = "held 100 MB, note null\n"
# FastQC's launcher gives Java 250 MB, which this read's name fills.
FASTQC = (
    r"{ printf @; head -c 130000000 /dev/zero | tr '\0' r; printf '\nACGT\n+\nIIII\n'; } | gzip -1 > reads.fastq.gz; "
    "fastqc --quiet --extract reads.fastq.gz && grep 'Total Sequences' reads_fastqc/fastqc_data.txt > $OUTPUT"
)
SMALL = "small@example.org"
CASES = {
    "fixed": {"tool": "java_fixed", "script": FILL},
    "site's options": {"tool": "java_sites_options", "script": FILL},
    "site's heap": {"tool": "java_sites_heap", "script": FILL},
    "at the ceiling": {"tool": "java_at_the_ceiling", "script": FILL},
    "killed later": {"tool": "java_fixed", "script": f"[ $ATTEMPT != 2 ] || kill -9 $PPID; {FILL}"},
    "no stdio": {"tool": "shell_legacy", "script": FILL, "user": SMALL},
    "no stdio, extended": {"tool": "shell_legacy", "script": FILL, "user": "small_extended@example.org"},
    "no stdio, an error": {"tool": "shell_legacy", "script": f"{FILL} && echo no such column >&2", "user": SMALL},
}


@cache
def finished_cases(galaxy):
    jobs = {name: galaxy.submit(**case) for name, case in CASES.items()}
    return {name: job.wait(300) for name, job in jobs.items()}


def variable(job, name):
    return [each.env.get(name) for each in job.attempts]


@needs_java
def test_a_heap_that_the_command_line_fixes_is_raised_and_the_page_says_so(galaxy):
    job = finished_cases(galaxy)["fixed"]
    assert (job.state, job.output, variable(job, "_JAVA_OPTIONS")) == ("ok", HELD, [None, "-Xmx870m"])
    assert "Ran with 1 GB on small_nodes, raising Java's heap to 0.85 GB" in job.details["job_messages"][0]["desc"]
    assert "_JAVA_OPTIONS" not in job.details["command_line"]


@needs_java
def test_the_sites_other_options_are_kept(galaxy):
    job = finished_cases(galaxy)["site's options"]
    assert (job.state, job.output, len(job.attempts)) == ("ok", "held 100 MB, note kept\n", 2)


@needs_java
def test_a_heap_that_the_site_enlarges_is_left_to_it(galaxy):
    job = finished_cases(galaxy)["site's heap"]
    assert (job.state, variable(job, "_JAVA_OPTIONS")) == ("ok", ["-Xmx80M", "-Xmx160M"])


@needs_java
def test_a_heap_is_raised_within_the_ceiling(galaxy):
    job = finished_cases(galaxy)["at the ceiling"]
    assert (job.state, job.sizes_gb, variable(job, "_JAVA_OPTIONS")) == ("ok", [0.5, 0.5], [None, "-Xmx384m"])


@needs_java
def test_the_heap_is_kept_for_later_attempts(galaxy):
    job = finished_cases(galaxy)["killed later"]
    assert (job.state, variable(job, "_JAVA_OPTIONS")) == ("ok", [None, "-Xmx870m", "-Xmx1740m"])


@needs_java
@pytest.mark.parametrize("case", ["no stdio", "no stdio, extended"])
def test_javas_notice_does_not_fail_a_tool_that_fails_on_any_stderr(galaxy, case):
    job = finished_cases(galaxy)[case]
    assert (job.state, job.dataset["state"], job.output, len(record_of(galaxy, job).attempts)) == ("ok", "ok", HELD, 2)


@needs_java
def test_but_its_own_error_still_does(galaxy):
    job = finished_cases(galaxy)["no stdio, an error"]
    assert (job.state, len(record_of(galaxy, job).attempts)) == ("error", 2)
    assert "no such column" in job.details["tool_stderr"]


@pytest.mark.skipif(not shutil.which("fastqc"), reason="It needs Debian's package fastqc")
def test_fastqc_is_rescued_from_its_launchers_heap(galaxy):
    job = galaxy.submit("java_fixed", script=FASTQC).wait(300)
    assert (job.state, job.output, job.sizes_gb) == ("ok", "Total Sequences\t1\n", [0.5, 1])


def test_a_retry_is_told_its_size_and_a_first_attempt_is_not(galaxy):
    job = galaxy.run("untold", need_gb=10)
    assert variable(job, "GALAXY_MEMORY_MB") == [None, "10240"]
    assert variable(job, "GALAXY_MEMORY_MB_PER_SLOT") == [None, "5120"]
    assert variable(job, "_JAVA_OPTIONS") == [None, None]


def test_a_size_that_the_site_tells_stands(galaxy):
    assert variable(galaxy.run("told_for_each_slot", need_gb=10), "GALAXY_MEMORY_MB") == ["777", "777"]


def test_a_job_whose_rule_ends_at_the_ceiling_is_told_that_it_had_the_most(galaxy):
    job = galaxy.run("ends_at_the_ceiling", need_gb=300)
    assert (job.sizes_gb, record_of(galaxy, job).ending.stop) == ([5, 10, 20, 40], Stop.CEILING)
    assert "That is the most that this server allows" in job.info[:120]
