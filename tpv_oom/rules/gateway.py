"""A stand-in for TPV's `map_tool_to_destination`. Where we cannot work, it hands the job to TPV's own."""

from __future__ import annotations

import inspect
import logging
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from galaxy.jobs.mapper import JobMappingException, JobNotReadyException
from tpv.rules import gateway as tpv_gateway

from tpv_oom.plugin.core.resubmit_rules import FIRST_ATTEMPT
from tpv_oom.plugin.galaxy_patches.compatibility import incompatibilities

if TYPE_CHECKING:
    from galaxy.app import UniverseApplication
    from galaxy.jobs import JobDestination, JobWrapper
    from galaxy.model import Job, User
    from galaxy.tools import Tool
    from tpv.core.explain import ExplainCollector

    from tpv_oom.plugin.galaxy_patches.galaxy_job import GalaxyJob

log = logging.getLogger(__name__)

_SEEN_ATTRIBUTE = "tpv_oom_has_seen"
_logged_faults: set[type[Exception]] = set()


def map_tool_to_destination(
    app: UniverseApplication,
    job: Job,
    tool: Tool,
    user: User | None,
    referrer: JobDestination | None = None,
    tpv_config_files: Any = None,
    tpv_configs: Any = None,
    job_wrapper: JobWrapper | None = None,
    resource_params: dict[str, Any] | None = None,
    workflow_invocation_uuid: str | None = None,
    explain_collector: ExplainCollector | None = None,
) -> JobDestination:
    arguments = dict(locals())
    if not _patch_and_verify():
        return _map_with_tpv(arguments)
    from tpv_oom.plugin.galaxy_patches.wrapper import AttemptWrapper
    from tpv_oom.plugin.handler.site import is_transient_db_error

    tracked = job_wrapper.tracked if isinstance(job_wrapper, AttemptWrapper) else None
    try:
        return _map_with_ours(tracked, **arguments)
    except (JobMappingException, JobNotReadyException):
        raise
    except Exception as error:
        # TPV alone would give a retry the size that has just failed.
        if is_transient_db_error(error) or (tracked and tracked.record.plan):
            raise
        fault = error
    destination = _map_with_tpv(arguments)  # If this raises too, the fault is in the site's rules.
    if type(fault) not in _logged_faults:
        _logged_faults.add(type(fault))
        log.error("tpv-oom could not map a job, so TPV's own function did. This is logged once", exc_info=fault)
    return destination


@cache
def _patch_and_verify() -> bool:
    """Patch how TPV merges rules, and return whether this Galaxy and TPV have the parts that we rely on."""
    # Even where Galaxy does the resubmitting: a rule that lost its inherited condition would retry without end.
    with suppress(Exception):
        from tpv_oom.plugin.mapping.tpv_internals import refine_rules_in_tpv

        refine_rules_in_tpv()
    if problems := incompatibilities():
        log.error("tpv_oom.rules hands all jobs to TPV's own function: %s", "; ".join(problems))
    return not problems


def _map_with_ours(
    tracked: GalaxyJob | None,
    referrer: JobDestination | None,
    tpv_config_files: Any,
    tpv_configs: Any,
    explain_collector: ExplainCollector | None,
    **arguments: Any,
) -> JobDestination:
    # Imported late, as they rely on the parts that `incompatibilities` verifies.
    from tpv.core.explain import ExplainCollector, ExplainPhase

    from tpv_oom.plugin.checks.review import log_findings
    from tpv_oom.plugin.mapping.mapper import map_job
    from tpv_oom.plugin.mapping.tpv_internals import loaded_mapper

    if bool(tpv_configs) == bool(tpv_config_files):
        raise ValueError("Give the dynamic environment either tpv_config_files or tpv_configs, and not both.")
    configs = tpv_configs or tpv_config_files
    stock = loaded_mapper(arguments["app"], referrer, configs)
    if not hasattr(stock, _SEEN_ATTRIBUTE):
        setattr(stock, _SEEN_ATTRIBUTE, True)
        log_findings(arguments["app"])
    trace = None
    if explain_collector is None and referrer and referrer.params.get("tpv_explain_on_failure"):
        trace = explain_collector = ExplainCollector()
    if explain_collector:
        for source in configs if isinstance(configs, list) else [configs]:
            name = source if isinstance(source, str) else "<inline config>"
            explain_collector.add_step(ExplainPhase.CONFIG_LOADING, f"Loaded config: {name}")
    try:
        if tracked:
            return tracked.map_with_tpv(stock, explain_collector=explain_collector, **arguments)
        return map_job(stock, None, None, explain_collector=explain_collector, **arguments).destination
    except JobMappingException:
        if trace:
            log.warning("Job mapping failed. TPV scheduling trace:\n%s", trace.render())
        raise


def _map_with_tpv(arguments: dict[str, Any]) -> JobDestination:
    with suppress(Exception):  # The site's expressions may read `retry`.
        from tpv_oom.plugin.mapping.tpv_internals import loaded_mapper

        configs = arguments["tpv_configs"] or arguments["tpv_config_files"]
        stock = loaded_mapper(arguments["app"], arguments["referrer"], configs)
        stock.global_context = {"retry": FIRST_ATTEMPT, **(stock.global_context or {})}
    taken = inspect.signature(tpv_gateway.map_tool_to_destination).parameters
    return tpv_gateway.map_tool_to_destination(**{name: value for name, value in arguments.items() if name in taken})
