"""Find why a simulated ladder gives a job less than it seems to, and how to mend that."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations, pairwise
from typing import Any

from tpv_oom.admin.simulation.scenario import SMALLEST_STEP
from tpv_oom.admin.simulation.traced_rules import is_a_rules_item, last_with, section_of
from tpv_oom.plugin.checks.findings import Finding, error, own_file, warning
from tpv_oom.plugin.config_files import Entry
from tpv_oom.plugin.core.record import Attempt
from tpv_oom.plugin.core.request import read_request
from tpv_oom.plugin.core.sizes import BYTES_PER_GB, exceeds, format_gb

THIS_TOOL = "this tool"
"""Stands in a message for the simulated tool. `check` replaces it by all the tools with the same finding."""
ACCEPT_NO_MORE = "If the nodes have no more, set max_accepted_mem to the same, which also turns larger jobs away."
_GALAXYS_RETRY_STATE = r"destination_params|job\.state"
READS_EARLIER_ATTEMPTS = (
    r"\bretry\b(?!\W{1,3}(?:time_factor|walltime_failures|gpu_memory_failures|other_failures))"
    rf"|{_GALAXYS_RETRY_STATE}|destination_id|state_history|job_wrapper\."
)

_ALL_MB, _MOST_MB = "{int(mem * 1024)}", "{int(mem * 1024 * 0.9)}"
_JAVA_HEAP = r"-Xmx|-XX:MaxHeapSize="
_HEAPS = {
    _JAVA_HEAP: ("Java", _MOST_MB + "M"),
    r"max-heap-size=": ("Mono", _MOST_MB + "m"),
    r"--max[-_]old[-_]space[-_]size[= ]": ("Node.js", _MOST_MB),
    r"GOMEMLIMIT=": ("Go", _MOST_MB + "MiB"),
    r"GCHeapHardLimit=": (".NET", "{int(mem * 1024**3 * 0.9):#x}"),
    r"R_MAX_VSIZE=|--max-vsize=": ("R", _MOST_MB + "M"),
    r"JULIA_HEAP_SIZE_HINT=|--heap-size-hint=": ("Julia", _MOST_MB + "M"),
    r"(?:GHCRTS=|\+RTS )(?:\S+ )*?-M": ("Haskell", _MOST_MB + "m"),
    r"SPARK_(?:DRIVER|EXECUTOR)_MEMORY=|--(?:driver|executor)-memory[= ]": ("Spark", _MOST_MB + "m"),
    r"\bmemory_limit=": ("PHP", _MOST_MB + "M"),
}
"""What comes before a heap's size, with its runtime and a size that follows `mem`."""
_LIMITS = {
    r"\bvmem=": (1, False, _ALL_MB + "mb"),
    r"\bpv?mem=": (1, True, "{int(mem * 1024 / cores)}mb"),
    r"\b(?:[hs]_(?:vmem|rss|data)|m_mem_free)=": (1, True, "{int(mem * 1024 / cores)}M"),
    r"ulimit (?:-\w+ )*?-[SH]?[vd] ?": (1024, False, "{int(mem * 1024**2)}"),
    r"--memory[= ]": (1, False, _ALL_MB + "M"),
    r"GALAXY_MEMORY_MB=|MemoryUsage ?>=? ?": (1024**2, False, _ALL_MB),
    r"GALAXY_MEMORY_MB_PER_SLOT=": (1024**2, True, "{int(mem * 1024 / cores)}"),
}
"""What comes before a limit beside the request, with a bare number's bytes, whether it is for each core, and a size."""
_SIZE = r"""["']?((\d+\.?\d*)\w*)"""
_WRITTEN_SIZE = r"""["']?((?:\{[^{}]*\}|[\w.])+)"""
_REQUESTS = {
    "pulsar": f"params: {{submit_native_specification: '--mem={_ALL_MB}'}}, or the like for the remote scheduler",
    "slurm": f"--mem={_ALL_MB} in params.native_specification",
    "drmaa|univa": f"--mem={_ALL_MB}, or your scheduler's form of it, in params.native_specification",
    "condor": f"params: {{request_memory: '{_ALL_MB}'}}",
    "kubernetes|k8s": "params: {requests_memory: '{mem}Gi', limits_memory: '{mem}Gi'}",
    r"\bcli\b": f"params: {{job_mem: '{_ALL_MB}'}}, or your job plugin's form of it",
    r"\bpbs\b": f"mem={_ALL_MB}mb in params.Resource_List",
}
"""The runners whose requests can be read, and how to write one."""

