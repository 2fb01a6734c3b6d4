"""Find the most memory that a job may have, and the size nearest to the one wanted that a destination really gives."""

import itertools
import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, cast

from galaxy.jobs.mapper import JobMappingException
from galaxy.model import User
from tpv.core.entities import Destination, Entity, PoolEntity, TryNextDestinationOrFail, TryNextDestinationOrWait

from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.core.record import Attempt
from tpv_oom.plugin.core.resubmit_rules import Retry
from tpv_oom.plugin.core.sizes import Ceiling, as_number, denoised, exceeds, int_if_whole

# A request that ignores `mem` is tried at this many larger sizes. The later ones are at least double the one before.
_MOST_SKIPS = 18
_EXACT_SKIPS = 8
# A request above the ceiling is tried at this many smaller sizes.
_MOST_CUTS = 12
FIRST_MEM = "tpv_oom_first_mem"
"""In TPV's context: the first attempt's `mem`, if it is known."""
NEW_FRACTION = "tpv_oom_new_fraction"
"""Set in TPV's context if this `mem` puts a fraction where the first attempt's gave a whole number."""
_NUMBER = re.compile(r"(\d+(?:\.\d+)?)")


def tpv_limit_gb(request: Entity, pools: dict[str, PoolEntity], user: User | None) -> float:
    """Return TPV's own limit for a request whose resources are evaluated. Pools govern only logged-in users."""
    limits = [as_number(request.max_mem), *(_pool_limits_gb(request, pools) if user is not None else ())]
    return min((limit for limit in limits if limit), default=math.inf)


def ceiling_gb(max_mem: Ceiling, destinations: Sequence[Destination]) -> float:
    if not max_mem.is_percentage:
        return int_if_whole(max_mem.amount)
    limits = [limit for destination in destinations if (limit := destination_limit_gb(destination))]
    if not limits:
        raise InputError(
            f"max_mem is {max_mem}, but none of this job's destinations has a memory limit. "
            "Set max_accepted_mem on them, or give max_mem in GB."
        )
    return int_if_whole(max(limits) * max_mem.amount / 100)


def destination_limit_gb(destination: Destination) -> float | None:
    limits = (destination.max_accepted_mem, as_number(destination.max_mem))
    return min((limit for limit in limits if limit), default=None)


def _pool_limits_gb(request: Entity, pools: dict[str, PoolEntity]) -> Iterator[float | None]:
    for pool in pools.values():
        if not pool.matches(request) or (budget_gb := pool.budget_for(request).mem) is None:
            continue
        if pool.oversize.max_concurrent <= 0:
            yield budget_gb
        elif pool.oversize.hard_max_mem is not None:
            yield max(budget_gb, pool.oversize.hard_max_mem)


@dataclass(frozen=True)
class Offer:
    """What a destination would do with the job."""

    destination: Destination
    given_gb: float
    """A destination's own `mem`, `max_mem` and rules apply last, so this can differ from the `mem` asked for."""
    attempt: Attempt | None
    """None while the destination is busy."""
    has_new_fraction: bool = False


@dataclass(frozen=True)
class Fit:
    mem_gb: float
    """The `mem` to ask for."""
    offers: list[Offer]
    """Best first. All but the last are busy."""

    @property
    def given_gb(self) -> float:
        return self.offers[0].given_gb


