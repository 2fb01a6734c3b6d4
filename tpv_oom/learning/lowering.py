"""What lowering has done to a tool's jobs, compared with those that had the configured memory."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpv_oom.learning.jobs import THRASHING_SHARE
from tpv_oom.learning.likeness import Array, Mask

_MAX_SLOWDOWN = 1.2
_MAX_LOST_SHARE = 1 - 1 / _MAX_SLOWDOWN
# An effect is likely, or proven, at this many times its standard error.
_LIKELY, _PROVEN = 1.5, 2.5
# Jobs that agree by chance still count as differing by this share.
_LEAST_NOISE = 0.05
# A need follows the size if lowered jobs use less than this share of what the others use,
_SHRUNK = 0.9
# and if the share of its size that each uses varies by less than this.
_STEADY = 0.15
_MOST_STEPS = 3
# While lowering is in doubt, this share of similar jobs gets the configured memory, for comparison.
_COMPARED_SHARE = 0.1


def judge_lowering(facts: NDArray[Any], likeness: Array, preferred: Array) -> tuple[bool, Mask | bool]:
    """Return whether a job may be lowered, and which remembered jobs' needs to believe.

    `likeness` ignores age, as the jobs to compare with may be old. `preferred` is what the job is sized by.
    """
    is_lowered, lost = facts["is_lowered"], facts["lost_share"]
    lost_share, short_share = np.average([lost, lost > THRASHING_SHARE], axis=1, weights=likeness * is_lowered)
    slowdown, certainty = _effect(facts["runtime_s"], facts, likeness)
    is_slower = slowdown > _MAX_SLOWDOWN and certainty > _LIKELY
    # The kernel overstates a small loss of time, so the run times must agree with it.
    is_confirmed = certainty > _PROVEN or lost_share > _MAX_LOST_SHARE
    if short_share > _MAX_LOST_SHARE or (slowdown > _MAX_SLOWDOWN and is_confirmed):
        return False, True
    needs = facts["need_bytes"] * (facts["is_measured"] & (facts["raise_bytes"] == 0))
    compared = preferred[~is_lowered].sum()
    shrink, certainty = _effect(needs, facts, likeness * (preferred > 0) if compared else likeness)
    if follows_size := shrink < _SHRUNK and certainty > _PROVEN:
        # It may only be the small jobs that were lowered. An elastic tool uses a steady share of its size, and each
        # step down shrinks its need by that share.
        shares, weights = np.log(facts["used_share"]), np.sqrt(likeness) * is_lowered * (needs > 0)
        is_steady = np.cov(shares, aweights=weights, ddof=0) < _STEADY**2
        follows_size = is_steady and shrink > math.exp(_MOST_STEPS * np.average(shares, weights=weights))
    if (follows_size or is_slower) and compared < _COMPARED_SHARE * preferred.sum():
        return False, True
    return True, ~(is_lowered & (needs > 0) & follows_size)


def _effect(values: Array, facts: NDArray[Any], likeness: Array) -> tuple[float, float]:
    """Return the lowered jobs' values over the others' at the same input size, and the effect in standard errors."""
    # The root admits jobs of other input sizes, for which the regression corrects. A value of 0 is unknown.
    weights, is_lowered = np.sqrt(likeness * (values > 0)), facts["is_lowered"]
    if not (weights[is_lowered].any() and weights[~is_lowered].any()):
        return math.inf, 0  # Nothing rules out any effect.
    weights /= weights.max()
    x, y = np.stack([np.ones(len(values)), np.log(facts["input_bytes"].clip(1)), is_lowered]), np.log(values.clip(1))
    # The diagonal keeps the slope near 0, give or take 1, where the inputs' sizes do not tell it.
    inverse = np.linalg.inv(x * weights @ x.T + np.diag([1e-9, _LEAST_NOISE**2, 1e-9]))
    line = inverse @ (x * weights @ y)
    variance = weights @ (y - line @ x) ** 2 / max(weights.sum() - 3, 1) + _LEAST_NOISE**2
    return math.exp(min(line[2], 99)), abs(line[2]) / math.sqrt(variance * inverse[2, 2])
