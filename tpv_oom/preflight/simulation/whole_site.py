"""The tools that a site's configs name, and the ladders of all of them."""

from __future__ import annotations

import multiprocessing
import os
import re
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace

from tpv.core.mapper import EntityToDestinationMapper

from tpv_oom.config_files.entries import did_you_mean
from tpv_oom.core.errors import InputError
from tpv_oom.preflight.configs.tool_patterns import example_id, full_ids
from tpv_oom.preflight.simulation.ladder import Simulator
from tpv_oom.preflight.simulation.results import Ladder
from tpv_oom.preflight.simulation.scenario import Scenario

_TOOLS_PER_WORKER = 50
_MOST_WORKERS = 8

_work: tuple[Simulator, Scenario]
"""Workers inherit it when they are forked, as a loaded TPV config cannot be pickled."""


def simulate_one(site: Simulator, scenario: Scenario) -> Ladder:
    """Climb the ladder of a tool whose name may lack its version, or be its short id, as in `report`."""
    name = scenario.tool_id
    patterns: list[str] = []
    for dispatcher in site.setup.dispatchers:
        with suppress(InputError):  # It is told if the job goes there.
            patterns += _patterns(site.mapper(dispatcher))
    first, *others = full_ids(name, patterns)
    if others:
        raise InputError(f"--tool: {name} could be {' or '.join((first, *others))}.", "Give one of them.")
    ladder = site.climb(replace(scenario, tool_id=first))
    named = [each for each in patterns if "/" in each]
    if "/" not in first and named and ladder.matched and not any(re.match(each, first) for each in patterns):
        short_ids = {each.split("/")[4] for each in named if each.count("/") > 4}
        fix = did_you_mean(name, short_ids, "If it is from a Tool Shed, try its full id.", cutoff=0.8)
        ladder.notes.append(f"No entry names {name}, so this is the default tool's ladder. {fix}")
    return ladder


def named_tools(site: Simulator) -> dict[str, bool]:
    """Return an id for each tool that is named, and whether one could be made; if not, the key is the pattern."""
    patterns = [pattern for mapper in site.load_all() for pattern in _patterns(mapper)]
    tools = {(example := example_id(pattern)) or pattern: example is not None for pattern in patterns}
    if job_config := site.setup.job_config:
        tools.update((str(each["id"].value), True) for each in job_config.written["tools"] if each["id"].value)
    return tools


def simulate_all(site: Simulator, scenario: Scenario, tools: dict[str, bool]) -> Iterator[Ladder]:
    """Yield the ladders in the order of `tools`, from as many cores as there is work for."""
    global _work
    _work = site, scenario
    workers = min(os.cpu_count() or 1, len(tools) // _TOOLS_PER_WORKER, _MOST_WORKERS)
    with multiprocessing.get_context("fork").Pool(workers) if workers > 1 else nullcontext() as pool:
        yield from pool.imap(_climb, tools.items(), chunksize=10) if pool else map(_climb, tools.items())


def _patterns(mapper: EntityToDestinationMapper) -> list[str]:
    return [name for name, tool in mapper.config.tools.items() if not tool.abstract]


def _climb(tool: tuple[str, bool]) -> Ladder:
    (site, scenario), (tool_id, is_an_id) = _work, tool
    try:
        if not is_an_id:
            raise InputError("No id could be made from this pattern. Try one with --tool.")
        return site.climb(replace(scenario, tool_id=tool_id))
    except Exception as error:  # One tool must not cost the run its other results.
        reason = str(error) if isinstance(error, InputError) else f"It could not be simulated: {error!r}"
        return Ladder(tool_id, stop="unmappable", reason=reason, errors=[reason])
