"""Reading HTCondor's event log. The events are laid out as HTCondor 23.9 writes them."""

import random

import pytest

from tpv_oom.plugin.core.record import Attempt, Cause, FailedAttempt, Record
from tpv_oom.plugin.diagnosis.facts import AttemptFacts, Kill
from tpv_oom.plugin.diagnosis.judge import judge
from tpv_oom.plugin.galaxy_patches.condor_log import last_submitted, read_job

MEMORY, WALLTIME, OTHER = Cause.MEMORY, Cause.WALLTIME, Cause.OTHER


def event(number, title, *lines, cluster=7):
    return "".join(
        [f"{number:03} ({cluster:03}.000.000) 2025-01-02 03:04:05 {title}\n", *(f"\t{x}\n" for x in lines), "...\n"]
    )


def held(code, subcode, reason, cluster=7):
    return event(12, "Job was held.", reason, f"Code {code} Subcode {subcode}", cluster=cluster)


def removed(reason="via condor_rm (by user galaxy)"):
    return event(9, "Job was aborted.", reason)


def used(size_mb):
    return event(6, "Image size of job updated: 1", f"{size_mb}  -  MemoryUsage of job (MB)")


def policy(expression):
    return f"The system macro SYSTEM_PERIODIC_HOLD expression '{expression}' evaluated to TRUE"


SUBMITTED = event(0, "Job submitted from host: <127.0.0.1:1>")
STARTED = SUBMITTED + event(1, "Job executing on host: <127.0.0.1:2>", "Cpus = 1", "Memory = 64")
RELEASED = event(13, "Job was released.", "via condor_release (by user galaxy)")
OVER = held(34, 102, "Error from slot1@node: Job has gone over cgroup memory limit of 64 megabytes.")
MIXED = [
    policy("MemoryUsage > RequestMemory || DiskUsage > RequestDisk"),
    policy("MemoryUsage > RequestMemory || time() - JobCurrentStartDate > 3600"),
    policy("MemoryUsage < RequestMemory / 10"),
    policy("RequestMemory > 500000"),
    "Memory usage is below a tenth of the request",
    "Job used too much GPU memory",
]
HOLDS = [
    (34, 102, "Reason unspecified", MEMORY),
    (34, 0, "Error from slot1@gpu-disk-3: Job has encountered an out-of-memory event.", MEMORY),
    (34, 0, "Docker job has gone over memory limit of 64 Mb", MEMORY),
    (34, 104, "Error from slot1@himem: Job has exceeded allocated disk (1 GB).", OTHER),
    (34, 0, "Error from slot1@high-mem-1: Job has exceeded its scratch space", OTHER),
    (26, 0, policy("JobStatus == 2 && MemoryUsage > RequestMemory"), MEMORY),
    (26, 0, policy("ResidentSetSize_RAW > 1024 * RequestMemory"), MEMORY),
    (26, 0, "Your job used too much RAM", MEMORY),
    (26, 102, "Limit 102 erreicht", OTHER),
    (26, 101, "Job exceeded its memory request", MEMORY),
    (26, 102, "Job exceeded its walltime", WALLTIME),
    (26, 103, "Job used too much disk", OTHER),
    (21, 103, "Error from slot1@node: runtime exceeded maximum", WALLTIME),
    (21, 102, "Speichergrenze erreicht", MEMORY),
    (21, 101, "Error from slot1@node: cpu usage exceeded request_cpus", OTHER),
    (21, 104, "Error from slot1@node: memory usage exceeded request_memory", MEMORY),
    (26, 104, "Over a limit, of memory or disk", OTHER),
    (26, 0, policy("DiskUsage > RequestDisk"), OTHER),
    (26, 0, policy("NumJobStarts > 10"), OTHER),
    (26, 0, "Not a member of the program", OTHER),
    (26, 0, policy("RemoteWallClockTime > 86400"), WALLTIME),
    (26, 0, "Job exceeded its walltime", WALLTIME),
    (21, 0, "Error from slot1@node: memory usage exceeded request_memory", MEMORY),
    (3, 0, "The job attribute PeriodicHold expression 'MemoryUsage > 64' evaluated to TRUE", MEMORY),
    (46, 0, "The job exceeded allowed job duration of 1+00:00:00", WALLTIME),
    (1, 0, "memory usage exceeded request_memory (by user admin)", OTHER),
    (1, 102, "via condor_hold (by user admin)", OTHER),
    (6, 12, "Failed to execute the job: Cannot allocate memory", OTHER),
    *((26, 0, reason, OTHER) for reason in MIXED),
]


