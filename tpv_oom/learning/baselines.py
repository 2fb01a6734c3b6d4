"""The known methods that the learner is compared with. None of them rereads a tool's history for each job."""

from __future__ import annotations

import heapq
import math

BASELINES = ("percentile", "maximum", "regression")
_MIN_JOBS = 5


class Baselines:
    """One tool's jobs. The sums are integers, as floats would lose most digits of the differences between them."""

    def __init__(self) -> None:
        self._below: list[int] = []  # The peaks up to the 95th percentile, negated so that the largest is on top.
        self._above: list[int] = []
        self._count = self._x = self._y = self._xx = self._xy = self._yy = self._largest = 0
        self._smallest = math.inf

    def add(self, input_bytes: int, peak_bytes: int) -> None:
        if len(self._below) <= 19 * self._count // 20:
            heapq.heappush(self._below, -heapq.heappushpop(self._above, peak_bytes))
        else:
            heapq.heappush(self._above, -heapq.heappushpop(self._below, -peak_bytes))
        self._smallest, self._largest = min(self._smallest, peak_bytes), max(self._largest, peak_bytes)
        self._count += 1
        self._x += input_bytes
        self._y += peak_bytes
        self._xx += input_bytes * input_bytes
        self._xy += input_bytes * peak_bytes
        self._yy += peak_bytes * peak_bytes

    def requests(self, input_bytes: int) -> dict[str, float]:
        """Return each method's request in bytes, or nothing while there are too few jobs."""
        if self._count < _MIN_JOBS:
            return {}
        lower, upper = -self._below[0], self._above[0]
        percentile = (20 * lower + (upper - lower) * (19 * (self._count - 1) % 20)) / 20
        return dict(zip(BASELINES, (percentile, self._largest * 1.1, self._regression(input_bytes)), strict=True))

    def _regression(self, input_bytes: int) -> float:
        """Return a least-squares line on input size, plus the residuals' standard deviation (Witt et al., 2019)."""
        count = self._count
        xx = count * self._xx - self._x**2 or 1  # With one input size, xy is 0 too and the line is flat.
        xy = count * self._xy - self._x * self._y
        yy = count * self._yy - self._y**2
        on_line = (self._y * xx + xy * (count * input_bytes - self._x)) / (count * xx)
        variance = (yy * xx - xy**2) / (xx * count * (count - 1))
        return max(on_line + math.sqrt(variance), self._smallest)
