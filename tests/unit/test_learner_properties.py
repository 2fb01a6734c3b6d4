"""What holds for any history, checked on seeded random ones."""

import math
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tpv_oom.admin.commands.suggest import ToolHistory
from tpv_oom.plugin.learning.learner import Learner
from tpv_oom.plugin.learning.observations import KERNEL_SLACK, Input, Observation, Submission
from tpv_oom.plugin.learning.tool_model import ToolModel

GB = 2**30
USERS = (None, "ann", "bob", "cat")
VALUES = (None, True, -1, 0, 1e308, "nan", "inf", "\ud800", "", "hg38", [1], {"a": 1}, 10**400)
TIMES = (None, 0, 1, 100, 3e7)
seeds = pytest.mark.parametrize("seed", range(6))
pytestmark = pytest.mark.filterwarnings("error")


def any_size(chance):
    return chance.choice([None, 0, -1, 1, 4 * GB, 2**62, int(chance.lognormvariate(21, 3))])


def any_job(chance):
    """The sizes need not agree with each other: a database can hold anything."""
    size, peak, enough, failed, configured, learned = (any_size(chance) for _ in range(6))
    submission = Submission(
        {
            f"input{index}": Input(any_size(chance), chance.choice([None, "bam"]))
            for index in range(chance.randrange(9))
        },
        {f"option{chance.randrange(99)}": chance.choice(VALUES) for _ in range(chance.randrange(9))},
    )
    configured = configured and abs(configured)
    job = Observation("tool", size, peak, enough, failed, None, chance.choice(USERS), configured, learned, submission)
    return replace(job, need_bytes=any_size(chance), lost_share=chance.random() ** 20, runtime_s=chance.choice(TIMES))


def plausible_job(chance, user, failing_share):
    size, enough = int(chance.lognormvariate(20, 2)), GB * 2 ** chance.randrange(7)
    peak = chance.choice([None, enough, 240 * GB + enough, int(enough * chance.uniform(0.51, 1))])
    failed = enough // 2 if chance.random() < failing_share else None
    return Observation("tool", size, peak, enough, failed, user=user, configured_bytes=chance.choice([None, 4 * GB]))


def request_bytes(learner, chance, user):
    prediction = learner.predict(Observation("tool", any_size(chance), user=user, configured_bytes=4 * GB))
    return prediction.mem_gb * GB if prediction else 4 * GB


def take(learner, job):
    for prediction in filter(None, (learner.predict(job), learner.after_failure(job))):
        assert 0 < prediction.mem_gb < math.inf
    learner.observe(job)


@seeds
def test_any_history_gives_a_positive_size_or_none(seed):
    chance, learner, summary = random.Random(seed), Learner(), ToolHistory()
    for _ in range(300):
        take(learner, job := any_job(chance))
        summary.add(job)
    assert isinstance(outcome := summary.better_size_gb(), str) or outcome > 0


@seeds
def test_only_a_users_own_failures_can_raise_a_request_while_one_user_fails(seed):
    chance, learner = random.Random(seed), Learner()
    for _ in range(300):
        user = chance.choice(USERS)
        learner.observe(plausible_job(chance, user, failing_share=0.8 if user == "bob" else 0))
        assert request_bytes(learner, chance, "ann") <= 4 * GB * KERNEL_SLACK + 1


@seeds
@pytest.mark.parametrize("may_lower", [True, False])
def test_a_request_stays_within_what_rescued_a_job_and_is_lowered_only_if_allowed(seed, may_lower):
    chance, learner, largest = random.Random(seed), Learner(may_lower=may_lower), 4 * GB
    for _ in range(200):
        job = plausible_job(chance, chance.choice(USERS), failing_share=0.1)
        learner.observe(job)
        largest = max(largest, job.enough_bytes if job.failed_bytes else 0)
        size = request_bytes(learner, chance, chance.choice(USERS))
        assert (1 if may_lower else 4 * GB) <= size <= largest * KERNEL_SLACK + 1


@seeds
def test_no_job_is_raised_while_none_has_failed_whatever_was_measured(seed):
    chance, learner, history = random.Random(seed), Learner(rounds_up=True), ToolHistory()
    for _ in range(200):
        given = request_bytes(learner, chance, user := chance.choice(USERS))
        assert given <= 4 * GB
        peak, need = (chance.choice([None, int(4 * GB * chance.lognormvariate(0, 1))]) for _ in range(2))
        job = Observation("tool", GB, peak, int(given), user=user, configured_bytes=4 * GB, need_bytes=need)
        learner.observe(job := replace(job, lost_share=chance.random() < 0.05))
        history.add(job)
    assert isinstance(outcome := history.better_size_gb(), str) or outcome <= 4


def test_memory_stops_growing_however_many_jobs_users_and_parameters_come():
    chance, model, kept = random.Random(0), ToolModel(Observation("tool"), 0.05, may_lower=True), []
    for _ in range(2):
        for _ in range(600):
            job = plausible_job(chance, f"user {chance.random()}", failing_share=0.5)
            model.observe(replace(job, submission=Submission(parameters={str(chance.random()): 1})))
        kept.append(len(pickle.dumps(model)))
    assert kept[1] < 1.01 * kept[0] < 150_000


def test_any_thread_may_ask_while_others_teach():
    chance, learner = random.Random(0), Learner()
    jobs = [replace(any_job(chance), tool=f"tool {index % 3}") for index in range(600)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda job: take(learner, job), jobs))
    assert len(learner) == 3
