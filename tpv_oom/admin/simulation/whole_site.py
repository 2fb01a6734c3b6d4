"""Choose the jobs to simulate: one tool by its name, every named tool, or one job for each different ladder."""

import math
import random
import re
import string
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from textwrap import shorten
from typing import Any

from tpv.core.entities import Entity, EntityWithRules, Rule, Tool

from tpv_oom.admin.simulation.ladder import Simulator
from tpv_oom.admin.simulation.ladder_findings import READS_EARLIER_ATTEMPTS, THIS_TOOL, mentions_a_size
from tpv_oom.admin.simulation.scenario import Ladder, Scenario, SiteCheck
from tpv_oom.admin.simulation.traced_rules import MARK, TpvRefuses, TracedRules
from tpv_oom.plugin.checks.findings import ERROR, Finding, distinct, error
from tpv_oom.plugin.checks.job_config import Setup
from tpv_oom.plugin.checks.review import Review, for_the_admin
from tpv_oom.plugin.checks.rule_checks import check_order
from tpv_oom.plugin.core.errors import InputError, did_you_mean

_ANY_TOOL = Scenario("0-tool-with-no-entry", exit_code=137, input_gb=1)
_OTHER_TOOLS = "every tool that has no entry"
_ANY_USER = "user@example.org"
_FEWEST_TO_FOLD = 3
_MAIN_SHED = "toolshed.g2.bx.psu.edu"
# What an open end stands for. The longer ones complete a Tool Shed id: host/repos/owner/repository/id/version.
_ENDINGS = ("1.0", "tool/1.0", "repository/tool/1.0", "owner/repository/tool/1.0", "x")
_SHED_SLASHES = 5
_BRACKET = r"\(\?(?:[aiLmsux]+\)|:|P<\w+>|<?[=!])"
_CLASS = r"\[\^?\]?(?:\\.|[^\]])*\]"
_ESCAPE = r"\\(?:x\w{2}|u\w{4}|U\w{8}|N\{[^}]*\}|.)"
_TOKEN = re.compile(rf"({_BRACKET}|{_CLASS}|{_ESCAPE}|.)(?:([*+?]|\{{\d*,?\d*\}})[?+]?)?", re.DOTALL)
"""One character, class or bracket of a pattern, and how often it repeats."""


@dataclass
class _Case:
    scenario: Scenario
    names: list[str]
    """The entries whose ladder this is."""


def check_site(setup: Setup, with_progress: Callable[[Sequence[Any]], Iterable[_Case]] = iter) -> SiteCheck:
    """Return the static findings and those of the ladders. This runs the site's Python."""
    static = Review(setup)
    result = SiteCheck(static.findings)
    try:
        site = Simulator(setup)
    except InputError as refusal:
        return replace(result, not_simulated=[{"name": "every tool", "reason": str(refusal)}])
    found: list[tuple[Finding, _Case]] = []
    reached: set[tuple[str | None, str | None]] = set()
    for case in with_progress(list(_cases(site, result))):
        place = case.scenario.environment, case.scenario.only_destination or ""
        if place in reached and not case.scenario.assumed_if:
            continue
        ladder = _climb(site, case.scenario)
        reached.update((case.scenario.environment, each.destination) for each in ladder.attempts)
        found += ((each, case) for each in ladder.findings)
        if ladder.errors or ladder.stop == "not_ready":
            first, *others = case.names
            result.not_simulated.append({"name": first, "reason": [*ladder.errors, ladder.reason][0]})
            result.not_simulated += ({"name": name, "reason": f"It is sized like {first}."} for name in others)
        else:
            result.simulated += len(case.names)
    rules = {(rule.entry.file, rule.entry.keys): rule for rule in static.rules}
    order = check_order([rules[each] for each in keys if each in rules] for keys in site.rule_lists)
    # A rule with a mistake of its own does nothing that is worth telling.
    mistakes = {(each.file, each.key.rpartition(".")[0]) for each in result.findings}
    ladders = (
        each
        for each in _merged(found)
        if each.code not in ("same-memory", "unbounded") or (each.file, each.key) not in mistakes
    )
    return replace(result, findings=for_the_admin([*result.findings, *order, *ladders], setup))


def _climb(site: Simulator, scenario: Scenario) -> Ladder:
    random.seed(0)  # Large sites rank their destinations at random, and each check should find the same.
    ladder = _climb_or_explain(site, scenario)
    if ladder.attempts or ladder.needs not in (None, "--user"):
        return ladder
    # Some rules refuse anonymous jobs, or large inputs.
    return _climb_or_explain(site, replace(scenario, user_email=scenario.user_email or _ANY_USER, input_gb=0.001))


