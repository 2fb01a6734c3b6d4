# ruff: noqa: F401, F811 (fixtures are imported)
import json
import logging
import threading
import time
from datetime import datetime, timedelta
from itertools import starmap
from types import SimpleNamespace
from unittest.mock import ANY

import pytest
from sqlalchemy import event
from support.history import (
    BWA,
    GB,
    START,
    Job,
    any_history,
    busy_site,
    failure,
    history,
    ladder,
    postgres,
    postgres_history,
)
from tpv.commands.test import mock_galaxy

from tpv_oom.plugin.core.decision import Advice
from tpv_oom.plugin.core.record import Attempt, Cause, Ending, FailedAttempt, Record, Stop, with_record
from tpv_oom.plugin.core.settings import Settings
from tpv_oom.plugin.history import advisor as advisor_module
from tpv_oom.plugin.history import reader
from tpv_oom.plugin.history.advisor import Advisor, Follower
from tpv_oom.plugin.learning.learner import usable_gb


@pytest.fixture(autouse=True)
def _no_rest(monkeypatch):
    monkeypatch.setattr(advisor_module, "_REST_PER_WORK", 0)


def new_job(user=1, input_bytes=GB, **parameters):
    job = mock_galaxy.Job()
    job.user_id, job.tool_id, job.dynamic_tool_id = user, "sort", None
    job.parameters = [SimpleNamespace(name=name, value=json.dumps(value)) for name, value in parameters.items()]
    job.add_input_dataset(mock_galaxy.DatasetAssociation("input", mock_galaxy.Dataset("input", input_bytes), None))
    return job


def informed(history, **settings):
    advisor = Advisor(history.engine, Settings(**{"learn": (".*",), **settings}))
    advisor.refresh()
    return advisor


def ids_of_a_pass(following):
    return [job.id for batch in following.newly_ended() for job in batch]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def test_a_job_starts_at_the_size_that_rescued_its_like_in_another_version(any_history):
    any_history.add(ladder(4, 8, 16, tool=f"{BWA}/0.7.17"))
    advice = informed(any_history).advise(new_job(), f"{BWA}/0.7.18", 4)
    assert advice.mem_gb == 16
    assert "ran out of memory" in advice.reason


def test_a_fractional_size_comes_back_as_it_was(history):
    history.add(ladder(3.8, 7.6, 15.2))
    assert informed(history).advise(new_job(), "sort", 3.8).mem_gb == 15.2


@pytest.mark.parametrize("unlike", [{"user": 2}, {"input_bytes": 1000}])
def test_one_rescue_does_not_raise_other_jobs(history, unlike):
    history.add(ladder(4, 8, 16))
    assert informed(history).advise(new_job(**unlike), "sort", 4) is None


def test_only_the_chosen_tools_are_advised(history):
    history.add(ladder(4, 8, tool="sort"), ladder(4, 8, tool="resort"))
    advisor = informed(history, learn=("so",))
    assert [advisor.has_history(tool) for tool in ("sort", "resort", None)] == [True, False, False]
    assert advisor.advise(new_job(), "resort", 4) is None


def test_lowering_is_a_separate_switch(history):
    history.extend(ladder(32, peak_gb=2.5) for _ in range(10))
    assert informed(history).advise(new_job(), "sort", 32) is None
    assert informed(history, learn_lower=True).advise(new_job(), "sort", 32).mem_gb == 3


def test_without_lowering_a_tool_that_has_run_short_is_never_lowered(history):
    history.add(ladder(32, 64, peak_gb=40, user=2), *(ladder(32, peak_gb=2.5) for _ in range(10)))
    assert informed(history, learn_lower=True).advise(new_job(), "sort", 32).mem_gb == 3
    assert informed(history).advise(new_job(), "sort", 32) is None


def test_each_value_of_a_parameter_gets_its_own_size(any_history):
    ladders = {"small": (4,), "standard": (4, 8), "everything": (4, 8, 16, 32)}
    for name, sizes in ladders.items():
        any_history.add(ladder(*sizes, parameters={"source": {"database": name, "__current_case__": 0}}))
    advisor = informed(any_history)
    advice = [advisor.advise(new_job(source={"database": name}), "sort", 4) for name in (*ladders, "unseen")]
    assert [each and each.mem_gb for each in advice] == [None, 8, 32, None]
    assert advice[2].reason.startswith("the most similar job (mainly by parameter source|database) needed 32 GB")


