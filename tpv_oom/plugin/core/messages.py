"""What users read in a dataset's info, and admins in the log."""

import textwrap
from datetime import datetime, timezone

from tpv_oom.plugin.core.decision import NEARLY_THE_MOST, THE_MOST, Decision
from tpv_oom.plugin.core.record import LOST, Attempt, Cause, Ending, FailedAttempt, Record, Stop
from tpv_oom.plugin.core.sizes import format_gb, format_number

INFO_CHARS = 255
"""Galaxy keeps no more of a dataset's info, and the history panel shows about half of that."""

_WHAT_HAPPENED = {cause: cause.outcome[0].upper() + cause.outcome[1:] for cause in Cause}
_MOST_LISTED_CHARS = 32
_LEAST_DETAIL_CHARS = 70


def while_waiting(decision: Decision) -> str:
    record, when = decision.record, ""
    if record.plan and record.plan.not_before - record.failures[-1].ended_at >= 1:
        when = f" after {datetime.fromtimestamp(record.plan.not_before, timezone.utc):%Y-%m-%d %H:%M:%S} UTC"
    return _sentences(_last_failure(record), f"It will run again{when}{_what_next(decision)}.", rule_message(record))


def while_running(record: Record) -> str | None:
    """Return what replaces `while_waiting` once the retry is queued, or None for a first attempt."""
    if not (record.failures and record.current):
        return None
    attempt = f"This is attempt {len(record.attempts)}{',' if _where(record.current) else ''}{_where(record.current)}."
    return _sentences(_last_failure(record), attempt, rule_message(record))


def after_last_failure(record: Record) -> str | None:
    """Return why the job failed for good and what to do, or None where Galaxy's own message says it all."""
    if not (ending := _ending_to_tell(record)):
        return None
    advice = _advice(record.failures[-1], ending, is_short=False)
    return _sentences(_headline(record, ending, is_short=False), _detail(ending), advice, ending.help_text)


def dataset_info(record: Record) -> str | None:
    """Return `after_last_failure` to fit a dataset's info: the advice comes early, and a link is never cut."""
    if not (ending := _ending_to_tell(record)):
        return None
    start = _sentences(_headline(record, ending, is_short=True), _advice(record.failures[-1], ending, is_short=True))
    detail, room = _detail(ending), INFO_CHARS - len(start) - 1
    has_room = len(_sentences(detail[:_LEAST_DETAIL_CHARS], ending.help_text)) <= room
    help_text = ending.help_text if has_room else ""
    room -= len(help_text) + 1 if help_text else 0
    return _sentences(start, detail and textwrap.shorten(detail, room, placeholder="..."), help_text)


def rule_message(record: Record) -> str | None:
    """Return the rule's own message, which is all that stays in the info after a rescue."""
    return record.plan.message if record.plan else None


def with_headline(info: str | None, headline: str | None, outdated: str | None) -> str:
    """Return a dataset's info, starting with `headline` and no longer with the `outdated` message."""
    rest = (info or "").removeprefix(outdated or "").strip()
    if headline and not rest.startswith(headline[:INFO_CHARS]):
        rest = f"{headline}\n{rest}".strip()
    return rest[:INFO_CHARS]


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
    outcomes = [*(_WHAT_HAPPENED[cause] for cause in record.causes), "Ran"]
    return [f"{outcome}{_where(each)}{_raised(each)}" for outcome, each in zip(outcomes, record.attempts, strict=False)]


def would_retry(decision: Decision) -> str:
    return f"It would have been retried{_what_next(decision)}."


def _ending_to_tell(record: Record) -> Ending | None:
    if not record.ending or record.ending.stop is Stop.OBSERVE_ONLY:
        return None
    last = record.failures[-1]
    is_a_plain_error = last.cause is Cause.OTHER and not last.is_incomplete and len(record.failures) == 1
    return None if is_a_plain_error and record.ending.stop is Stop.NO_RULE else record.ending


def _headline(record: Record, ending: Ending, is_short: bool) -> str:
    last, count = record.failures[-1], len(record.failures)
    sizes_gb = [size_gb for attempt in record.attempts if (size_gb := attempt.requested_gb)]
    listed = ""
    if last.cause is Cause.MEMORY and len(sizes_gb) == count:
        listed = f" ({format_gb(*sizes_gb)})"
        if is_short and len(listed) > _MOST_LISTED_CHARS:
            listed = f" (up to {format_gb(max(sizes_gb))})"
    elif last.cause is Cause.GPU_MEMORY:
        listed = f" (on {', '.join(str(attempt.destination) for attempt in record.attempts)})"
    listed = "" if is_short and len(listed) > _MOST_LISTED_CHARS else listed
    happened = f"{_WHAT_HAPPENED[last.cause]} after {count} attempt{'s' if count > 1 else ''}{listed}."
    limit = next((each for each in (THE_MOST, NEARLY_THE_MOST) if ending.detail.startswith(each)), None)
    if ending.stop is Stop.TOOL_LIMIT:
        limit = "The tool has its own limit on Java's heap."
    return _sentences(happened, limit, "Its output is incomplete." if last.is_incomplete else None)


def _detail(ending: Ending) -> str:
    """Return the part of the ending's detail that the headline has not told."""
    return ending.detail.removeprefix(THE_MOST).removeprefix(NEARLY_THE_MOST).strip()


def _advice(last: FailedAttempt, ending: Ending, is_short: bool) -> str | None:
    if ending.stop in (Stop.MAX_WAIT, Stop.SWITCHED_OFF):
        return "Run it again later."
    if ending.stop is Stop.TOOL_LIMIT:
        return "Ask your administrator to raise it."
    if ending.rerun_gets_more:
        return "Run it again: it will start with more memory."
    if ending.stop not in LOST:
        return None  # The detail of a fault has its own.
    if not last.cause.resource:
        return "Run it again, or ask your administrator." if last.is_incomplete else None
    if is_short:
        return "Try a smaller input, or ask your administrator."
    more = "" if ending.stop is Stop.CEILING else f" for more {last.cause.resource}"
    return f"Try a smaller input or lighter settings, or ask your administrator{more}."


def _last_failure(record: Record) -> str:
    failure = record.failures[-1]
    size_gb = failure.given.requested_gb if failure.cause is Cause.MEMORY else None
    had = f" with {format_gb(size_gb)}" if size_gb else ""
    return f"{_WHAT_HAPPENED[failure.cause]}{had} on attempt {len(record.failures)}."


def _what_next(decision: Decision) -> str:
    plan, failed = decision.record.plan, decision.record.failures[-1].given
    text = _where(decision.expected) + _raised(decision.expected) if decision.expected else ""
    if not decision.expected and plan and plan.mem_gb and failed.requested_gb == failed.base_gb:
        text = f" with up to {format_gb(plan.mem_gb)}"  # It is not mapped yet, so a ceiling may lower it.
    if plan and plan.time_factor != 1:
        text += f", with {format_number(plan.time_factor)} times the first time limit"
    return text


def _where(attempt: Attempt) -> str:
    size = f" with {format_gb(attempt.requested_gb)}" if attempt.requested_gb else ""
    if attempt.reserved_gb and attempt.reserved_gb != attempt.requested_gb:
        size += f" ({format_gb(attempt.reserved_gb)} reserved)"
    return size + (f" on {attempt.destination}" if attempt.destination else "")


def _raised(attempt: Attempt) -> str:
    return f", raising {attempt.raised}" if attempt.raised else ""


def _sentences(*sentences: str | None) -> str:
    return " ".join(filter(None, sentences))
