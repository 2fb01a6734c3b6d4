"""The known methods that the learner is compared with. None of them rereads a tool's history for each job."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable
from typing import Protocol

MIN_JOBS = 5


class Baseline(Protocol):
    """One tool's policy. It is asked for a request only once it has seen MIN_JOBS jobs."""

    def add(self, input_bytes: int, peak_bytes: int) -> None: ...

    def request_bytes(self, input_bytes: int) -> float: ...


class Percentile:
    """The 95th percentile of all earlier peaks, interpolated between the two that straddle it."""

    def __init__(self) -> None:
        self._below: list[int] = []  # Negated, so that the largest is on top.
        self._above: list[int] = []
        self._twentieths = 0

    def add(self, input_bytes: int, peak_bytes: int) -> None:
        rank, self._twentieths = divmod(19 * (len(self._below) + len(self._above)), 20)
        if len(self._below) <= rank:
            heapq.heappush(self._below, -heapq.heappushpop(self._above, peak_bytes))
        else:
            heapq.heappush(self._above, -heapq.heappushpop(self._below, -peak_bytes))

    def request_bytes(self, input_bytes: int) -> float:
        lower, upper = -self._below[0], self._above[0]
        return (20 * lower + (upper - lower) * self._twentieths) / 20


class Maximum:
    """The largest earlier peak, plus 10%."""

    def __init__(self) -> None:
        self._largest = 0

    def add(self, input_bytes: int, peak_bytes: int) -> None:
        self._largest = max(self._largest, peak_bytes)

    def request_bytes(self, input_bytes: int) -> float:
        return self._largest * 1.1


class Regression:
    """A least-squares line on input size plus the residuals' standard deviation (Witt et al., 2019).

    The sums are integers: in floating point, the differences between them would lose most of their digits.
    """

    def __init__(self) -> None:
        self._count = self._x = self._y = self._xx = self._xy = self._yy = 0
        self._smallest = math.inf

    def add(self, input_bytes: int, peak_bytes: int) -> None:
        self._count += 1
        self._x += input_bytes
        self._y += peak_bytes
        self._xx += input_bytes * input_bytes
        self._xy += input_bytes * peak_bytes
        self._yy += peak_bytes * peak_bytes
        self._smallest = min(self._smallest, peak_bytes)

    def request_bytes(self, input_bytes: int) -> float:
        count = self._count
        xx = count * self._xx - self._x**2 or 1  # With one input size, xy is 0 too and the line is flat.
        xy = count * self._xy - self._x * self._y
        yy = count * self._yy - self._y**2
        on_line = (self._y * xx + xy * (count * input_bytes - self._x)) / (count * xx)
        variance = (yy * xx - xy**2) / (xx * count * (count - 1))
        return max(on_line + math.sqrt(variance), self._smallest)


BASELINES: dict[str, Callable[[], Baseline]] = {"percentile": Percentile, "maximum": Maximum, "regression": Regression}