@dataclass
class Search:
    entity: Entity
    candidates: Sequence[Destination]
    """The destinations that would take the job, memory aside."""
    rank: Callable[[Entity, dict[str, Any]], list[Destination]]
    context_for: Callable[[float], dict[str, Any]]
    describe: Callable[[Destination], Attempt]
    above_gb: float
    most_gb: float
    asks_for_more: Callable[[Attempt], bool] = lambda attempt: True
    failed_placements: Collection[str] = ()
    """Where the job ran out of memory with no request. A size that TPV would send there again is skipped."""
    refusal: str | None = None
    """What a destination's `fail` rule said, if one spoke."""
    repeated: Attempt | None = None
    """An attempt that had more `mem`, and still asked its scheduler for no more."""
    was_too_large: bool = False
    """Some size would have made a request above the ceiling."""
    bounds_requests: bool = True
    """Whether `most_gb` limits what the scheduler is asked for, as well as `mem`."""
    cut_sizes_gb: list[float] = field(default_factory=list)
    """Values of `mem` that may bring a request which was too large down to the ceiling."""
    _whole_only: bool = False

    @property
    def top_gb(self) -> float:
        """The most that the job can have anywhere."""
        return min(self.most_gb, max((destination_limit_gb(each) or math.inf for each in self.candidates), default=0))

    def best_fit(self, wanted_gb: float, step: float = 2) -> Fit | None:
        """Return the size wanted, or the least above it that is accepted and asks for more; or the most below it."""
        fit = self._best_fit(wanted_gb, step)
        if fit and fit.offers[-1].has_new_fraction:
            self._whole_only, self.most_gb = True, self._down(self.most_gb, whole=True)
            self.cut_sizes_gb.clear()
            return self._best_fit(math.ceil(wanted_gb), step)
        return fit

    def placement_at(self, size_gb: float) -> str | None:
        """Return the placement of the destination that TPV prefers for this size."""
        return next((each.attempt.placement or "" for each in self._offers(size_gb) if each.attempt), None)

    def _best_fit(self, wanted_gb: float, step: float) -> Fit | None:
        target_gb = min(wanted_gb, self.most_gb)
        best: Fit | None = None
        for size_gb in self._sizes_gb(target_gb, step):
            mem_gb, offers = self._offers_near(denoised(size_gb))
            enough = []
            for offer in filter(self._is_allowed, itertools.takewhile(self._is_elsewhere, offers)):
                if not exceeds(target_gb, offer.given_gb):
                    enough.append(offer)
                    if offer.attempt:
                        break
                elif offer.given_gb > (best.given_gb if best else 0):
                    best = Fit(mem_gb, [offer])
            if enough:
                return Fit(mem_gb, enough)
        return best

    def _sizes_gb(self, target_gb: float, step: float) -> Iterator[float]:
        """Yield the sizes to try, in order. Which destinations match changes only at their limits."""
        yield target_gb
        tops = {self._down(limit, self._whole_only) for each in self.candidates for limit in self._limits_of(each)}
        larger = {each.min_accepted_mem for each in self.candidates if each.min_accepted_mem}
        if self.repeated:
            size_gb = target_gb
            for skip in range(_MOST_SKIPS):
                larger.add(size_gb := size_gb * (step if skip < _EXACT_SKIPS else max(step, 2)))
            larger = {min(each, self._down(self.top_gb, self._whole_only)) for each in larger} | tops
        rounded = {math.ceil(denoised(each)) for each in larger} if self._whole_only else larger
        yield from sorted(each for each in rounded if target_gb < each <= self.most_gb)
        yield from sorted((each for each in tops if self.above_gb < each < target_gb), reverse=True)
        for size_gb in itertools.islice(self.cut_sizes_gb, _MOST_CUTS):  # Trying one can add more.
            yield self._down(denoised(size_gb), self._whole_only)

    def _limits_of(self, destination: Destination) -> Iterator[float]:
        limits = (destination.max_accepted_mem, as_number(destination.max_mem) if self._whole_only else None)
        return filter(None, limits)

    @staticmethod
    def _down(size_gb: float, whole: bool) -> float:
        return math.floor(size_gb) if whole and math.isfinite(size_gb) else size_gb

    def _is_elsewhere(self, offer: Offer) -> bool:
        if offer.attempt and not offer.attempt.request and offer.attempt.placement in self.failed_placements:
            self.repeated = offer.attempt
            return False
        return True

    def _is_allowed(self, offer: Offer) -> bool:
        if not exceeds(offer.given_gb, self.above_gb) or exceeds(offer.given_gb, self.most_gb):
            return False
        if offer.attempt and not self.asks_for_more(offer.attempt):
            self.repeated = offer.attempt
            return False
        if offer.attempt and self._is_too_large(offer.attempt, offer.given_gb):
            return False
        return not (self._whole_only and offer.has_new_fraction and offer.given_gb % 1)

    def _is_too_large(self, attempt: Attempt, mem_gb: float) -> bool:
        """Return whether the request is above the ceiling, and if so, note the sizes at which it may not be."""
        request_gb = attempt.mem_gb or 0
        ceiling_gb = self.most_gb if self.bounds_requests else math.inf
        # Kubernetes refuses a pod that reserves more than its limit.
        for asked_gb, most_gb in ((request_gb, ceiling_gb), (attempt.reserved_gb or 0, request_gb)):
            if exceeds(asked_gb, most_gb):
                # The request may be a multiple of `mem`, or `mem` with a margin.
                for size_gb in (mem_gb * most_gb / asked_gb, mem_gb - (asked_gb - most_gb)):
                    if exceeds(size_gb, self.above_gb) and size_gb not in self.cut_sizes_gb:
                        self.cut_sizes_gb.append(size_gb)
                self.was_too_large = True
                return True
        return False

    def _offers_near(self, size_gb: float) -> tuple[float, Iterator[Offer]]:
        """Ask for less where the destination adds a margin, as in `mem: mem * 1.1`, or each step would add it again."""
        offers = self._offers(size_gb)
        if (first := next(offers, None)) is None:
            return size_gb, offers
        if exceeds(first.given_gb, size_gb):
            for mem_gb in map(denoised, (size_gb * size_gb / first.given_gb, 2 * size_gb - first.given_gb)):
                lowered = self._offers(mem_gb) if mem_gb > 0 else iter(())
                if (offer := next(lowered, None)) and math.isclose(offer.given_gb, size_gb):
                    return mem_gb, itertools.chain([offer], lowered)
        return size_gb, itertools.chain([first], offers)

    def _offers(self, mem_gb: float) -> Iterator[Offer]:
        sized = self.entity.model_copy(update={"mem": mem_gb})
        context = {**self.context_for(mem_gb), "entity": sized, "self": sized}
        for destination in self.rank(sized, context):
            try:
                evaluated = destination.combine(cast(Destination, sized)).evaluate(trial := dict(context))
            except TryNextDestinationOrWait:
                # Waiting for a busy destination is better than settling for less.
                yield Offer(destination, min(mem_gb, destination_limit_gb(destination) or math.inf), None)
            except TryNextDestinationOrFail:
                continue
            except JobMappingException as error:
                self.refusal = str(error.failure_message)
            else:
                if given_gb := as_number(evaluated.mem):
                    yield Offer(destination, given_gb, self.describe(evaluated), NEW_FRACTION in trial)


