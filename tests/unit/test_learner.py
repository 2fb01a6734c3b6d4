"""The learner's promises, on a small site that enforces its requests and doubles after each failure."""

from dataclasses import dataclass, field

import pytest

from tpv_oom.learning import learner as learner_module
from tpv_oom.learning.history import RECENT_JOBS
from tpv_oom.learning.learner import Learner, Observation, tool_key
from tpv_oom.learning.rescues import LASTS_JOBS, MAX_USERS

GB = 2**30
BWA = "toolshed.example/repos/devteam/bwa/bwa_mem"
with_and_without_peaks = pytest.mark.parametrize("records_peaks", [True, False], ids=["peaks", "no peaks"])


@dataclass
class Site:
    configured_gb: float = 4
    records_peaks: bool = True
    learner: Learner = field(default_factory=Learner)

    def request_gb(self, user="ann", input_gb=1):
        size = None if input_gb is None else int(input_gb * GB)
        prediction = self.learner.predict("tool", size, int(self.configured_gb * GB), user)
        return prediction.request_bytes / GB if prediction else self.configured_gb

    def run(self, need_gb, user="ann", input_gb=1, times=1, fills_cache=False):
        """Returns each job's first request."""
        firsts = []
        for _ in range(times):
            firsts.append(self.request_gb(user, input_gb))
            enough, failed = firsts[-1], 0
            while enough < need_gb:
                enough, failed = max(2 * enough, self.configured_gb), enough
            peak = (enough if fills_cache else need_gb) if self.records_peaks else 0
            sizes = [int(size * GB) if size else None for size in (input_gb, peak, enough, failed)]
            self.learner.observe(Observation("tool", *sizes, user=user, configured_bytes=int(self.configured_gb * GB)))
        return firsts


@pytest.mark.parametrize(
    ("tool_id", "key"),
    [(f"{BWA}/0.7.17", BWA), (f"{BWA}/1.0/beta", BWA), (BWA, BWA), ("cat1", "cat1"), ("a/b/c/d/e", "a/b/c/d/e")],
)
def test_only_a_tool_shed_id_loses_its_version(tool_id, key):
    assert tool_key(tool_id) == key


def test_versions_share_a_history_and_tools_do_not():
    learner = Learner()
    for version in "123":
        learner.observe(Observation(f"{BWA}/{version}", GB, GB, 8 * GB))
    assert learner.tools() == [BWA]
    assert GB < learner.predict(f"{BWA}/4", GB, 8 * GB).request_bytes < 1.1 * GB
    assert (learner.knows("cat1"), learner.predict("cat1", GB, 8 * GB), learner.summarise("cat1")) == (
        False,
        None,
        None,
    )


def test_the_configured_memory_stands_until_three_jobs_have_peaks():
    assert Site().run(1, times=4) == [4, 4, 4, pytest.approx(1.05, abs=0.03)]


def test_a_prediction_says_what_it_rests_on():
    site = Site()
    site.run(1, times=7)
    prediction = site.learner.predict("tool", GB, 4 * GB)
    assert (prediction.jobs, prediction.reason) == (7, "the peaks of 7 similar jobs")


def test_the_margin_shrinks_as_history_grows():
    requests = Site().run(1, times=40)
    assert requests == sorted(requests, reverse=True)
    assert 1 < requests[-1] < 1.01


@pytest.mark.parametrize("input_gb", [3.5, 15])
def test_a_trend_is_followed_between_and_beyond_the_inputs_seen(input_gb):
    site = Site(configured_gb=64)
    for size in range(1, 11):
        site.run(1 + 2 * size, input_gb=size)
    assert 1 <= site.request_gb(input_gb=input_gb) / (1 + 2 * input_gb) < 1.05


def test_a_step_in_need_is_learned_from_the_nearest_inputs():
    site = Site(configured_gb=64)
    for index in range(50):
        site.run(1, input_gb=1 + index / 100)
        site.run(30, input_gb=10 + index / 100)
    assert (round(site.request_gb(input_gb=1.2)), round(site.request_gb(input_gb=10.2))) == (1, 30)


