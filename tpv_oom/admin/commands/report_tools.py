"""The report on all tools, as text, JSON and CSV."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields

from tpv_oom.admin.commands.output import counted, csv_line, print_table
from tpv_oom.admin.reports.scoring import LEARNER, RAISED_ONLY, SITE, Replay
from tpv_oom.admin.reports.tally import GREEN_AFTER_KILL, LOST, WOULD_RETRY, Counts, Sized, Tally

_FAILURES = ("jobs", "memory_failures", "other_failures", "rescued", "lost_at_ceiling", "lost_below_ceiling")
_FIRST_TABLE = (*_FAILURES, "would_retry", "green_after_kill", "failed_gb_hours")
_LOSSES = ("jobs_lost", "lost_to_tool_limit", "users_hit", "memory_gb_hours", "reruns_by_hand")
_WASTE = ("given_gb_hours", "needed_gb_hours", "unused_gb_hours", "unmeasured_gb_hours")
# Any other column is headed by its name, in words and without the unit.
_HEADINGS = {
    "lost_below_ceiling": "lost below",
    "lost_to_tool_limit": "at tool's own limit",
    "failed_gb_hours": "failed GB-hours",
    "memory_gb_hours": "GB-hours burnt",
    "unmeasured_gb_hours": "not measured",
}
_ONLY_IF_ANY = ("other_failures", "lost_below_ceiling", "would_retry", "green_after_kill", "lost_to_tool_limit")
_POLICY_KEYS = {SITE: "configured", RAISED_ONLY: "raised_only", LEARNER: "learned"}
_POLICY_HEADINGS = {SITE: "as configured", RAISED_ONLY: "learn", LEARNER: "learn and learn_lower"}


def as_json(tally: Tally) -> dict[str, object]:
    replay = tally.savings.replay
    estimate = {key: _estimate(replay, policy) for policy, key in _POLICY_KEYS.items()}
    return {
        "tools": [{"tool": tool, **_figures(counts)} for tool, counts in tally.tools()],
        "total": _figures(tally.total()),
        "damaged_records": tally.damaged_records,
        "learning": {
            "saved": _figures(tally.savings.sized),
            "would_save": {"scored_jobs": replay.scores[SITE].jobs, **estimate},
        },
    }


def print_csv(tally: Tally) -> None:
    print(",".join(["tool", *(each.name for each in fields(Counts))]))
    for tool, counts in tally.tools():
        print(csv_line([tool, *_figures(counts).values()]))


def print_text(tally: Tally, has_rules: bool) -> None:
    total = tally.total()
    if not total.jobs:
        print("There are no jobs to report on.")
        return
    tools = tally.tools()
    _print_counts(_FIRST_TABLE, tools, total)
    if total.jobs_lost:
        print("\nLost for lack of memory:")
        losing = sorted((each for each in tools if each[1].memory_failures), key=lambda each: -each[1].jobs_lost)
        _print_counts(_LOSSES, losing, total)
    if notes := list(_notes(total, has_rules)):
        print("", *notes, sep="\n")
    _print_savings(tally.savings.sized)
    _print_waste(tally, total)
    _print_estimate(tally.savings.replay)


def _print_waste(tally: Tally, total: Counts) -> None:
    if total.given_gb_hours is None:
        print("\nThe memory given and needed is unknown: no successful job has a size and a run time.")
        return
    print("\nMemory of the attempts that succeeded, in GB-hours:")
    _print_counts(_WASTE, tally.tools_by_waste(), total)
    if total.jobs_with_peak_only:
        jobs = counted(total.jobs_with_peak_only, "job")
        print(f"For {jobs} with no recorded need, the peak stands in. It counts the page cache, so more may be unused.")


def _print_counts(columns: Sequence[str], tools: Sequence[tuple[str, Counts]], total: Counts) -> None:
    names = [name for name in columns if name not in _ONLY_IF_ANY or getattr(total, name)]
    headings = [_HEADINGS.get(name, name.removesuffix("_gb_hours").replace("_", " ")) for name in names]
    rows = [
        [*(_cell(counts.shown(name)) for name in names), tool or "(no tool)"]
        for tool, counts in [*tools, ("(all tools)", total)]
    ]
    print_table([*headings, "tool"], rows, right=range(len(names)))


def _notes(total: Counts, has_rules: bool) -> Iterator[str]:
    if green := total.green_after_kill:
        yield f"{counted(green, 'job')} lost a process for lack of memory and still ended green."
        yield "The output may be incomplete. Without observe_only, such a job is retried or failed."
    if jobs := total.lost_to_tool_limit:
        yield f"{counted(jobs, 'job')} hit a limit in the tool itself, such as a fixed Java heap. Raise that limit."
    if failures := total.unrecorded_memory_failures:
        yield f"{counted(failures, 'memory failure')} had no record of ours, and showed in what Galaxy stored."
    if total.would_retry or has_rules:
        yield f"With tpv-oom active, {counted(total.would_retry, 'job')} would have been retried."
    if total.unrecorded_memory_failures and not has_rules:
        yield "To see how many of the unrecorded failures your rules would retry, add --job-config FILE."
    gpu, time = total.gpu_memory_failures, total.walltime_failures
    if gpu or time:
        yield f"Of the other failures, {gpu:,} ran out of GPU memory and {time:,} out of time."
    if attempts := total.failures_of_unknown_size:
        yield f"The GB-hours leave out {counted(attempts, 'attempt')} of unknown size or run time."
    if jobs := total.jobs_without_request:
        yield f"For {counted(jobs, 'job')}, no request for memory can be read."
        yield "The GB-hours take TPV's mem instead, which those jobs may not have been given."
    for kind, jobs in {LOST: total.jobs_lost, WOULD_RETRY: total.would_retry, GREEN_AFTER_KILL: green}.items():
        if jobs:
            yield f"To list the {counted(jobs, kind + ' job')}, use the same options with: tpv-oom report --jobs {kind}"


def _print_savings(sized: Sized) -> None:
    if sized.raised or sized.lowered:
        effect = f"{'saved' if sized.saved_gb_hours >= 0 else 'cost'} {abs(sized.saved_gb_hours):,.1f} GB-hours"
        print(f"\nLearning raised {counted(sized.raised, 'job')} and lowered {sized.lowered:,}.")
        print(f"It avoided {counted(sized.failures_avoided, 'failure')} and caused {sized.failures_caused:,}.")
        print(f"It {effect} on the {counted(sized.scored_jobs, 'job')} that can be scored.")


def _print_estimate(replay: Replay) -> None:
    if not (jobs := replay.scores[SITE].jobs):
        print("\nWhat learning would save is unknown: no job has a size, a run time, and a measurement or a rescue.")
        return
    print(f"\nWhat learning would save on the {counted(jobs, 'job')} whose need is known:")
    rows = []
    for policy, heading in _POLICY_HEADINGS.items():
        wasted, saved, failures = _estimate(replay, policy).values()
        rows.append((heading, _cell(wasted), _cell(saved), f"{failures / jobs:.1%}"))
    print_table(("", "GB-hours wasted", "saved", "fail first"), rows, right=(1, 2, 3))


def _estimate(replay: Replay, policy: str) -> dict[str, float]:
    score = replay.scores[policy]
    return {
        "wasted_gb_hours": round(score.wasted_gb_hours, 6),
        "saved_gb_hours": round(replay.scores[SITE].wasted_gb_hours - score.wasted_gb_hours, 6),
        "first_attempt_failures": score.first_attempt_failures,
    }


def _figures(counts: Counts | Sized) -> dict[str, float | None]:
    return {name: value and round(value, 6) for name, value in asdict(counts).items()}


def _cell(value: float | None) -> str:
    if value is None:
        return "unknown"
    return f"{value:,.1f}" if isinstance(value, float) else f"{value:,}"
