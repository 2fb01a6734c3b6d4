"""What holds for any history, checked on seeded random ones."""

import math
import pickle
import random
import sys
import threading
from dataclasses import replace

import pytest

from tpv_oom.learning.evidence import INPUT_PADDING_BYTES, weigh
from tpv_oom.learning.history import RECENT_JOBS, History
from tpv_oom.learning.learner import Learner, Observation
from tpv_oom.learning.neighbours import nearest

GB = 2**30
USERS = (None, "ann", "bob", "cat")
seeds = pytest.mark.parametrize("seed", range(12))


def any_size(chance):
    return chance.choice([None, 0, -1, 1, 4 * GB, 2**62, int(chance.lognormvariate(21, 3))])


def any_job(chance):
    """The sizes need not agree with each other: a database can hold anything."""
    size, peak, enough, failed, configured = (any_size(chance) for _ in range(5))
    return Observation("tool", size, peak, enough, failed, None, chance.choice(USERS), configured)


def plausible_job(chance, user, failing_share):
    size, enough = int(chance.lognormvariate(20, 2)), GB * 2 ** chance.randrange(7)
    peak = chance.choice([None, enough, int(enough * chance.uniform(0.51, 1))])
    failed = enough // 2 if chance.random() < failing_share else None
    return Observation("tool", size, peak, enough, failed, user=user, configured_bytes=chance.choice([None, 4 * GB]))


def ask(learner, job):
    return learner.predict(job.tool, job.input_bytes, max(job.configured_bytes or 0, 0), job.user)


@seeds
def test_any_history_gives_a_positive_whole_size_or_none(seed):
    chance, learner = random.Random(seed), Learner()
    for _ in range(300):
        job = any_job(chance)
        if prediction := ask(learner, job):
            assert learner.knows("tool")
            assert type(prediction.request_bytes) is int
            assert prediction.request_bytes > 0
            assert prediction.jobs > 0
        learner.observe(job)
        size = learner.summarise("tool").request_bytes
        assert size is None or (type(size) is int and size > 0)


@seeds
def test_only_a_users_own_failures_can_raise_a_request_while_one_user_fails(seed):
    chance, learner = random.Random(seed), Learner()
    for _ in range(300):
        user = chance.choice(USERS)
        learner.observe(plausible_job(chance, user, failing_share=0.8 if user == "bob" else 0))
        prediction = learner.predict("tool", any_size(chance), 4 * GB, "ann")
        assert prediction is None or prediction.request_bytes < 4 * GB


@seeds
def test_no_request_exceeds_the_largest_size_that_rescued_a_job(seed):
    chance, learner, largest = random.Random(seed), Learner(), 4 * GB
    for _ in range(300):
        job = plausible_job(chance, chance.choice(USERS), failing_share=0.1)
        learner.observe(job)
        largest = max(largest, job.enough_bytes if job.failed_bytes else 0)
        prediction = learner.predict("tool", any_size(chance), 4 * GB, chance.choice(USERS))
        assert prediction is None or prediction.request_bytes <= largest


@seeds
def test_ordinary_jobs_wash_out_any_history(seed):
    chance, used, fresh = random.Random(seed), Learner(), Learner()
    for _ in range(100):
        used.observe(any_job(chance))
    for index in range(RECENT_JOBS):
        job = Observation("tool", GB, chance.randrange(GB, 2 * GB), 4 * GB, user=USERS[index % len(USERS)])
        used.observe(job)
        fresh.observe(job)
    for user in USERS:
        assert used.predict("tool", GB, 4 * GB, user) == fresh.predict("tool", GB, 4 * GB, user)


@seeds
def test_the_indexes_match_the_recent_jobs(seed):
    chance, history = random.Random(seed), History()
    for _ in range(2 * RECENT_JOBS):
        job = any_job(chance)
        history.add(job, weigh(job), chance)
    placed = [job for job in history.recent if job.need_bytes and job.input_bytes >= 0]
    assert len(history.recent) == RECENT_JOBS
    assert list(history.by_input) == sorted(placed, key=lambda job: job.input_bytes)
    assert list(history.shortages) == [job for job in history.recent if job.raise_bytes]
    assert history.recent_peaks == sum(job.has_peak for job in history.recent)


@seeds
def test_the_configured_memory_varies_until_the_last_other_size_leaves_the_recent_jobs(seed):
    chance, history = random.Random(seed), History()
    for run_length in (5, 1, RECENT_JOBS - 1, RECENT_JOBS + 5, 2, RECENT_JOBS):
        job = Observation("tool", configured_bytes=chance.choice([None, GB, 4 * GB]))
        for _ in range(run_length):
            history.add(job, weigh(job), chance)
            assert history.configured_memory_varies == (len({each.configured_bytes for each in history.recent}) > 1)


@seeds
def test_bisection_finds_the_same_neighbours_as_sorting_by_distance(seed):
    chance = random.Random(seed)
    for _ in range(50):
        wanted, *sizes = (int(chance.lognormvariate(20, 3)) for _ in range(chance.randrange(2, 40)))
        jobs = [weigh(Observation("tool", size, GB)) for size in sorted(sizes)]
        ranked = sorted(
            (abs(math.log((size + INPUT_PADDING_BYTES) / (wanted + INPUT_PADDING_BYTES))), size) for size in sizes
        )
        assert [job.input_bytes for job in nearest(jobs, wanted, 8)] == sorted(size for _, size in ranked[:8])


def test_memory_stops_growing_however_many_jobs_and_users_come():
    chance, learner, kept = random.Random(0), Learner(), []
    for _ in range(2):
        for _ in range(3000):
            learner.observe(plausible_job(chance, f"user {chance.random()}", failing_share=0.5))
        kept.append(len(pickle.dumps(learner)))
    assert kept[1] < 1.1 * kept[0] < 50_000


def test_readers_need_no_lock_while_one_thread_writes():
    chance, learner = random.Random(0), Learner()
    jobs = [replace(any_job(chance), tool=f"tool {index % 3}") for index in range(6000)]
    writer = threading.Thread(target=lambda: [learner.observe(job) for job in jobs])
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    writer.start()
    try:
        while writer.is_alive():
            prediction = ask(learner, chance.choice(jobs))
            assert prediction is None or prediction.request_bytes > 0
            assert all(learner.summarise(tool).jobs for tool in learner.tools())
    finally:
        writer.join()
        sys.setswitchinterval(interval)
    assert sum(learner.summarise(tool).jobs for tool in learner.tools()) == len(jobs)
