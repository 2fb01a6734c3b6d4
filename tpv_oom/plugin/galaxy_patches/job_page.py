"""Write what users read of a job's attempts where Galaxy shows it: the datasets' info, job messages and job metrics."""

import logging
from typing import Any

from galaxy.model import Job
from galaxy.tool_util.parser.stdio import StdioErrorLevel

from tpv_oom.plugin.core import messages
from tpv_oom.plugin.core.record import Cause, Record
from tpv_oom.plugin.diagnosis.judge import NO_EXIT_CODE
from tpv_oom.plugin.galaxy_patches import workspace
from tpv_oom.plugin.galaxy_patches.job_files import Result
from tpv_oom.plugin.measure.job_record import BEFORE_TOOL

log = logging.getLogger(__name__)

_PLUGIN = "tpv_oom"


def failure_message(record: Record, galaxys: str) -> str:
    """Return the message of a job that Galaxy fails. Once the cause is known, a runner's guess at it is dropped."""
    if not (ours := messages.dataset_info(record)):
        return galaxys
    is_explained = record.causes[-1] is not Cause.OTHER or galaxys.startswith(ours)
    return ours if is_explained else f"{ours}\n{galaxys}"


def set_infos(job: Job, headline: str | None, outdated: str | None) -> None:
    """Start the info of each output, and of each copy of one, with `headline` in place of the `outdated` one."""
    discovered = {each.dataset for each in job.output_datasets if each.name.startswith("__new_primary_file_")}
    for output in workspace.outputs(job):
        assert output.dataset
        for instance in (*output.dataset.history_associations, *output.dataset.library_associations):
            if instance.info or headline:
                info = messages.with_headline(instance.info, headline, outdated)
                # An unfinished output has no info on Galaxy alone, and discovered datasets inherit that.
                instance.info = info if info or (job.finished and output not in discovered) else None
    job.info = headline


def add_attempts(job: Job, record: Record, outdated_info: str | None) -> None:
    """Tell the story of a job that has had a failure. Extended metadata has by now put the outdated info back."""
    headline = messages.rule_message(record) if job.state == Job.states.OK else messages.dataset_info(record)
    set_infos(job, headline, outdated_info)
    if any(metric.plugin == _PLUGIN for metric in job.text_metrics):
        return
    lines = {f"Attempt {number}": text for number, text in enumerate(messages.about_attempts(record), start=1)}
    # The Error tab shows only job messages, and most sites show users only Galaxy's core metrics.
    ours = [_message(reason, StdioErrorLevel.FATAL)] if (reason := messages.after_last_failure(record)) else []
    if len(lines) > 1:
        ours.append(_message("\n".join(f"{name}: {text}." for name, text in lines.items()), StdioErrorLevel.LOG))
        for name, text in lines.items():
            job.add_metric(_PLUGIN, name, text)
    job.job_messages = [*ours, *(each for each in job.job_messages or () if each not in ours)]


def add_measurement(job: Job, result: Result | None) -> None:
    """Add the last attempt's numbers as job metrics."""
    if job.command_line and BEFORE_TOOL in job.command_line:  # Extended metadata stores the tool's whole script.
        job.command_line = job.command_line.replace(BEFORE_TOOL, "", 1)
    if not result or any(metric.plugin == _PLUGIN for metric in job.numeric_metrics):
        return
    seen, outcome = result.facts.measurement, result.outcome
    is_green_after_kill = job.state == Job.states.OK and outcome.damage not in (None, NO_EXIT_CODE)
    if is_green_after_kill:
        log.warning(
            "(%s) tpv-oom only observes, so this job of %s ends green, though its output may be incomplete. %s",
            job.id,
            job.tool_id,
            outcome.damage,
        )
    metrics = {
        "need_bytes": seen.need_bytes,
        "peak_bytes": seen.peak_bytes,
        "stalled_seconds": seen.stalled_seconds,
        "tool_seconds": seen.tool_seconds,
        "thrashed": int(seen.thrashed) or None,
        "lost_process": int(is_green_after_kill and outcome.cause is Cause.MEMORY) or None,
    }
    for name, value in metrics.items():
        if value is not None:
            job.add_metric(_PLUGIN, name, value)


def _message(text: str, level: float) -> Any:
    # Galaxy's API takes only its own types of message, and this is the type of a tool's notes.
    return {"type": "regex", "desc": text, "error_level": level, "stream": None, "match": None}
