"""One tool's latest jobs, and the request that would have served those most like a new one at the least cost."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tpv_oom.plugin.core.decision import Advice
from tpv_oom.plugin.core.sizes import BYTES_PER_GB, format_gb
from tpv_oom.plugin.learning.likeness import MAX_COLUMNS, Array, Likeness, Mask, Traits, traits_of
from tpv_oom.plugin.learning.observations import KERNEL_SLACK, THRASHING_SHARE, Evidence, Observation, weigh

RECENT_JOBS = 512
MIN_SHORTAGES = 3
_LOST_JOBS = 500
_MIN_MEASURED = 3
_RECENT_SHORTAGES = 32
_MIB = 2**20
# All jobs together count this much besides, so that a job like none of them is sized from all.
_BACKGROUND = 0.01
# A job is similar if it has this share of the likeness that the nearest one usually has,
_SIMILAR = 0.03
# and this share of what the nearest one has now.
_NEAR = 0.1
# Two needs agree if they differ by about this share.
_AGREEMENT = 0.1
# A trend with input size is followed if it explains this share of the variance.
_MIN_TREND = 0.5
_FAR_INPUT_FACTOR = 4
# Doubling allocates about three times the need in all.
_RETRY_COST = 3
_MARGIN = 0.07
# A few needs can agree by chance, so their spread counts as this much wider, divided by their number.
_DOUBT = 0.3
# A fixed size cannot adapt, so it is more cautious than a prediction.
_FIXED_FAILURE_RATE = 0.02
_FIXED_MARGIN = 0.1

_MAX_SLOWDOWN = 1.2
_MAX_LOST_SHARE = 1 - 1 / _MAX_SLOWDOWN
# An effect is possible, likely or proven at this many times its standard error.
_POSSIBLE, _LIKELY, _PROVEN = 0.5, 1.5, 2.5
# Jobs that agree by chance still count as differing by this share.
_LEAST_NOISE = 0.05
# A need follows the size if lowered jobs use less than this share of what the others use,
_SHRUNK = 0.9
# and if the share of its size that each uses varies by less than this.
_STEADY = 0.15
_MOST_STEPS = 3
# The kernel counts only a part of some losses, so stalls from this share put a lowering in doubt.
_NOTABLE_LOST_SHARE = 0.04
# The shares of similar jobs that get the configured memory for comparison. Equal halves settle a doubt soonest.
_COMPARED_IF_STALLED, _COMPARED_SHARE = 0.5, 0.1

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

_FIELDS = ("input_bytes", "number", "runtime_s", "used_share", "is_lowered", *Evidence._fields)
_TYPES = dict.fromkeys(("runtime_s", "used_share", "weight", "lost_share"), "f4")
_FACTS = np.dtype([(name, "?" if name.startswith("is_") else _TYPES.get(name, "f8")) for name in _FIELDS])
"""A remembered job: a few facts about it, and its `Evidence`."""


def wasted_bytes(request_bytes: float, peak_bytes: float) -> float:
    """Return the memory of all attempts, each twice as large as the one before, less the peak."""
    first = last = max(request_bytes, SMALLEST_REQUEST_BYTES)
    while last < peak_bytes:
        last *= 2
    return 2 * last - first - peak_bytes


class Control:
    """Keeps failures within the admin's share by adaptive conformal inference (Gibbs and Candès, 2021)."""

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


class _Shortage(NamedTuple):
    row: Array
    user: object
    need_bytes: int
    is_rescued: bool
    """If not, its need is only known to be above `need_bytes`."""


