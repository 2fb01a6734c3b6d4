"""A stand-in for TPV's `map_tool_to_destination`, with the same arguments."""

from __future__ import annotations

import logging
from typing import Any

from galaxy.jobs import JobDestination
from galaxy.jobs.mapper import JobMappingException
from tpv.core.explain import ExplainCollector, ExplainPhase
from tpv.rules.gateway import lock_and_load_mapper

from tpv_oom.handler.startup_check import log_findings
from tpv_oom.mapping.mapper import map_job
from tpv_oom.mapping.refinement import refine_rules_in_tpv

log = logging.getLogger(__name__)
refine_rules_in_tpv()

_SEEN_ATTRIBUTE = "tpv_oom_has_seen"


def map_tool_to_destination(
    app: Any,
    job: Any,
    tool: Any,
    user: Any,
    referrer: JobDestination | None = None,
    tpv_config_files: Any = None,
    tpv_configs: Any = None,
    job_wrapper: Any = None,
    resource_params: dict[str, Any] | None = None,
    workflow_invocation_uuid: str | None = None,
    explain_collector: ExplainCollector | None = None,
) -> JobDestination:
    if bool(tpv_configs) == bool(tpv_config_files):
        raise ValueError("Give the dynamic environment either tpv_config_files or tpv_configs, and not both.")
    configs = tpv_configs or tpv_config_files
    # TPV keeps the loaded rules, watches their files and replaces this mapper when they change.
    stock = lock_and_load_mapper(app, (referrer.id if referrer else None) or "tpv_dispatcher", configs)
    if not hasattr(stock, _SEEN_ATTRIBUTE):
        setattr(stock, _SEEN_ATTRIBUTE, True)
        log_findings(app)

    trace = None
    if explain_collector is None and referrer and referrer.params.get("tpv_explain_on_failure"):
        trace = explain_collector = ExplainCollector()
    if explain_collector:
        for source in configs if isinstance(configs, list) else [configs]:
            name = source if isinstance(source, str) else "<inline config>"
            explain_collector.add_step(ExplainPhase.CONFIG_LOADING, f"Loaded config: {name}")
    try:
        return map_job(
            stock,
            getattr(job_wrapper, "attempt_record", None),
            getattr(job_wrapper, "memory_advisor", None),
            app=app,
            tool=tool,
            user=user,
            job=job,
            job_wrapper=job_wrapper,
            resource_params=resource_params,
            workflow_invocation_uuid=workflow_invocation_uuid,
            explain_collector=explain_collector,
        )
    except JobMappingException:
        if trace:
            log.warning("Job mapping failed. TPV scheduling trace:\n%s", trace.render())
        raise
