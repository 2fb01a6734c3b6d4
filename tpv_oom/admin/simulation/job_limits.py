"""Find the limit that ends a ladder or turns a job away, where it is written, and what would lift it."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

from tpv.core.entities import Destination, Entity, SchedulingTags

from tpv_oom.admin.simulation.ladder_findings import ACCEPT_NO_MORE, Step, is_local
from tpv_oom.admin.simulation.scenario import SMALLEST_STEP
from tpv_oom.admin.simulation.traced_rules import TracedRules, last_with, section_of
from tpv_oom.plugin.checks.findings import Finding, warning
from tpv_oom.plugin.config_files import Entry
from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.core.sizes import Ceiling, as_number, exceeds, format_gb, int_if_whole, parse_ceiling
from tpv_oom.plugin.mapping.one_job import evaluated_request
from tpv_oom.plugin.mapping.size_search import ceiling_gb, destination_limit_gb, tpv_limit_gb

_MORE_THAN_ANY_GB = 2**20
_MOST_HINTS = 3


@dataclass(frozen=True)
class Limit:
    mem_gb: float
    entry: Entry
    destination: Destination | None = None
    """None if the limit holds wherever the job runs."""

    @property
    def key(self) -> str:
        """The setting's name, also where `env` is a list or an XML element."""
        return "GALAXY_MEMORY_MB" if self.entry.key == "value" else self.entry.key

    def explained(self) -> str:
        owner = f" of {self.destination.id}" if self.destination else ""
        fix = "Raise it to allow more." if self.entry.key.endswith("mem") else "Change it to allow more."
        if self.entry.key == "max_accepted_mem":
            fix = "Raise it if the nodes have more, or add a larger destination."
        return f"{self.key}{owner}, at {self.entry}, stops the memory at {format_gb(self.mem_gb)}. {fix}"


