"""Find the size nearest to the one wanted that some destination really gives."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

from galaxy.jobs.mapper import JobMappingException
from tpv.core.entities import Destination, Entity, TryNextDestinationOrFail, TryNextDestinationOrWait

from tpv_oom.core.sizes import as_number, exceeds, tidy
from tpv_oom.mapping.limits import destination_limit_gb

_Offer = tuple[Destination, float]
"""A destination, and the GB that it would give."""


@dataclass(frozen=True)
class Fit:
    request_gb: float
    given_gb: float
    """A destination's own `mem`, `max_mem` and rules apply last, so this can differ from the request."""
    destinations: list[Destination]


@dataclass
class Search:
    entity: Entity
    candidates: Sequence[Destination]
    """The destinations that would take the job, memory aside."""
    rank: Callable[[Entity, dict[str, Any]], list[Destination]]
    context_for: Callable[[float], dict[str, Any]]
    above_gb: float
    most_gb: float
    refusal: str | None = None
    """What a destination's `fail` rule said, if one spoke."""

    def best_fit(self, wanted_gb: float) -> Fit | None:
        """The size wanted; or else the least above it that is accepted; or else the most below it."""
        target_gb = min(wanted_gb, self.most_gb)
        best: Fit | None = None
        for request_gb in self._requests_gb(target_gb):
            request_gb, offers = self._offers_near(tidy(request_gb))
            offers = [(each, given) for each, given in offers if self._is_allowed(given)]
            if enough := [(each, given) for each, given in offers if not exceeds(target_gb, given)]:
                return Fit(request_gb, enough[0][1], [each for each, _ in enough])
            most_given = max((given for _, given in offers), default=0)
            if most_given > (best.given_gb if best else 0):
                best = Fit(request_gb, most_given, [each for each, given in offers if given == most_given])
        return best

    def _requests_gb(self, target_gb: float) -> Iterator[float]:
        """Which destinations match changes only at their limits."""
        yield target_gb
        floors = {each.min_accepted_mem for each in self.candidates if each.min_accepted_mem}
        yield from sorted(size for size in floors if target_gb < size <= self.most_gb)
        tops = {each.max_accepted_mem for each in self.candidates if each.max_accepted_mem}
        yield from sorted((size for size in tops if size < target_gb), reverse=True)

    def _is_allowed(self, given_gb: float) -> bool:
        return exceeds(given_gb, self.above_gb) and not exceeds(given_gb, self.most_gb)

    def _offers_near(self, size_gb: float) -> tuple[float, list[_Offer]]:
        """Ask for less where the destination adds a margin, as in `mem: mem * 1.1`, or each step would add it again."""
        offers = self._offers(size_gb)
        if offers and exceeds(given_gb := offers[0][1], size_gb):
            for request_gb in (size_gb * size_gb / given_gb, 2 * size_gb - given_gb):
                lowered = self._offers(tidy(request_gb)) if request_gb > 0 else []
                if lowered and math.isclose(lowered[0][1], size_gb):
                    return tidy(request_gb), lowered
        return size_gb, offers

    def _offers(self, request_gb: float) -> list[_Offer]:
        request = self.entity.model_copy(update={"mem": request_gb})
        context = {**self.context_for(request_gb), "entity": request, "self": request}
        offers = []
        for destination in self.rank(request, context) or ():
            try:
                given_gb = as_number(destination.combine(cast(Destination, request)).evaluate(dict(context)).mem)
            except TryNextDestinationOrWait:
                # Waiting for a busy destination is better than settling for less.
                given_gb = min(request_gb, destination_limit_gb(destination) or math.inf)
            except TryNextDestinationOrFail:
                continue
            except JobMappingException as error:
                self.refusal = str(error.failure_message)
                continue
            if given_gb:
                offers.append((destination, given_gb))
        return offers