Setting = tuple[str, str]
"""`params` or `env`, and a name. The commands in `env` have the name `execute`."""


@dataclass(frozen=True)
class Step:
    """What one attempt is given, and the entries that give it."""

    given: Attempt
    runner: str
    """Its `load`, or without a job config its name."""
    params: Mapping[str, Any]
    env: Sequence[Mapping[str, Any]]
    holders: Sequence[Entry]
    files: Sequence[Entry]
    """The TPV files. A static environment has none."""

    @property
    def is_enforced(self) -> bool:
        return bool(self.given.request) and not self.given.is_only_told

    @property
    def is_local(self) -> bool:
        return is_local(self.runner) and not self.is_enforced

    @property
    def size_gb(self) -> float:
        return self.given.mem_gb or 0

    @cached_property
    def texts(self) -> dict[Setting, str]:
        """Each setting as `name=value`."""
        env = {each["name"]: each.get("value") for each in self.env if each.get("name")}
        env["execute"] = "\n".join(str(each.get("execute") or "") for each in self.env)
        sections = {"params": self.params, "env": env}
        return {(part, str(name)): f"{name}={value}" for part in sections for name, value in sections[part].items()}

    @cached_property
    def heaps(self) -> dict[tuple[Setting, str], re.Match[str]]:
        return self._sizes(_HEAPS)

    @cached_property
    def limits(self) -> dict[tuple[Setting, str], re.Match[str]]:
        return self._sizes(_LIMITS)

    def _sizes(self, prefixes: Iterable[str]) -> dict[tuple[Setting, str], re.Match[str]]:
        """Return the size after each prefix in each setting. Of several, the last one counts."""
        texts = [(key, text) for key, text in self.texts.items() if mentions_a_size(text)]
        found = ((key, each, text) for key, text in texts for each in prefixes)
        return {(key, each): size for key, each, text in found for size in re.finditer(f"(?:{each}){_SIZE}", text)}

    def written(self, setting: Setting, prefix: str = "") -> tuple[Entry, Entry]:
        """Return the holder that gives this setting, and the setting's entry. `prefix` tells commands apart."""
        section, name = setting
        for holder in reversed(self.holders):
            items = [holder[section][name]] if self.files or holder[section].is_mapping else [holder[name]]
            items += [each["value"] for each in holder[section] if each["name"].value == name]
            commands = (each["execute"] for each in holder[section] if name == "execute")
            items += [each for each in commands if re.search(prefix, str(each.value))]
            if items := [each for each in items if each.value is not None]:
                return holder, items[-1]
        return self.entry, self.entry

    @property
    def entry(self) -> Entry:
        """The destination's or environment's own entry."""
        return next((each for each in reversed(self.holders) if not is_a_rules_item(each)), Entry(""))

    @property
    def request_setting(self) -> Setting:
        whole = read_request(self.params, self.env, self.runner)
        for name in (each for each in self.params if "enabled" not in str(each)):
            without = read_request({**self.params, name: ""}, self.env, self.runner)
            if whole and (not without or without.text != whole.text):
                return "params", str(name)
        return ("env", "GALAXY_MEMORY_MB") if whole else ("params", "machine_type")


def is_local(runner: str) -> bool:
    return bool(re.search(r"(^|\.)local\b", runner))


@cache
def mentions_a_size(text: str) -> bool:
    """Return whether a setting could be one that these findings are about."""
    return bool(re.search("|".join((*_HEAPS, *_LIMITS, "(?i:mem|native_?spec)")), text))