def test_a_job_that_waits_is_not_predicted_again(history):
    history.add(ladder(4, 8))
    advisor, job = informed(history), new_job()
    first = advisor.advise(job, "sort", 4)
    history.add(ladder(4, 8, 16))
    advisor.refresh()
    del job.input_datasets
    assert advisor.advise(job, "sort", 4) is first is not None


def test_peaks_that_pass_their_limit_by_a_few_pages_cost_no_further_gb(history):
    history.extend(ladder(4, peak_gb=4.001) for _ in range(10))
    assert informed(history, learn_lower=True).advise(new_job(), "sort", 4) is None


def run_in_turn(history, configured_gb, jobs, **outcome):
    """Return the first size of each job, on a site that learns from each before the next."""
    advisor, sizes = informed(history, learn_lower=True), []
    for _ in range(jobs):
        advice = advisor.advise(new_job(), "sort", configured_gb)
        given = (
            Attempt("slurm", advice.mem_gb, configured_mem_gb=configured_gb)
            if advice
            else Attempt("slurm", configured_gb)
        )
        measured = {name: value(given.mem_gb) if callable(value) else value for name, value in outcome.items()}
        history.add(Job(params=with_record({}, Record(current=given)), **measured))
        advisor.refresh()
        sizes.append(given.mem_gb)
    return sizes


@pytest.mark.parametrize("earlier", [Job(params={"tpv_mem": 8}, peak_gb=8), Job(params={"tpv_mem": 8})])
def test_three_needs_outweigh_hundreds_of_jobs_that_have_none(history, earlier):
    history.extend([earlier] * 300)
    assert run_in_turn(history, 8, 6, need_gb=0.1, peak_gb=lambda given: given) == [8, 8, 8, 1, 1, 1]


def test_jobs_unlike_those_with_a_need_are_still_sized_by_their_peaks(history):
    history.extend(
        [ladder(64, peak_gb=39, parameters={"db": "large"}), ladder(64, need_gb=0.5, parameters={"db": "small"})] * 20
    )
    advisor = informed(history, learn_lower=True)
    assert [advisor.advise(new_job(db=name), "sort", 64).mem_gb for name in ("large", "small")] == [40, 1]


def test_a_rescued_job_teaches_its_need_and_not_its_peak(history):
    history.add(ladder(4, 12, peak_gb=12, need_gb=5))
    assert set(run_in_turn(history, 4, 5, need_gb=5, peak_gb=lambda given: given)) == {6}


@pytest.mark.parametrize("outcome", [{"peak_gb": 10.1}, {"peak_gb": lambda given: given * 1.01}, {"need_gb": 6}])
def test_a_loose_or_absent_limit_raises_no_job(history, outcome):
    assert set(run_in_turn(history, 4, 12, **outcome)) == {4}


def test_a_lowering_that_made_a_job_of_an_earlier_release_thrash_is_undone(history):
    sizes = run_in_turn(history, 8, 12, need_gb=0.5, measured=lambda given: {"thrashed": given < 3})
    assert sizes == [8, 8, 8, 1] + [8] * 8


@pytest.mark.parametrize(("stalled_seconds", "later_gb"), [(400, 1), (2000, 8), (3700, 1), (10**15, 1)])
def test_the_time_that_a_job_lost_decides_if_it_is_possible(history, stalled_seconds, later_gb):
    def metrics(given_gb):
        return {
            "stalled_seconds": stalled_seconds * (given_gb < 8),
            "thrashed": stalled_seconds == 400 and given_gb < 8,
        }

    assert run_in_turn(history, 8, 6, need_gb=0.5, measured=metrics) == [8, 8, 8, 1, later_gb, later_gb]


def test_where_no_limit_is_enforced_needs_above_a_lowered_size_end_the_lowering(history):
    history.extend([ladder(8, need_gb=0.5)] * 20)
    assert run_in_turn(history, 8, 5, need_gb=3) == [1, 8, 8, 8, 8]


def test_a_need_beyond_any_machine_teaches_nothing(history):
    history.extend([ladder(8, need_gb=0.5)] * 5 + [ladder(8, measured={"need_bytes": 10**15})])
    assert informed(history, learn_lower=True).advise(new_job(), "sort", 8).mem_gb == 1


