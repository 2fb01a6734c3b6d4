"""Draw the tools that lose most. matplotlib is imported late, as it is an optional extra."""

from __future__ import annotations

import importlib.util
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tpv_oom.commands.output import printable
from tpv_oom.core.errors import InputError
from tpv_oom.history.scan import short_name
from tpv_oom.history.tally import Counts

_FORMATS = (".png", ".svg", ".pdf")
_MOST_TOOLS = 15
_LONGEST_LABEL = 40
# Told apart also by readers who are colour-blind.
_OUTCOMES = {
    "rescued": ("rescued", "#0072b2"),
    "lost_at_ceiling": ("lost at the ceiling", "#d55e00"),
    "lost_below_ceiling": ("lost below it", "#e6c229"),
}
# A tool's name is a user's text, and must not be read as TeX.
_PLAIN_TEXT: Any = {"text.parse_math": False, "text.usetex": False}


def check_before_reading(file: str) -> None:
    """Refuse now what would fail afterwards, as reading can take minutes."""
    path = Path(file)
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"--plot: the file's name does not tell the format. End it in {', '.join(_FORMATS)}.")
    if not path.parent.is_dir():
        raise InputError(f"--plot: the folder {path.parent} does not exist. Create it, or name another.")
    if importlib.util.find_spec("matplotlib") is None:
        raise InputError("--plot needs matplotlib. Install tpv-oom's `plot` extra, or run: pip install matplotlib")


def draw(tools: Sequence[tuple[str, Counts]], file: str) -> None:
    """Save the plot. `tools` has those that lose most first."""
    import matplotlib
    from matplotlib.figure import Figure

    losing = [(tool, counts) for tool, counts in tools if counts.memory_failures or counts.other_failures]
    shown = losing[:_MOST_TOOLS]
    with matplotlib.rc_context(_PLAIN_TEXT), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(11, 1.8 + 0.3 * len(shown)), layout="constrained")
        if shown:
            of_all = f" ({len(shown)} of {len(losing):,})" if len(losing) > len(shown) else ""
            figure.suptitle(f"Tools that lose most to failed attempts{of_all}", fontweight="bold")
            _draw_bars(figure, shown)
        else:
            figure.text(0.5, 0.5, "No attempt has failed.", ha="center", va="center")
        figure.savefig(file, dpi=120)


def _draw_bars(figure: Any, shown: Sequence[tuple[str, Counts]]) -> None:
    from matplotlib.ticker import MaxNLocator

    memory, jobs = figure.subplots(1, 2, sharey=True)
    places = range(len(shown))
    gb_hours = [counts.failed_gb_hours for _, counts in shown]
    bars = memory.barh(places, gb_hours, color="#666666")
    memory.bar_label(bars, [f"{each:,.0f}" if each >= 100 else f"{each:.3g}" for each in gb_hours], padding=3)
    memory.set_xlim(0, max(gb_hours) * 1.18 or 1)
    memory.set_xlabel("GB-hours spent on failed attempts")
    memory.set_yticks(places, _labels([tool for tool, _ in shown]))
    memory.set_ylim(len(shown) - 0.4, -0.6)

    ends = [0] * len(shown)
    for name, (label, colour) in _OUTCOMES.items():
        widths = [getattr(counts, name) for _, counts in shown]
        jobs.barh(places, widths, left=ends, color=colour, label=label)
        ends = [end + width for end, width in zip(ends, widths, strict=True)]
    jobs.set_xlim(0, max(ends) * 1.05 or 1)
    jobs.set_xlabel("jobs")
    jobs.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    jobs.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=len(_OUTCOMES), frameon=False, borderaxespad=0)
    for axes in (memory, jobs):
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(axis="y", length=0)
        axes.xaxis.set_major_formatter("{x:,.10g}")


def _labels(tools: Sequence[str]) -> list[str]:
    """Return short names, with owner and repository where two tools share one."""
    uses = Counter(map(short_name, tools))
    names = [short_name(tool) if uses[short_name(tool)] == 1 else tool.split("/repos/")[-1] for tool in tools]
    return [printable(name if len(name) <= _LONGEST_LABEL else f"{name[: _LONGEST_LABEL - 1]}…") for name in names]