class ToolModel:
    def __init__(self, first: Observation, failure_rate: float, may_lower: bool) -> None:
        self._likeness = Likeness(traits_of(first))
        self._control = Control(failure_rate)
        self._may_lower = may_lower
        self._rows: Array = np.zeros((0, 0), np.float32)
        self._facts = np.zeros(0, _FACTS)
        self._jobs = 0
        self._usual_likeness = 1.0
        self._shortages: dict[object, _Shortage] = {}
        self._lost_at_bytes: dict[int, int] = {}
        self._can_lower = self._can_raise = False

    @property
    def can_resize(self) -> bool:
        return self._can_lower or self._can_raise or bool(self._lost_at_bytes)

    def predict(self, job: Observation) -> Advice | None:
        """Return a first request, or None if the configured memory stands."""
        traits = traits_of(job)
        if self._lost_at_bytes and (lost_bytes := self._lost_at_bytes.get(_identity(traits))):
            advice = Advice(lost_bytes / BYTES_PER_GB, "the same job ran out of memory and was lost", is_too_small=True)
            return advice if lost_bytes >= (job.configured_bytes or 0) else None
        if not self.can_resize or self._control.site_does_better:
            return None
        likeness, _ = self._compare(traits)
        request_bytes = self._request_bytes(job, traits, likeness)
        self._control.count_start()
        if request_bytes == job.configured_bytes or not request_bytes:
            return None
        return Advice(request_bytes / BYTES_PER_GB, self._reason(likeness, request_bytes > (job.configured_bytes or 0)))

    def observe(self, job: Observation) -> None:
        """Judge what the job was or would have been given, learn which traits foretold its need, and remember it."""
        evidence, traits = weigh(job), traits_of(job)
        if self._lost_at_bytes or job.failed_bytes:
            self.note_end(job)
        if not (need_bytes := evidence.need_bytes):
            return
        self._add_columns(traits)
        if self._jobs:
            likeness, differences = self._compare(traits)
            first_bytes = job.learned_bytes or self._request_bytes(job, traits, likeness)
            likeness = self._preferring_needs(likeness)
            needs = self._needs_at(job.input_bytes, likeness)
            self._control.count_end(need_bytes > first_bytes * KERNEL_SLACK or (job.failed_bytes or 0) >= first_bytes)
            if job.configured_bytes and (evidence.is_measured or job.failed_bytes or evidence.lost_share):
                self._control.compare(first_bytes, job.configured_bytes, need_bytes)
            self._likeness.learn(likeness, differences, evidence.weight * _credit(likeness, needs, need_bytes))
            self._usual_likeness *= (likeness.max() / self._usual_likeness) ** 0.05

        self._remember(job, traits, evidence)
        if job.failed_bytes:
            self._note_shortage(job, traits, need_bytes)

    def note_end(self, job: Observation) -> None:
        """Remember the size at which a job was lost, until the same job succeeds."""
        self._lost_at_bytes.pop(identity := _identity(traits_of(job)), None)
        if job.failed_bytes and not job.enough_bytes:
            self._lost_at_bytes[identity] = job.failed_bytes
        if len(self._lost_at_bytes) > _LOST_JOBS:
            del self._lost_at_bytes[next(iter(self._lost_at_bytes))]

    @classmethod
    def fixed_size(cls, jobs: Sequence[Observation], new: Observation) -> tuple[int, bool]:
        """Return the request for `new` if all `jobs` are equally like it, and whether lowering has done them harm."""
        model = cls(new, _FIXED_FAILURE_RATE, may_lower=True)
        model._add_columns(traits_of(new))  # The user's, which a raise depends on. No other trait counts.
        for job in jobs:
            if (evidence := weigh(job)).need_bytes:
                model._remember(job, traits_of(job), evidence)
        likeness = np.ones(len(model._facts))
        may_lower, _ = model._judge_lowering(traits_of(new), model._preferring_needs(likeness))
        return model._request_bytes(new, traits_of(new), likeness, _FIXED_MARGIN), not may_lower

    def after_failure(self, job: Observation) -> Advice | None:
        """Return the median need of the user's similar jobs that also ran out of `failed_bytes`, if that is more."""
        traits, failed_bytes = traits_of(job), max(job.failed_bytes or 0, 0)
        self._add_columns(traits)
        self._shortages.pop(job.id, None)
        others = [each for each in self._shortages.values() if each.user == job.user and each.need_bytes > failed_bytes]
        rows = np.array([each.row for each in others]).reshape(-1, MAX_COLUMNS)[:, : self._rows.shape[1]]
        is_similar = self._is_similar(self._likeness.compare(traits, rows, 0)[0])
        similar = [each for each, chosen in zip(others, is_similar, strict=True) if chosen]
        if not similar:
            self._note_shortage(job, traits, failed_bytes)
            return None
        needs = sorted(each.need_bytes + _MIB * (not each.is_rescued) for each in similar)
        return Advice(needs[(len(needs) - 1) // 2] / BYTES_PER_GB, "similar jobs ran out of memory with less")

    def _remember(self, job: Observation, traits: Traits, evidence: Evidence) -> None:
        if self._jobs < RECENT_JOBS:
            self._rows = np.concatenate([self._rows, np.zeros((1, self._rows.shape[1]), np.float32)])
            self._facts = np.concatenate([self._facts, np.zeros(1, _FACTS)])
        place = self._jobs % RECENT_JOBS
        self._rows[place] = self._likeness.row(traits)
        input_bytes = -1 if job.input_bytes is None else job.input_bytes
        # Galaxy counts whole seconds, and 0 stands for a time that cannot be compared.
        runtime_s = 0 if job.failed_bytes or job.runtime_s is None else job.tool_seconds or job.runtime_s + 1
        is_lowered = 0 < (job.learned_bytes or 0) < (job.configured_bytes or 0)
        used_share = evidence.need_bytes / max(job.learned_bytes or job.configured_bytes or 0, 1)
        self._facts[place] = (input_bytes, self._jobs, runtime_s, used_share, is_lowered, *evidence)
        self._jobs += 1
        self._can_lower = self._may_lower and bool(np.count_nonzero(self._facts["is_measured"]) >= _MIN_MEASURED)
        self._can_raise = bool(self._facts["raise_bytes"].any())

    def _note_shortage(self, job: Observation, traits: Traits, need_bytes: int) -> None:
        row = self._likeness.row(traits)
        shortage = _Shortage(np.pad(row, (0, MAX_COLUMNS - len(row))), job.user, need_bytes, bool(job.enough_bytes))
        self._shortages.pop(job.id, None)
        self._shortages[job.id or object()] = shortage
        if len(self._shortages) > _RECENT_SHORTAGES:
            del self._shortages[next(iter(self._shortages))]

    def _add_columns(self, traits: Traits) -> None:
        if added := self._likeness.add_columns(traits) - self._rows.shape[1]:
            self._rows = np.pad(self._rows, ((0, 0), (0, added)))

    def _compare(self, traits: Traits) -> tuple[Array, Array]:
        return self._likeness.compare(traits, self._rows, self._jobs - self._facts["number"])

    def _preferring_needs(self, likeness: Array) -> Array:
        """Leave out the jobs with only a peak or a size that sufficed, once a few similar ones have a recorded need."""
        if np.count_nonzero(self._facts["is_exact"] & self._is_similar(likeness)) < _MIN_MEASURED:
            return likeness
        return np.where(self._facts["is_upper_bound"], 0, likeness)

    def _is_similar(self, likeness: Array) -> Mask:
        return likeness >= max(_SIMILAR * self._usual_likeness, _NEAR * float(likeness.max(initial=0)))

    def _needs_at(self, input_bytes: int | None, likeness: Array) -> Array:
        """Return each job's need, scaled to this input along the line that the like jobs follow, if there is one."""
        needs: Array = self._facts["need_bytes"]
        if input_bytes is None:
            return needs
        # A size that merely sufficed lies on no line.
        shares = likeness * (self._facts["is_measured"] & (self._facts["input_bytes"] >= 0))
        if not (total := shares.sum()):
            return needs
        shares /= total
        mean_input, mean_need = shares @ self._facts["input_bytes"], shares @ needs
        x, y = self._facts["input_bytes"] - mean_input, needs - mean_need
        xx, xy, yy = shares @ (x * x), shares @ (x * y), shares @ (y * y)
        if min(xx, xy, yy) <= 1 or xy * xy < _MIN_TREND * xx * yy:
            return needs
        slope, least = xy / xx, needs.min()
        scales = max(mean_need + slope * (input_bytes - mean_input), least) / np.maximum(mean_need + slope * x, least)
        return np.where(shares > 0, needs * scales, needs)

    def _request_bytes(self, job: Observation, traits: Traits, likeness: Array, least_margin: float = 0) -> int:
        configured_bytes = job.configured_bytes or 0
        if not (self._can_lower or self._can_raise):
            return configured_bytes
        preferred = self._preferring_needs(likeness)
        may_lower, is_believed = self._judge_lowering(traits, preferred) if self._can_lower else (False, True)
        likeness = preferred * is_believed
        needs = self._needs_at(job.input_bytes, likeness)
        weights = (likeness + _BACKGROUND / len(likeness)) * self._facts["weight"] * is_believed
        place, request = _cheapest(needs, weights / weights.sum(), self._control.caution)
        request = max(request * self._control.headroom, needs[place] * (1 + least_margin))
        request = math.ceil(request / _MIB) * _MIB
        # Page cache would fill a margin too. A lowered size is filled by design, and keeps its margin.
        if (limit := self._facts["limit_bytes"][place]) and limit >= configured_bytes:
            request = min(request, limit * (needs[place] / self._facts["need_bytes"][place]))
        if request > configured_bytes:
            slack = KERNEL_SLACK if self._facts["is_measured"][place] else 1
            request = min(request, max(configured_bytes * slack, self._justified_bytes(traits, likeness)))
        # Small inputs say little of a far larger one, which is lowered less in proportion.
        beyond = (job.input_bytes or 0) / (_FAR_INPUT_FACTOR * (self._facts["input_bytes"].max() + _MIB))
        floor = float(self._facts["floor_bytes"][self._is_similar(likeness)].max(initial=0))
        least = min(max(request * beyond, floor), configured_bytes) if may_lower else configured_bytes
        return round(float(max(request, least)))

    def _judge_lowering(self, traits: Traits, preferred: Array) -> tuple[bool, Mask | bool]:
        """Return whether a job may be lowered, and whose needs to believe, from what lowering did to similar jobs."""
        facts, is_lowered, lost = self._facts, self._facts["is_lowered"], self._facts["lost_share"]
        if not is_lowered.any():
            return True, True
        likeness, _ = self._likeness.compare(traits, self._rows, 0)  # The jobs to compare with may be old.
        lost_share, short_share = np.average([lost, lost > THRASHING_SHARE], axis=1, weights=likeness * is_lowered)
        slowdown, error = self._effect(facts["runtime_s"], likeness)
        # The kernel overstates a small loss of time, so the run times must agree with it.
        is_confirmed = slowdown > error**_PROVEN or lost_share > _MAX_LOST_SHARE
        if short_share > _MAX_LOST_SHARE or (slowdown > _MAX_SLOWDOWN and is_confirmed):
            return False, True
        looks_slower = slowdown > max(_MAX_SLOWDOWN, error**_LIKELY)
        may_be_slower = lost_share > _NOTABLE_LOST_SHARE and slowdown * error**_POSSIBLE > _MAX_SLOWDOWN
        needs = facts["need_bytes"] * (facts["is_measured"] & (facts["raise_bytes"] == 0))
        compared = preferred[~is_lowered].sum()
        shrink, error = self._effect(needs, likeness * (preferred > 0) if compared else likeness)
        if follows_size := shrink < min(_SHRUNK, error**-_PROVEN):
            # Perhaps only small jobs were lowered. An elastic tool uses a steady share of its size, and each
            # step down shrinks its need by that share.
            shares, weights = np.log(facts["used_share"]), np.sqrt(likeness) * is_lowered * (needs > 0)
            is_steady = float(np.cov(shares, aweights=weights, ddof=0)) < _STEADY**2
            follows_size = is_steady and shrink > math.exp(_MOST_STEPS * np.average(shares, weights=weights))
        share = _COMPARED_IF_STALLED if may_be_slower else _COMPARED_SHARE * (follows_size or looks_slower)
        if compared < share * preferred.sum():
            return False, True
        return True, ~(is_lowered & (needs > 0) & follows_size)

    def _effect(self, values: Array, likeness: Array) -> tuple[float, float]:
        """Return lowered jobs' values over the others' at the same input size, and the standard error as a factor."""
        # The root admits jobs of other input sizes, for which the regression corrects. A value of 0 is unknown.
        weights, is_lowered = np.sqrt(likeness * (values > 0)), self._facts["is_lowered"]
        if not (weights[is_lowered].any() and weights[~is_lowered].any()):
            return math.inf, math.inf  # Nothing rules out any effect.
        weights /= weights.max()
        x = np.stack([np.ones(len(values)), np.log(self._facts["input_bytes"].clip(1)), is_lowered])
        y = np.log(values.clip(1))
        # The diagonal keeps the slope near 0, give or take 1, where the inputs' sizes do not tell it.
        inverse = np.linalg.inv(x * weights @ x.T + np.diag([1e-9, _LEAST_NOISE**2, 1e-9]))
        line = inverse @ (x * weights @ y)
        variance = weights @ (y - line @ x) ** 2 / max(weights.sum() - 3, 1) + _LEAST_NOISE**2
        return math.exp(min(line[2], 99)), math.exp(min(math.sqrt(variance * inverse[2, 2]), 99))

    def _justified_bytes(self, traits: Traits, likeness: Array) -> float:
        """Return the largest raise that similar jobs justify: one of the user's own, or three of at least two users."""
        places = np.flatnonzero(self._is_similar(likeness) & (self._facts["raise_bytes"] > 0))
        places = places[np.argsort(-self._facts["raise_bytes"][places], kind="stable")]
        raises = self._facts["raise_bytes"][places]
        users = np.where(self._facts["is_doubtful"][places], np.nan, self._rows[places, 1])
        own_bytes = raises[users == self._likeness.row(traits)[1]].max(initial=0)
        shared_bytes = min(raises[MIN_SHORTAGES - 1 :].max(initial=0), raises[users != users[:1]].max(initial=0))
        return float(max(own_bytes, shared_bytes))

    def _reason(self, likeness: Array, is_raise: bool) -> str:
        likeness = self._preferring_needs(likeness)
        needs = self._facts["need_bytes"][likeness >= _NEAR * likeness.max()] / BYTES_PER_GB
        span = " to ".join(dict.fromkeys(format_gb(float(size)) for size in (needs.min(), needs.max())))
        jobs = "the most similar job" if len(needs) == 1 else f"the {len(needs)} most similar jobs"
        traits = " and ".join(name[:60] for name in self._likeness.main_traits())
        return (
            f"{jobs}{f' (mainly by {traits})' if traits else ''} needed {span}"
            f"{', and similar jobs ran out of memory with less' if is_raise else ''}"
        )


def _identity(traits: Traits) -> int:
    """Return a number that a job shares with its reruns."""
    return hash(frozenset((traits | {"configured memory": 0}).items()))


def _cheapest(needs: Array, shares: Array, caution: float) -> tuple[int, float]:
    """Return the job whose need is the cheapest request (after Tovar et al., 2018), and that need with a margin."""
    order = needs.argsort()
    sizes, covered, served = needs[order], shares[order].cumsum(), (shares * needs)[order].cumsum()
    mean = served[-1]
    best = (sizes * covered + _RETRY_COST * (mean - served) + caution * mean * (1 - covered)).argmin()
    jobs = 1 / (shares @ shares)
    spread = sizes[best] - sizes[min(covered.searchsorted(0.5), best)] + sizes[best] * _DOUBT / jobs
    # If a need passes the request by m with chance spread / (jobs * m), the cheapest margin has this form.
    return order[best], sizes[best] + _MARGIN * math.sqrt(caution * sizes[best] * spread / jobs)


def _credit(likeness: Array, needs: Array, need_bytes: int) -> Array:
    """Return how much more each job should have counted: the gradient of the need's log-likelihood."""
    agreement = (1 + (np.log(needs / need_bytes) / _AGREEMENT) ** 2) ** -1.5
    credit: Array = likeness * (
        agreement / (likeness @ agreement + _BACKGROUND * agreement.mean()) - 1 / (likeness.sum() + _BACKGROUND)
    )
    return credit