def test_small_inputs_say_nothing_of_a_huge_one():
    site = Site()
    site.run(0.2, input_gb=0.01, times=30)
    assert site.request_gb(input_gb=50) == 4


def test_an_unknown_input_is_sized_from_the_latest_jobs():
    site = Site()
    site.run(3, input_gb=None, times=40)
    site.run(1, input_gb=None, times=40)
    assert site.request_gb(input_gb=None) == pytest.approx(1, abs=0.01)


def test_jobs_that_the_site_sizes_differently_are_learned_apart():
    small = Site(configured_gb=4)
    large = Site(configured_gb=64, learner=small.learner)
    for _ in range(20):
        small.run(1)
        large.run(30)
    assert (round(small.request_gb()), round(large.request_gb())) == (1, 30)


@with_and_without_peaks
@pytest.mark.parametrize("earlier_jobs", [0, 50])
def test_a_job_like_one_that_took_three_attempts_starts_at_the_size_that_worked(records_peaks, earlier_jobs):
    site = Site(records_peaks=records_peaks)
    site.run(3, input_gb=0.1, times=earlier_jobs)
    site.run(9, input_gb=10)
    assert site.request_gb(input_gb=12) == 16
    assert site.request_gb(input_gb=0.1) <= 4
    assert site.request_gb("bob", input_gb=12) <= 4


@with_and_without_peaks
def test_other_users_traffic_does_not_erase_a_rescue(records_peaks):
    site = Site(records_peaks=records_peaks)
    site.run(9)
    site.run(1, "bob", times=2 * RECENT_JOBS)
    assert site.request_gb() == 16


def test_a_batch_of_failures_does_not_erase_the_same_users_other_rescue():
    site = Site(records_peaks=False)
    site.run(30, input_gb=100)
    for _ in range(30):
        site.learner.observe(Observation("tool", GB, None, 8 * GB, 4 * GB, user="ann"))
    assert (site.request_gb(input_gb=100), site.request_gb(input_gb=1)) == (32, 8)


def test_the_rescue_of_the_user_who_was_idle_longest_is_forgotten_first():
    learner = Learner()
    users = ["ann", *map(str, range(MAX_USERS - 1)), "ann", "one too many"]
    for user in users:
        learner.observe(Observation("tool", GB, None, (64 if user in ("ann", "0") else 8) * GB, 4 * GB, user=user))
    assert [learner.predict("tool", GB, 4 * GB, user).request_bytes / GB for user in ("ann", "0")] == [64, 8]


def test_the_failure_of_a_lowered_request_does_not_bring_back_the_whole_configured_memory():
    site = Site(configured_gb=32)
    site.run(1, times=40)
    site.run(2)
    assert site.request_gb() == pytest.approx(2.2)


def test_a_job_that_never_succeeded_stops_lowering_but_raises_nothing():
    site = Site()
    site.run(1, times=40)
    site.learner.observe(Observation("tool", GB, 64 * GB, None, 64 * GB, user="ann"))
    assert site.request_gb() == 4
    assert site.request_gb("bob") < 1.1


@with_and_without_peaks
def test_a_need_that_users_share_raises_the_next_users_request(records_peaks):
    site = Site(records_peaks=records_peaks)
    assert [site.run(7, user)[0] for user in ("ann", "bob", "cat")] == [4, 4, 4]
    assert 7 <= site.request_gb("dan") <= 8


def test_without_peaks_nothing_is_lowered():
    assert set(Site(records_peaks=False).run(0.1, times=50)) == {4}


def test_without_peaks_rare_failures_are_left_to_the_retry():
    site = Site(records_peaks=False)
    for index in range(100):
        site.run(7 if index % 10 == 9 else 1, f"user {index}")
    assert site.request_gb("new") == 4


@with_and_without_peaks
def test_a_lasting_need_seldom_fails_again(records_peaks):
    requests = Site(records_peaks=records_peaks).run(9, times=1000)
    assert sum(request < 9 for request in requests) <= 1000 / LASTS_JOBS
    assert max(requests) == 16


