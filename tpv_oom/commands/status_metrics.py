"""The status as gauges, in Prometheus' text format and Influx's line protocol. What cannot be seen has no sample."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from tpv_oom.commands.output import printable
from tpv_oom.history.snapshot import Snapshot

_PROMETHEUS_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_INFLUX_ESCAPES = str.maketrans({",": r"\,", "=": r"\=", " ": r"\ "})
# Influx has no escape for a backslash in a tag, and in these places its parsers take it for one.
_AMBIGUOUS_BACKSLASH = re.compile(r"\\(?=[\\,= ]|\Z)")


@dataclass(frozen=True)
class _Gauge:
    name: str
    help: str
    samples: Iterable[tuple[Mapping[str, str], int]]
    """Labels and a value. The values of samples that are written with the same labels add up."""


def prometheus_lines(snapshot: Snapshot) -> Iterator[str]:
    for gauge in _gauges(snapshot):
        series: Counter[str] = Counter()
        for labels, value in gauge.samples:
            pairs = ",".join(f'{name}="{text.translate(_PROMETHEUS_ESCAPES)}"' for name, text in labels.items())
            series[f"{{{pairs}}}" if pairs else ""] += value
        yield f"# HELP {gauge.name} {gauge.help}"
        yield f"# TYPE {gauge.name} gauge"
        yield from (f"{gauge.name}{labels} {value}" for labels, value in series.items())


def influx_lines(snapshot: Snapshot) -> Iterator[str]:
    """Yield lines without a time, which the collector adds."""
    for gauge in _gauges(snapshot):
        series: Counter[str] = Counter()
        for labels, value in gauge.samples:
            series["".join(f",{name}={_influx_tag(text)}" for name, text in labels.items() if text)] += value
        yield from (f"{gauge.name}{tags} value={value}i" for tags, value in series.items())


def _influx_tag(text: str) -> str:
    return _AMBIGUOUS_BACKSLASH.sub("/", printable(text)).translate(_INFLUX_ESCAPES)


def _gauges(snapshot: Snapshot) -> list[_Gauge]:
    waiting, running, breakers = snapshot.waiting, snapshot.running, snapshot.breakers
    overdue = max([0, *(snapshot.time - each.due_at for each in waiting)])
    return [
        _Gauge(
            "tpv_oom_retries",
            "All retries that wait or run.",
            [({"state": "waiting"}, len(waiting)), ({"state": "running"}, len(running))],
        ),
        _Gauge(
            "tpv_oom_waiting_retries",
            "Retries that wait, by what holds them.",
            [({"held_by": each.held_by, "tool": each.tool}, 1) for each in waiting],
        ),
        _Gauge(
            "tpv_oom_running_retries",
            "Retries that a runner has.",
            [({"destination": each.destination or "", "tool": each.tool}, 1) for each in running],
        ),
        _Gauge("tpv_oom_overdue_seconds", "The longest that a retry has been due.", [({}, int(overdue))]),
        _Gauge("tpv_oom_breakers", "All open breakers.", [] if breakers is None else [({}, len(breakers))]),
        _Gauge(
            "tpv_oom_open_breakers", "Open breakers, by tool.", [({"tool": each.tool}, 1) for each in breakers or ()]
        ),
        _Gauge(
            "tpv_oom_stop_switch",
            "1 while the stop file exists.",
            [] if snapshot.stop_switch is None else [({}, int(snapshot.stop_switch))],
        ),
        _Gauge("tpv_oom_blind_spots", "Things that this command could not see.", [({}, len(snapshot.cannot_see))]),
    ]
