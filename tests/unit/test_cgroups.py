"""The kernel's count of kills is evidence only in a cgroup of the job's own."""

import pytest

from tpv_oom.plugin.diagnosis.facts import killed_in_own_cgroup, peak_bytes

GB = 1024**3


@pytest.mark.parametrize(
    ("metrics", "request_gb", "is_evidence"),
    [
        ({"memory.events.oom_kill": 1, "memory.peak": 8 * GB}, 8, True),
        ({"memory.oom_control.oom_kill": 2, "memory.max_usage_in_bytes": 7.9 * GB}, 8, True),
        ({"memory.events.oom_kill": 0, "memory.peak": 8 * GB}, 8, False),
        ({"memory.events.oom_kill": 31, "memory.peak": 250 * GB}, 8, False),
        ({"memory.events.oom_kill": 1, "memory.peak": 2 * GB}, 8, False),
        ({"memory.events.oom_kill": 1}, 8, False),
        ({"memory.events.oom_kill": 1, "memory.peak": 8 * GB}, None, False),
    ],
)
def test_a_count_is_the_jobs_if_the_cgroup_filled_at_its_request(metrics, request_gb, is_evidence):
    assert killed_in_own_cgroup(metrics, request_gb) is is_evidence


@pytest.mark.parametrize("peak", [-1, 0, 10**30, "max", float("inf")])
def test_a_peak_that_cannot_be_is_left_out(peak):
    assert peak_bytes({"memory.peak": peak}) is None