class Limits:
    """The limits on the job that `rules` have just tried to map."""

    def __init__(self, rules: TracedRules) -> None:
        self._rules = rules
        self._context = dict(next(iter(rules.contexts.values())))
        self._entity = cast(Entity, rules.job)
        self._request = evaluated_request(self._entity, self._context)
        self._candidates = self._matching(mem=None)

    def why_it_fits_nowhere(self) -> str | None:
        """Return what a first attempt asks for and what the destinations accept, or None if one of them matches."""
        if self._matching():
            return None
        if not (tagged := self._matching(mem=None, cores=None, gpus=None)):
            return f"No destination matches its tags, which are {', '.join(self._request.tpv_tags.all_tag_values())}."
        for name, shown in (("mem", format_gb), ("cores", "{:g} cores".format), ("gpus", "{:g} GPUs".format)):
            key, asked = f"max_accepted_{name}", as_number(getattr(self._request, name)) or 0
            # With the other sizes as they are, or else whatever they are.
            others = self._matching(**{name: None}) or tagged
            most = max(others, key=lambda each: math.inf if getattr(each, key) is None else getattr(each, key))
            if (entry := last_with(self._rules.holders_of(most.context), key)) and asked > getattr(most, key):
                limit = f"{key} of {most.id}, at {entry}"
                return f"It asks for {shown(asked)}, and the limit is {shown(getattr(most, key))} ({limit})."
        sizes = ", ".join(f"{name}: {getattr(self._request, name)}" for name in ("mem", "cores", "gpus"))
        return f"No destination with its tags accepts all of {sizes}."

    def lowest(self, last: Step, max_mem: Ceiling | None) -> Limit | None:
        """Return the limit on the job's largest destination. `last` is its last attempt, and `max_mem` its rule's."""
        own = min(self._own_limits(last, max_mem), key=lambda each: each.mem_gb, default=None)
        if own and not exceeds(own.mem_gb, last.size_gb):
            return own
        limits = filter(None, (self._limit_at(each, own, last) for each in self._candidates))
        return max(limits, key=lambda each: each.mem_gb, default=own)

    def no_ceiling(self, first: Step, last: Step, runner_loads: Mapping[str, str]) -> Iterator[Finding]:
        """Find a ladder that grows without a limit on the Galaxy host, or on Kubernetes."""
        name, own = last.given.destination, [each for each in last.holders if section_of(each) == "destinations"]
        if any(last_with(own, key) for key in ("max_accepted_mem", "max_mem")) or last.size_gb <= first.size_gb:
            return
        larger = (each for each in self._candidates if exceeds(_most_gb(each), first.size_gb))
        others = [each.id for each in larger if not is_local(runner_loads.get(str(each.runner), str(each.runner)))]
        if last.is_local and others:
            message = f"{name} accepts any size, so every retry stays on the Galaxy host, and none goes to {others[0]}."
            fix = f"Set max_accepted_mem on {name} to what a job may use there, such as {math.ceil(first.size_gb)}. "
            yield warning("no-ceiling", last.entry, message, f"{fix}Whatever inherits from it needs its own value.")
        elif re.match("(limits|requests)_memory", last.given.request or ""):
            message = f"{name} has no ceiling, and a pod that no Kubernetes node can hold waits for ever."
            fix = "Set max_accepted_mem to what the largest node can give a pod."
            yield warning("no-ceiling", last.entry, message, fix)

    def destination_cap(self, limit: Limit, last: Step) -> Iterator[Finding]:
        """Find a destination that gives clearly less than it accepts.

        One with no max_accepted_mem may mean to cut large jobs down, and counts only if an ordinary job cannot double.
        """
        if not limit.destination or limit.entry.key not in ("mem", "max_mem"):
            return
        name, accepted_gb = limit.destination.id, limit.destination.max_accepted_mem
        expected_gb = accepted_gb / SMALLEST_STEP if accepted_gb else (self._default_gb() or last.size_gb) * 2
        if exceeds(expected_gb, limit.mem_gb):
            takes = f"up to {format_gb(accepted_gb)}" if accepted_gb else "any size"
            message = f"{name} accepts {takes}, but its {limit.entry.key} gives no job more than "
            message += f"{format_gb(limit.mem_gb)}, so ladders end there."
            fix = f"Raise or remove {limit.entry.key}. {ACCEPT_NO_MORE}"
            yield warning("destination-cap", limit.entry, message, fix)

    def behind_tags(self, limit: Limit) -> list[str]:
        """Return a note for the destinations that accept more than the limit, and that only tags keep the job from."""
        notes, tags = [], self._request.tpv_tags
        untagged = self._request.model_copy(update={"tpv_tags": SchedulingTags(), "mem": None})
        for each in sorted(self._rules.destinations.values(), key=lambda each: -_most_gb(each)):
            fits = self._rules.untagged[each.id].matches(untagged, self._context)
            if fits and exceeds(_most_gb(each), limit.mem_gb) and not tags.match(each.tpv_dest_tags):
                takes = format_gb(_most_gb(each)) if destination_limit_gb(each) else "any size"
                notes.append(f"{each.id} accepts {takes}, but {_tags_in_the_way(tags, each.tpv_dest_tags)}")
        return notes[:_MOST_HINTS] if limit.destination else []

    def _matching(self, **changes: None) -> list[Destination]:
        request = self._request.model_copy(update=changes)
        return [each for each in self._rules.destinations.values() if each.matches(request, self._context)]

    def _own_limits(self, last: Step, max_mem: Ceiling | None) -> Iterator[Limit]:
        """Yield the limits of the rule, of the tool or user, and of the resource pools."""
        holders, user = self._rules.holders_of(self._entity.context), self._context["user"]
        for rule in (rule for holder in reversed([*last.holders, *holders]) for rule in holder["resubmit"]):
            with suppress(InputError):
                written = rule["max_mem"].value
                if max_mem and ("{" in str(written) or parse_ceiling(written) == max_mem):
                    yield Limit(ceiling_gb(max_mem, self._candidates), rule["max_mem"])
        if (entry := last_with(holders, "max_mem")) and (most_gb := as_number(self._request.max_mem)):
            yield Limit(most_gb, entry)
        pooled_gb = tpv_limit_gb(self._request, self._rules.mapper.pools, user)
        pools = (each for file in reversed(self._rules.files) for each in file["pools"].descendants())
        for entry in (*(each["max_concurrent_mem"] for each in reversed(holders)), *pools):
            if entry.key.endswith("_mem") and entry.value == pooled_gb:
                yield Limit(pooled_gb, entry)

    def _limit_at(self, destination: Destination, own: Limit | None, last: Step) -> Limit | None:
        """Ask the destination for the most that it accepts, and return what holds the job below more."""
        accepted_gb = destination.max_accepted_mem or _MORE_THAN_ANY_GB
        asked_gb = min(accepted_gb, own.mem_gb) if own else accepted_gb
        sized = self._entity.model_copy(update={"mem": asked_gb})
        context: dict[str, Any] = {**self._context, "entity": sized, "self": sized, "mem": asked_gb}
        try:
            given = destination.combine(cast(Destination, sized)).evaluate(context)
        except Exception:  # One of its rules turns the job away.
            return Limit(last.size_gb, self._rules.entry_of_code(), destination)
        holders = [each for each in self._rules.holders_of(given.context) if section_of(each) == "destinations"]
        if exceeds(asked_gb, given_gb := as_number(given.mem) or asked_gb):
            entry = last_with(holders, "max_mem" if given_gb == as_number(given.max_mem) else "mem")
            return Limit(given_gb, entry, destination) if entry else None
        if own and own.mem_gb <= accepted_gb:
            return own
        entry = last_with(holders, "max_accepted_mem")
        return Limit(int_if_whole(asked_gb), entry, destination) if entry else None

    def _default_gb(self) -> float | None:
        """Return the memory of a tool that has no entry."""
        mapper = self._rules.mapper
        with suppress(Exception):
            return as_number(evaluated_request(mapper.config.tools[mapper.default_inherits or ""], self._context).mem)
        return None


def _most_gb(destination: Destination) -> float:
    return destination_limit_gb(destination) or math.inf


def _tags_in_the_way(job: SchedulingTags, place: SchedulingTags) -> str:
    jobs, places = set(job.all_tag_values()), set(place.all_tag_values())
    rejected = jobs.intersection(place.reject or ()) | places.intersection(job.reject or ())
    if rejected:
        return f"the tag {', '.join(sorted(rejected))} is rejected by it or by this job."
    if lacking := set(job.require or ()) - places:
        return f"it lacks the tag {', '.join(sorted(lacking))}, which this job requires. Add that under its `accept`."
    needed = ", ".join(sorted(set(place.require or ()) - jobs))
    rule = f"{{if: retry.memory_failures > 0, scheduling: {{accept: [{needed}]}}}}"
    fix = f"To let large retries go there, set its min_accepted_mem, and add to the tool's rules: `{rule}`."
    return f"only for jobs with the tag {needed}. {fix}"
