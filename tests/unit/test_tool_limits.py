"""The size and the heap that a retry's tool is given, and the ladders that follow from them."""

import random
import re
import subprocess
from dataclasses import replace

import pytest
from galaxy.jobs.runners.state_handlers._safe_eval import safe_eval
from galaxy.jobs.runners.util.job_script import MEMORY_STATEMENT_DEFAULT_TEMPLATE

from tpv_oom.plugin.core.decision import decide
from tpv_oom.plugin.core.record import Attempt, Cause, FailedAttempt, Record, Stop
from tpv_oom.plugin.core.request import heap_option, heap_statement, java_notice, memory_statement, with_heap
from tpv_oom.plugin.core.resubmit_rules import Facts
from tpv_oom.plugin.core.settings import Settings

MB = 1024**2
RULE = {"condition": "memory_limit_reached and attempt <= 3", "scale_mem": 2}


def full(attempt, **facts):
    return FailedAttempt(attempt, Cause.MEMORY, heap_was_full=True, **facts)


def killed(attempt):
    return FailedAttempt(attempt, Cause.MEMORY, killed_at_limit=True)


def heap_after(*failures, mem_gb=8, site_heap=None):
    return with_heap(Record(failures), Attempt("nodes", mem_gb, site_heap=site_heap)).heap_mb


def run(script, shell="sh", **env):
    options = {"env": {"PATH": "/usr/bin:/bin", **env}, "capture_output": True, "text": True, "check": True}
    return subprocess.run([shell, "-c", script], **options).stdout.strip()


@pytest.mark.parametrize(
    ("texts", "option"),
    [
        (["-Xms1G -Xmx8G -Xmx512m"], "-Xmx512m"),
        (["-Xmx900m", "-XX:MaxHeapSize=1g", "-Xmx1048576"], "-XX:MaxHeapSize=1g"),
        (["-Xmx${GALAXY_MEMORY_MB}m", "-Xms1G"], None),
    ],
)
def test_a_sites_heap_is_read_as_java_reads_it(texts, option):
    assert heap_option(texts) == option


@pytest.mark.parametrize(("mem_gb", "heap_mb"), [(0.125, 64), (0.5, 384), (8, 6963), (512, 445644)])
def test_a_raised_heap_leaves_room_for_the_rest_of_java(mem_gb, heap_mb):
    assert heap_after(full(Attempt("nodes", mem_gb / 2)), mem_gb=mem_gb) == heap_mb


@pytest.mark.parametrize(
    ("before", "now", "heap_mb"),
    [
        ("-Xmx2g", "-Xmx4g", 4096),
        ("-Xmx2g", "-Xmx2g", 6963),
        ("-Xmx2g", None, 6963),
        (None, "-Xmx1g", 6963),
        (None, "-Xmx7g", 7168),
        ("-Xmx64g", "-Xmx64g", 6963),
    ],
)
def test_the_sites_heap_stands_if_it_grows_or_fills_the_request(before, now, heap_mb):
    assert heap_after(full(Attempt("nodes", 4, site_heap=before)), site_heap=now) == heap_mb


def test_a_limit_on_address_space_leaves_room_for_what_java_reserves():
    record = Record((full(Attempt("nodes", 4)),))
    assert with_heap(record, Attempt("nodes", 8, request="h_vmem=8G")).heap_mb == 5120


def test_a_job_that_was_only_killed_gets_no_heap():
    assert heap_after(killed(Attempt("nodes", 4))) is None


