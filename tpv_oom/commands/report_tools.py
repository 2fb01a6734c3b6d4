"""The report on all tools, as text, JSON and CSV."""

from __future__ import annotations

import csv
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields

from tpv_oom.commands.output import counted, print_table, printable
from tpv_oom.history.cells import safe_cell
from tpv_oom.history.savings import Sized
from tpv_oom.history.tally import Counts, Tally
from tpv_oom.learning.replay import LEARNER, RAISED_ONLY, SITE, Replay, Score

_HEADINGS = {
    "jobs": "jobs",
    "memory_failures": "memory failures",
    "other_failures": "other failures",
    "rescued": "rescued",
    "lost_at_ceiling": "lost at ceiling",
    "lost_below_ceiling": "lost below",
    "would_retry": "would retry",
    "green_after_kill": "green after kill",
    "failed_gb_hours": "failed GB-hours",
}
_LOSS_HEADINGS = {
    "jobs_lost": "jobs lost",
    "users_hit": "users hit",
    "memory_gb_hours": "GB-hours burnt",
    "reruns_by_hand": "reruns by hand",
}
_WASTE_HEADINGS = {
    "given_gb_hours": "given",
    "needed_gb_hours": "needed",
    "unused_gb_hours": "unused",
    "unmeasured_gb_hours": "not measured",
}
_ONLY_IF_ANY = ("other_failures", "lost_below_ceiling", "would_retry", "green_after_kill")
_POLICY_KEYS = {SITE: "configured", RAISED_ONLY: "raised_only", LEARNER: "learned"}
_POLICY_HEADINGS = {SITE: "as configured", RAISED_ONLY: "learn", LEARNER: "learn and learn_lower"}


def as_json(tally: Tally) -> dict[str, object]:
    replay = tally.savings.replay
    return {
        "tools": [{"tool": tool, **_figures(counts)} for tool, counts in tally.tools()],
        "total": _figures(tally.total()),
        "damaged_records": tally.damaged_records,
        "learning": {
            "saved": _figures(tally.savings.sized),
            "would_save": {
                "scored_jobs": replay.scores[SITE].jobs,
                **{key: _score_as_json(replay.scores[policy], replay) for policy, key in _POLICY_KEYS.items()},
            },
        },
    }


def print_csv(tally: Tally) -> None:
    # Every name is quoted, so that a spreadsheet that splits on semicolons finds no formula inside one.
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    print(",".join(["tool", *(each.name for each in fields(Counts))]))
    writer.writerows([safe_cell(printable(tool)), *_figures(counts).values()] for tool, counts in tally.tools())


def print_text(tally: Tally, has_rules: bool) -> None:
    total = tally.total()
    if not total.jobs:
        print("There are no jobs to report on.")
        return
    tools = tally.tools()
    headings = {name: text for name, text in _HEADINGS.items() if name not in _ONLY_IF_ANY or getattr(total, name)}
    _print_counts(headings, tools, total)
    if total.jobs_lost:
        print("\nLost for lack of memory:")
        losing = sorted((each for each in tools if each[1].memory_failures), key=lambda each: -each[1].jobs_lost)
        _print_counts(_LOSS_HEADINGS, losing, total)
    for paragraph in (_notes(total, has_rules), _what_learning_saved(tally.savings.sized)):
        if paragraph:
            print("", *paragraph, sep="\n")
    _print_waste(tally, total)
    _print_estimate(tally.savings.replay)


def _print_waste(tally: Tally, total: Counts) -> None:
    if total.given_gb_hours is None:
        print("\nThe memory given and needed is unknown: no successful job has a size and a run time.")
        return
    print("\nMemory of the attempts that succeeded, in GB-hours:")
    _print_counts(_WASTE_HEADINGS, tally.tools_by_waste(), total)
    if total.jobs_with_peak_only:
        jobs = counted(total.jobs_with_peak_only, "job")
        print(f"For {jobs} with no recorded need, the peak stands in. It counts the page cache, so more may be unused.")


