"""Show a job's attempts on its own page in Galaxy."""

from __future__ import annotations

from galaxy.model import Job
from galaxy.tool_util.parser.stdio import StdioErrorLevel

from tpv_oom.core import messages
from tpv_oom.core.record import Record

_PLUGIN = "tpv_oom"


def show_attempts(job: Job, record: Record) -> None:
    """Add a job metric for each attempt, and one job message: most sites show users only Galaxy's core metrics."""
    if len(record.attempts) < 2 or any(metric.plugin == _PLUGIN for metric in job.text_metrics):
        return
    attempts = {f"Attempt {number}": text for number, text in enumerate(messages.about_attempts(record), start=1)}
    for name, text in attempts.items():
        job.add_metric(_PLUGIN, name, text)
    summary = " ".join(f"{name}: {text}." for name, text in attempts.items())
    # Galaxy's API takes only its own types of message, and this is the type of a tool's notes.
    job.job_messages = [
        *(job.job_messages or ()),
        {"type": "regex", "desc": summary, "error_level": StdioErrorLevel.LOG, "stream": None, "match": None},
    ]
