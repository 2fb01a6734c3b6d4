"""What HTCondor's event log says of a job: whether it is held or has ended, and at which limit.

The log is read as text, as the sites that run Galaxy's `condor` runner need not have HTCondor's Python package.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

from tpv_oom.plugin.core.record import Cause, Record
from tpv_oom.plugin.core.resubmit_rules import names_in
from tpv_oom.plugin.diagnosis.facts import Kill
from tpv_oom.plugin.galaxy_patches.job_files import FROM_PULSAR, read_text

_EVENT_LOG = f"{FROM_PULSAR}/__instrument_tpv_oom_condor_log"
_HELD_FOR_MEMORY = (
    "JobStatus == 5 && ((HoldReasonCode == 34 && HoldReasonSubCode =!= 104) || (member(HoldReasonCode, {3, 21, 26}) && "
    '(HoldReasonSubCode =?= 102 || (MemoryUsage > RequestMemory && regexp("mem|ram|rss|resident", HoldReason, "i")))))'
)
# A removal quotes the whole policy, in which our words would hide the reason for the site's own.
_OUR_POLICY = re.compile(r"\|\| \(+JobStatus == 5 && \(+HoldReasonCode == 34.*")


class _Event(IntEnum):
    SUBMITTED = 0
    EXECUTING = 1
    TERMINATED = 5
    MEASURED = 6
    REMOVED = 9
    HELD = 12
    RELEASED = 13


OUT_OF_RESOURCES, POOL_POLICY = 34, 26
_JOB_POLICY, _NODE_POLICY = 3, 21
_TIME_LIMITS = (46, 47)
# HTCondor's own subcodes, for a lack of resources and in the node policies that it ships. A pool's are its own.
_BY_SUBCODE = {101: Cause.OTHER, 102: Cause.MEMORY, 103: Cause.WALLTIME, 104: Cause.OTHER}

# An event counts only once its closing line is written.
_END_OF_EVENT = re.compile(r"^\.\.\.\n", re.MULTILINE)
_HEADER = re.compile(r"^(\d{3}) \((\d+)\.\d+\.\d+\) .*\n", re.MULTILINE)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[<>]")
_MEMORY = re.compile(r"\b(?:memory|mem|ram|rss|oom|resident set|image size)\b")
_TIME = re.compile(r"\b(?:(?:wall|run)?time|wall ?clock|duration|date|hours?|days?|too long)\b")
# Another resource, or memory that is asked for and not used.
_SOMETHING_ELSE = re.compile(
    r"\b(?:disk|scratch|[cg]p ?us?|cores?|cuda|idle|less|below|under\w*|low|unused|wast\w+|\w*efficien\w+)\b"
    r"|<|request memory >"
)
_RULE_WORDS = {Cause.MEMORY: ("memory_limit_reached", "scale_mem"), Cause.WALLTIME: ("walltime_reached", "scale_time")}


@dataclass
class CondorJob:
    """A job as its events leave it. A release clears the hold; a removal keeps it, as the reason why."""

    hold_code: int | None = None
    hold_subcode: int = 0
    reason: str = ""
    is_removed: bool = False
    signal: int | None = None
    has_started: bool = False
    used_mb: int | None = None
    given_mb: int | None = None

    @property
    def is_held(self) -> bool:
        return self.hold_code is not None and not self.is_removed

    @property
    def limit(self) -> Cause:
        """Return the limit at which the job was held or removed: MEMORY, WALLTIME, or OTHER for none of these."""
        if self.hold_code in _TIME_LIMITS:
            return Cause.WALLTIME
        is_removed_by_policy = self.is_removed and self.hold_code is None and "(by user " not in self.reason
        if not (is_removed_by_policy or self.hold_code in (OUT_OF_RESOURCES, POOL_POLICY, _JOB_POLICY, _NODE_POLICY)):
            return Cause.OTHER
        words = _words(self.reason)
        memory, time, other = (bool(each.search(words)) for each in (_MEMORY, _TIME, _SOMETHING_ELSE))
        subcode_decides = self.hold_code == OUT_OF_RESOURCES or (
            self.hold_code == _NODE_POLICY and not (memory or time or other)
        )
        if subcode_decides and self.hold_subcode in _BY_SUBCODE:
            return _BY_SUBCODE[self.hold_subcode]
        if self.hold_code == OUT_OF_RESOURCES:  # It had no subcodes while memory was its only use.
            return Cause.MEMORY if memory or not other else Cause.OTHER
        if not self.has_started:
            return Cause.OTHER
        if memory and (time or other):  # A policy with several tests does not say which one was true.
            return Cause.MEMORY if self.given_mb and (self.used_mb or 0) > self.given_mb else Cause.OTHER
        return Cause.MEMORY if memory else Cause.WALLTIME if time and not other else Cause.OTHER

    @property
    def kill(self) -> Kill | None:
        if self.signal:
            return Kill.by_signal(self.signal)
        return Kill(self.limit, self.message) if self.is_removed or self.is_held else None

    @property
    def message(self) -> str:
        """Return what the user reads of a hold or a removal. The diagnosis reads it too."""
        if self.limit is Cause.MEMORY:
            return f"HTCondor stopped this job at its memory limit.\n{self.reason}"
        if self.limit is Cause.WALLTIME:
            return f"HTCondor stopped this job at its time limit.\n{self.reason}"
        would_mislead = _MEMORY.search(_words(self.reason))
        return f"This job was removed from the HTCondor queue.\n{'' if would_mislead else self.reason}".strip()

    def is_ours_to_remove(self, record: Record) -> bool:
        """Tell whether a held job's rules deal with its limit. If not, the pool's own policy may yet release it."""
        return self.is_held and self.limit in _RULE_WORDS and has_rule_for(self.limit, record)


def read_job(log: str, cluster_id: str) -> CondorJob:
    """Return the state of one job, from a log that may hold others."""
    job = CondorJob()
    for event, cluster, body in _events(log):
        if cluster != int(cluster_id):
            continue
        if event in (_Event.EXECUTING, _Event.RELEASED):
            job = CondorJob(has_started=event == _Event.EXECUTING, given_mb=_number(r"^\s*Memory = (\d+)$", body))
        elif event == _Event.MEASURED:
            job.used_mb = _number(r"(\d+) +- +MemoryUsage of job", body)
        elif event == _Event.HELD:
            job.hold_code = _number(r"^\s*Code (\d+) Subcode", body) or 0
            job.hold_subcode = _number(r"^\s*Code \d+ Subcode (-?\d+)", body) or 0
            job.reason = _first_line(body)
        elif event == _Event.REMOVED:
            job.is_removed = True
            job.reason = _first_line(body) if job.hold_code is None else job.reason
        elif event == _Event.TERMINATED:
            job = CondorJob(signal=_number(r"Abnormal termination \(signal (\d+)\)", body))
    return job


def last_submitted(log: str) -> str | None:
    """Return the id of the last job that was submitted with this log."""
    return next((str(cluster) for event, cluster, _ in reversed(_events(log)) if event == _Event.SUBMITTED), None)


def has_rule_for(limit: Cause, record: Record) -> bool:
    name, key = _RULE_WORDS[limit]
    has_rule = any(rule.get(key) or name in names_in(str(rule.get("condition"))) for rule in record.rules)
    return has_rule or limit in record.causes


def _events(log: str) -> list[tuple[int, int, str]]:
    headers = ((_HEADER.search(text), text) for text in _END_OF_EVENT.split(log)[:-1])
    return [(int(header[1]), int(header[2]), text[header.end() :]) for header, text in headers if header]


def _words(reason: str) -> str:
    """Return the reason in lower case, with names such as MemoryUsage split, and without the node's name."""
    return " ".join(_WORD.findall(re.sub(r"^Error from \S+", "", reason))).lower()


