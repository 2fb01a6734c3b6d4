"""The id by which Galaxy's runner knows a job, from what the job's script was told."""

from __future__ import annotations

import re
from collections.abc import Mapping

_CLUSTERS = re.compile(r"(?:^|\s)(?:--clusters=|-M\s+)(\S+)")


def drmaa_id(job_id: str, cluster: str, params: Mapping[str, object]) -> str:
    """Return slurm-drmaa's id, which is `123.name` if the request named clusters. `cluster` may be unknown."""
    named = _CLUSTERS.findall(str(params.get("nativeSpecification") or params.get("native_specification") or ""))
    return f"{job_id}.{cluster or named[-1].partition(',')[0]}" if named else job_id
