"""What a user is told."""

import random
import re
from dataclasses import replace

import pytest

from tpv_oom.plugin.core import messages
from tpv_oom.plugin.core.decision import THE_MOST, Decision
from tpv_oom.plugin.core.record import Attempt, Cause, Ending, FailedAttempt, Plan, Record, Stop

HELP = "Write to us at https://help.example.org/memory."


def asking(mem_gb):
    return Attempt("nodes", mem_gb, request=f"--mem={mem_gb}G", tpv_mem_gb=mem_gb)


def lost(*attempts, cause=Cause.MEMORY, ending=None, **failure):
    failures = tuple(FailedAttempt(each, cause, **failure) for each in attempts)
    return Record(failures, ending=ending or Ending(Stop.NO_RULE))


@pytest.mark.parametrize("cause", Cause)
@pytest.mark.parametrize("is_incomplete", [True, False])
def test_the_user_is_told_that_the_output_is_incomplete(cause, is_incomplete):
    text = messages.after_last_failure(lost(asking(5), cause=cause, is_incomplete=is_incomplete)) or ""
    assert ("Its output is incomplete." in text) is is_incomplete


def waiting(first, expected, not_before=0):
    record = Record((FailedAttempt(first, Cause.MEMORY),), plan=Plan(mem_gb=10, not_before=not_before))
    return Decision(record, expected=expected)


@pytest.mark.parametrize(
    ("expected", "not_before", "then"),
    [
        (asking(10), 0, "with 10 GB on nodes"),
        (asking(10), 90_000, "after 1970-01-02 01:00:00 UTC with 10 GB on nodes"),
        (None, 0, "with up to 10 GB"),
    ],
)
def test_a_waiting_retry_tells_its_size_and_its_time(expected, not_before, then):
    text = messages.while_waiting(waiting(asking(5), expected, not_before))
    assert text == f"Ran out of memory with 5 GB on attempt 1. It will run again {then}."


def test_a_retry_that_is_queued_no_longer_says_that_it_will_run():
    record = replace(waiting(asking(5), None).record, current=asking(10))
    expected = "Ran out of memory with 5 GB on attempt 1. This is attempt 2, with 10 GB on nodes."
    assert (messages.while_running(record), messages.while_running(Record(current=asking(5)))) == (expected, None)


@pytest.mark.parametrize("is_mapped", [True, False])
def test_no_message_tells_a_size_that_nothing_asked_for(is_mapped):
    first, second = (replace(asking(mem_gb), request=None) for mem_gb in (5, 10))
    decision = waiting(first, second if is_mapped else None)
    running, ended = replace(decision.record, current=second), lost(first, second)
    texts = [
        *(tell(decision) for tell in (messages.while_waiting, messages.for_the_log, messages.would_retry)),
        messages.while_running(running),
        *messages.about_attempts(running),
        *(tell(ended) for tell in (messages.after_last_failure, messages.dataset_info)),
    ]
    assert [text for text in texts if "GB" in text] == []


def test_a_lost_job_is_told_the_reason_the_advice_and_the_sites_help():
    record = lost(asking(5), asking(8), ending=Ending(Stop.CEILING, f"{THE_MOST} It has no more.", help_text=HELP))
    start = "Ran out of memory after 2 attempts (5, 8 GB). That is the most that this server allows for this job."
    advice = "Try a smaller input or lighter settings, or ask your administrator."
    assert messages.after_last_failure(record) == f"{start} It has no more. {advice} {HELP}"
    short_advice = "Try a smaller input, or ask your administrator."
    assert messages.dataset_info(record) == f"{start} {short_advice} It has no more. {HELP}"


@pytest.mark.parametrize("count", [1, 4, 6, 30])
@pytest.mark.parametrize(
    ("ending", "words"),
    [
        (Ending(Stop.CEILING, THE_MOST), "the most that this server allows"),
        (Ending(Stop.TOOL_LIMIT, "It was offered more."), "The tool has its own limit"),
        (Ending(Stop.NO_RULE, rerun_gets_more=True), "Run it again"),
    ],
)
def test_the_history_panel_shows_which_limit_was_met(count, ending, words):
    attempts = [asking(3.8 * 1.5**step) for step in range(count)]
    info = messages.dataset_info(lost(*attempts, ending=replace(ending, help_text=HELP), is_incomplete=True))
    assert words in info[:125]
    assert len(info) <= messages.INFO_CHARS
    assert ("smaller input" in info) is (ending.stop is Stop.CEILING)


@pytest.mark.parametrize("seed", range(100))
def test_the_advice_is_in_sight_and_the_help_is_whole_or_absent(seed):
    draw = random.Random(seed)
    help_text = "See https://example.org/" + "x" * draw.choice([0, 20, 90, 300])
    ending = Ending(Stop.CEILING, " ".join(["detail"] * draw.choice([0, 1, 8, 200])), help_text=help_text)
    attempts = [asking(3.8 * 1.5**step) for step in range(draw.choice([1, 4, 6, 30]))]
    cause = draw.choice([Cause.MEMORY, Cause.GPU_MEMORY, Cause.WALLTIME])
    info = messages.dataset_info(lost(*attempts, cause=cause, ending=ending, is_incomplete=draw.random() < 0.5))
    assert len(info) <= messages.INFO_CHARS
    assert "or ask your administrator." in info[:150]
    assert info.endswith(help_text) or (len(help_text) > 30 and not re.search("See|http", info))
    assert bool(ending.detail) is ("detail" in info)
