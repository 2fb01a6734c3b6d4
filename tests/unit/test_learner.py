"""The learner's promises, on a small site that enforces its requests and doubles after each failure."""

import random
from dataclasses import dataclass, field, replace

import pytest

from tpv_oom.plugin.learning import learner as learner_module
from tpv_oom.plugin.learning.learner import Learner
from tpv_oom.plugin.learning.observations import Input, Observation, Submission, tool_key
from tpv_oom.plugin.learning.tool_model import RECENT_JOBS, wasted_bytes

GB = 2**30
BWA = "toolshed.example/repos/devteam/bwa/bwa_mem"
with_and_without_peaks = pytest.mark.parametrize("records_peaks", [True, False], ids=["peaks", "no peaks"])


@dataclass
class Site:
    configured_gb: float = 4
    records_peaks: bool = True
    learner: Learner = field(default_factory=Learner)

    def job(self, user="ann", input_gb=1, inputs=None, **parameters):
        return Observation(
            "tool",
            None if input_gb is None else int(input_gb * GB),
            user=user,
            configured_bytes=int(self.configured_gb * GB),
            submission=Submission(inputs or {}, parameters),
        )

    def request_gb(self, *traits, **named):
        prediction = self.learner.predict(self.job(*traits, **named))
        return prediction.mem_gb if prediction else self.configured_gb

    def run(self, need_gb, *traits, times=1, peak_gb=None, fills_cache=False, **named):
        """Return each job's first request."""
        firsts = []
        for _ in range(times):
            firsts.append(self.request_gb(*traits, **named))
            enough, failed = firsts[-1], 0
            while enough < need_gb:
                enough, failed = max(2 * enough, self.configured_gb), enough
            peak = (enough if fills_cache else peak_gb or need_gb) if self.records_peaks else 0
            learned = 0 if firsts[-1] == self.configured_gb else firsts[-1]
            sizes = {"peak_bytes": peak, "enough_bytes": enough, "failed_bytes": failed, "learned_bytes": learned}
            outcome = {name: int(size * GB) or None for name, size in sizes.items()}
            self.learner.observe(replace(self.job(*traits, **named), **outcome))
        return firsts

    def fail(self, job_id, size_gb, *traits, **named):
        """Return the least that the retry should get."""
        job = replace(self.job(*traits, **named), id=job_id, failed_bytes=size_gb * GB)
        prediction = self.learner.after_failure(job)
        return prediction.mem_gb if prediction else 0


def covers(request_gb, need_gb, within=1.15):
    return need_gb <= request_gb <= need_gb * within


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
    assert covers(learner.predict(Observation(f"{BWA}/4", GB, configured_bytes=8 * GB)).mem_gb, 1)
    assert (learner.knows("cat1"), learner.predict(Observation("cat1", GB, configured_bytes=8 * GB))) == (False, None)


def test_the_configured_memory_stands_until_three_jobs_have_peaks():
    assert Site().run(1, times=4) == [4, 4, 4, pytest.approx(1.05, abs=0.03)]


def test_a_prediction_says_what_it_rests_on():
    site = Site()
    site.run(1, times=7)
    assert site.learner.predict(site.job()).reason == "the 7 most similar jobs needed 1 GB"


def test_the_margin_shrinks_as_history_grows():
    requests = Site().run(1, times=40)
    assert requests == sorted(requests, reverse=True)
    assert 1 < requests[-1] < 1.01


@pytest.mark.parametrize("input_gb", [3.5, 15])
def test_a_trend_is_followed_between_and_beyond_the_inputs_seen(input_gb):
    site = Site(configured_gb=64)
    for size in range(1, 11):
        site.run(1 + 2 * size, input_gb=size)
    assert covers(site.request_gb(input_gb=input_gb), 1 + 2 * input_gb)