def _print_counts(headings: Mapping[str, str], tools: Sequence[tuple[str, Counts]], total: Counts) -> None:
    rows = [
        [*(_cell(counts.shown(name)) for name in headings), tool or "(no tool)"]
        for tool, counts in [*tools, ("(all tools)", total)]
    ]
    print_table([*headings.values(), "tool"], rows, right=range(len(headings)))


def _notes(total: Counts, has_rules: bool) -> list[str]:
    notes = []
    if total.unrecorded_memory_failures:
        failures = counted(total.unrecorded_memory_failures, "memory failure")
        notes.append(f"{failures} had no record of ours, and showed in what Galaxy stored.")
    if total.gpu_memory_failures or total.walltime_failures:
        notes.append(
            f"Of the other failures, {total.gpu_memory_failures:,} ran out of GPU memory "
            f"and {total.walltime_failures:,} out of time."
        )
    if total.would_retry or has_rules:
        notes.append(f"With tpv-oom active, {counted(total.would_retry, 'job')} would have been retried.")
    if total.green_after_kill:
        notes.append(
            f"{counted(total.green_after_kill, 'job')} lost a process for lack of memory and still ended green, so "
            "the output may be incomplete. Without observe_only, such a job is retried or failed."
        )
    if total.unrecorded_memory_failures and not has_rules:
        notes.append("To see how many of the unrecorded failures your rules would retry, add --job-config FILE.")
    if total.failures_of_unknown_size:
        attempts = counted(total.failures_of_unknown_size, "attempt")
        notes.append(f"The GB-hours leave out {attempts} of unknown size or run time.")
    if total.jobs_without_request:
        notes.append(
            f"For {counted(total.jobs_without_request, 'job')}, no request for memory can be read. The GB-hours take "
            "TPV's mem instead, which those jobs may not have been given."
        )
    return notes


def _what_learning_saved(sized: Sized) -> list[str]:
    if not sized.raised and not sized.lowered:
        return []
    effect = "saved" if sized.saved_gb_hours >= 0 else "cost"
    return [
        f"Learning raised {counted(sized.raised, 'job')} and lowered {sized.lowered:,}. "
        f"It avoided {counted(sized.failures_avoided, 'failure')} and caused {sized.failures_caused:,}.",
        f"It {effect} {abs(sized.saved_gb_hours):,.1f} GB-hours on the {counted(sized.scored_jobs, 'job')} "
        "that can be scored.",
    ]


def _print_estimate(replay: Replay) -> None:
    if not replay.scores[SITE].jobs:
        print("\nWhat learning would save is unknown: no job has a size, a run time, and a measurement or a rescue.")
        return
    print(f"\nWhat learning would save on the {counted(replay.scores[SITE].jobs, 'job')} whose need is known:")
    scores = {heading: replay.scores[policy] for policy, heading in _POLICY_HEADINGS.items()}
    rows = [
        (name, _cell(score.wasted_gb_hours), _cell(_saved(score, replay)), f"{score.first_attempt_failure_rate:.1%}")
        for name, score in scores.items()
    ]
    print_table(("", "GB-hours wasted", "saved", "fail first"), rows, right=(1, 2, 3))


def _score_as_json(score: Score, replay: Replay) -> dict[str, float]:
    return {
        "wasted_gb_hours": round(score.wasted_gb_hours, 6),
        "saved_gb_hours": round(_saved(score, replay), 6),
        "first_attempt_failures": score.first_attempt_failures,
    }


def _saved(score: Score, replay: Replay) -> float:
    return replay.scores[SITE].wasted_gb_hours - score.wasted_gb_hours


def _figures(counts: Counts | Sized) -> dict[str, float | None]:
    return {name: value and round(value, 6) for name, value in asdict(counts).items()}


def _cell(value: float | None) -> str:
    if value is None:
        return "unknown"
    return f"{value:,.1f}" if isinstance(value, float) else f"{value:,}"