@pytest.mark.parametrize(("code", "subcode", "reason", "limit"), HOLDS)
def test_a_holds_limit_outlasts_its_removal_and_the_diagnosis_agrees(code, subcode, reason, limit):
    log = STARTED + used(10) + held(code, subcode, reason)
    before, after = read_job(log, "7"), read_job(log + removed(), "7")
    assert (before.is_held, before.limit, after.is_held, after.is_removed) == (True, limit, False, True)
    verdict = None if after.limit is OTHER else after.limit
    failure = AttemptFacts(kill=Kill(verdict, after.message), tool_streams=("std::bad_alloc",))
    assert judge(failure).cause is limit


@pytest.mark.parametrize("reason", MIXED[:2])
def test_a_policy_with_several_tests_is_for_memory_if_the_job_was_over_its_request(reason):
    assert read_job(STARTED + used(65) + held(26, 0, reason), "7").limit is MEMORY


def test_a_job_that_never_started_has_reached_no_limit():
    assert read_job(SUBMITTED + held(26, 0, "Too much memory requested"), "7").limit is OTHER


@pytest.mark.parametrize(
    ("events", "limit"),
    [
        (removed("The job attribute PeriodicRemove expression 'MemoryUsage > 20' evaluated to TRUE"), MEMORY),
        (removed("it needs too much memory (by user admin)"), OTHER),
        (OVER + RELEASED + removed(), OTHER),
        (held(34, 104, "Over its disk") + removed("HoldReasonCode == 34, so it is out of memory"), OTHER),
    ],
)
def test_a_removal_has_a_limit_only_if_a_policy_or_a_standing_hold_names_it(events, limit):
    assert read_job(STARTED + events, "7").limit is limit


def test_a_job_that_was_released_and_ended_has_only_its_signal():
    ended = event(5, "Job terminated.", "(0) Abnormal termination (signal 9)")
    job = read_job(STARTED + OVER + RELEASED + ended, "7")
    assert (job.is_held, job.limit, job.signal) == (False, OTHER, 9)


def test_other_jobs_events_and_an_unfinished_event_change_nothing():
    chance = random.Random(1)
    for _ in range(200):
        code, subcode, reason, _ = chance.choice(HOLDS)
        noise = held(code, subcode, reason, cluster=chance.choice([70, 77, 1007]))
        unfinished = (RELEASED if chance.random() < 0.5 else removed())[: chance.randrange(1, 60)]
        assert read_job(noise + STARTED + OVER + noise + unfinished, "7") == read_job(STARTED + OVER, "7")


def test_the_last_submission_is_found():
    assert last_submitted("") is None
    assert last_submitted(STARTED + event(0, "Job submitted", cluster=1234) + OVER) == "1234"


@pytest.mark.parametrize(
    ("hold", "rule", "expected"),
    [
        (OVER, {"condition": "memory_limit_reached and attempt < 3"}, True),
        (OVER, {"condition": "any_failure", "scale_mem": 2}, True),
        (OVER, {"condition": "gpu_memory_limit_reached or unknown_error"}, False),
        (OVER + RELEASED, {"condition": "memory_limit_reached"}, False),
        (held(46, 0, "Too long"), {"condition": "memory_limit_reached"}, False),
        (held(46, 0, "Too long"), {"condition": "walltime_reached"}, True),
        (held(34, 104, "Over its disk"), {"scale_mem": 2}, False),
    ],
)
def test_a_held_job_is_left_to_the_pool_unless_a_rule_is_about_its_limit(hold, rule, expected):
    assert read_job(STARTED + hold, "7").is_ours_to_remove(Record(rules=(rule,))) is expected


def test_the_last_attempt_of_a_ladder_is_removed_even_if_it_has_no_rule():
    record = Record(failures=(FailedAttempt(given=Attempt(), cause=MEMORY),))
    assert read_job(STARTED + OVER, "7").is_ours_to_remove(record)