@with_and_without_peaks
def test_one_odd_job_inflates_only_its_users_requests_and_not_for_long(records_peaks):
    site = Site(records_peaks=records_peaks)
    site.run(1, times=10)
    site.run(500)
    assert site.request_gb("bob") <= 4
    assert site.run(1, times=LASTS_JOBS + 1)[-1] <= (1.1 if records_peaks else 4)


@with_and_without_peaks
@pytest.mark.parametrize("heavy_jobs", [1, 20, 2 * RECENT_JOBS])
def test_one_users_jobs_never_take_another_above_the_configured_memory(records_peaks, heavy_jobs):
    site = Site(records_peaks=records_peaks)
    site.run(1, times=10)
    site.run(100, "heavy", times=heavy_jobs)
    assert site.request_gb("heavy") >= 100
    assert max(site.run(1, times=5)) <= 4


def test_a_heavy_user_does_not_undo_the_lowering_of_the_others():
    site = Site(configured_gb=64)
    for _ in range(30):
        site.run(1)
        site.run(50, "heavy")
    assert (round(site.request_gb()), round(site.request_gb("heavy"))) == (1, 50)


def test_a_peak_at_the_limit_raises_nothing():
    site = Site()
    assert set(site.run(1, times=100, fills_cache=True)) == {4}
    assert site.learner.summarise("tool").request_bytes == 4 * GB


def test_a_peak_at_a_larger_limit_of_the_past_raises_nothing():
    site = Site(configured_gb=64)
    site.run(1, times=20, fills_cache=True)
    site.configured_gb = 4
    assert site.request_gb() == 4


def test_page_cache_neither_ratchets_a_raise_nor_keeps_it_for_good():
    site = Site()
    for user in ("ann", "bob", "cat"):
        site.run(7, user, fills_cache=True)
    requests = site.run(1, "dan", times=RECENT_JOBS + 1, fills_cache=True)
    assert (max(requests), requests[-1]) == (8, 4)


def test_the_tool_that_was_idle_longest_is_dropped(monkeypatch):
    monkeypatch.setattr(learner_module, "MAX_TOOLS", 2)
    learner = Learner()
    for tool in "abac":
        learner.observe(Observation(tool))
    assert learner.tools() == ["a", "c"]


def test_a_summary_covers_all_but_odd_jobs():
    site = Site()
    for index in range(40):
        site.learner.observe(Observation("tool", GB, (1 + index % 2) * GB, 4 * GB, user="ann"))
    site.run(100)
    summary = site.learner.summarise("tool")
    assert summary.request_bytes / GB == pytest.approx(2.2, abs=0.01)
    assert (summary.jobs, summary.memory_failures) == (41, 1)
    assert (summary.min_peak_bytes, summary.max_peak_bytes) == (GB, 100 * GB)
    assert summary.reason == "the peaks of 41 jobs, all of one user"


def test_a_late_batch_of_small_jobs_does_not_decide_a_summary():
    site = Site()
    site.run(3, times=300)
    site.run(0.1, "class", times=RECENT_JOBS)
    assert site.learner.summarise("tool").request_bytes > 3 * GB


@with_and_without_peaks
@pytest.mark.parametrize("heavy_jobs", [20, RECENT_JOBS - 3, 10 * RECENT_JOBS])
def test_one_users_jobs_do_not_take_a_summary_above_the_configured_memory(records_peaks, heavy_jobs):
    site = Site(records_peaks=records_peaks)
    site.run(1, times=20)
    site.run(100, "heavy", times=heavy_jobs)
    assert site.learner.summarise("tool").request_bytes == (4 * GB if records_peaks else None)


def test_without_peaks_a_summary_takes_three_rescues():
    site = Site(records_peaks=False)
    sizes = []
    for user in ("ann", "bob", "cat"):
        site.run(7, user)
        sizes.append(site.learner.summarise("tool").request_bytes)
    assert sizes == [None, None, 8 * GB]
