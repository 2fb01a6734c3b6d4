"""Keep one tool's failures within the admin's share, and notice when the site's own sizes do better."""

from __future__ import annotations

import math

SMALLEST_REQUEST_BYTES = 2**20
# A controller that aimed at the share itself would be above it half of the time.
_AIM = 0.8
# These two are for the usual share. Rarer failures must each count for more.
_USUAL_RATE = 0.05
_STEP = 0.15
_CAUTION_RANGE = (4, 100)
_MEMORY_OF_WASTE = 0.98
_WASTE_TOLERANCE = 1.02
# The most headroom, and the number of jobs under way at which half of it is added.
_HEADROOM = 0.2
_CROWD = 50


def wasted_bytes(request_bytes: float, peak_bytes: float) -> float:
    """Return the memory of all attempts, each twice as large as the one before, less the peak."""
    first = last = max(request_bytes, SMALLEST_REQUEST_BYTES)
    while last < peak_bytes:
        last *= 2
    return 2 * last - first - peak_bytes


class Control:
    """The update of adaptive conformal inference (Gibbs and Candès, 2021), applied to the price of a failure."""

    def __init__(self, failure_rate: float) -> None:
        self._failure_rate = failure_rate
        strictness = min(_USUAL_RATE / failure_rate, 100)
        self._step = _STEP * math.sqrt(strictness)
        self._least, self._most = (bound * strictness**1.5 for bound in _CAUTION_RANGE)
        self.caution = 2 * self._least
        """What a failure costs beyond its retries, in multiples of a like job's need."""
        self._extra_waste_bytes = 0.0
        self._under_way = 0.0

    @property
    def headroom(self) -> float:
        """A factor for requests. Jobs that are under way together fail together, before any correction can act."""
        return 1 + _HEADROOM * self._under_way / (self._under_way + _CROWD)

    @property
    def site_does_better(self) -> bool:
        return self._extra_waste_bytes > 0

    def count_start(self) -> None:
        self._under_way += 1

    def count_end(self, has_failed: bool) -> None:
        # The decay forgets jobs whose end is never seen, such as cancelled ones.
        self._under_way = 0.995 * max(self._under_way - 1, 0)
        caution = self.caution * math.exp(self._step * (has_failed - _AIM * self._failure_rate))
        self.caution = min(max(caution, self._least), self._most)

    def compare(self, learned_bytes: float, configured_bytes: float, need_bytes: float) -> None:
        ours, sites = wasted_bytes(learned_bytes, need_bytes), wasted_bytes(configured_bytes, need_bytes)
        self._extra_waste_bytes = _MEMORY_OF_WASTE * self._extra_waste_bytes + ours - _WASTE_TOLERANCE * sites
