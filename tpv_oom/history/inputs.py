"""A job's input size, from the database and from a live job. The two must agree, so they stand side by side.

As for TPV's `input_size`, it is the total of the distinct history datasets. It is unknown if any of their sizes is.
"""

from __future__ import annotations

from typing import Any

from sqlalchemy import case, func, select

from tpv_oom.history.tables import PAGE_IDS, dataset, history_dataset, job_input

_DISTINCT_INPUTS = (
    select(job_input.c.job_id, dataset.c.id, dataset.c.file_size)
    .join_from(job_input, history_dataset, job_input.c.dataset_id == history_dataset.c.id)
    .join(dataset, history_dataset.c.dataset_id == dataset.c.id)
    .where(job_input.c.job_id.in_(PAGE_IDS))
    .distinct()
    .subquery()
)
INPUT_BYTES_BY_JOB = select(
    _DISTINCT_INPUTS.c.job_id,
    case((func.count(_DISTINCT_INPUTS.c.file_size) == func.count(), func.sum(_DISTINCT_INPUTS.c.file_size))),
).group_by(_DISTINCT_INPUTS.c.job_id)


def live_input_bytes(job: Any) -> int | None:
    """Return the input size of Galaxy's job object. This reads the stored sizes, and never asks the object store."""
    sizes = {}
    for association in job.input_datasets:
        if association.dataset is not None and (stored := association.dataset.dataset) is not None:
            if stored.file_size is None:
                return None
            sizes[stored.id] = stored.file_size
    return int(sum(sizes.values()))
