"""The one learner behind `replay`, `report` and live sizing. docs/learner-method.md explains the method."""

import math
import threading
from collections import OrderedDict
from dataclasses import replace

from tpv_oom.plugin.core.decision import Advice
from tpv_oom.plugin.core.sizes import int_if_whole
from tpv_oom.plugin.learning.observations import KERNEL_SLACK, Observation, to_gb, tool_key
from tpv_oom.plugin.learning.tool_model import ToolModel

MAX_TOOLS = 2000


class Learner:
    """Keeps a model of each tool. Any thread may call it, as each method holds a lock briefly and does no I/O."""

    def __init__(self, failure_rate: float = 0.05, may_lower: bool = True, rounds_up: bool = False) -> None:
        """With `rounds_up`, first requests are `mem:` values that a site's templates can take."""
        self._failure_rate, self._may_lower, self._rounds_up = failure_rate, may_lower, rounds_up
        self._models: OrderedDict[str, ToolModel] = OrderedDict()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._models)

    def knows(self, tool: str) -> bool:
        """Return whether any job of the tool could be resized. If not, its inputs need not be looked up."""
        return (model := self._models.get(tool_key(tool))) is not None and model.can_resize

    def predict(self, job: Observation) -> Advice | None:
        """Return the job's first request, or None if the configured memory stands."""
        with self._lock:
            advice = model.predict(job) if (model := self._models.get(job.key)) else None
        if not advice or not self._rounds_up:
            return advice
        mem_gb = usable_gb(advice.mem_gb, configured_gb := to_gb(job.configured_bytes or 0))
        return replace(advice, mem_gb=mem_gb) if mem_gb != configured_gb or advice.is_too_small else None

    def observe(self, job: Observation) -> None:
        """Learn from a job that has ended."""
        with self._lock:
            self._model_for(job).observe(job)

    def after_failure(self, job: Observation) -> Advice | None:
        """Note that a job has just run out of `failed_bytes`, and return the least that its retry should get."""
        with self._lock:
            return self._model_for(job).after_failure(job)

    def after_loss(self, job: Observation) -> None:
        """Note that a job will not be retried. Its user may run it again before its end is read from the database."""
        with self._lock:
            self._model_for(job).note_end(job)

    def _model_for(self, job: Observation) -> ToolModel:
        if (key := job.key) not in self._models:
            self._models[key] = ToolModel(job, self._failure_rate, self._may_lower)
        self._models.move_to_end(key)
        if len(self._models) > MAX_TOOLS:
            self._models.popitem(last=False)
        return self._models[key]


def usable_gb(mem_gb: float, configured_gb: float | None) -> float:
    """Round up to whole GB where a fraction could hurt: `-Xmx{mem}G` fails on 2.5, and `-Xmx{int(mem)}G` on 0.5."""
    # The few pages by which a peak passes its limit must not cost another GB.
    for limit_gb in (configured_gb or 0, math.floor(mem_gb)):
        if limit_gb <= mem_gb <= limit_gb * KERNEL_SLACK + 1e-8:
            mem_gb = limit_gb
    # The inner rounding undoes the trip through bytes, so that 15.2 GB stays 15.2.
    mem_gb = math.ceil(round(mem_gb * 10_000, 3)) / 10_000
    if not configured_gb or configured_gb % 1 == 0:
        return math.ceil(mem_gb)
    if configured_gb > 1 and mem_gb < configured_gb:
        return min(math.ceil(mem_gb), configured_gb)
    return int_if_whole(mem_gb)