KINDS = {
    "input size": ({"input_gb": 1}, {"input_gb": 10}),
    "database": ({"database": "viral"}, {"database": "standard"}),
    "number": ({"k": 21}, {"k": "31"}),
    "optional parameter": ({}, {"sensitive": True}),
    "format": ({"inputs": {"reads": Input(GB, "bam")}}, {"inputs": {"reads": Input(GB, "cram")}}),
    "one input's size": (
        {"inputs": {"reads": Input(GB, "fastq"), "reference": Input(1000, "fasta")}},
        {"inputs": {"reads": Input(1000, "fastq"), "reference": Input(GB, "fasta")}},
    ),
    "user": ({"user": "ann"}, {"user": "bob"}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_trait_that_decides_is_found_among_those_that_do_not(kind):
    site, chance, (small, large) = Site(configured_gb=64), random.Random(0), KINDS[kind]

    def noise():
        return {"name": f"sample {chance.random()}", **{f"option{n}": chance.choice("ab") for n in range(6)}}

    requests = [(site.run(2, **small, **noise())[0], site.run(30, **large, **noise())[0]) for _ in range(80)]
    assert all(covers(low, 2) and covers(high, 30) for low, high in requests[-20:])


def test_jobs_that_the_site_sizes_differently_are_learned_apart():
    small = Site(configured_gb=4)
    large = Site(configured_gb=64, learner=small.learner)
    for _ in range(20):
        small.run(1)
        large.run(30)
    assert (round(small.request_gb()), round(large.request_gb())) == (1, 30)


def test_small_inputs_say_nothing_of_a_huge_one():
    site = Site()
    site.run(0.2, input_gb=0.01, times=30)
    assert site.request_gb(input_gb=50) == 4


def test_an_unknown_input_is_sized_from_the_latest_jobs():
    site = Site()
    site.run(3, input_gb=None, times=40)
    assert covers(site.run(1, input_gb=None, times=100)[-1], 1)


@pytest.mark.parametrize("rate", [0.01, 0.05, 0.15])
@pytest.mark.parametrize("spread", [0.1, 0.8])
def test_the_share_of_failures_stays_within_the_setting_while_needs_drift(rate, spread):
    site, chance = Site(configured_gb=200, learner=Learner(rate)), random.Random(1)
    needs = [(1 + index / 800) * chance.lognormvariate(0, spread) for index in range(2000)]
    failures = [site.run(need)[0] < need for need in needs]
    assert sum(failures[500:]) <= rate * 1500, "once the control has settled"


def test_a_batch_gets_more_headroom_than_one_job_and_loses_it_again():
    site = Site()
    site.run(1, times=40)
    batch = [site.request_gb() for _ in range(200)]
    assert batch[0] < 1.01 < 1.1 < batch[-1] < 1.21
    assert site.run(1, times=1000)[-1] < 1.01


def test_where_the_site_knows_better_its_sizes_stand_until_it_no_longer_does():
    site, chance, wasted = Site(), random.Random(0), {"site": 0, "learner": 0}
    for _ in range(400):
        site.configured_gb = chance.lognormvariate(2, 1)
        need = site.configured_gb * 0.97
        wasted["learner"] += wasted_bytes(site.run(need)[0] * GB, need * GB)
        wasted["site"] += wasted_bytes(site.configured_gb * GB, need * GB)
    assert wasted["learner"] < 1.5 * wasted["site"]
    site.configured_gb = 64
    assert covers(site.run(1, times=30)[-1], 1)


@with_and_without_peaks
@pytest.mark.parametrize("earlier_jobs", [0, 50])
def test_a_job_like_one_that_took_three_attempts_starts_with_enough(records_peaks, earlier_jobs):
    site = Site(records_peaks=records_peaks)
    site.run(3, input_gb=0.1, times=earlier_jobs)
    site.run(9, input_gb=10)
    assert 9 <= site.request_gb(input_gb=12) <= 16
    assert site.request_gb(input_gb=0.1) < 4.01
    assert site.request_gb("bob", input_gb=12) < 4.01


def test_without_peaks_each_value_starts_at_its_own_size_from_its_second_job():
    site = Site(configured_gb=5, records_peaks=False)
    rounds = [[site.run(need, need=need)[0] for need in (18, 8, 2, 35, 12)] for _ in range(10)]
    assert rounds == [[5, 5, 5, 5, 5]] + [[20, 10, 5, 40, 20]] * 9


@with_and_without_peaks
def test_a_name_that_differs_in_every_job_does_not_prevent_a_raise(records_peaks):
    site = Site(records_peaks=records_peaks)
    assert min([site.run(9, name=f"sample {index}")[0] for index in range(20)][6:]) >= 9


@with_and_without_peaks
def test_a_need_that_users_share_raises_the_next_users_request(records_peaks):
    site = Site(records_peaks=records_peaks)
    assert max(site.run(7, user)[0] for user in ("ann", "bob", "cat")) < 4.01
    assert 7 <= site.request_gb("dan") <= 8


def test_without_peaks_nothing_is_lowered():
    assert set(Site(records_peaks=False).run(0.1, times=50)) == {4}


@with_and_without_peaks
def test_a_lasting_need_seldom_fails_again(records_peaks):
    requests = Site(records_peaks=records_peaks).run(9, times=1000)
    assert sum(request < 9 for request in requests) <= 50
    assert max(requests) <= 16.1


@with_and_without_peaks
def test_one_odd_job_inflates_only_its_users_requests_and_not_for_long(records_peaks):
    site = Site(records_peaks=records_peaks)
    site.run(1, times=10)
    site.run(500)
    assert site.request_gb("bob") < 4.01
    assert site.run(1, times=20)[-1] < 4.01


@with_and_without_peaks
@pytest.mark.parametrize("heavy_jobs", [1, 20, RECENT_JOBS])
def test_one_users_jobs_never_take_another_above_the_configured_memory(records_peaks, heavy_jobs):
    site = Site(records_peaks=records_peaks)
    site.run(1, times=10)
    site.run(100, "heavy", times=heavy_jobs)
    assert max(site.run(1, times=5)) < 4.01


@pytest.mark.parametrize("node_peaks", [1, 20])
def test_a_nodes_peak_raises_nothing(node_peaks):
    site = Site(configured_gb=8)
    site.run(1, times=5)
    assert max(site.run(1, peak_gb=240, times=node_peaks + 1)) <= 8


def test_peaks_that_leave_the_tool_out_cost_one_failure():
    assert sum(request < 32 for request in Site(configured_gb=32).run(32, peak_gb=0.1, times=200)) == 1


def test_a_peak_at_a_larger_limit_of_the_past_raises_nothing():
    site = Site(configured_gb=64)
    site.run(1, times=20, fills_cache=True)
    site.configured_gb = 4
    assert site.request_gb() < 4.01


def test_page_cache_neither_ratchets_a_raise_nor_keeps_it_for_good():
    site = Site()
    for user in ("ann", "bob", "cat"):
        site.run(7, user, fills_cache=True)
    requests = site.run(1, "dan", times=RECENT_JOBS + 1, fills_cache=True)
    assert (round(max(requests)), round(requests[-1])) == (8, 4)


def test_the_size_at_which_a_job_was_lost_is_remembered_until_a_rerun_succeeds():
    site = Site()
    site.learner.observe(replace(site.job(database="all"), failed_bytes=64 * GB))
    site.run(1, "bob", times=RECENT_JOBS + 1, database="all")
    assert site.request_gb(database="viral") <= 4
    first, second = site.run(1, database="all", times=2)
    assert (first, second < 4) == (64, True)


def test_a_collection_climbs_few_ladders():
    site, chance, sizes, attempts = Site(), random.Random(0), dict.fromkeys(range(1, 501), 4), 0
    inputs = {job: chance.uniform(0.8, 1.2) for job in sizes}
    while sizes:
        for job in list(sizes)[:20]:  # As many as run at once.
            attempts += 1
            if sizes[job] >= 50:
                del sizes[job]
                continue
            least = site.fail(job, sizes[job], input_gb=inputs[job])
            sizes[job] = min(size for size in (8, 16, 32, 64, 128) if size > sizes[job] and size >= least)
    assert attempts == 20 * 5 + 480 * 2


@pytest.mark.parametrize("unlike", [{"user": "bob"}, {"input_gb": 0.01}, {"database": "viral"}])
def test_a_retry_learns_only_from_the_users_like_jobs(unlike):
    site = Site()
    site.fail(1, 32)
    assert (site.fail(2, 4, **unlike), round(site.fail(3, 4))) == (0, 32)


def test_one_odd_job_does_not_send_every_retry_to_the_top():
    site = Site()
    for enough_gb in (8, 512, 8):
        site.learner.observe(replace(site.job(), enough_bytes=enough_gb * GB, failed_bytes=enough_gb * GB // 2))
    assert site.fail(1, 4) == 8


def test_the_tool_that_was_idle_longest_is_dropped(monkeypatch):
    monkeypatch.setattr(learner_module, "MAX_TOOLS", 2)
    learner = Learner()
    for tool in "abac":
        learner.observe(Observation(tool, enough_bytes=2 * GB, failed_bytes=GB))
    assert [learner.knows(tool) for tool in "abc"] == [True, False, True]
