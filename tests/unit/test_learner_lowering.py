"""Lowering must cost a job little. Each tool is a seeded model, with inputs that vary fourfold."""

import random
from collections import deque
from dataclasses import dataclass, replace
from statistics import mean

import pytest

from tpv_oom.plugin.learning.learner import Learner
from tpv_oom.plugin.learning.observations import Observation

GB = 2**30
CONFIGURED_GB = 32
seeds = pytest.mark.parametrize("seed", range(3))


@dataclass
class Run:
    need_gb: float
    slowdown: float = 1
    lost_share: float = 0
    has_worked: bool = True
    first_gb: float = 0


def steady(input_gb, size_gb):
    return Run(1 + input_gb, has_worked=size_gb >= 1 + input_gb)


def rereading(slowdown, lost_share):
    return lambda input_gb, size_gb: Run(0.5, slowdown, lost_share) if size_gb < 2 * input_gb else Run(0.5)


def sorter(share, slowdown=1):
    return lambda input_gb, size_gb: Run(share * size_gb, slowdown if size_gb < CONFIGURED_GB else 1)


def java_with_its_default_heap(input_gb, size_gb):
    return Run(0.5 + min(size_gb / 4, 2 * input_gb), has_worked=size_gb / 4 > input_gb)


def run(tool, jobs, seed=0, noise=0.03, at_once=1, learner=None):
    """Return each job's last run. A job that fails is retried with the configured memory."""
    chance, learner, running, runs = random.Random(seed), Learner() if learner is None else learner, deque(), []
    for _ in range(jobs):
        input_gb = 4 ** chance.random()
        job = Observation("tool", int(input_gb * GB), configured_bytes=CONFIGURED_GB * GB)
        first_gb = advice.mem_gb if (advice := learner.predict(job)) else CONFIGURED_GB
        job = replace(job, learned_bytes=advice and round(first_gb * GB), enough_bytes=round(first_gb * GB))
        if not (has_worked := (last := tool(input_gb, first_gb)).has_worked):
            last = tool(input_gb, CONFIGURED_GB)
            job = replace(job, failed_bytes=job.enough_bytes, enough_bytes=CONFIGURED_GB * GB)
        runs.append(replace(last, first_gb=first_gb, has_worked=has_worked))
        runtime_s = 100 * input_gb * last.slowdown * chance.lognormvariate(0, noise)
        running.append(replace(job, need_bytes=int(last.need_gb * GB), runtime_s=runtime_s, lost_share=last.lost_share))
        if len(running) == at_once:
            learner.observe(running.popleft())
    return runs


@seeds
@pytest.mark.parametrize(
    "tool",
    [rereading(3.8, 0.73), rereading(1.35, 0.26), rereading(3.8, 0), sorter(0.75, 1.6)],
    ids=["stalls much", "stalls a little", "stall unknown", "elastic"],
)
def test_a_lowering_that_slows_jobs_by_more_than_a_fifth_is_undone(tool, seed):
    runs = run(tool, 100, seed)
    assert runs[3].slowdown > 1.2
    assert sum(each.first_gb < CONFIGURED_GB for each in runs) <= 3


@seeds
@pytest.mark.parametrize("lost_share", [0, 0.11, 0.3])
def test_a_lowering_that_costs_little_is_kept(lost_share, seed):
    assert max(each.first_gb for each in run(rereading(1.1, lost_share), 100, seed)[3:]) < 1


@seeds
def test_noisy_run_times_hide_no_slowdown_and_invent_none(seed):
    assert mean(each.slowdown for each in run(rereading(2, 0), 150, seed, noise=0.3)) < 1.2
    assert mean(each.first_gb > 8 for each in run(steady, 150, seed, noise=0.3)[10:]) < 0.1


@pytest.mark.parametrize("seed", range(8))
def test_a_small_stall_keeps_noisy_run_times_from_hiding_a_slowdown(seed):
    assert mean(each.slowdown for each in run(rereading(1.5, 0.1), 150, seed, noise=0.3)[10:]) < 1.2


def test_galaxys_metadata_step_does_not_hide_the_slowdown_of_a_short_job():
    learner, first_sizes_gb = Learner(), []
    for number in range(20):
        job = Observation("tool", GB, configured_bytes=CONFIGURED_GB * GB)
        first_gb = advice.mem_gb if (advice := learner.predict(job)) else CONFIGURED_GB
        seconds = 4 if first_gb == CONFIGURED_GB else 6.5
        times = {"tool_seconds": seconds, "runtime_s": round(seconds) + 12 + number % 3}
        given = {"learned_bytes": advice and round(first_gb * GB), "enough_bytes": round(first_gb * GB)}
        learner.observe(replace(job, need_bytes=GB, **given, **times))
        first_sizes_gb.append(first_gb)
    assert min(first_sizes_gb) < CONFIGURED_GB
    assert first_sizes_gb[10:] == [CONFIGURED_GB] * 10


def test_lowering_resumes_if_jobs_are_as_slow_with_the_configured_memory():
    run(steady, 20, learner=(learner := Learner()))
    slower_version = run(lambda *sizes: replace(steady(*sizes), slowdown=2), 150, learner=learner)
    assert mean(each.first_gb < 8 for each in slower_version[-50:]) > 0.85


@seeds
def test_a_tool_that_takes_what_it_is_given_is_recognised_after_one_step(seed):
    sizes = [each.first_gb for each in run(sorter(0.75), 100, seed)]
    assert min(sizes) >= 0.75 * CONFIGURED_GB
    assert mean(size < CONFIGURED_GB for size in sizes) > 0.8, "the one step costs nothing, and is kept"


@pytest.mark.parametrize(("share", "at_once"), [(0.75, 1), (0.75, 40), (0.5, 200), (0.9, 1), (0.95, 1)])
def test_it_is_not_ratcheted_once_the_first_jobs_are_forgotten(share, at_once):
    sizes = [each.first_gb for each in run(sorter(share), 1600, at_once=at_once)]
    assert mean(sizes[-100:]) >= 0.85 * share * CONFIGURED_GB


@seeds
@pytest.mark.parametrize("share", [0.25, 0.75])
def test_nor_if_the_share_that_it_takes_varies(share, seed):
    chance = random.Random(seed)
    runs = run(lambda _, size_gb: Run(0.5 + share * size_gb * chance.uniform(0.85, 1.15)), 700, seed)
    assert mean(each.first_gb for each in runs[-100:]) >= 0.85 * share * CONFIGURED_GB


def test_a_need_that_has_really_fallen_is_followed():
    run(lambda *_: Run(16), 20, learner=(learner := Learner()))
    assert mean(each.first_gb < 5 for each in run(lambda *_: Run(4), 100, learner=learner)[-50:]) > 0.85


@seeds
def test_java_with_its_default_heap_soon_stops_failing(seed):
    assert mean(not each.has_worked for each in run(java_with_its_default_heap, 100, seed)[10:]) <= 0.05


@seeds
def test_a_steady_tool_gets_little_more_than_it_needs(seed):
    runs = run(steady, 60, seed)[10:]
    assert all(each.has_worked and each.first_gb <= 1.25 * each.need_gb for each in runs)
