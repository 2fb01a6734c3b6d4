"""Draw the tools that lose and waste most. matplotlib is imported late, as it is an optional extra."""

import importlib.util
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tpv_oom.admin.commands.output import printable
from tpv_oom.admin.reports.tally import Counts, Tally
from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.history.reader import short_name

_FORMATS = (".png", ".svg", ".pdf")
_MOST_TOOLS = 15
_LONGEST_LABEL = 40
# Told apart also by readers who are colour-blind.
_OUTCOMES = {
    "rescued": ("rescued", "#0072b2"),
    "lost_at_ceiling": ("lost at the ceiling", "#d55e00"),
    "lost_below_ceiling": ("lost below it", "#e6c229"),
}
_USES = {
    "needed_gb_hours": ("needed", "#0072b2"),
    "unused_gb_hours": ("unused", "#d55e00"),
    "unmeasured_gb_hours": ("not measured", "#bbbbbb"),
}
_Tools = Sequence[tuple[str, Counts]]
# A tool's name is a user's text, and must not be read as TeX.
_PLAIN_TEXT: Any = {"text.parse_math": False, "text.usetex": False}


def check_before_reading(file: str) -> None:
    """Raise InputError if the plot could not be saved. Reading the jobs first can take minutes."""
    path = Path(file)
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"--plot: the file's name does not tell the format. End it in {', '.join(_FORMATS)}.")
    if not path.parent.is_dir():
        raise InputError(f"--plot: the folder {path.parent} does not exist. Create it, or name another.")
    if importlib.util.find_spec("matplotlib") is None:
        raise InputError("--plot needs matplotlib. Install tpv-oom's `plot` extra, or run: pip install matplotlib")


def draw(tally: Tally, file: str) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    losing = [(tool, counts) for tool, counts in tally.tools() if counts.memory_failures or counts.other_failures]
    panels = [
        ("Tools that lose most to failed attempts", losing, _draw_losses, "No attempt has failed."),
        ("Tools that leave most memory unused", tally.tools_by_waste(), _draw_waste, "The memory given is unknown."),
    ]
    heights = [1.5 + 0.3 * len(tools[:_MOST_TOOLS]) if tools else 0.5 for _, tools, _, _ in panels]
    with matplotlib.rc_context(_PLAIN_TEXT), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure: Any = Figure(figsize=(11, sum(heights)), layout="constrained")
        for panel, (title, tools, draw_bars, if_empty) in zip(
            figure.subfigures(2, height_ratios=heights), panels, strict=True
        ):
            of_all = f" ({_MOST_TOOLS} of {len(tools):,})" if len(tools) > _MOST_TOOLS else ""
            panel.suptitle(title + of_all if tools else if_empty, fontweight="bold")
            if tools:
                draw_bars(panel, tools[:_MOST_TOOLS])
        figure.savefig(file, dpi=120)


def _draw_losses(panel: Any, tools: _Tools) -> None:
    memory, jobs = panel.subplots(1, 2, sharey=True)
    bars = _draw_stacks(memory, tools, {"failed_gb_hours": ("", "#666666")}, "GB-hours spent on failed attempts")
    memory.bar_label(bars, [_number(counts.shown("failed_gb_hours")) for _, counts in tools], padding=3)
    _draw_stacks(jobs, tools, _OUTCOMES, "jobs")
    jobs.locator_params("x", nbins=6, integer=True)


def _draw_waste(panel: Any, tools: _Tools) -> None:
    axes = panel.subplots()
    bars = _draw_stacks(axes, tools, _USES, "GB-hours given to the attempts that succeeded")
    unused = [counts.unused_gb_hours for _, counts in tools]
    axes.bar_label(bars, ["need unknown" if each is None else f"{_number(each)} unused" for each in unused], padding=3)


def _draw_stacks(axes: Any, tools: _Tools, parts: Mapping[str, tuple[str, str]], unit: str) -> Any:
    """Draw a bar of these fields for each tool, and return the bars' last parts."""
    places, ends = range(len(tools)), [0] * len(tools)
    for name, (label, colour) in parts.items():
        widths = [getattr(counts, name) or 0 for _, counts in tools]
        bars = axes.barh(places, widths, left=ends, color=colour, label=label)
        ends = [end + width for end, width in zip(ends, widths, strict=True)]
    axes.set(xlim=(0, max(ends) * 1.18 or 1), ylim=(len(tools) - 0.4, -0.6), xlabel=unit)
    axes.set_yticks(places, _labels([tool for tool, _ in tools]))
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_formatter("{x:,.10g}")
    if len(parts) > 1:
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=len(parts), frameon=False, borderaxespad=0)
    return bars


def _number(value: float | None) -> str:
    return "unknown" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _labels(tools: Sequence[str]) -> list[str]:
    """Return short names, with owner and repository where two tools share one."""
    uses = Counter(map(short_name, tools))
    names = [short_name(tool) if uses[short_name(tool)] == 1 else tool.split("/repos/")[-1] for tool in tools]
    return [printable(name if len(name) <= _LONGEST_LABEL else f"{name[: _LONGEST_LABEL - 1]}…") for name in names]
