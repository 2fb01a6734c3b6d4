"""Find why a ladder gives a job less than it seems to. `simulate` and `check` both climb ladders and ask here."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import yaml

from tpv_oom.config_files.entries import Entry
from tpv_oom.core.request import read_request
from tpv_oom.core.sizes import BYTES_PER_GB, exceeds, format_gb
from tpv_oom.preflight.configs.traced_rules import is_a_rules_item, last_with, section_of
from tpv_oom.preflight.expressions import UNKNOWN, fill
from tpv_oom.preflight.findings import Finding, error, own_file, warning
from tpv_oom.preflight.simulation.results import SMALLEST_STEP

GALAXYS_RETRY_STATE = r"destination_params|job\.state"
READS_EARLIER_ATTEMPTS = re.compile(
    r"\bretry\b(?!\W{1,3}(?:time_factor|walltime_failures|gpu_memory_failures|other_failures))"
    rf"|{GALAXYS_RETRY_STATE}|destination_id|state_history|job_wrapper\."
)

_ALL_MB, _MOST_MB = "{int(mem * 1024)}", "{int(mem * 1024 * 0.9)}"
_HEAPS = {
    r"-Xmx|-XX:MaxHeapSize=|-XX:MaxRAM=": ("Java", _MOST_MB + "M"),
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
    "local": f"env: {{GALAXY_MEMORY_MB: '{_ALL_MB}'}} for the tools that read it, or use a scheduler",
}
"""The runners whose requests can be read, and how to write one."""

Setting = tuple[str, str]
"""`params` or `env`, and a name. The commands in `env` have the name `execute`."""


@dataclass(frozen=True)
class Step:
    """What one attempt is given, and the entries that give it."""

    destination: str
    runner: str
    """Its `load`, or without a job config its name."""
    mem_gb: float | None
    """TPV's `mem`."""
    request_gb: float | None
    cores: float | None
    params: Mapping[str, Any]
    env: Sequence[Mapping[str, Any]]
    holders: Sequence[Entry]
    files: Sequence[Entry] = ()
    """The TPV files. A static environment has none."""
    is_scaled: bool = False

    @property
    def size_gb(self) -> float:
        return self.request_gb or self.mem_gb or 0

    @cached_property
    def texts(self) -> dict[Setting, str]:
        """Each setting as `name=value`."""
        env = {each["name"]: each.get("value") for each in self.env if each.get("name")}
        env["execute"] = "\n".join(str(each.get("execute") or "") for each in self.env)
        sections = {"params": self.params, "env": env}
        return {(part, str(name)): f"{name}={value}" for part in sections for name, value in sections[part].items()}

    def sizes(self, prefixes: Mapping[str, object]) -> dict[tuple[Setting, str], re.Match[str]]:
        """Return the size after each prefix in each setting. Of several, the last one counts."""
        found = ((key, each, text) for key, text in self.texts.items() for each in prefixes)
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
        return next((each for each in reversed(self.holders) if not is_a_rules_item(each)), Entry(self.destination))

    @property
    def request_setting(self) -> Setting:
        whole = read_request(self.params, self.env, self.runner)
        for name in (each for each in self.params if "enabled" not in str(each)):
            without = read_request({**self.params, name: ""}, self.env, self.runner)
            if whole and (not without or without.text != whole.text):
                return "params", str(name)
        return ("env", "GALAXY_MEMORY_MB") if whole else ("params", "machine_type")


def judge(steps: Sequence[Step], refused: Step | None) -> list[Finding]:
    """Judge the attempts that follow memory failures. `refused` is the retry that would have asked for no more."""
    findings = [*_fixed_heaps(steps), *_fixed_limits(steps)]
    for before, after in pairwise(steps):
        findings += (*_no_request(before, after), *_whole_heaps(before, after), *_scales_twice(before, after))
    if refused:
        findings += _fixed_request(steps[-1], refused)
    return list({(each.place, each.key, each.code): each for each in reversed(findings)}.values())[::-1]


def mentions_a_size(text: str) -> bool:
    """Return whether a setting could be one that is judged here."""
    return bool(re.search("|".join((*_HEAPS, *_LIMITS, "(?i:mem|native_?spec)")), text))


