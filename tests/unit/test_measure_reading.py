"""What is made of a job's records, which a user's job wrote."""

import os
import random

import pytest

from tpv_oom.measure.reading import Measurement, measurement_of, read_file

SAME = b"same 1\n"


def record(kills=0, need=30, peak=60):
    return b"limit 64\nbegan 1\nkills %d\ncounted 1\npeak %d\nneed %d\ncomplete 1\n" % (kills, peak, need)


def test_a_whole_record():
    assert measurement_of(record(), SAME) == Measurement(oom_kills=0, need_bytes=30, peak_bytes=60, limit_bytes=64)


def test_no_record():
    assert measurement_of(b"", b"") == Measurement()


def test_a_record_that_a_kill_cut_short_convicts_but_neither_acquits_nor_sizes():
    assert measurement_of(b"limit 64\nbegan 1\n", SAME) == Measurement(limit_bytes=64)
    assert measurement_of(b"limit 64\nbegan 1\nkills 1\nneed 3", SAME) == Measurement(oom_kills=1, limit_bytes=64)


@pytest.mark.parametrize("tool", [b"", b"began 1\n", b"shared 1\nbegan 1\n"])
def test_the_jobs_cgroup_says_nothing_of_a_tool_that_ran_elsewhere(tool):
    assert measurement_of(record(), tool) == Measurement()


def test_a_tool_in_a_cgroup_of_its_own_is_judged_by_that():
    assert measurement_of(b"shared 1\nbegan 1\n", record(kills=1)).oom_kills == 1
    assert measurement_of(record(need=5), record(need=40)).need_bytes == 40
    assert measurement_of(record(need=50), record(need=40)).need_bytes == 50


def test_nothing_counts_of_a_cgroup_that_turned_out_to_be_shared():
    assert measurement_of(b"limit 64\nkills 1\nthrashed 1\nshared 1\n", SAME) == Measurement()


def test_a_job_that_stopped_thrashing_long_ago_did_not_thrash():
    assert measurement_of(b"limit 64\nthrashed 1\n", SAME).thrashed
    assert not measurement_of(b"limit 64\nthrashed 1\nthrashed 0\n", SAME).thrashed


@pytest.mark.parametrize("digits", [b"0", b"-5", b"1e9", b"9" * 16, b"9" * 5000], ids=len)
def test_an_impossible_size_is_no_size(digits):
    assert measurement_of(record().replace(b"need 30", b"need " + digits), SAME).need_bytes is None


def test_damaged_records_give_values_that_a_database_can_hold():
    rng = random.Random(0)
    pieces = [*record().split(), b"pipe", b"same", b"later_kills", b" ", b" ", b"\n", b"\n", b"\xff\0", b"9" * 19, b"-"]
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