def _cases(site: Simulator, result: SiteCheck) -> Iterator[_Case]:
    """Yield the cases of each environment, and add to `result` the files that TPV cannot load."""
    for name, environment in site.app.job_config.destinations.items():
        if environment[0].id == name and environment[0].resubmit and environment[0].runner != "dynamic":
            yield _Case(replace(_ANY_TOOL, environment=name), [f"environment {name}"])
    explained = [(each.file, f"{each.key}.") for each in result.findings if each.severity == ERROR]
    for name in site.setup.dispatchers:
        try:
            yield from _cases_of(site.rules(name), replace(_ANY_TOOL, environment=name))
        except InputError as refusal:
            result.not_simulated.append({"name": f"every tool of {name}", "reason": str(refusal)})
            for entry, reason, fix in refusal.values if isinstance(refusal, TpvRefuses) else ():
                if not any(file == entry.file and f"{entry.dotted_keys}.".startswith(key) for file, key in explained):
                    message = f"TPV cannot load this file, so every job that it maps fails: {reason}."
                    result.findings.append(error("tpv-refuses", entry, message, fix))


def _cases_of(rules: TracedRules, any_job: Scenario) -> Iterator[_Case]:
    """Yield a case for each way in which tools, roles and users are sized, for their rules and for each destination."""
    config, default = rules.mapper.config, rules.mapper.default_inherits or ""
    yield _Case(any_job, [_OTHER_TOOLS])
    if default in config.tools:
        yield from _with_each_rule(any_job, _OTHER_TOOLS, config.tools[default].rules.values())
    sections: dict[str, Mapping[str, EntityWithRules]] = {
        "": config.tools,
        "role ": config.roles,
        "user ": config.users,
    }
    for kind, section in sections.items():
        names = [name for name, each in section.items() if (kind if name == default else not each.abstract)]
        sizings, index = {name: _sizing_of(section[name], rules) for name in names}, PatternIndex(names)
        alike: dict[object, _Case] = {}
        for name in names:
            example = example_id(name) or name
            user = replace(any_job, user_email=example if kind == "user " else _ANY_USER, roles=(example,))
            case = _Case(user if kind else replace(any_job, tool_id=example), [])
            first = alike.setdefault((sizings[name], *map(sizings.get, index.matching(example))), case)
            first.names.append(kind + name)
            if first is case:
                yield from (case, *_with_each_rule(case.scenario, kind + name, section[name].rules.values()))
    # Only a rule's code, or a size that differs between jobs, leads a job where no other case has gone.
    code = [each[key].value for each in rules.holders for key in ("rank", "execute")]
    sizes = [each[key].value for each in rules.holders for key in ("mem", "cores")]
    may_steer = any(code) or re.search(r"\b(input_size|user|job|tool|helpers|app|resource_params)\b", str(sizes))
    for name, destination in rules.destinations.items():
        case = _Case(replace(any_job, only_destination=name), [f"destination {name}"])
        yield from [case] if may_steer else ()
        items = (each for each in destination.rules.values() if each.env or each.execute or each.resubmit)
        yield from _with_each_rule(case.scenario, case.names[0], items)


def _with_each_rule(scenario: Scenario, name: str, rules: Iterable[Rule]) -> Iterator[_Case]:
    """Yield the job with each `if` forced that gives some jobs other sizes or places."""
    for rule in rules:
        condition, context = str(rule.if_condition), _own_context(rule)
        sizes = rule.mem, rule.max_mem, rule.cores, rule.gpus
        changes = *sizes, rule.resubmit, rule.execute, context, *rule.tpv_tags.tags
        # One that reads the earlier attempts or the size shows in every ladder.
        is_always_tried = re.search(rf"{READS_EARLIER_ATTEMPTS}|\bmem\b|^(True|False)$", condition)
        if (any(changes) or mentions_a_size(str(_settings_of(rule)))) and not (is_always_tried or rule.fail):
            yield _Case(replace(scenario, assumed_if=condition), [f"{name}, if {shorten(condition, 60)}"])


def _sizing_of(entity: Entity, rules: TracedRules) -> str:
    """Return a text that is the same for entities with the same ladders, and with no size of their own to mend."""
    settings = _settings_of(entity)
    own = {name: value for name, value in vars(entity).items() if name not in ("id", "inherits", "evaluator")}
    own.update(context=_own_context(entity), params=None, env=[each for each in settings if "{" in each])
    own.update(rules=[_sizing_of(each, rules) for each in getattr(entity, "rules", {}).values()])
    if isinstance(entity.mem, (int, float)) and entity.mem > 0 and not isinstance(entity.cores, str):
        # Fixed sizes are alike if they are within a doubling, and the same destinations take them.
        sizes = Tool.model_construct(mem=entity.mem, cores=entity.cores)
        takers = [each.matches(sizes, {}) for each in rules.untagged.values()]
        own.update({"mem": math.floor(math.log2(entity.mem)), "cores": takers} if any(takers) else {})
    return repr((own, any(map(mentions_a_size, settings)) and entity.id))


def _settings_of(entity: Entity) -> list[str]:
    params = (f"{name}={value}" for name, value in (entity.params or {}).items())
    return [*params, *("=".join(map(str, each.values())) for each in entity.env or ())]


def _own_context(entity: Entity) -> dict[str, Any]:
    """Return the site's variables that could bear on a size, which leaves out such texts as a time limit."""
    own = ((name, value) for name, value in (entity.context or {}).items() if not name.startswith(MARK))
    return {name: value for name, value in own if not isinstance(value, str) or mentions_a_size(f"{name}={value}")}