def for_a_retry(destination: Destination) -> Destination:
    """Return a copy of the destination that writes its numbers as the first attempt's were written."""
    return _RetryDestination.model_construct(destination.model_fields_set, **dict(destination))


class _RetryDestination(Destination):
    """Keeps whole numbers whole, as `-Xmx7.5G` starts no Java. The first attempt's sizes show the form that worked."""

    def evaluate(self, context: dict[str, Any]) -> Any:
        # The rules run once, so the two evaluations differ in nothing but the numbers.
        written = self.evaluate_rules(context).model_copy(update={"rules": {}})
        evaluated = Destination.evaluate(written, context)
        for name in ("env", "params"):
            setattr(evaluated, name, _mended(self, getattr(written, name), getattr(evaluated, name), context))
        return evaluated


def _mended(destination: Destination, template: Any, value: Any, context: dict[str, Any]) -> Any:
    if isinstance(template, dict):
        return {key: _mended(destination, template[key], each, context) for key, each in value.items()}
    if isinstance(template, list):
        return [_mended(destination, *pair, context) for pair in zip(template, value, strict=True)]
    if not isinstance(template, str) or "." not in value or not ("mem" in template or "retry" in template):
        return value
    first = {**context, "mem": context.get(FIRST_MEM) or context.get("mem")}
    with suppress(Exception):  # A template need not work for a size that this destination never had.
        if _has_new_fraction(value, destination.evaluator.eval_code_block(template, first, as_f_string=True)):
            context[NEW_FRACTION] = True
        if isinstance(retry := context.get("retry"), Retry):
            first["retry"] = replace(retry, factor=1, time_factor=1)
        value = _written_like(value, destination.evaluator.eval_code_block(template, first, as_f_string=True))
    return value


def _has_new_fraction(text: str, first: str) -> bool:
    """Return whether a number that is whole in `first` has a decimal point in `text`. Both come from one template."""
    parts, first_parts = _NUMBER.split(text), _NUMBER.split(first)
    pairs = zip(parts[1::2], first_parts[1::2], strict=False)
    return parts[::2] == first_parts[::2] and any("." in now and "." not in before for now, before in pairs)


def _written_like(text: str, first: str) -> str:
    """Return `text` with each changed number rounded up if it is whole in `first`, and rid of float noise if not."""
    parts, first_parts = _NUMBER.split(text), _NUMBER.split(first)
    if parts[::2] != first_parts[::2]:
        return text
    for index in range(1, len(parts), 2):
        if "." in parts[index] and parts[index] != first_parts[index]:
            number = denoised(float(parts[index]))
            if "." not in first_parts[index]:
                parts[index] = str(math.ceil(number))
            elif number != float(parts[index]):
                parts[index] = str(float(number))
    return "".join(parts)
