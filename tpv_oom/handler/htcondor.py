"""Galaxy's htcondor runner means to report a SIGKILL as a memory kill, but misses it and calls the job a success."""

from __future__ import annotations

import logging
from functools import wraps
from typing import Any

from tpv_oom.handler.wrapper import AttemptWrapper

log = logging.getLogger(__name__)


def hook_runner(runner: Any) -> None:
    summarize = getattr(runner, "_summarize_event_log", None)
    if summarize is None:
        return

    @wraps(summarize)
    def with_signal(job_state: Any) -> Any:
        summary, wrapper = summarize(job_state), job_state.job_wrapper
        if not isinstance(wrapper, AttemptWrapper) or not wrapper.attempt_record or wrapper.site.settings.observe_only:
            return summary
        try:
            if summary.job_complete and summary.term_signal is None:
                return summary._replace(term_signal=_signal(runner.htcondor, job_state))
        except Exception:
            log.exception("(%s) tpv-oom could not read HTCondor's event log", wrapper.job_id)
        return summary

    runner._summarize_event_log = with_signal


def _signal(bindings: Any, job_state: Any) -> int | None:
    """Galaxy asks the event for TermSignal, which no event has."""
    signal: int | None = None
    with bindings.JobEventLog(job_state.user_log) as event_log:
        for event in event_log.events(stop_after=0):
            if event.cluster == int(job_state.job_id) and event.type == bindings.JobEventType.JOB_TERMINATED:
                signal = event.get("TerminatedBySignal")
    return signal