def about_settings(steps: Sequence[Step], refused: Step | None) -> Iterator[Finding]:
    """Check the attempts that follow memory failures. `refused` is the retry that would have asked for no more."""
    for before, after in combinations(steps, 2):
        if before.size_gb and exceeds(after.size_gb, before.size_gb * SMALLEST_STEP):
            yield from _heaps_that_do_not_grow(before, after)
            yield from _fixed_limits(before, after) if after.is_enforced or after.is_local else ()
    for before, after in pairwise(steps):
        yield from _no_request(before, after)
        yield from _whole_heaps(before, after)
    if len(steps) > 1 and steps[0].given.base_gb == 1 and exceeds(steps[1].given.base_gb or 0, 2):
        entry = last_with(steps[0].holders, "mem")
        if entry and "destination_params" in (code := str(entry.value)) and re.search(r"else\s+1\s*$|^1 if ", code):
            message = "The first attempt gets 1 GB: the `else 1` stands for the whole size, not for the factor."
            yield warning("first-size", entry, message, "Write the first size after `else`, as in `else 4`.")
    if refused:
        yield from _fixed_request(steps[-1], refused)


def same_memory(rule: Entry, before: Step, after: Step) -> Iterator[Finding]:
    """Check the first retry by a rule that is for memory failures, and has no scale_mem."""
    sizes = [(each.destination, each.base_gb, each.mem_gb, each.cores) for each in (before.given, after.given)]
    # A `mem` that reads the earlier attempts has only met a limit.
    if sizes[0] != sizes[1] or _may_ask_for_more(before, after) or _mem_reads(READS_EARLIER_ATTEMPTS, after.holders):
        return
    if not after.files:
        message = f"This rule would retry every tool on {after.given.destination} with the same memory."
        yield error("same-memory", rule, message, "Send the job to an environment with more.")
        return
    cause, fix = "", "Add scale_mem: 2 to the rule"
    if any(_mem_reads(_GALAXYS_RETRY_STATE, [each]) for each in after.holders):
        cause, fix = ", as a tool's own mem replaces the recipe", "Replace the recipe by scale_mem: 2 in the rule"
    message = f"The rule {rule.key} would retry {THIS_TOOL} with the same memory{cause}."
    yield error("same-memory", rule, message, f"{fix}, with rules_module: tpv_oom.rules.")


def scales_twice(scale_mem: Entry, before: Step, after: Step) -> Iterator[Finding]:
    """Check a retry that `scale_mem` has sized."""
    if _mem_reads(_GALAXYS_RETRY_STATE, [each for each in after.holders if section_of(each) != "destinations"]):
        message = "scale_mem and the site's own recipe would both scale the memory: twice over, "
        message += "as the recipe also acts on each retry that is not for memory, and max_mem does not hold it."
        fix = "Remove the recipe: write mem as its first size, and delete the parameter or rule that raises it."
        yield error("scales-twice", scale_mem, message, fix)
    growth = [each.size_gb / (each.given.base_gb or 1) for each in (before, after)]
    if exceeds(growth[1], growth[0] * 1.1) and before.given.destination == after.given.destination:
        entry = after.written(after.request_setting)[1]
        message = f"This request has its own factor on top of scale_mem, so {_growth(before, after)} in a step."
        if re.search(READS_EARLIER_ATTEMPTS, str(entry.value)):
            yield error("scales-twice", entry, message, "Remove the factor, and write it with {mem} alone.")


def _mem_reads(pattern: str, holders: Sequence[Entry]) -> bool:
    """Return whether the code that decides on `mem` has this pattern."""
    mem = last_with(holders, "mem")
    code = [mem, last_with(holders, "min_mem"), mem and "cores" in str(mem.value) and last_with(holders, "cores")]
    for rule in (rule for holder in holders for rule in holder["rules"]):
        if rule["mem"].value or rule["min_mem"].value or "entity.mem" in str(rule["execute"].value):
            code.append(rule)
    return any(re.search(pattern, str(each.value)) for each in code if isinstance(each, Entry))