HEAP, REFUSED = {"heap_was_full": True}, {"stream": "tool_stderr"}


@pytest.mark.parametrize(
    ("how", "first", "retry", "need_gb", "is_raised"),
    [
        pytest.param(HEAP, {}, {"heap_mb": 6800}, 6, False, id="the launcher's heap"),
        pytest.param(HEAP, {"site_heap": "-Xmx1g"}, {"site_heap": "-Xmx1g", "heap_mb": 6800}, 6, False, id="fixed"),
        pytest.param(HEAP, {"site_heap": "-Xmx4g"}, {"site_heap": "-Xmx8g", "heap_mb": 8192}, 6, True, id="it grows"),
        pytest.param(HEAP | {"need_bytes": 3 * GB}, {}, {"heap_mb": 6800}, 6, True, id="it filled the request"),
        pytest.param(HEAP, {}, {}, 6, True, id="no heap was raised"),
        pytest.param(REFUSED, {}, {}, 3, False, id="a wrapper's cap"),
        pytest.param(REFUSED, {}, {}, 6, True, id="it needed more"),
        pytest.param(REFUSED, {"request": "h_vmem=4G"}, {}, 3, True, id="address space"),
        pytest.param(REFUSED | {"killed_at_limit": True}, {}, {}, 3, True, id="a missed spike"),
    ],
)
def test_a_limit_of_the_tools_own_raises_no_first_attempt(history, how, first, retry, need_gb, is_raised):
    record = Record((FailedAttempt(Attempt("slurm", 4, **first), Cause.MEMORY, **how),), Attempt("slurm", 8, **retry))
    history.add(Job(params=with_record({}, record), need_gb=need_gb))
    assert bool(informed(history).advise(new_job(), "sort", 4)) == is_raised


def test_a_need_just_below_a_size_that_failed_costs_one_failure_and_not_all_lowering(history):
    too_small = FailedAttempt(Attempt("slurm", 2, configured_mem_gb=32), Cause.MEMORY)
    rescued = Job(params=with_record({}, Record((too_small,), Attempt("slurm", 32))), need_gb=1.9)
    history.add(*[ladder(32, need_gb=1.9)] * 10, rescued)
    assert set(run_in_turn(history, 32, 10, need_gb=1.9)) <= {4, 5}


def test_a_green_job_that_lost_a_process_teaches_that_its_size_was_too_small(history):
    history.extend([ladder(4, need_gb=0.5)] * 3 + [ladder(4, need_gb=0.5, measured={"lost_process": 1})])
    advisor = informed(history, learn_lower=True)
    assert advisor.advise(new_job(), "sort", 4).is_too_small
    assert advisor.advise(new_job(input_bytes=GB + 1), "sort", 4) is None
    assert advisor.after_failure(new_job(), Record(), failure(2)).mem_gb > 4


def test_a_need_is_learned_in_the_terms_of_mem_where_the_request_is_a_part_of_that(history):
    half = Record(current=Attempt("slurm", 16, request="--mem=16384", tpv_mem_gb=32))
    history.extend([Job(params=with_record({}, half), need_gb=2.2)] * 10)
    assert informed(history, learn_lower=True).advise(new_job(), "sort", 32).mem_gb == 5


def test_a_peak_under_docker_lowers_nothing(history):
    history.extend(Job(params={"tpv_mem": "32"}, containers=("docker",), peak_gb=0.1) for _ in range(10))
    assert informed(history, learn_lower=True).advise(new_job(), "sort", 32) is None


def test_a_need_from_inside_a_container_does(history):
    history.extend(ladder(32, containers=("docker",), peak_gb=0.1, need_gb=2.5) for _ in range(10))
    assert informed(history, learn_lower=True).advise(new_job(), "sort", 32).mem_gb == 3


def test_a_rerun_of_a_lost_job_knows_the_size_that_was_too_small(history):
    history.add(ladder(4, 8, 16, stop=Stop.CEILING), *(ladder(4, peak_gb=1, input_bytes=(GB + 1,)) for _ in range(40)))
    advisor = informed(history)
    assert advisor.advise(new_job(), "sort", 4) == Advice(16, ANY, is_too_small=True)
    assert advisor.advise(new_job(user=2), "sort", 4) is None


