"""The learner as a Galaxy site uses it: its bytes become `mem:` values that the site's templates can take."""

from __future__ import annotations

import math

from tpv_oom.core.sizes import BYTES_PER_GB, int_if_whole
from tpv_oom.history.stored_job import to_gb
from tpv_oom.learning.evidence import KERNEL_SLACK
from tpv_oom.learning.jobs import Observation, Prediction
from tpv_oom.learning.learner import Learner


def usable_gb(request_bytes: int, configured_gb: float | None) -> float:
    """Round up to whole GB where a fraction could hurt: `-Xmx{mem}G` fails on 2.5, and `-Xmx{int(mem)}G` on 0.5."""
    # The inner rounding undoes the trip through bytes, so that 15.2 GB stays 15.2.
    size_gb = math.ceil(round(request_bytes / BYTES_PER_GB * 10_000, 3)) / 10_000
    if not configured_gb or configured_gb % 1 == 0:
        return math.ceil(size_gb)
    if configured_gb > 1 and size_gb < configured_gb:
        return min(math.ceil(size_gb), configured_gb)
    return int_if_whole(size_gb)


class SiteLearner(Learner):
    """Predicts what a job would really be given, so that the report's estimate and the live advice agree."""

    def predict(self, job: Observation) -> Prediction | None:
        prediction = super().predict(job)
        if prediction is None:
            return None
        configured_bytes, request_bytes = job.configured_bytes or 0, prediction.request_bytes
        # The few pages by which peaks pass a limit must not cost another GB.
        for limit_bytes in (configured_bytes, request_bytes // BYTES_PER_GB * BYTES_PER_GB):
            if limit_bytes <= request_bytes <= limit_bytes * KERNEL_SLACK + 1:
                request_bytes = limit_bytes
        request_bytes = round(usable_gb(request_bytes, to_gb(configured_bytes)) * BYTES_PER_GB)
        return None if request_bytes == job.configured_bytes else Prediction(request_bytes, prediction.reason)
