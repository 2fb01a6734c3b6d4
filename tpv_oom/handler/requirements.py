"""The parts of Galaxy and TPV that we rely on, checked before anything is changed."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from typing import Any

_PARTS = {
    "galaxy.jobs:JobWrapper": (
        "_fix_output_permissions _setup_working_directory change_state check_tool_output cleanup fail finish "
        "get_env_setup_clause queue_with_limit set_job_destination"
    ),
    "galaxy.jobs.handler:JobHandlerQueue": "_check_job_at_startup job_wrapper",
    "galaxy.jobs.mapper:JobRunnerMapper": "cache_job_destination get_job_destination",
    "galaxy.jobs.runners:BaseJobRunner": "_finish_or_resubmit_job _handle_runner_state fail_job",
    "galaxy.jobs.runners:JobState": "exit_code_file runner_states",
    "galaxy.jobs.runners.state_handlers._safe_eval:safe_eval": "",
    "galaxy.jobs.runners.state_handlers.resubmit:failure": "",
    "galaxy.model:Job": "destination_params mark_deleted set_state update_output_states",
    "galaxy.model:JobStateHistory": "",
    "tpv.core.mapper:EntityToDestinationMapper": "_get_common_inherits admit_to_pools match_and_rank_destinations",
    "tpv.rules.gateway:ACTIVE_DESTINATION_MAPPERS": "",
}


def unmet_requirements(app: Any) -> list[str]:
    problems = [f"{part} is missing from this version" for part in _missing_parts()]
    if not app.config.track_jobs_in_database:
        problems.append("it needs track_jobs_in_database: true in galaxy.yml")
    job_handler = app.job_manager.job_handler
    if not hasattr(job_handler.job_queue, "sa_session"):
        problems.append("the job handler's queue has no sa_session")
    for name, runner in job_handler.dispatcher.job_runners.items():
        if not isinstance(getattr(runner, "runner_state_handlers", None), dict):
            problems.append(f"the runner {name} has no runner_state_handlers")
    return problems


def _missing_parts() -> Iterator[str]:
    for part, attributes in _PARTS.items():
        module, _, name = part.partition(":")
        try:
            found = getattr(importlib.import_module(module), name)
        except (ImportError, AttributeError):
            yield part
            continue
        yield from (f"{part}.{attribute}" for attribute in attributes.split() if not hasattr(found, attribute))
