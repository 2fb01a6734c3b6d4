"""How like each other the jobs of one tool are. What each trait counts for is learned from the jobs."""

import math
import sys
import zlib
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from tpv_oom.plugin.core.sizes import as_number
from tpv_oom.plugin.learning.observations import Observation

Array = NDArray[np.floating]
Mask = NDArray[np.bool_]
Traits = dict[str, float]

MAX_COLUMNS = 48
_MAX_INPUTS = 6
_MAX_PARAMETERS = 150
_AGE, _USER = "how recent they are", "user"
# At first, a job that differs wholly in one trait counts 1/64 as much as a twin.
_FIRST_WEIGHT = _SHARPNESS = 6
_LEARNING_RATE = 0.2
_LOG_WEIGHT_RANGE = (-3, 5)


def traits_of(job: Observation) -> Traits:
    """Return the features known before a job runs. A difference of 1 or more means unrelated; an absent one is 0."""
    inputs = job.submission.inputs
    traits = {
        "input size": _size(job.input_bytes),
        "configured memory": _size(job.configured_bytes),
        "number of inputs": _value(job.submission.input_count),
        "cores": _value(job.submission.cores),
        _USER: _label(job.user),
    }
    for name in sorted(inputs)[:_MAX_INPUTS]:
        traits[f"format of {name}"] = _label(inputs[name].format)
        if len(inputs) > 1:
            traits[f"size of {name}"] = _size(inputs[name].bytes)
    for name, value in islice(job.submission.parameters.items(), _MAX_PARAMETERS):
        traits[f"parameter {name}"] = _value(value)
    return traits


def _size(size_bytes: int | None) -> float:
    return 0 if size_bytes is None else math.log(max(size_bytes, 0) + 1024, 4)


def _value(value: object) -> float:
    number = as_number(value)
    if number is None:
        return _label(value)
    # Numbers count as unrelated from a ratio of 1.4, as a near one often selects another mode.
    return 500 + 2 * math.copysign(math.log2(1 + 100 * min(abs(number), 1e20)), number)


def _label(value: object) -> float:
    # Whole numbers of this size are exact in a float32.
    return 0 if value is None else 1000 + zlib.crc32(str(value).encode(errors="replace")) % 2**22


class Likeness:
    """A trait gets a column once it has varied. It holds the difference from the first job, so older rows hold 0."""

    def __init__(self, first: Traits) -> None:
        self._first = {sys.intern(name): value for name, value in first.items()}
        self._columns = [_AGE, _USER]
        self._weights: Array = np.ones(2, np.float32)
        self._squared_gradients: Array = np.full(2, 0.1, np.float32)

    def add_columns(self, traits: Traits) -> int:
        """Give a column to the traits that vary for the first time, and return the number of columns."""
        if new := self._without_a_column(traits):
            self._columns += map(sys.intern, new)
            self._weights = np.pad(self._weights, (0, len(new)), constant_values=_FIRST_WEIGHT)
            self._squared_gradients = np.pad(self._squared_gradients, (0, len(new)), constant_values=0.1)
        return len(self._columns)

    def row(self, traits: Traits) -> Array:
        return np.array([traits.get(name, 0) - self._first.get(name, 0) for name in self._columns], np.float32)

    def compare(self, traits: Traits, rows: Array, ages: Array | float) -> tuple[Array, Array]:
        """Return each row's likeness to the job, up to 1, and its difference in each trait."""
        differences = np.minimum(np.abs(rows - self.row(traits)), 1)
        differences[:, 0] = np.log1p(ages / 32) / 2
        unseen = sum(min(abs(traits.get(n, 0) - self._first.get(n, 0)), 1) for n in self._without_a_column(traits))
        distances = (differences @ self._weights).astype(float) + unseen * _FIRST_WEIGHT
        return (1 + distances / _SHARPNESS) ** -_SHARPNESS, differences

    def learn(self, likeness: Array, differences: Array, credit: Array) -> None:
        """Take one AdaGrad step that makes the rows with a positive credit count for more, and the others for less."""
        gradient = -(credit * likeness ** (1 / _SHARPNESS)).astype(np.float32) @ differences * self._weights
        self._squared_gradients = 0.995 * self._squared_gradients + gradient**2 + 1e-6
        logs = np.log(self._weights) + _LEARNING_RATE * gradient / np.sqrt(self._squared_gradients)
        self._weights = np.exp(logs.clip(*_LOG_WEIGHT_RANGE))

    def main_traits(self) -> list[str]:
        """Return the names of the two traits that count most."""
        return [self._columns[place] for place in np.argsort(-self._weights)[:2] if self._weights[place] > 2]

    def _without_a_column(self, traits: Traits) -> list[str]:
        varied = {name for name, _ in traits.items() ^ self._first.items()}
        return sorted(varied.difference(self._columns))[: MAX_COLUMNS - len(self._columns)]
