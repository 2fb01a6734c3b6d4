"""The score, the baselines and the order in which a replay shows jobs."""

import random
import statistics
from dataclasses import replace

import pytest

from tpv_oom.learning.baselines import Maximum, Percentile, Regression
from tpv_oom.learning.learner import Observation
from tpv_oom.learning.replay import Replay
from tpv_oom.learning.scoring import Score, Trial
from tpv_oom.learning.trace import TraceRow

GB = 2**30
HOUR = 3600
seeds = pytest.mark.parametrize("seed", range(8))


def random_row(chance):
    size = chance.randrange(4 * GB)
    peak = int((GB + size) * chance.lognormvariate(0, 0.3))
    return TraceRow("flow", chance.choice("ab"), chance.choice([size, size, None]), peak, HOUR, 4 * GB)


def decisions(rows):
    replay = Replay()
    return [replay.add(row) for row in rows]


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
    baselines = Percentile(), Maximum(), Regression()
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
            assert [baseline.request_bytes(size) for baseline in baselines] == pytest.approx(expected)
        sizes.append(size)
        peaks.append(chance.choice([GB, chance.randrange(4 * GB)]))
        for baseline in baselines:
            baseline.add(size, peaks[-1])


def test_the_line_is_flat_when_all_inputs_are_equal():
    regression = Regression()
    for peak in (10, 20, 30):
        regression.add(7, peak)
    assert regression.request_bytes(1000) == 20 + 10


@seeds
def test_a_decision_knows_neither_its_jobs_outcome_nor_later_rows(seed):
    chance = random.Random(seed)
    rows = [random_row(chance) for _ in range(120)]
    original = decisions(rows)
    for cut in chance.sample(range(10, 100), 4):
        changed = replace(rows[cut], peak_bytes=500 * GB, runtime_s=1)
        altered = decisions([*rows[:cut], changed, *(random_row(chance) for _ in rows[cut + 1 :])])
        assert altered[: cut + 1] == original[: cut + 1]
        assert altered != original


def test_a_tool_of_another_workflow_starts_afresh():
    row = TraceRow("one", "tool", GB, GB, HOUR, 8 * GB)
    *_, known, new = decisions([row] * 6 + [replace(row, workflow="two")])
    assert known < 2 * GB
    assert new == 8 * GB


@pytest.mark.parametrize("requested_bytes", [GB, None])
def test_peaks_above_the_sites_request_are_learned(requested_bytes):
    assert 3 * GB <= decisions([TraceRow("flow", "tool", GB, 3 * GB, HOUR, requested_bytes)] * 6)[-1] < 3.3 * GB


def test_a_trial_scores_raising_apart_from_lowering():
    trial = Trial()
    for _ in range(10):
        trial.add(Observation("small", GB, GB, 4 * GB, runtime_s=HOUR), 4 * GB)
        trial.add(Observation("large", GB, None, 8 * GB, 4 * GB, runtime_s=HOUR), 4 * GB)
    assert (trial.configured.wasted_gb_hours, trial.configured.first_attempt_failures) == (10 * 3 + 10 * 4, 10)
    assert (trial.raised_only.wasted_gb_hours, trial.raised_only.first_attempt_failures) == (10 * 3 + 4, 1)
    assert trial.learned.wasted_gb_hours == pytest.approx(3 * 3 + 4, abs=0.3)


def test_a_trial_learns_from_jobs_that_it_cannot_score():
    trial = Trial()
    for _ in range(3):
        trial.add(Observation("tool", GB, GB, 4 * GB), 4 * GB)
    assert (trial.learned.jobs, trial.learner.knows("tool")) == (0, True)