@pytest.mark.parametrize(
    ("last", "stop", "settings", "would_help"),
    [
        (failure(4), Stop.NO_RULE, {}, True),
        (failure(4), Stop.TOOL_LIMIT, {}, False),
        (failure(4, Cause.WALLTIME), Stop.NO_RULE, {}, False),
        (failure(4), Stop.NO_RULE, {"learn": ("other",)}, False),
        (failure(4), Stop.OBSERVE_ONLY, {"observe_only": True}, False),
    ],
)
def test_a_loss_is_known_at_once_and_after_a_restart(history, last, stop, settings, would_help):
    advisor, record = informed(history, **settings), Record((last,), ending=Ending(stop))
    assert advisor.after_loss(new_job(), record) == would_help
    history.add(Job(params=with_record({}, record), state="error"))
    for each in (advisor, informed(history, **settings)):
        assert each.advise(new_job(), "sort", 4) == (Advice(4, ANY, is_too_small=True) if would_help else None)


def test_a_retry_learns_from_a_job_that_is_still_climbing(history):
    advisor = informed(history)
    assert advisor.after_failure(new_job(), Record((failure(4), failure(8))), failure(16)) is None
    assert 16 < advisor.after_failure(new_job(), Record(), failure(4)).mem_gb < 17
    assert advisor.after_failure(new_job(), Record(), failure(4, Cause.WALLTIME)) is None
    assert advisor.after_failure(SimpleNamespace(), Record(), failure(4)) is None


@pytest.mark.parametrize("settings", [{"learn": ()}, {"observe_only": True}])
def test_retries_learn_nothing_unless_learning_is_on(history, settings):
    history.add(ladder(4, 8, 16))
    assert informed(history).after_failure(new_job(), Record(), failure(4)).mem_gb == 16
    assert informed(history, **settings).after_failure(new_job(), Record(), failure(4)) is None


def test_advice_follows_new_history(history):
    history.add(ladder(4, 8))
    advisor = informed(history)
    assert advisor.advise(new_job(), "sort", 4).mem_gb == 8
    history.add(ladder(4, 8, 16))
    advisor.refresh()
    assert advisor.advise(new_job(), "sort", 4).mem_gb == 16


def test_a_users_own_tool_is_not_sized_as_its_namesake(history):
    history.add(ladder(4, 8))
    job = new_job()
    job.dynamic_tool_id = 7
    assert informed(history).advise(job, "sort", 4) is None


@pytest.mark.parametrize(
    ("request_gb", "configured_gb", "expected"),
    [(0.2, 8, 1), (8.1, 8, 9), (0.2, 3.8, 1), (3.1, 3.8, 3.8), (7.6, 3.8, 7.6), (0.125, 0.5, 0.125), (2.2, None, 3)],
)
def test_sizes_suit_the_templates_that_suit_the_configured_size(request_gb, configured_gb, expected):
    assert repr(usable_gb(round(request_gb * GB) / GB, configured_gb)) == repr(expected)


def test_the_thread_reads_at_the_start_and_then_follows(any_history, caplog):
    caplog.set_level(logging.INFO, "tpv_oom")
    advisor = Advisor(any_history.engine, Settings(learn=(".*",), learn_refresh_seconds=0.1))
    advisor.start()
    try:
        assert wait_until(lambda: "tpv-oom has read the history" in caplog.text)
        any_history.add(ladder(4, 8))
        assert wait_until(lambda: advisor.advise(new_job(), "sort", 4))
    finally:
        advisor.stop()
    assert caplog.text.count("tpv-oom has read the history") == 1
    assert "tpv-oom history" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize("settings", [Settings(), Settings(learn=(".*",), observe_only=True)])
def test_no_thread_runs_unless_learning_is_on(history, settings):
    advisor = Advisor(history.engine, settings)
    advisor.start()
    names = [thread.name for thread in threading.enumerate()]
    advisor.stop()
    assert "tpv-oom history" not in names


def test_advice_does_not_wait_for_a_query_that_hangs(history):
    history.add(ladder(4, 8))
    advisor = informed(history)
    hanging, released = threading.Event(), threading.Event()
    event.listen(history.engine, "before_cursor_execute", lambda *_: (hanging.set(), released.wait(30)))
    advisor.start()
    try:
        assert hanging.wait(30)
        assert advisor.advise(new_job(), "sort", 4).mem_gb == 8
    finally:
        released.set()
        advisor.stop()