def _merged(found: Sequence[tuple[Finding, _Case]]) -> Iterator[Finding]:
    """Yield each finding once, with the tools that have it. Many heaps in a file that share a fix are one finding."""
    names: dict[Finding, dict[str, None]] = defaultdict(dict)
    for each, case in found:
        names[each].update(dict.fromkeys(() if case.scenario.assumed_if and names[each] else case.names))
    alike: dict[object, list[Finding]] = defaultdict(list)
    for each in distinct(names):
        counted = replace(each, message=each.message.replace(THIS_TOOL, _counted(list(names[each]))))
        alike[(each.file, each.fix) if each.code == "whole-heap" else each].append(counted)
    for first, *others in alike.values():
        if len(others) + 1 < _FEWEST_TO_FOLD:
            yield from (first, *others)
        else:
            yield replace(first, message=f"{first.message} This file has {len(others)} more, with the same fix.")


def _counted(names: list[str]) -> str:
    if not (tools := [each for each in names if each != _OTHER_TOOLS]):
        return _OTHER_TOOLS
    counted = f"1 tool ({tools[0]})" if len(tools) == 1 else f"{len(tools)} tools (such as {tools[0]})"
    return f"{counted} and all that have no entry" if len(tools) < len(names) else counted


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
    for name, is_an_id in tools.items():
        no_id = Ladder(name, stop="unmappable", reason="No id could be made from this pattern.", needs="--tool")
        yield _climb_or_explain(site, replace(scenario, tool_id=name)) if is_an_id else no_id


def _patterns(rules: TracedRules) -> list[str]:
    return [name for name, tool in rules.mapper.config.tools.items() if not tool.abstract]


def _climb_or_explain(site: Simulator, scenario: Scenario) -> Ladder:
    """Return the ladder, or one that says why there is none. One tool must not cost a run its other results."""
    try:
        return site.climb(scenario)
    except Exception as fault:
        reason = str(fault) if isinstance(fault, InputError) else f"It could not be simulated: {fault!r}"
        return Ladder(scenario.tool_id, stop="unmappable", reason=reason, errors=[reason])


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


def example_id(pattern: str) -> str | None:
    """Return an id that the pattern matches, or None if it asks for more than can be told from its parts."""
    tokens = _TOKEN.findall(pattern)
    first = None
    for text in filter(re.compile(pattern).match, (_example(tokens, ending) for ending in _ENDINGS)):
        if "/repos/" not in text or text.count("/") == _SHED_SLASHES:
            return text or None
        first = first or text
    return first


class PatternIndex:
    """Finds the patterns that match an id without trying each, by a /word/ that every match must have."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._by_word: dict[str | None, list[tuple[int, re.Pattern[str]]]] = defaultdict(list)
        for number, pattern in enumerate(patterns):
            words = [] if re.search(r"[|(\[]", pattern) else re.findall(r"(?<=/)[\w-]+(?=/(?![*?{]))", pattern)
            self._by_word[words[-1] if words else None].append((number, re.compile(pattern)))

    def matching(self, tool_id: str) -> list[str]:
        """Return the patterns that match, in the order in which they were given."""
        likely = (each for word in {None, *tool_id.split("/")} for each in self._by_word.get(word, ()))
        return [pattern.pattern for _, pattern in sorted(likely) if pattern.match(tool_id)]


def _example(tokens: list[tuple[str, str]], ending: str) -> str:
    """Return the text of each part's fewest repeats, and of each group's first alternative."""
    groups: list[list[str]] = [[""]]  # For each open group, its alternatives so far.
    for number, (part, repeat) in enumerate(tokens, 1):
        if part.startswith("(") and not part.endswith(")"):
            groups.append([""] if part[-1] not in "=!" else ["", ""])  # A look-around adds no text.
        elif part == "|":
            groups[-1].append("")
        elif part == "." and repeat in ("*", "+"):
            groups[-1][-1] += _filling(groups[0][0], ending, is_last=number == len(tokens))
        else:
            text = groups.pop()[0] if part == ")" and len(groups) > 1 else _character(part)
            least = 1 if repeat in ("", "+") else int(re.sub(r"\D.*", "", repeat[1:]) or 0)
            groups[-1][-1] += text * min(least, 200)
    return groups[0][0]


def _character(part: str) -> str:
    """Return a character that this part of a pattern matches, or nothing for an anchor or a flag."""
    if len(part) == 1 or part[0] == "(":
        return "" if part[0] in "^$(" else part
    if re.match(r"\\[xuUN]", part):
        return part.encode().decode("unicode_escape")
    candidates = "x1" + string.printable + part
    return "" if re.match(r"\\\d", part) else next(filter(re.compile(part).fullmatch, candidates), "")


def _filling(before: str, ending: str, is_last: bool) -> str:
    """Return what `.*` stands for after this text."""
    if not is_last or "/" not in before:
        return "x"
    return ending if before.endswith("/") or ending == "x" or before.count("/") == _SHED_SLASHES else f"/{ending}"