def uses_a_recipe(holders: Sequence[Entry]) -> bool:
    """Return whether `mem` follows what Galaxy keeps of the attempt before, under whatever parameter's name."""
    mem = last_with(holders, "mem")
    sizes = [
        mem,
        last_with(holders, "min_mem"),
        last_with(holders, "cores") if "cores" in str(mem and mem.value) else None,
    ]
    for rule in (rule for holder in holders for rule in holder["rules"]):
        if rule["mem"].value or rule["min_mem"].value or "entity.mem" in str(rule["execute"].value):
            sizes.append(rule)
    return any(re.search(GALAXYS_RETRY_STATE, str(each.value)) for each in sizes if each)


def _stay_fixed(
    steps: Sequence[Step], prefixes: Mapping[str, object]
) -> Iterator[tuple[Step, Step, Setting, str, re.Match[str]]]:
    """Yield each size that an attempt has from an earlier one with clearly less memory, after those two attempts."""
    first_with: dict[tuple[Setting, str, str], Step] = {}
    for step in steps:
        for (setting, prefix), size in step.sizes(prefixes).items():
            first = first_with.setdefault((setting, prefix, size[1]), step)
            if first.size_gb and exceeds(step.size_gb, first.size_gb * SMALLEST_STEP):
                yield first, step, setting, prefix, size


def _fixed_heaps(steps: Sequence[Step]) -> Iterator[Finding]:
    for first, step, setting, prefix, size in _stay_fixed(steps, _HEAPS):
        runtime, better = _HEAPS[prefix]
        message = f"{runtime}'s heap stays at {size[0]} while {_growth(first, step)}, so a full heap is full again."
        yield _about_a_size("fixed-heap", message, step, setting, prefix, better)


def _fixed_limits(steps: Sequence[Step]) -> Iterator[Finding]:
    for first, step, setting, prefix, size in _stay_fixed(steps, _LIMITS):
        bare_bytes, is_per_core, better = _LIMITS[prefix]
        limit_gb = _gb(size, bare_bytes) * ((step.cores or 1) if is_per_core else 1)
        # Where Docker's limit applies, it is read as the request.
        if exceeds(step.size_gb, limit_gb * 1.1) and not setting[1].startswith("docker_"):
            message = f"The limit {size[0]} stays while {_growth(first, step)}, so the job cannot use the rest."
            yield _about_a_size("fixed-request", message, step, setting, prefix, better)


def _whole_heaps(before: Step, after: Step) -> Iterator[Finding]:
    java = dict([next(iter(_HEAPS.items()))])
    earlier = before.sizes(java)
    for (setting, prefix), size in after.sizes(java).items():
        has_grown = (setting, prefix) in earlier and earlier[setting, prefix][1] != size[1]
        if has_grown and "RAM" not in size[0] and 0 < after.size_gb * 0.99 <= _gb(size, 1):
            message = "This gives Java's heap the whole request, so the scheduler kills the job before the heap fills."
            yield _about_a_size("whole-heap", message, after, setting, prefix, java[prefix][1])


def _no_request(before: Step, after: Step) -> Iterator[Finding]:
    if after.request_gb or not after.files or not exceeds(after.mem_gb or 0, before.mem_gb or float("inf")):
        return
    fix = next((fix for runner, fix in _REQUESTS.items() if re.search(runner, after.runner)), None)
    texts = {key: text for key, text in after.texts.items() if key[0] == "params" or key[1] == "execute"}
    changed = [text for key, text in texts.items() if before.texts.get(key) != text and key[1] != "SCALING_FACTOR"]
    changed = [text for text in changed if not text.startswith("tpv_") and (not fix or _may_be_a_request(text))]
    is_unknown = any(UNKNOWN in text and "mem" in text.lower() for text in texts.values())
    if not changed and not is_unknown:
        message = f"{after.destination} hands mem to no scheduler, so nothing enforces the size, "
        message += "and each retry runs just as the attempt that failed."
        yield warning(
            "no-request", after.entry, message, f"Write {fix or '{mem} in the params that its runner reads'}."
        )


def _may_be_a_request(text: str) -> bool:
    """Return whether a setting has options that may bring memory. A request that we can read is misplaced."""
    options = re.sub(r"-X\S+", "", text.partition("=")[2])
    return bool(re.search(r"(?<!\S)-", options)) and not read_request({"native_specification": options})