@pytest.mark.parametrize("seed", range(50))
def test_a_heap_fits_never_shrinks_and_takes_no_larger_a_share_after_a_kill(seed):
    draw = random.Random(seed)
    failures = [full(Attempt("nodes", draw.choice([0.1, 0.3, 1, 3.8])))]
    for _ in range(6):
        last = failures[-1].given
        attempt = with_heap(Record(tuple(failures)), Attempt("nodes", last.mem_gb * draw.choice([1, 1.5, 2])))
        assert (last.heap_mb or 1) - 1 <= attempt.heap_mb <= attempt.mem_gb * 1024 * 0.85
        if failures[-1].killed_at_limit:
            assert attempt.heap_mb / attempt.mem_gb <= last.heap_mb / last.mem_gb * (1 + 1e-9)
        failures.append(draw.choice([full, killed])(attempt))


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(
    ("site_heap", "found", "expected"),
    [
        (None, None, "-Xmx4096m"),
        ("-Xmx1g", "-Xmx1g -Da='$b  *'", "-Xmx1g -Da='$b  *' -Xmx4096m"),
        ("-Xmx4G", "-Xmx4G -Xms1G", "-Xmx4G -Xms1G"),
        ("-Xmx4G", None, "-Xmx4096m"),
    ],
)
def test_the_heap_is_added_to_the_options_that_the_tool_has(shell, site_heap, found, expected):
    statement = heap_statement(Attempt(heap_mb=4096, site_heap=site_heap))
    env = {"_JAVA_OPTIONS": found} if found else {}
    assert run(f"set -eu; {statement}printenv _JAVA_OPTIONS", shell, **env) == expected


@pytest.mark.parametrize(
    ("line", "is_ours"),
    [
        ("Picked up _JAVA_OPTIONS: -Da=b -Xmx64m", True),
        ("Picked up _JAVA_OPTIONS: -Xmx1g", False),
        ("Error: could not start with -Xmx64m", False),
    ],
)
def test_only_the_notice_of_our_heap_is_left_out(line, is_ours):
    assert bool(re.search(java_notice(Attempt(heap_mb=64)), line)) is is_ours


@pytest.mark.parametrize(
    ("env", "told"),
    [
        ({}, "8192 2048"),
        ({"GALAXY_MEMORY_MB": ""}, "8192 2048"),
        ({"GALAXY_MEMORY_MB": "400"}, "400 100"),
        ({"GALAXY_MEMORY_MB_PER_SLOT": "50"}, "200 50"),
    ],
)
def test_galaxys_own_statement_finishes_what_a_retry_is_told(tmp_path, env, told):
    ours = memory_statement(Record((killed(Attempt("nodes", 4)),), Attempt("nodes", 8)))
    galaxys = MEMORY_STATEMENT_DEFAULT_TEMPLATE.safe_substitute(metadata_directory=tmp_path)
    script = f"{ours}\n{galaxys}\necho $(printenv GALAXY_MEMORY_MB GALAXY_MEMORY_MB_PER_SLOT)"
    assert run(script, "bash", GALAXY_SLOTS="4", **env) == told


@pytest.mark.parametrize("failures", [(), (FailedAttempt(Attempt("nodes", 8), Cause.WALLTIME),)])
def test_without_a_shortage_a_tool_is_told_nothing(failures):
    assert memory_statement(Record(failures, Attempt("nodes", 8))) is None


def fail_again(earlier=1, **facts):
    given = Attempt("nodes", 8, heap_mb=6963)
    record = Record((full(Attempt("nodes", 4)),) * earlier, given, rules=(RULE,))
    failure = replace(full(given), **facts)

    def mapping(record):
        return Attempt("nodes", record.plan.mem_gb, fingerprint="new")

    return decide(record, failure, Facts(earlier + 1), {}, Settings(), safe_eval, mapping)


@pytest.mark.parametrize("earlier", [1, 3])
def test_a_tool_that_never_took_its_heap_ends_the_ladder(earlier):
    assert fail_again(earlier, need_bytes=200 * MB).record.ending.stop is Stop.TOOL_LIMIT


@pytest.mark.parametrize(
    "facts",
    [
        {"need_bytes": None},
        {"need_bytes": 7000 * MB},
        {"need_bytes": 200 * MB, "heap_was_full": False},
        {"need_bytes": 200 * MB, "stderr_tail": "Picked up _JAVA_OPTIONS: -Xmx6963m\nOutOfMemoryError"},
    ],
    ids=["not measured", "filled it", "another shortage", "one huge array"],
)
def test_without_that_proof_the_ladder_goes_on(facts):
    assert fail_again(**facts).expected.mem_gb == 16


def test_a_rule_that_ends_below_the_ceiling_leaves_room_for_a_rerun():
    decision = fail_again(3)
    assert (decision.record.ending.stop, decision.had_room) == (Stop.NO_RULE, True)