def _first_line(body: str) -> str:
    return body.partition("\n")[0].strip()


def _number(pattern: str, body: str) -> int | None:
    match = re.search(pattern, body, re.MULTILINE)
    return int(match[1]) if match else None


def pulsar_submit_params(params: Mapping[str, Any], record: Record) -> dict[str, str]:
    """Return the parameters to add to a destination on Pulsar, if it asks HTCondor for memory.

    Pulsar's `queued_condor` ignores holds, and calls a removed job complete. So the job gets a policy that removes it
    once it is held for memory, and a second event log among the files that Pulsar sends back.
    """
    names = {name.lower(): name for name in params}
    if names.keys().isdisjoint(("submit_request_memory", "submit_requestmemory")):
        return {}
    # Pulsar names the job's own log. Its script lies in the job's directory.
    added = {"submit_dagman_log": f"$Fp(executable){_EVENT_LOG}"}
    if has_rule_for(Cause.MEMORY, record):
        name = names.get("submit_periodic_remove", "submit_periodic_remove")
        added[name] = f"({params[name]}) || ({_HELD_FOR_MEMORY})" if name in params else _HELD_FOR_MEMORY
    return added


def kill_in_pulsars_log(working_directory: str) -> Kill | None:
    events = _OUR_POLICY.sub("", read_text(Path(working_directory, _EVENT_LOG)))
    return read_job(events, cluster).kill if (cluster := last_submitted(events)) else None