def _fixed_request(last: Step, refused: Step) -> Iterator[Finding]:
    if not refused.request_gb:
        return
    entry = refused.written(refused.request_setting)[1]
    # At a huge `mem`, a fixed LSF request is read in a larger unit.
    request_gb = min(refused.request_gb, last.size_gb) if refused.files else refused.request_gb
    asks = f"{refused.destination} asks for {format_gb(request_gb)}"
    if not refused.files and refused.destination != last.destination:
        message = f"{asks}, which is no more than an earlier attempt had, so no job is retried there."
        yield warning("fixed-request", entry, message, "Ask for more here, or send the retry to a larger environment.")
    elif exceeds(refused.mem_gb or 0, max(request_gb * 1.1, last.mem_gb or 0)):
        message = f"{asks} however much more mem is, so ladders end there."
        fix = "Write the request with {mem}, or set max_accepted_mem to what it gives."
        yield warning("fixed-request", entry, message, fix)


def _scales_twice(before: Step, after: Step) -> Iterator[Finding]:
    if not after.is_scaled:
        return
    job = [each for each in after.holders if section_of(each) != "destinations"]
    scaling = [rule["scale_mem"] for each in after.holders for rule in each["resubmit"] if rule["scale_mem"].value]
    if scaling and uses_a_recipe(job):
        message = "scale_mem and the site's own recipe would both scale the memory: twice over, "
        message += "as the recipe also acts on each retry that is not for memory, and max_mem does not hold it."
        fix = "Remove the recipe: write mem as its first size, and delete the parameter or rule that raises it."
        yield error("scales-twice", scaling[-1], message, fix)
    if before.request_gb and after.request_gb and before.mem_gb and after.mem_gb:
        entry = after.written(after.request_setting)[1]
        grows_faster = exceeds(after.request_gb / before.request_gb, after.mem_gb / before.mem_gb * 1.1)
        if grows_faster and before.destination == after.destination and READS_EARLIER_ATTEMPTS.search(str(entry.value)):
            message = (
                f"This request has a factor of its own on top of scale_mem, so {_growth(before, after)} in a step."
            )
            yield error("scales-twice", entry, message, "Remove the factor, and write the request with {mem} alone.")


def _about_a_size(code: str, message: str, step: Step, setting: Setting, prefix: str, better: str) -> Finding:
    """Return a warning whose fix has the setting with a `better` size."""
    (section, name), (holder, entry) = setting, step.written(setting, prefix)
    if not step.files:  # Only TPV fills in fields.
        better = fill(better, {"mem": step.size_gb, "cores": step.cores or 1})
    text = f"{name}={entry.value}"
    for size in reversed(list(re.finditer(f"(?:{prefix}){_WRITTEN_SIZE}", text))):
        text = text[: size.start(1)] + better + text[size.end(1) :]
    if (value := text.removeprefix(f"{name}=").strip()) == str(entry.value).strip() or entry is holder:
        return warning(code, entry, message, f"Write the size as {better}.")
    fix = f"Write `{value}`"
    if step.files and (place := own_file(entry.file, step.files)):
        keys: dict[str, Any] = {section: [{name: value}] if name == "execute" else {name: value}}
        if is_a_rules_item(holder):
            keys = {"rules": [{"if": holder["if"].value, **keys}]}
        # TPV has already copied a parent's values to its children, so the override goes on the last entry.
        *_, entity = (each.key for each in step.holders if each.keys[-2] == section_of(holder))
        fix += f" or, if this file is not yours, add to {place}: `{as_one_line({section_of(holder): {entity: keys}})}`"
    return warning(code, entry, message, f"{fix}.")


def as_one_line(config: Mapping[str, Any]) -> str:
    """Return one section of a TPV file as YAML."""
    return yaml.safe_dump(config, default_flow_style=True, sort_keys=False, width=float("inf")).strip()[1:-1]


def _gb(size: re.Match[str], bare_bytes: int) -> float:
    unit = size[1].removeprefix(size[2])[:1].lower()
    unit_bytes: int = 1024 ** "bkmgt".index(unit) if unit and unit in "bkmgt" else bare_bytes
    return float(size[2]) * unit_bytes / BYTES_PER_GB


def _growth(before: Step, after: Step) -> str:
    return f"the memory goes from {format_gb(before.size_gb)} to {format_gb(after.size_gb)}"