def test_while_the_history_is_unreadable_the_configured_memory_stands(any_history, caplog):
    any_history.add(ladder(4, 8))
    advisor = informed(any_history)
    any_history.add(ladder(4, 8, tool="join"))
    any_history.execute("ALTER TABLE job_metric_numeric RENAME TO hidden")
    advisor.refresh()
    advisor.refresh()
    assert advisor.advise(new_job(), "sort", 4) is None
    assert caplog.text.count("cannot read the history") == 1

    any_history.execute("ALTER TABLE hidden RENAME TO job_metric_numeric")
    advisor.refresh()
    assert [advisor.advise(new_job(), tool, 4).mem_gb for tool in ("sort", "join")] == [8, 8]


def test_a_fault_in_advising_is_logged_once_and_not_raised(history, caplog):
    history.add(ladder(4, 8))
    advisor = informed(history)
    assert [advisor.advise(SimpleNamespace(), "sort", 4) for _ in range(3)] == [None] * 3
    assert caplog.text.count("could not size a job") == 1


def test_jobs_come_once_in_the_order_in_which_they_end(any_history):
    any_history.add(Job(state="running"), Job(ended=START + timedelta(seconds=9)), Job())
    following = Follower(any_history.engine, bool)
    assert ids_of_a_pass(following) == [3, 2]

    any_history.change(1, state="ok", update_time=START + timedelta(days=1))
    assert ids_of_a_pass(following) == [1]

    any_history.change(2, update_time=START + timedelta(days=2))
    any_history.add(Job(ended=START + timedelta(days=1, minutes=-5)))  # Its commit was slow.
    assert ids_of_a_pass(following) == [4]
    assert ids_of_a_pass(following) == []


def test_a_row_from_the_future_hides_no_other(history):
    history.add(Job(ended=datetime(2999, 1, 1)))
    following = Follower(history.engine, bool)
    ids_of_a_pass(following)
    history.add(Job(columns={"update_time": datetime.now() + timedelta(days=1)}))
    assert ids_of_a_pass(following) == [2]


def test_a_job_without_metrics_gets_one_more_pass_for_them(history):
    history.add(Job())
    following = Follower(history.engine, bool)
    ids_of_a_pass(following)
    history.add(Job(runtime_s=None), Job(ended=START + timedelta(days=1)))
    assert [ids_of_a_pass(following) for _ in range(3)] == [[3], [2], []]


def test_only_the_latest_jobs_are_read_even_if_all_ended_at_once(any_history, monkeypatch):
    monkeypatch.setattr(reader, "PAGE_JOBS", 4)
    monkeypatch.setattr(advisor_module, "MOST_JOBS", 12)
    any_history.extend(Job(ended=START) for _ in range(20))
    following = Follower(any_history.engine, bool)
    assert ids_of_a_pass(following) == list(range(9, 21))
    assert ids_of_a_pass(following) == []


def test_a_pass_leaves_out_a_tools_jobs_that_would_be_forgotten_at_once(history, monkeypatch):
    monkeypatch.setattr(advisor_module, "MOST_JOBS_OF_A_TOOL", 3)
    history.add(Job("rare"), *(Job(f"{BWA}/{version}") for version in range(6)))
    following = Follower(history.engine, bool)
    assert [ids_of_a_pass(following) for _ in range(2)] == [[1, 5, 6, 7], []]


def test_galaxy_can_write_between_any_two_batches(history):
    history.extend(Job() for _ in range(600))
    batches = 0
    for _ in Follower(history.engine, bool).newly_ended():
        assert history.engine.pool.checkedout() == 0
        history.change(1, info="written", update_time=START)
        batches += 1
    assert batches > 2


def test_no_query_scans_a_table(history):
    history.extend(Job(parameters={"k": 31}) for _ in range(600))
    queries = []
    event.listen(history.engine, "before_cursor_execute", lambda *call: queries.append(call[2:4]))
    ids_of_a_pass(Follower(history.engine, bool))
    with history.engine.connect() as connection:
        steps = [
            row.detail
            for sql, values in list(queries)
            for row in connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {sql}", values)
        ]
    assert any("ix_job_update_time" in step for step in steps)
    assert not [step for step in steps if "ORDER BY" in step or (step.startswith("SCAN") and "anon" not in step)]
