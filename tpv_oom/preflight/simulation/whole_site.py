"""The tools that a site's configs name, and the ladders of all of them."""

from __future__ import annotations

import multiprocessing
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace

from tpv_oom.config_files.entries import did_you_mean
from tpv_oom.core.errors import InputError
from tpv_oom.preflight.configs.tool_patterns import example_id
from tpv_oom.preflight.simulation.ladder import Simulator
from tpv_oom.preflight.simulation.scenario import Ladder, Scenario
from tpv_oom.preflight.simulation.traced_rules import TracedRules

_TOOLS_PER_WORKER = 50
_MOST_WORKERS = 8
_MAIN_SHED = "toolshed.g2.bx.psu.edu"

_work: tuple[Simulator, Scenario]
"""Workers inherit it when they are forked, as a loaded TPV config cannot be pickled."""


def simulate_one(site: Simulator, scenario: Scenario) -> Ladder:
    """Climb the ladder of a tool whose name may lack its version, or be its short id, as in `report`."""
    name = scenario.tool_id
    patterns: list[str] = []
    for dispatcher in site.setup.dispatchers:
        with suppress(InputError):  # It is told if the job goes there.
            patterns += _patterns(site.rules(dispatcher))
    first, *others = _full_ids(name, patterns)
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
    patterns = [pattern for rules in site.load_all() for pattern in _patterns(rules)]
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


def _patterns(rules: TracedRules) -> list[str]:
    return [name for name, tool in rules.mapper.config.tools.items() if not tool.abstract]


def climb_or_explain(site: Simulator, scenario: Scenario) -> Ladder:
    """Return the ladder, or one that says why there is none. One tool must not cost a run its other results."""
    try:
        return site.climb(scenario)
    except Exception as error:
        reason = str(error) if isinstance(error, InputError) else f"It could not be simulated: {error!r}"
        return Ladder(scenario.tool_id, stop="unmappable", reason=reason, errors=[reason])


def _climb(tool: tuple[str, bool]) -> Ladder:
    (site, scenario), (tool_id, is_an_id) = _work, tool
    if not is_an_id:
        reason = "No id could be made from this pattern. Try one with --tool."
        return Ladder(tool_id, stop="unmappable", reason=reason, errors=[reason], needs="--tool")
    return climb_or_explain(site, replace(scenario, tool_id=tool_id))


def _full_ids(name: str, patterns: Sequence[str]) -> list[str]:
    """Return an id for each tool that a short or versionless name may stand for, by the patterns that know it."""
    if any(re.fullmatch(each, name) for each in patterns if ".*" not in each) or name.count("/") not in (0, 4):
        return [name]
    shed, _, short = name.rpartition("/")
    named: list[list[str]] = []
    by_repository: list[list[str]] = []
    anywhere: list[list[str]] = []
    for pattern in (each for each in patterns if "/" in each):
        parts = (example_id(pattern) or "").split("/")
        is_whole = len(parts) > 4 and parts[1] == "repos"
        start = shed.split("/") if shed else parts[:4] if is_whole else [_MAIN_SHED, "repos", "owner", short]
        version = parts[5] if len(parts) == 6 else "1.0"
        if not re.match(pattern, "/".join((*start, short, version))):
            continue
        if not re.match(pattern, "/".join((*start[:3], start[3] if is_whole else "?", "?", version))):
            (named if is_whole else anywhere).append([*start, short, version])
        elif is_whole and f"{short}_".lower().startswith(f"{start[3]}_".lower()):
            by_repository.append([*start, short, version])
    found = sorted(named or by_repository or anywhere, key=lambda parts: parts[5] == "1.0")
    return list({tuple(parts[:5]): "/".join(parts) for parts in found}.values()) or [f"{name}/1.0" if shed else name]
