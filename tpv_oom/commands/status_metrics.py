"""The status as gauges, in Prometheus' text format and Influx's line protocol. What cannot be seen has no sample."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from tpv_oom.commands.output import printable
from tpv_oom.history.snapshot import Snapshot

_PROMETHEUS_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_INFLUX_ESCAPES = str.maketrans({",": r"\,", "=": r"\=", " ": r"\ "})
# Influx has no escape for a backslash in a tag, and in these places its parsers take it for one.
_AMBIGUOUS_BACKSLASH = re.compile(r"\\(?=[\\,= ]|\Z)")


_HELP = {
    "tpv_oom_handlers": "1 for each handler, with its mode.",
    "tpv_oom_retries": "All retries that wait or run.",
    "tpv_oom_waiting_retries": "Retries that wait, by what holds them.",
    "tpv_oom_running_retries": "Retries that a runner has.",
    "tpv_oom_overdue_seconds": "The longest that a retry has been due.",
    "tpv_oom_breakers": "All open breakers.",
    "tpv_oom_open_breakers": "Open breakers, by tool.",
    "tpv_oom_stop_switch": "1 while the stop file exists.",
    "tpv_oom_blind_spots": "Things that this command could not see.",
}
_Labels = Mapping[str, str]


def prometheus_lines(snapshot: Snapshot) -> Iterator[str]:
    for gauge, series in _series(snapshot, _prometheus_labels).items():
        yield from (f"# HELP {gauge} {_HELP[gauge]}", f"# TYPE {gauge} gauge")
        yield from (f"{gauge}{labels} {value}" for labels, value in series.items())


def influx_lines(snapshot: Snapshot) -> Iterator[str]:
    """Yield lines without a time, which the collector adds."""
    for gauge, series in _series(snapshot, _influx_tags).items():
        yield from (f"{gauge}{tags} value={value}i" for tags, value in series.items())


def _prometheus_labels(labels: _Labels) -> str:
    pairs = ",".join(f'{name}="{text.translate(_PROMETHEUS_ESCAPES)}"' for name, text in labels.items())
    return f"{{{pairs}}}" if pairs else ""


def _influx_tags(labels: _Labels) -> str:
    texts = {name: _AMBIGUOUS_BACKSLASH.sub("/", printable(text)) for name, text in labels.items() if text}
    return "".join(f",{name}={text.translate(_INFLUX_ESCAPES)}" for name, text in texts.items())


def _series(snapshot: Snapshot, write: Callable[[_Labels], str]) -> dict[str, Counter[str]]:
    """Return each gauge's values by their written labels. Samples that are written alike add up."""
    series: dict[str, Counter[str]] = {gauge: Counter() for gauge in _HELP}
    for gauge, labels, value in _samples(snapshot):
        series[gauge][write(labels)] += value
    return series


def _samples(now: Snapshot) -> Iterator[tuple[str, _Labels, int]]:
    yield from (("tpv_oom_handlers", {"handler": each.handler, "mode": each.mode}, 1) for each in now.modes)
    yield "tpv_oom_retries", {"state": "waiting"}, len(now.waiting)
    yield "tpv_oom_retries", {"state": "running"}, len(now.running)
    yield from (("tpv_oom_waiting_retries", {"held_by": each.held_by, "tool": each.tool}, 1) for each in now.waiting)
    for each in now.running:
        yield "tpv_oom_running_retries", {"destination": each.destination or "", "tool": each.tool}, 1
    yield "tpv_oom_overdue_seconds", {}, int(max([0, *(now.time - each.due_at for each in now.waiting)]))
    if now.breakers is not None:
        yield "tpv_oom_breakers", {}, len(now.breakers)
        yield from (("tpv_oom_open_breakers", {"tool": each.tool}, 1) for each in now.breakers)
    if now.stop_switch is not None:
        yield "tpv_oom_stop_switch", {}, int(now.stop_switch)
    yield "tpv_oom_blind_spots", {}, len(now.cannot_see)
