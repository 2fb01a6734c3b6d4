"""The same work on Galaxy alone and with tpv-oom must leave the same results.

With TPV_OOM_BASELINES naming a folder, Galaxy's own results are kept there and read on the next run.
"""

from functools import partial

import pytest
from side_by_side import work
from side_by_side.results import OUR_ERRORS, Results, assert_equal
from side_by_side.server import baseline, running_site

from tpv_oom.plugin.core.messages import INFO_CHARS

# Each part gets servers of its own.
PARTS = {
    "quick": work.QUICK,
    "tools": work.TOOLS_AND_CONVERTERS,
    "commands": work.SHELL_COMMANDS,
    "uploads": work.UPLOADS,
    "single_use": work.SINGLE_USE,
    "exports": work.EXPORTS,
    "extended_metadata": work.ON_METADATA,
}
NOT_OK = {
    "failing_on_stderr": "error",
    "failing_by_exit_code": "error",
    "purged_while_running": "deleted",
    "cancelled_while_running": "deleted",
}
HEADLINE = "Failed after 2 attempts."


def do_the_work(part, with_us, kill=False):
    with running_site(work.TOOLS, with_us, extended_metadata=part == "extended_metadata") as site:
        site.new_history("inputs")
        work.upload_inputs(site)
        if kill:
            site.kill_first_attempts()
        for case in PARTS[part]:
            site.new_history(case.__name__)
            case(site)
        results = Results(site)
        return {**results.as_dict(), "runs": results.runs(), "our errors": OUR_ERRORS.findall(site.galaxy.log)}


@pytest.fixture(
    scope="module", params=[pytest.param(part, marks=[] if part == "quick" else pytest.mark.slow) for part in PARTS]
)
def part(request):
    return request.param


@pytest.fixture(scope="module")
def alone(part):
    return baseline(part, partial(do_the_work, part))


def without_news_of_the_retry(value, key=None):
    """Take out the three places that are meant to tell the user of a retry."""
    if key == "resubmitted":
        return False
    if key == "job_messages" and value:
        return [each for each in value if not each["desc"].startswith(("Attempt 1: ", HEADLINE))]
    if key == "misc_info" and value:
        # Galaxy keeps only the start of a long info, so the headline takes the room of its last words.
        return value.removeprefix(HEADLINE).lstrip("\n")[: INFO_CHARS - len(HEADLINE) - 1]
    if isinstance(value, dict):
        return {name: without_news_of_the_retry(each, name) for name, each in value.items()}
    return [without_news_of_the_retry(each) for each in value] if isinstance(value, list) else value


def test_the_work_ends_as_it_is_meant_to_on_galaxy_alone(alone):
    states = {name: job["state"] for name, job in alone["jobs"].items()}
    assert states == {name: NOT_OK.get(name.partition(":")[0], "ok") for name in states}
    assert set(alone["runs"].values()) == {1}
    assert alone["disk usage"]["user"] > 0
    assert len(alone["object store"]) >= len(work.INPUTS)


def test_with_no_shortage_all_is_as_on_galaxy_alone(part, alone):
    assert_equal(alone, do_the_work(part, with_us=True))


def test_with_each_first_attempt_killed_all_is_as_on_galaxy_alone(part, alone):
    runs = {name: 1 if name.startswith("inputs") else 2 for name in alone["runs"]}
    ours = do_the_work(part, with_us=True, kill=True)
    assert_equal(without_news_of_the_retry({**alone, "runs": runs}), without_news_of_the_retry(ours))
