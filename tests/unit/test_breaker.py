from tpv_oom.plugin.core.breaker import Breaker

KEY = ("bwa", 1)


def opened(now=0):
    breaker = Breaker(jobs=3, seconds=100)
    assert [breaker.ladder_lost(KEY, job_id, now) for job_id in range(4)] == [False, False, True, False]
    return breaker


def test_it_opens_for_one_tool_and_user():
    breaker = opened()
    assert [key in breaker.open_until(1) for key in (KEY, ("bwa", 2), ("cat", 1))] == [True, False, False]


def test_it_closes_after_a_quiet_time_or_a_rescue():
    assert KEY not in opened().open_until(100)
    breaker = opened()
    breaker.rescued(KEY, 1)
    assert KEY not in breaker.open_until(2)


def test_while_it_is_open_retries_trickle_and_a_rescue_frees_them_all():
    breaker = opened()
    assert [job_id for job_id in range(10, 20) if breaker.lets_through(KEY, job_id, 1)] == [10, 11]
    breaker.ladder_lost(KEY, 10, 2)
    assert [job_id for job_id in range(11, 20) if breaker.lets_through(KEY, job_id, 3)] == [11, 12]
    breaker.rescued(KEY, 4)
    assert all(breaker.lets_through(KEY, job_id, 5) for job_id in range(12, 20))


def test_a_few_jobs_go_ahead_and_the_rest_wait_for_their_result():
    breaker = Breaker(jobs=3, seconds=100)
    for job_id in range(5):
        breaker.retry_failed(KEY, job_id, 0)
    assert [breaker.lets_through(KEY, job_id, 1) for job_id in range(5)] == [True, True, True, False, False]
    breaker.rescued(KEY, 2)
    assert breaker.lets_through(KEY, 4, 3)


def test_jobs_do_not_wait_for_ever_on_others_that_never_report():
    breaker = Breaker(jobs=1, seconds=100)
    breaker.retry_failed(KEY, 1, 0)
    assert [breaker.lets_through(KEY, 2, now) for now in (99, 100)] == [False, True]


def test_others_take_the_places_of_jobs_that_give_no_result():
    breaker = Breaker(jobs=3, seconds=100)
    for job_id in range(9):
        breaker.retry_failed(KEY, job_id, 0)
    breaker.free_places(KEY, [0, 1], 1)
    assert [job_id for job_id in range(2, 9) if breaker.lets_through(KEY, job_id, 1)] == [2, 3, 4]


def test_it_tells_when_each_open_breaker_closes():
    assert [opened(now=5).open_until(now) for now in (6, 105)] == [{KEY: 105}, {}]


def test_zero_jobs_switches_it_off():
    breaker = Breaker(jobs=0, seconds=100)
    breaker.retry_failed(KEY, 1, 0)
    assert not breaker.ladder_lost(KEY, 1, 0)
    assert KEY not in breaker.open_until(1)
    assert breaker.lets_through(KEY, 2, 1)


def test_it_forgets_the_oldest_when_it_knows_too_many():
    breaker = opened()
    for user in range(2, 10_002):
        breaker.rescued(("bwa", user), 0)
    assert KEY not in breaker.open_until(1)