def _heaps_that_do_not_grow(before: Step, after: Step) -> Iterator[Finding]:
    for (setting, prefix), size in before.heaps.items():
        runtime, better = _HEAPS[prefix]
        later, place = after.heaps.get((setting, prefix)), after.given.destination
        # The handler raises a Java heap that was full.
        if later and later[1] == size[1] and prefix != _JAVA_HEAP:
            message = f"{runtime}'s heap stays at {size[0]} while {_growth(before, after)}, so it fills again."
            yield warning(
                "fixed-heap", after.written(setting, prefix)[1], message, _fix(after, setting, prefix, better)
            )
        elif not any(re.search(prefix, text) for text in after.texts.values()):
            message = f"{before.given.destination} gives {runtime} {size[0]}, but a retry on {place} has no such "
            message += "setting, so a tool that was killed falls back to its default heap, which may be far smaller."
            heap = size[0].removesuffix(size[1]) + _filled(better, after)
            fix = f"Give this job's retry on {place} the setting {setting[1]} too, with `{heap}` in it."
            yield warning("lost-heap", after.entry, message, fix)


def _fixed_limits(before: Step, after: Step) -> Iterator[Finding]:
    for (setting, prefix), size in after.limits.items():
        bare_bytes, is_per_core, better = _LIMITS[prefix]
        limit_gb = _gb(size, bare_bytes) * ((after.given.cores or 1) if is_per_core else 1)
        is_fixed = (setting, prefix) in before.limits and before.limits[setting, prefix][1] == size[1]
        # Where Docker's limit applies, it is read as the request.
        if is_fixed and exceeds(after.size_gb, limit_gb * 1.1) and not setting[1].startswith("docker_"):
            message = f"The limit {size[0]} stays while {_growth(before, after)}, so the job cannot use the rest."
            entry = after.written(setting, prefix)[1]
            yield warning("fixed-request", entry, message, _fix(after, setting, prefix, better))


def _whole_heaps(before: Step, after: Step) -> Iterator[Finding]:
    for (setting, prefix), size in after.heaps.items():
        has_grown = (setting, prefix) in before.heaps and before.heaps[setting, prefix][1] != size[1]
        if prefix == _JAVA_HEAP and has_grown and 0 < after.size_gb * 0.99 <= _gb(size, 1):
            message = "This gives Java's heap the whole request, so the job can be killed before its heap is full."
            fix = _fix(after, setting, prefix, _HEAPS[prefix][1])
            yield warning("whole-heap", after.written(setting, prefix)[1], message, fix)


def _no_request(before: Step, after: Step) -> Iterator[Finding]:
    has_grown = after.files and exceeds(after.given.base_gb or 0, before.given.base_gb or math.inf)
    if has_grown and not (after.given.request or after.is_local or _may_ask_for_more(before, after)):
        message = f"{after.given.destination} hands mem to no scheduler, so nothing enforces the size, "
        message += "and a retry is sent just where the attempt failed."
        fix = _how_to_request(after) or "{mem} in the params that its runner reads"
        yield warning("no-request", after.entry, message, f"Write {fix}. First attempts then ask for their mem too.")


def _how_to_request(step: Step) -> str | None:
    return next((fix for runner, fix in _REQUESTS.items() if re.search(runner, step.runner)), None)


def _may_ask_for_more(before: Step, after: Step) -> bool:
    """Return whether a setting has changed that could bring memory in a way that we cannot read."""
    for (section, name), text in after.texts.items():
        is_ours = name == "SCALING_FACTOR" or name.startswith("tpv_") or (section == "env" and name != "execute")
        if text != before.texts.get((section, name)) and not is_ours:
            options = re.sub(r"-X\S+", "", text.partition("=")[2])
            # A request that we can read is here only because it is misplaced.
            has_options = re.search(r"(?<!\S)-", options) and not read_request({"native_specification": options})
            is_a_counter = name in str(after.written((section, name))[1].value)
            if has_options or not (_how_to_request(after) or is_a_counter):
                return True
    return False


