import sys

from tpv_oom.admin.commands import output


def read_a_quarter(capsys):
    with output.progress_bar(total=10_000, bar_format="tpv-oom: read {n:,} jobs: {percentage:3.0f}%") as bar:
        bar.update(2500)
    return capsys.readouterr()


def test_a_log_gets_nothing_for_quick_work(capsys):
    assert read_a_quarter(capsys) == ("", "")


def test_a_log_gets_the_count_and_the_share_of_slow_work(capsys, monkeypatch):
    monkeypatch.setattr(output, "_LOG_SECONDS", 0)
    printed = read_a_quarter(capsys)
    assert printed.out == ""
    assert "tpv-oom: read 2,500 jobs:  25%" in printed.err
    assert printed.err.endswith("\n")


def test_a_terminals_line_is_wiped_afterwards(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    *_, line, wipe, rest = read_a_quarter(capsys).err.split("\r")
    assert "%" in line
    assert (wipe, rest) == (" " * len(line), "")
