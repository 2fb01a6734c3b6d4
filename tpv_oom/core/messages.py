"""What users read in a dataset's info, and admins in the log."""

from __future__ import annotations

from tpv_oom.core.causes import Cause
from tpv_oom.core.decision import Decision
from tpv_oom.core.record import Attempt, Record, Stop
from tpv_oom.core.sizes import format_gb, format_number

INFO_CHARS = 255
"""Galaxy keeps no more of a dataset's info."""

_WHAT_HAPPENED = {cause: cause.outcome[0].upper() + cause.outcome[1:] for cause in Cause}
_NO_LARGER_SIZE = (Stop.NO_RULE, Stop.CEILING, Stop.NO_MORE_MEMORY, Stop.MAX_ATTEMPTS)
_WHAT_TO_DO = "Try a smaller input or lighter settings, or ask your administrator for more memory."


def while_waiting(decision: Decision) -> str:
    record, failure = decision.record, decision.record.failures[-1]
    had = f" with {format_gb(failure.given.mem_gb)}" if failure.cause is Cause.MEMORY and failure.given.mem_gb else ""
    happened = f"{_WHAT_HAPPENED[failure.cause]}{had} on attempt {len(record.failures)}."
    return _sentences(happened, f"It will run again{_what_next(decision)}.", rule_message(record))


def after_last_failure(record: Record) -> str | None:
    """Return why the job failed for good, or None where Galaxy's own message says it all."""
    if not record.ending or record.ending.stop is Stop.OBSERVE_ONLY:
        return None
    last, count = record.failures[-1], len(record.failures)
    if last.cause is Cause.OTHER and count == 1 and record.ending.stop is Stop.NO_RULE and not last.is_incomplete:
        return None
    headline = f"{_WHAT_HAPPENED[last.cause]} after {count} attempt{'s' if count > 1 else ''}"
    if last.cause is Cause.MEMORY and len(record.failed_sizes_gb) == count:
        headline += f" ({format_gb(*record.failed_sizes_gb)})"
    elif last.cause is Cause.GPU_MEMORY:
        headline += f" (on {', '.join(str(attempt.destination) for attempt in record.attempts)})"
    is_out_of_sizes = last.cause is Cause.MEMORY and record.ending.stop in _NO_LARGER_SIZE
    incomplete = "Its output is incomplete." if last.is_incomplete else None
    return _sentences(f"{headline}.", incomplete, record.ending.detail, _WHAT_TO_DO if is_out_of_sizes else None)


def rule_message(record: Record) -> str | None:
    """Return the rule's own message, which is all that stays in the info after a rescue."""
    return record.plan.message if record.plan else None


def with_headline(info: str | None, headline: str | None, outdated: str | None) -> str | None:
    """Return a dataset's info, starting with `headline` and no longer with the `outdated` message."""
    rest = (info or "").removeprefix(outdated or "").strip()
    if headline and not rest.startswith(headline[:INFO_CHARS]):
        rest = f"{headline}\n{rest}".strip()
    return rest[:INFO_CHARS] or None


def for_the_log(decision: Decision) -> str:
    record, failure = decision.record, decision.record.failures[-1]
    happened = f"attempt {len(record.failures)}{_where(failure.given)} failed: {failure.cause.value}"
    if record.ending:
        outcome = _sentences(f"not retried ({record.ending.stop.value}).", record.ending.detail)
    else:
        delay = record.plan.not_before - failure.ended_at if record.plan else 0
        outcome = f"retrying{_what_next(decision)}" + (f" in {delay:.0f} s" if delay >= 1 else "")
    return f"{happened} ({failure.evidence!r}); {outcome}"


def about_attempts(record: Record) -> list[str]:
    """Describe each attempt, for the job's own page."""
    failed = [f"{_WHAT_HAPPENED[each.cause]}{_where(each.given)}" for each in record.failures]
    return failed + ([f"Ran{_where(record.current)}"] if record.current else [])


def would_retry(decision: Decision) -> str:
    return f"It would have been retried{_what_next(decision)}."


def _what_next(decision: Decision) -> str:
    plan = decision.record.plan
    text = _where(decision.expected or Attempt(mem_gb=plan.mem_gb if plan else None))
    if plan and plan.time_factor != 1:
        text += f", with {format_number(plan.time_factor)} times the first time limit"
    return text


def _where(attempt: Attempt) -> str:
    size = f" with {format_gb(attempt.mem_gb)}" if attempt.mem_gb else ""
    return size + (f" on {attempt.destination}" if attempt.destination else "")


def _sentences(*sentences: str | None) -> str:
    return " ".join(filter(None, sentences))
