"""How a tool's history changes its first attempt."""

from dataclasses import dataclass

import pytest
from support.tpv_site import RECIPE, rule, tpv_config

from tpv_oom.admin.simulation.offline_site import OfflineApp, rule_arguments
from tpv_oom.admin.simulation.scenario import Scenario
from tpv_oom.admin.simulation.traced_rules import load_mapper
from tpv_oom.plugin.config_files import Entry
from tpv_oom.plugin.core.decision import Advice, following_advice
from tpv_oom.plugin.core.record import Attempt, Cause, FailedAttempt, Plan, Record
from tpv_oom.plugin.core.settings import Settings
from tpv_oom.plugin.mapping.attempts import sizes_of
from tpv_oom.plugin.mapping.mapper import map_job


@dataclass
class FixedAdvisor:
    mem_gb: float | None
    is_too_small: bool = False

    def has_history(self, tool_id):
        return tool_id != "new"

    def advise(self, job, tool_id, configured_gb):
        return self.mem_gb and Advice(self.mem_gb, f"{configured_gb} was wrong", self.is_too_small)


def advised(config, mem_gb, tool="tool", record=None, is_too_small=False):
    scenario = Scenario(tool)
    stock = load_mapper([Entry("tpv.yml", config)])
    arguments = rule_arguments(OfflineApp(), scenario)
    return map_job(stock, record, FixedAdvisor(mem_gb, is_too_small), **arguments)


def test_advice_sets_the_size_the_destination_and_derived_values():
    mapped = advised(tpv_config({"params": {"request": "{mem}G"}}), 24)
    assert mapped.destination.params == {"request": "24G", "SCALING_FACTOR": "1"}
    assert sizes_of(mapped) == Attempt(
        "large", 24, 1, sized_by="history: 5 was wrong", configured_mem_gb=5, tpv_mem_gb=24
    )


@pytest.mark.parametrize(
    ("config", "expected_gb"),
    [
        (tpv_config(), 64),
        (tpv_config({"max_mem": 20}), 20),
        (tpv_config({"resubmit": {"more": rule(max_mem=30)}}), 30),
        (tpv_config({"resubmit": {"more": rule(max_mem="25%")}}), 16),
        (tpv_config({"resubmit": {"more": rule(max_mem="{cores * 12}")}}), 12),
        (tpv_config(destinations={"any": {"resubmit": {"other": rule(max_mem=40)}}}), 40),
        (tpv_config(destinations={"clamps": {"max_mem": 18}}), 18),
    ],
)
def test_advice_stays_under_every_ceiling(config, expected_gb):
    assert sizes_of(advised(config, 500)).mem_gb == expected_gb


@pytest.mark.parametrize(("mem_gb", "request_gb"), [(12, 24), (24, 30)])
def test_advice_is_followed_only_until_the_request_reaches_the_ceiling(mem_gb, request_gb):
    destinations = {"any": {"params": {"request_memory": "{mem * 2}G"}}}
    config = tpv_config({"resubmit": {"more": rule(max_mem=30)}}, destinations=destinations)
    assert sizes_of(advised(config, mem_gb)).mem_gb == request_gb


@pytest.mark.parametrize(
    ("tool", "lost_gb", "expected_gb"),
    [
        ({}, 5, 10),
        ({}, 20, 40),
        ({}, 40, 64),
        ({}, 64, 64),
        ({"resubmit": {"more": rule(max_mem=30)}}, 20, 30),
        ({"resubmit": {"more": rule(scale_mem=3)}}, 15, 45),
        ({"resubmit": {"more": rule(scale_mem=1.5)}, "params": {"heap": "-Xmx{mem}G"}}, 5, 8),
        ({"resubmit": {}}, 5, 5),
    ],
)
def test_a_rerun_starts_one_step_above_the_size_that_failed_within_the_ceiling(tool, lost_gb, expected_gb):
    assert sizes_of(advised(tpv_config(tool), lost_gb, is_too_small=True)).mem_gb == expected_gb


def test_advice_lowers_a_job_that_a_rule_can_rescue():
    assert sizes_of(advised(tpv_config(), 2)).mem_gb == 2


@pytest.mark.parametrize(
    ("config", "mem_gb", "tool"),
    [
        pytest.param(tpv_config(), None, "tool", id="no advice"),
        pytest.param(tpv_config(), 24, "new", id="no history"),
        pytest.param(tpv_config(RECIPE), 24, "tool", id="the recipe"),
        pytest.param(tpv_config({"resubmit": {}}), 2, "tool", id="lower, with no rule"),
        pytest.param(tpv_config(), 2, "upload1", id="lower, for a tool that is not retried"),
        pytest.param(tpv_config(destinations={"any": {"min_accepted_mem": 4}}), 2, "tool", id="lower than accepted"),
        pytest.param(tpv_config({"resubmit": {"more": rule(max_mem=3)}}), 24, "tool", id="ceiling below the first"),
        pytest.param(tpv_config({"resubmit": {"more": rule(max_mem="lots")}}), 24, "tool", id="bad ceiling"),
        pytest.param(
            tpv_config(destinations={"any": {"rules": [{"if": "mem > 8", "fail": "No."}]}}), 24, "tool", id="refused"
        ),
        pytest.param(
            tpv_config(destinations={"any": {"context": {"top": 9}, "resubmit": {"own": rule(max_mem="{top}")}}}),
            24,
            "tool",
            id="ceiling known only later",
        ),
    ],
)
def test_the_configured_size_stands(config, mem_gb, tool):
    given = sizes_of(advised(config, mem_gb, tool))
    assert (given.mem_gb, given.sized_by) == (5, None)


def test_a_retry_follows_its_plan_and_not_advice():
    record = Record((FailedAttempt(Attempt("small", 5), Cause.MEMORY),), plan=Plan(mem_gb=10, must_grow=True))
    assert sizes_of(advised(tpv_config(), 24, record=record)).mem_gb == 10


@pytest.mark.parametrize(
    ("advised_gb", "own_step_gb", "is_said"), [(8, 10, False), (40, 10, True), (40, 40, False), (40, 20, True)]
)
def test_a_retry_says_when_it_skipped_sizes_for_other_jobs_sake(advised_gb, own_step_gb, is_said):
    record = Record((FailedAttempt(Attempt("small", 5), Cause.MEMORY),))
    plan = following_advice(record, Plan(mem_gb=own_step_gb, must_grow=True), Advice(advised_gb, ""), Settings())
    record = Record(record.failures, plan=plan)
    assert ("similar jobs" in sizes_of(advised(tpv_config(), None, record=record)).sized_by) == is_said
