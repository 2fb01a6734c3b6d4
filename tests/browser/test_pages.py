"""What a user sees of a job that runs out of memory, in Galaxy's own web client."""

import os
from datetime import datetime, timezone

import pytest
from browser.pages import HELP_TEXT, text_in_sight
from support.galaxy import file_present, record_of, wait_for_attempt, wait_for_retry, while_present

RUN_SHORT = "echo \"terminate called after throwing an instance of 'std::bad_alloc'\" >&2; exit 134"
MARKUP = "<img src=x id=from-the-tool><b>bold</b>"
REASON = "Ran out of memory after 3 attempts (8, 16, 32 GB). That is the most that this server allows for this job."
ADVICE = "Try a smaller input or lighter settings, or ask your administrator."
SHORT_ADVICE = "Try a smaller input"


@pytest.fixture(scope="module")
def lost(pages):
    return pages.submit("assembler", script=RUN_SHORT).wait()


@pytest.fixture(scope="module")
def lost_at_once(pages):
    """A job with no room to grow, whose tool prints markup."""
    return pages.submit("at_the_ceiling", script=f"echo '{MARKUP}' >&2; {RUN_SHORT}").wait()


def test_the_error_tab_starts_with_the_reason_and_the_advice(pages, lost):
    """With TPV_OOM_SCREENSHOT naming a file, this also takes the README's picture."""
    messages = pages.error_tab(lost).locator("#dataset-error-job-messages pre")
    first, attempts, *_ = (text_in_sight(each) for each in messages.all())
    assert first.startswith(REASON)
    assert first.endswith(f"{ADVICE} {HELP_TEXT}")
    assert attempts == " ".join(
        f"Attempt {number}: Ran out of memory with {size} GB on cluster." for number, size in enumerate([8, 16, 32], 1)
    )
    if file := os.environ.get("TPV_OOM_SCREENSHOT"):
        pages.photograph_error_report(file)


def test_the_history_panel_shows_the_reason_and_the_advice_without_scrolling(pages, lost):
    assert text_in_sight(pages.info_box(lost)).startswith(f"{REASON} {SHORT_ADVICE}")


def test_a_job_with_one_attempt_gets_the_advice_too_and_its_words_stay_text(pages, lost_at_once):
    text = pages.error_tab(lost_at_once).inner_text()
    assert [each for each in ("after 1 attempt (32 GB)", ADVICE, HELP_TEXT, MARKUP) if each not in text] == []
    assert SHORT_ADVICE in text_in_sight(pages.info_box(lost_at_once))
    assert pages.page.locator("#from-the-tool").count() == 0


def test_the_jobs_information_has_the_reason_the_advice_and_each_attempt(pages, lost):
    text = pages.job_information(lost).inner_text()
    expected = [REASON, ADVICE, HELP_TEXT, "Attempt 1: Ran out of memory with 8 GB", "Attempt 3: Ran out of memory"]
    assert [each for each in expected if each not in text] == []


def test_a_delayed_retry_gives_its_time_without_scrolling(pages):
    job = pages.submit("delayed", need_gb=10)
    wait_for_retry(pages.galaxy, job)
    due = datetime.fromtimestamp(record_of(pages.galaxy, job).failures[0].ended_at + 3600, timezone.utc)
    text = text_in_sight(pages.info_box(job))
    assert text.startswith(f"Ran out of memory with 8 GB on attempt 1. It will run again after {due:%Y-%m-%d %H:%M}")
    assert "UTC" in text


def test_a_running_retry_says_so_and_a_rescued_job_keeps_its_attempts(pages):
    with file_present(pages.galaxy.folder / "hold") as hold:
        job = pages.submit("assembler", need_gb=10, script=f"[ $ATTEMPT = 1 ] || {while_present(hold)}")
        wait_for_attempt(job, 2)
        box = pages.info_box(job)
        assert "This is attempt 2, with 16 GB" in text_in_sight(box)
        assert "will run again" not in box.inner_text()
    assert job.wait().state == "ok"
    box.wait_for(state="detached")  # The open panel follows the job, with no reload.
    assert "Attempt 2: Ran with 16 GB on cluster." in pages.job_information(job).inner_text()
