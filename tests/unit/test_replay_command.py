"""`tpv-oom replay`, from its arguments to its output."""

import csv
import json
import random
import runpy

import pytest

from tpv_oom.cli import main

GB = 2**30
HEADER = "workflow,tool,input_bytes,peak_bytes,runtime_s,requested_bytes\n"
JOB = f"flow,tool,1000,{GB},3600,{4 * GB}\n"
# The most waste over the best baseline's, and the largest share of first attempts that fail.
BOUNDS = {
    "chipseq": (0.63, 0.05),
    "eager": (0.51, 0.05),
    "gemmaker": (0.70, 0.05),
    "iwd": (0.75, 0.05),
    "galaxy-benchmarks": (0.5, 0.05),
    "usegalaxy-org": (0.55, 0.05),
    "usegalaxy-eu": (0.85, 0.089),
}


@pytest.fixture
def trace(tmp_path):
    path = tmp_path / "trace.csv"
    path.write_text(HEADER + JOB * 10)
    return path


@pytest.fixture
def replay(capsys):
    def run(*arguments):
        return main(["replay", *map(str, arguments)]), *capsys.readouterr()

    return run


def test_the_table_compares_five_policies(replay, trace):
    status, out, err = replay(trace)
    assert (status, err) == (0, "")
    assert [line.split()[:3] for line in out.splitlines()[1:6]] == [
        ["site", "30.0", "0.0%"],
        ["percentile", "15.0", "0.0%"],
        ["maximum", "15.5", "0.0%"],
        ["regression", "15.0", "0.0%"],
        ["learner", "9.1", "0.0%"],
    ]
    assert "On 10 jobs, the learner wastes 0.61 times as much as the best baseline (percentile)." in out


def test_json_holds_the_same_scores(replay, trace):
    result = json.loads(replay(trace, "--json")[1])
    assert (result["jobs"], result["best_baseline"], round(result["waste_ratio"], 2)) == (10, "percentile", 0.61)
    assert result["policies"]["site"] == {
        "wasted_gb_hours": 30,
        "first_attempt_failures": 0,
        "first_attempt_failure_rate": 0,
    }


def test_there_is_no_ratio_to_a_baseline_that_wastes_nothing(replay, trace):
    trace.write_text(HEADER + JOB.replace("3600", "0"))
    assert json.loads(replay(trace, "--json")[1])["waste_ratio"] is None
    assert replay(trace)[0] == 0


def test_decisions_number_the_jobs_from_zero_past_blank_lines(replay, trace, tmp_path):
    trace.write_text(HEADER + (JOB + "\n") * 4)
    replay(trace, "--decisions", tmp_path / "out.csv")
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["row", "first_request_bytes"]
    assert [(int(row), round(int(size) / GB)) for row, size in rows] == [(0, 4), (1, 4), (2, 4), (3, 1)]


def test_a_refused_trace_leaves_earlier_decisions_alone(replay, trace, tmp_path):
    trace.write_text(HEADER + JOB + "flow,tool,1,lots,1,1\n")
    (tmp_path / "out.csv").write_text("earlier")
    status, out, err = replay(trace, "--decisions", tmp_path / "out.csv")
    assert (status, out, (tmp_path / "out.csv").read_text()) == (2, "", "earlier")
    assert err.startswith(f"tpv-oom: {trace}, line 3: peak_bytes 'lots' is not a number.")


def test_decisions_do_not_overwrite_the_trace(replay, trace):
    status, _, err = replay(trace, "--decisions", trace)
    assert (status, trace.read_text()) == (2, HEADER + JOB * 10)
    assert "would overwrite the trace" in err


def test_a_trace_without_jobs_is_refused(replay, trace):
    trace.write_text(HEADER)
    status, _, err = replay(trace)
    assert status == 2
    assert "there are no jobs below the header" in err


def test_a_missing_file_is_named(replay, tmp_path):
    assert replay(tmp_path / "gone.csv") == (2, "", f"tpv-oom: {tmp_path / 'gone.csv'}: No such file or directory\n")


def test_empty_peaks_are_warned_of_apart_from_the_json(replay, trace):
    trace.write_text(HEADER + JOB + "flow,tool,1,,1,1\n")
    status, out, err = replay(trace, "--json")
    assert (status, json.loads(out)["incomplete_jobs"]) == (0, 1)
    assert "is empty in 1 of 2 rows" in err


def test_a_lower_failure_rate_fails_fewer_jobs(replay, trace):
    chance = random.Random(0)
    peaks = (int(GB * chance.lognormvariate(0, 0.5)) for _ in range(800))
    trace.write_text(HEADER + "".join(f"flow,tool,1000,{peak},3600,{32 * GB}\n" for peak in peaks))
    strict, loose = (
        json.loads(replay(trace, "--json", "--failure-rate", rate)[1])["policies"]["learner"] for rate in (0.01, 0.2)
    )
    assert strict["first_attempt_failure_rate"] <= 0.01 < 0.05 < loose["first_attempt_failure_rate"] <= 0.2


@pytest.mark.parametrize("rate", ["5", "0", "nan", "some"])
def test_a_failure_rate_that_is_no_share_is_refused(replay, trace, rate):
    status, _, err = replay(trace, "--failure-rate", rate)
    assert status == 2
    assert f"--failure-rate: '{rate}' will not do. Write a share" in err


def test_help_has_an_example(replay, capsys):
    with pytest.raises(SystemExit):
        replay("--help")
    assert "$ tpv-oom replay trace.csv" in capsys.readouterr().out


@pytest.mark.parametrize("name", BOUNDS)
def test_on_real_traces_the_reference_scorer_agrees_and_the_goal_is_met(replay, reference_data, tmp_path, name):
    path, decisions = reference_data / "traces" / f"{name}.csv", tmp_path / "decisions.csv"
    ours = json.loads(replay(path, "--json", "--decisions", decisions)[1])["policies"]
    scorer = runpy.run_path(str(reference_data / "traces" / "score.py"))
    jobs = scorer["read_trace"](path)
    baselines = scorer["baselines"](jobs)
    wasted, failed = scorer["score"](jobs, scorer["read_decisions"](decisions))
    for policy, expected in {**baselines, "learner": (wasted, failed)}.items():
        assert (ours[policy]["wasted_gb_hours"], ours[policy]["first_attempt_failure_rate"]) == pytest.approx(expected)
    assert wasted <= BOUNDS[name][0] * min(waste for waste, _ in baselines.values())
    assert failed <= BOUNDS[name][1]
