"""Every tool of the community's TPV database, under one default rule."""

from functools import partial

import pytest
from galaxy.jobs.mapper import JobMappingException
from galaxy.jobs.runners.state_handlers._safe_eval import safe_eval
from support.tpv_site import SHARED_TOOL_PARAMS, rule, tool_id_for

from tpv_oom.admin.simulation.offline_site import OfflineApp, rule_arguments
from tpv_oom.admin.simulation.scenario import Scenario
from tpv_oom.admin.simulation.traced_rules import load_mapper
from tpv_oom.plugin.config_files import Entry, read_config_file
from tpv_oom.plugin.core.decision import decide
from tpv_oom.plugin.core.record import Cause, FailedAttempt, Stop
from tpv_oom.plugin.core.resubmit_rules import Facts
from tpv_oom.plugin.core.settings import Settings
from tpv_oom.plugin.mapping.attempts import attempt_or_wait, begin_attempt
from tpv_oom.plugin.mapping.mapper import map_job

CEILING_GB = 250
SITE = {
    "tools": {"default": {"abstract": True, "resubmit": {"more": rule(max_mem=CEILING_GB)}}},
    "destinations": {
        "small": {"inherits": "tpvdb_slurm", "runner": "slurm", "max_accepted_mem": 32},
        "large": {"inherits": "tpvdb_slurm", "runner": "slurm", "scheduling": {"accept": ["singularity"]}},
    },
}


def mapped_or_refused(map_one, arguments):
    try:
        return map_one(**arguments)
    except JobMappingException as refusal:
        return str(refusal.failure_message)


def second_attempt(stock, first, arguments):
    # With no tool, the default rule also applies to those that have side effects.
    record = begin_attempt(None, first, arguments["app"].job_config, None, [stock])
    failure = FailedAttempt(record.current, Cause.MEMORY)

    def try_mapping(planned):
        return attempt_or_wait(lambda: map_job(stock, planned, None, **arguments), arguments["app"].job_config)

    return decide(record, failure, Facts(1), first.destination.params, Settings(), safe_eval, try_mapping)


@pytest.mark.parametrize("every", [8, pytest.param(1, marks=pytest.mark.slow)])
def test_first_attempts_equal_stock_tpvs_and_second_ones_double(reference_data, every):
    database = read_config_file(str(reference_data / "tpv-shared-database" / "tools.yml")).top
    stock = load_mapper([database, Entry("site.yml", SITE)])
    app = OfflineApp()
    patterns = [pattern for pattern, tool in stock.config.tools.items() if not tool.abstract][::every]
    doubled = 0
    for pattern in patterns:
        scenario = Scenario(tool_id_for(pattern), input_gb=0.4, tool_params=SHARED_TOOL_PARAMS)
        assert stock.lookup_tool_regex(pattern).match(scenario.tool_id)
        arguments = rule_arguments(app, scenario)
        theirs = mapped_or_refused(stock.map_to_destination, arguments)
        ours = mapped_or_refused(partial(map_job, stock, None, None), arguments)
        if isinstance(theirs, str):
            assert ours == theirs, pattern
            continue
        first = ours.destination
        assert (first.id, first.env, first.resubmit) == (theirs.id, theirs.env, theirs.resubmit), pattern
        assert first.params == {**theirs.params, "SCALING_FACTOR": "1"}, pattern

        first_gb = float(theirs.params["tpv_mem"])
        decision = second_attempt(stock, ours, arguments)
        if first_gb * 1.1 > CEILING_GB:  # The default min_step spares a last attempt with little more.
            assert decision.record.ending.stop is Stop.CEILING, pattern
        else:
            assert decision.expected.mem_gb == pytest.approx(min(2 * first_gb, CEILING_GB)), pattern
            doubled += 1
    assert doubled > 0.95 * len(patterns) > 800 / every