def _fixed_request(last: Step, refused: Step) -> Iterator[Finding]:
    if not (refused.is_enforced or (refused.is_local and refused.given.request)):
        return
    # At a huge `mem`, a fixed LSF request is read in a larger unit.
    request_gb = min(refused.size_gb, last.size_gb) if refused.files else refused.size_gb
    entry, name = refused.written(refused.request_setting)[1], refused.given.destination
    if not refused.files and name != last.given.destination:
        message = (
            f"{name} asks for {format_gb(request_gb)}, no more than an earlier attempt, so no job is retried there."
        )
        yield warning("fixed-request", entry, message, "Ask for more here, or send the retry to a larger environment.")
    elif exceeds(refused.given.tpv_mem_gb or 0, max(request_gb * 1.1, last.given.tpv_mem_gb or 0)):
        message = f"{name} asks for {format_gb(request_gb)} however much more mem is, so ladders end there."
        yield warning("fixed-request", entry, message, f"Write the request with {{mem}}. {ACCEPT_NO_MORE}")


def _fix(step: Step, setting: Setting, prefix: str, better: str) -> str:
    """Return how to give the size after `prefix` a `better` one, and leave the rest of the setting as it is."""
    (section, name), (holder, entry) = setting, step.written(setting, prefix)
    text, better = f"{name}={entry.value}", _filled(better, step)
    if step.files and not exceeds(step.size_gb, (step.given.tpv_mem_gb or math.inf) * 0.95):
        return f"Work the size out from what a job really gets on {step.given.destination}, which is not TPV's mem."
    if least := prefix == _JAVA_HEAP and re.search(r"-Xms" + _SIZE, text):  # Java refuses a heap below its -Xms.
        better = better.replace(_MOST_MB, f"{{max({_gb(least, 1) * 1024:.0f}, {_MOST_MB[1:-1]})}}")
    sizes = list(re.finditer(f"(?:{prefix}){_WRITTEN_SIZE}", text))
    is_in_a_field = any(text.count("{", 0, each.start()) > text.count("}", 0, each.start()) for each in sizes)
    if not sizes or is_in_a_field or entry is holder or "-Xms{" in text or "\n" in text.strip():
        return f"Make the size come out as {better}, keep any starting size below it, and change nothing else."
    for size in reversed(sizes):
        text = text[: size.start(1)] + better + text[size.end(1) :]
    value = text.removeprefix(f"{name}=")
    place = step.files and own_file(entry.file, step.files)
    # The override is the last rule of every tool. A destination's settings, and a user's rules, come later still.
    comes_later = "destinations" in holder.keys or ("rules" in holder.keys and "tools" not in holder.keys)
    # If an earlier file has the entry `.*`, TPV would move it to the end, where it overrides every other one.
    is_taken = any(file["tools"][".*"].is_mapping for file in step.files[:-1])
    if not place or section != "env" or name == "execute" or comes_later or is_taken:
        return f"Write `{value.strip()}`."
    variable = {"name": name, "value": str(entry.value)}
    rule = {"if": f"{variable} in (entity.env or ())", "env": {name: value}}
    override = json.dumps({".*": {"rules": [rule]}})
    return f"Write `{value.strip()}` or, if this file is not yours, add to {place}: `tools: {override}`."


def _filled(size: str, step: Step) -> str:
    """Return one of our own sizes as it is for TPV, or with its number for a static environment."""
    return size if step.files else str(eval(f"f{size!r}", {"mem": step.size_gb, "cores": step.given.cores or 1}))


def _gb(size: re.Match[str], bare_bytes: int) -> float:
    unit = size[1].removeprefix(size[2])[:1].lower()
    unit_bytes: int = 1024 ** "bkmgt".index(unit) if unit and unit in "bkmgt" else bare_bytes
    return float(size[2]) * unit_bytes / BYTES_PER_GB


def _growth(before: Step, after: Step) -> str:
    return f"the memory goes from {format_gb(before.size_gb)} to {format_gb(after.size_gb)}"
