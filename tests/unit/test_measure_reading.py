"""What is made of a job's records, which a user's job wrote."""

import os
import random

import pytest

from tpv_oom.plugin.measure.job_record import Measurement, measurement_of, read_file

SAME = b"same 1\n"


def record(kills=0, need=30, peak=60):
    """As version 0.2.0 wrote it."""
    return b"limit 64\nbegan 1\nkills %d\ncounted 1\npeak %d\nneed %d\ncomplete 1\n" % (kills, peak, need)


def test_a_whole_record():
    assert measurement_of(record(), SAME) == Measurement(oom_kills=0, need_bytes=30, peak_bytes=60, limit_bytes=64)


def test_no_record():
    assert measurement_of(b"", b"") == Measurement()


def test_a_record_that_a_kill_cut_short_convicts_but_neither_acquits_nor_sizes():
    assert measurement_of(b"limit 64\nbegan 1\n", SAME) == Measurement(limit_bytes=64)
    assert measurement_of(b"limit 64\nbegan 1\nkills 1\nneed 3", SAME) == Measurement(
        oom_kills=1, reached_limit=True, limit_bytes=64
    )


@pytest.mark.parametrize("tool", [b"", b"began 1\n", b"shared 1\nbegan 1\n"])
def test_the_jobs_cgroup_says_nothing_of_a_tool_that_ran_elsewhere(tool):
    assert measurement_of(record(), tool) == Measurement()


def test_a_tool_in_a_cgroup_of_its_own_is_judged_by_that():
    assert measurement_of(b"shared 1\nbegan 1\n", record(kills=1)).oom_kills == 1
    assert measurement_of(record(need=5), record(need=40)).need_bytes == 40
    assert measurement_of(record(need=50), record(need=40)).need_bytes == 50


def test_nothing_counts_of_a_cgroup_that_turned_out_to_be_shared():
    assert measurement_of(b"limit 64\nkills 1\nthrashed 1\nshared 1\n", SAME) == Measurement()


def test_a_container_that_took_its_watcher_with_it_has_a_need_but_is_not_acquitted():
    found = measurement_of(b"", b"limit 64\nneed 30\nstall 9000 0 0\n")
    assert (found.oom_kills, found.need_bytes) == (None, 30)


@pytest.mark.parametrize(
    ("stalls", "seconds", "thrashed"),
    [
        (["20000 0 0"], 0, False),
        (["20000 2500 13500"], 13.5, True),
        (["20000 13500 0"], 13.5, True),
        (["20000 1300 2400"], 2.4, False),
        (["4000 0 3000"], 3, False),
        (["36000000 0 0", "36360000 0 300000"], 300, True),
        (["600000 0 500000", "36000000 0 500000", "36360000 0 500000"], 500, False),
    ],
)
def test_a_job_thrashed_if_it_lost_half_of_its_time_or_of_its_last_minutes(stalls, seconds, thrashed):
    found = measurement_of(record() + "".join(f"stall {each}\n" for each in stalls).encode(), SAME)
    assert (found.stalled_seconds, found.thrashed) == (seconds, thrashed)


@pytest.mark.parametrize(("limit", "need", "kept"), [(64, 64, 64), (64, 65, None), (0, 65, 65), (0, 10**14, None)])
def test_a_need_above_the_limit_or_any_machine_is_no_measurement(limit, need, kept):
    assert measurement_of(record(need=need).replace(b"limit 64", b"limit %d" % limit), SAME).need_bytes == kept


@pytest.mark.parametrize(("end", "was_killed"), [(b"gone 1\n", True), (b"exited 1\ngone 1\n", False), (b"", False)])
def test_a_script_was_killed_if_its_watcher_outlived_it_unwarned(end, was_killed):
    assert measurement_of(b"trapped 1\n" + end, SAME).script_was_killed is was_killed


def test_the_last_word_on_thrashing_of_an_older_record_stands():
    assert measurement_of(b"limit 64\nthrashed 1\n", SAME).thrashed
    assert not measurement_of(b"limit 64\nthrashed 1\nthrashed 0\n", SAME).thrashed


@pytest.mark.parametrize("digits", [b"0", b"-5", b"1e9", b"9" * 16, b"9" * 5000], ids=len)
def test_an_impossible_size_is_no_size(digits):
    assert measurement_of(record().replace(b"need 30", b"need " + digits), SAME).need_bytes is None


def test_damaged_records_give_values_that_a_database_can_hold():
    rng = random.Random(0)
    pieces = [
        *record().split(),
        b"stall",
        b"same",
        b"later_kills",
        b" ",
        b" ",
        b"\n",
        b"\n",
        b"\xff\0",
        b"9" * 19,
        b"-",
    ]
    for _ in range(2000):
        job, tool = (record() + SAME + b"".join(rng.choices(pieces, k=60)) for _ in range(2))
        assert all(value is None or 0 <= value < 1 << 63 for value in vars(measurement_of(job, tool)).values())


def test_only_the_start_of_a_plain_file_is_read(tmp_path):
    with open(tmp_path / "large", "wb") as file:
        file.truncate(1 << 32)
    (tmp_path / "link").symlink_to(tmp_path / "large")
    os.mkfifo(tmp_path / "fifo")
    assert len(read_file(tmp_path / "large")) == 1 << 20
    assert [read_file(tmp_path / name) for name in ("link", "fifo", "missing", ".")] == [b""] * 4
