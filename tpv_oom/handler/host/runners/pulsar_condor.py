"""Pulsar's `queued_condor` manager ignores holds, and calls a removed job complete. It passes on any submit command.

So the job is submitted with a policy that removes it once it is held for memory, and with a second event log among the
files that Pulsar sends back, which tells us why.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tpv_oom.core.causes import Cause
from tpv_oom.core.record import Record
from tpv_oom.diagnosis.kills import Kill
from tpv_oom.handler.host.condor_log import has_rule_for, last_submitted, read_job
from tpv_oom.handler.host.job_files import FROM_PULSAR, read_text

_EVENT_LOG = f"{FROM_PULSAR}/__instrument_tpv_oom_condor_log"
_HELD_FOR_MEMORY = (
    "JobStatus == 5 && ((HoldReasonCode == 34 && HoldReasonSubCode =!= 104) || (member(HoldReasonCode, {3, 21, 26}) && "
    '(HoldReasonSubCode =?= 102 || (MemoryUsage > RequestMemory && regexp("mem|ram|rss|resident", HoldReason, "i")))))'
)
# A removal quotes the whole policy, in which our words would hide the reason for the site's own.
_OUR_POLICY = re.compile(r"\|\| \(+JobStatus == 5 && \(+HoldReasonCode == 34.*")


def submit_params(params: Mapping[str, Any], record: Record) -> dict[str, str]:
    """Return the parameters to add to a destination, if it asks HTCondor for memory."""
    names = {name.lower(): name for name in params}
    if names.keys().isdisjoint(("submit_request_memory", "submit_requestmemory")):
        return {}
    # Pulsar names the job's own log. Its script lies in the job's directory.
    added = {"submit_dagman_log": f"$Fp(executable){_EVENT_LOG}"}
    if has_rule_for(Cause.MEMORY, record):
        name = names.get("submit_periodic_remove", "submit_periodic_remove")
        added[name] = f"({params[name]}) || ({_HELD_FOR_MEMORY})" if name in params else _HELD_FOR_MEMORY
    return added


def why_killed(working_directory: str) -> Kill | None:
    events = _OUR_POLICY.sub("", read_text(Path(working_directory, _EVENT_LOG)))
    return read_job(events, cluster).kill if (cluster := last_submitted(events)) else None
