"""The score, the baselines and the order in which a replay shows jobs."""

import random
import statistics
from dataclasses import replace

import pytest
from support.history import traced

from tpv_oom.admin.reports.scoring import LEARNER, RAISED_ONLY, SITE, Baselines, Replay, Score
from tpv_oom.plugin.learning.learner import Learner
from tpv_oom.plugin.learning.observations import Observation, Submission

GB = 2**30
HOUR = 3600
seeds = pytest.mark.parametrize("seed", range(8))


def random_row(chance):
    size = chance.randrange(4 * GB)
    peak = int((GB + size) * chance.lognormvariate(0, 0.3))
    return traced("flow", chance.choice("ab"), chance.choice([size, size, None]), peak, HOUR, 4 * GB)


def decisions(rows):
    replay = Replay(Learner())
    return [replay.add(row, row.peak_bytes) for row in rows]


@pytest.mark.parametrize(
    ("request_gb", "peak_gb", "wasted", "failures"),
    [(4, 3, 1, 0), (4, 4, 0, 0), (4, 5, 4 + 3, 1), (1, 7, 1 + 2 + 4 + 1, 1), (0, 2**-10, 0, 0)],
)
def test_waste_is_failed_attempts_in_full_and_the_last_ones_spare_memory(request_gb, peak_gb, wasted, failures):
    score = Score()
    score.add(request_gb * GB, peak_gb * GB, 2 * HOUR)
    assert (score.wasted_gb_hours, score.first_attempt_failures) == (2 * wasted, failures)


@seeds
def test_the_running_baselines_equal_their_definitions(seed):
    chance, sizes, peaks = random.Random(seed), [], []
    baselines = Baselines()
    for _ in range(70):
        # Large inputs that differ little are the hard case for running sums.
        size = 10**12 + chance.randrange(10**6)
        if len(peaks) >= 5:
            slope, base = statistics.linear_regression(sizes, peaks)
            offset = statistics.stdev(peak - base - slope * x for x, peak in zip(sizes, peaks, strict=True))
            expected = [
                statistics.quantiles(peaks, n=20, method="inclusive")[18],
                max(peaks) * 1.1,
                max(base + slope * size + offset, min(peaks)),
            ]
            assert list(baselines.requests(size).values()) == pytest.approx(expected)
        sizes.append(size)
        peaks.append(chance.choice([GB, chance.randrange(4 * GB)]))
        baselines.add(size, peaks[-1])


def test_the_line_is_flat_when_all_inputs_are_equal():
    baselines = Baselines()
    for peak in (10, 10, 20, 30, 30):
        assert baselines.requests(1000) == {}
        baselines.add(7, peak)
    assert baselines.requests(1000)["regression"] == 20 + 10


@seeds
def test_a_decision_knows_neither_its_jobs_outcome_nor_later_rows(seed):
    chance = random.Random(seed)
    rows = [random_row(chance) for _ in range(120)]
    original = decisions(rows)
    for cut in chance.sample(range(10, 100), 4):
        changed = replace(rows[cut], peak_bytes=500 * GB, runtime_s=1)
        altered = decisions([*rows[:cut], changed, *(random_row(chance) for _ in rows[cut + 1 :])])
        assert altered[: cut + 1] == original[: cut + 1]
    assert len(set(original)) > 10


def test_a_job_knows_only_those_that_had_ended():
    times = [1, 2, 3, 4, HOUR + 2, HOUR + 3]
    rows = [traced("flow", "tool", GB, GB, HOUR, 8 * GB, submission=Submission(submitted_at=time)) for time in times]
    assert [round(size / GB) for size in decisions(rows)] == [8, 8, 8, 8, 8, 1]


@pytest.mark.parametrize("earlier_jobs", [0, 3, 30])
def test_one_peak_far_above_the_request_raises_nothing(earlier_jobs):
    row = traced("flow", "tool", GB, GB, HOUR, 8 * GB)
    assert decisions([row] * earlier_jobs + [replace(row, peak_bytes=240 * GB), row])[-1] < 8.01 * GB


def test_peaks_that_are_always_far_above_the_request_were_retries():
    assert 30 * GB <= decisions([traced("flow", "tool", GB, 30 * GB, HOUR, 4 * GB)] * 6)[-1] < 33 * GB


def test_a_tool_of_another_workflow_starts_afresh():
    row = traced("one", "tool", GB, GB, HOUR, 8 * GB)
    *_, known, new = decisions([row] * 6 + [replace(row, workflow="two")])
    assert known < 2 * GB
    assert new == 8 * GB


@pytest.mark.parametrize("requested_bytes", [GB, None])
def test_peaks_above_the_sites_request_are_learned(requested_bytes):
    assert 3 * GB <= decisions([traced("flow", "tool", GB, 3 * GB, HOUR, requested_bytes)] * 6)[-1] < 3.3 * GB


def test_raising_is_scored_apart_from_lowering():
    replay = Replay(Learner(), (SITE, RAISED_ONLY, LEARNER))
    for _ in range(10):
        replay.add(Observation("small", GB, GB, 4 * GB, runtime_s=HOUR, configured_bytes=4 * GB), GB)
        replay.add(Observation("large", GB, None, 8 * GB, 4 * GB, runtime_s=HOUR, configured_bytes=4 * GB), 8 * GB)
    site, raised_only, learned = replay.scores.values()
    assert (site.wasted_gb_hours, site.first_attempt_failures) == (10 * 3 + 10 * 4, 10)
    assert (raised_only.wasted_gb_hours, raised_only.first_attempt_failures) == (10 * 3 + 4, 1)
    assert learned.wasted_gb_hours == pytest.approx(3 * 3 + 4, abs=0.6)


def test_a_job_that_cannot_be_scored_is_still_learned_from():
    replay = Replay(learner := Learner())
    for _ in range(4):
        replay.add(Observation("tool", GB, GB, 4 * GB), None)
    assert (replay.scores[LEARNER].jobs, learner.knows("tool")) == (0, True)
