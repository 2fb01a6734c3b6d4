# ruff: noqa: F401, F811 (fixtures are imported)
import csv
import io
import random
import sys
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
from galaxy.security.idencoding import IdEncodingHelper
from sqlalchemy import event
from support.history import (
    BWA,
    GB,
    START,
    Job,
    any_history,
    failure,
    history,
    ladder,
    postgres,
    postgres_history,
    tpv_oom,
)

from tpv_oom.admin.commands import database_options, output
from tpv_oom.plugin.core.record import PARAMETER, Attempt, Cause, Ending, FailedAttempt, Plan, Record, Stop, with_record
from tpv_oom.plugin.history import reader


def report(tpv_oom, history, *options):
    return tpv_oom("report", "--database", history.url, *options)


def with_attempts(*failures, current=None, plan=None, **job):
    return Job(params=with_record({}, Record(failures, current, plan=plan)), **job)


def sized(mem_gb, configured_gb):
    return Attempt("slurm", mem_gb, sized_by="history: the peaks of 9 jobs", configured_mem_gb=configured_gb)


def test_each_tool_is_counted_across_its_versions(tpv_oom, any_history):
    any_history.add(
        Job("cat1"),
        ladder(4, tool=f"{BWA}/1"),
        ladder(4, 8, 16, tool=f"{BWA}/1"),
        ladder(4, 8, stop=Stop.CEILING, tool=f"{BWA}/2"),
        ladder(4, stop=Stop.NO_RULE, tool=f"{BWA}/2"),
        ladder(4, 8, state="running", tool=f"{BWA}/2"),
        with_attempts(failure(10, Cause.WALLTIME), failure(None), current=Attempt(), tool=f"{BWA}/2"),
    )
    result = report(tpv_oom, any_history, "--json").json
    assert [tool["tool"] for tool in result["tools"]] == [BWA, "cat1"]
    assert result["tools"][0] == {
        "tool": BWA,
        "jobs": 6,
        "memory_failures": 7,
        "other_failures": 1,
        "rescued": 2,
        "lost_at_ceiling": 1,
        "lost_below_ceiling": 1,
        "would_retry": 0,
        "failed_gb_hours": (4 + 8 + 4 + 8 + 4 + 4 + 10) / 2,
        "failures_of_unknown_size": 1,
        "unrecorded_memory_failures": 0,
        "gpu_memory_failures": 0,
        "walltime_failures": 1,
        "jobs_lost": 2,
        "users_hit": 1,
        "memory_gb_hours": (4 + 8 + 4 + 8 + 4 + 4) / 2,
        "reruns_by_hand": 0,
        "green_after_kill": 0,
        "given_gb_hours": 4 + 16,
        "needed_gb_hours": None,
        "unused_gb_hours": None,
        "unmeasured_gb_hours": 4 + 16,
        "jobs_with_need": 0,
        "jobs_with_peak_only": 0,
        "jobs_without_request": 0,
        "lost_to_tool_limit": 0,
    }
    assert result["total"]["jobs"] == 7


def test_the_table_has_a_row_for_each_tool_and_a_total(tpv_oom, history):
    history.add(Job("cat1"), ladder(4, 8, 16))
    assert report(tpv_oom, history).out.splitlines()[:4] == [
        "jobs  memory failures  rescued  lost at ceiling  failed GB-hours  tool",
        "   1                2        1                0              6.0  sort",
        "   1                0        0                0              0.0  cat1",
        "   2                2        1                0              6.0  (all tools)",
    ]


def test_the_memory_given_is_set_against_the_memory_needed(tpv_oom, any_history):
    any_history.add(
        ladder(8, tool="gzip", peak_gb=8, need_gb=0.5, runtime_s=7200),
        ladder(8, tool="gzip", peak_gb=6),
        ladder(8, tool="gzip", need_gb=8, measured={"thrashed": 1}),
        ladder(4, tool="no limit", peak_gb=10, need_gb=5),
        ladder(4, tool="no limit", peak_gb=10),
        ladder(64, tool="docker", peak_gb=0.1, containers=("docker",)),
        ladder(2, tool="node", peak_gb=200),
        Job("no size", need_gb=1),
    )
    lines = report(tpv_oom, any_history).out.splitlines()
    assert lines[lines.index("Memory of the attempts that succeeded, in GB-hours:") + 1 :][:7] == [
        "given   needed   unused  not measured  tool",
        " 32.0      7.0     17.0           8.0  gzip",
        " 64.0  unknown  unknown          64.0  docker",
        "  8.0      4.0      0.0           4.0  no limit",
        "  2.0  unknown  unknown           2.0  node",
        "106.0     11.0     17.0          78.0  (all tools)",
        "For 2 jobs with no recorded need, the peak stands in. It counts the page cache, so more may be unused.",
    ]
    rows = {row["tool"]: row for row in csv.DictReader(io.StringIO(report(tpv_oom, any_history, "--csv").out))}
    assert [rows[tool]["given_gb_hours"] for tool in ("gzip", "no size")] == ["32.0", ""]


def test_gb_hours_that_no_failure_tells_are_unknown(tpv_oom, history):
    history.add(ladder(None, stop=Stop.NO_RULE))
    lines = report(tpv_oom, history).out.splitlines()
    assert lines[1].split()[-2:] == ["unknown", "sort"]
    assert "The memory given and needed is unknown: no successful job has a size and a run time." in lines


def test_an_empty_database_is_no_error(tpv_oom, any_history):
    outcome = report(tpv_oom, any_history)
    assert (outcome.status, outcome.out) == (0, "There are no jobs to report on.\n")


def test_observe_only_shows_what_would_have_been_retried(tpv_oom, history):
    would = "It would have been retried with 8 GB."
    observed = with_record({}, Record((failure(4),), ending=Ending(Stop.OBSERVE_ONLY, would, would_retry=True)))
    as_released = {PARAMETER: observed[PARAMETER].replace(',"would_retry":true', "")}
    history.add(*(Job(params=each, state="error") for each in (observed, as_released)))
    history.add(ladder(4, stop=Stop.OBSERVE_ONLY))
    assert "2 jobs would have been retried" in report(tpv_oom, history).out
    assert would in report(tpv_oom, history, "--job", 1).out


def test_observe_only_shows_the_green_jobs_that_lost_a_process(tpv_oom, any_history):
    any_history.add(ladder(4, measured={"lost_process": 1}), ladder(4), ladder(4, metrics={"lost_process": 1}))
    assert report(tpv_oom, any_history, "--json").json["total"]["green_after_kill"] == 1
    assert "1 job lost a process for lack of memory and still ended green" in report(tpv_oom, any_history).out
    assert "its output may be incomplete" in report(tpv_oom, any_history, "--job", 1).out


@pytest.mark.parametrize(
    ("since", "jobs"),
    [
        ("2025-01-01", 3),
        ("2025-01-02", 2),
        ("2025-01-02T00:01Z", 1),
        ("2025-01-02T01:00+02:00", 2),
        ("3d", 1),
        ("1h", 0),
    ],
)
def test_since_goes_by_the_jobs_end(tpv_oom, any_history, since, jobs):
    yesterday = datetime.now(timezone.utc).replace(tzinfo=None) - timedelta(days=1)
    any_history.add(Job(ended=yesterday), Job(), Job(ended=START + timedelta(days=1)))
    assert report(tpv_oom, any_history, "--json", "--since", since).json["total"]["jobs"] == jobs


@pytest.mark.parametrize("since", ["01/02/2025", "yesterday", "30", "", "9999999999d"])
def test_a_doubtful_time_is_refused(tpv_oom, history, since):
    outcome = report(tpv_oom, history, "--since", since)
    assert outcome.status == 2
    assert "--since: this is not a time" in outcome.err


@pytest.mark.parametrize(
    ("tool", "jobs"), [(BWA, 2), ("bwa_mem", 2), (f"{BWA}/1+galaxy0", 1), ("bwa", 0), ("%", 0), ("' OR ''='", 0)]
)
def test_tool_is_a_name_and_not_a_pattern(tpv_oom, history, tool, jobs):
    history.add(Job(f"{BWA}/1+galaxy0"), Job(f"{BWA}/2"), Job(f"{BWA}2/1"), Job(None))
    outcome = report(tpv_oom, history, "--json", "--tool", tool)
    assert outcome.json["total"]["jobs"] == jobs
    assert ("no job matches" in outcome.err) == (jobs == 0)


def test_pages_cover_every_job_once_and_progress_goes_to_stderr(tpv_oom, any_history, monkeypatch):
    monkeypatch.setattr(reader, "PAGE_JOBS", 5)
    monkeypatch.setattr(database_options, "PAGE_JOBS", 5)
    monkeypatch.setattr(output, "_LOG_SECONDS", 0)
    any_history.extend(Job(id=number**6) for number in range(1, 24))
    outcome = report(tpv_oom, any_history, "--json")
    assert outcome.json["total"]["jobs"] == 23
    assert "tpv-oom: read 20 jobs:  87%" in outcome.err


def test_a_damaged_record_is_counted_and_skipped(tpv_oom, history):
    history.add(ladder(4, 8), Job(params={PARAMETER: "{"}), ladder(4, 8))
    outcome = report(tpv_oom, history, "--json")
    assert (outcome.json["damaged_records"], outcome.json["total"]["rescued"]) == (1, 2)
    assert "Job 2: its tpv_oom_record is damaged" in outcome.err
    assert "Its attempts are unknown" in report(tpv_oom, history, "--job", 2).out


def test_csv_keeps_names_as_text(tpv_oom, history):
    history.add(*(Job(name) for name in ("=1+1", "@x", "a;=b", 'c",\r\n=d')))
    text = report(tpv_oom, history, "--csv").out
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [(row["tool"], row["jobs"]) for row in rows] == [
        ("'=1+1", "1"),
        ("'@x", "1"),
        ("a;=b", "1"),
        ('c",  =d', "1"),
    ]
    assert '"a;=b"' in text


@pytest.mark.parametrize("options", [(), ("--job", 1), ("--jobs", "rescued"), ("--jobs", "rescued", "--csv")])
def test_users_text_does_not_drive_the_terminal(tpv_oom, history, options):
    hostile = "\x1b[2J\x07\u202e\rgone"
    failed = failure(4, evidence=hostile, stderr_tail=f"{hostile}\ud800")
    history.add(with_attempts(failed, current=Attempt(hostile, 8), tool=hostile))
    text = report(tpv_oom, history, *options).out
    assert "gone" in text
    assert text.replace("\n", "").isprintable()


def test_a_narrow_encoding_is_no_error(tpv_oom, history, monkeypatch):
    history.add(Job("größe"))
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert report(tpv_oom, history).status == 0
    assert rb"gr\xf6\xdfe" in sys.stdout.buffer.getvalue()


def test_a_jobs_story_has_each_attempt(tpv_oom, any_history):
    failed = failure(4, evidence="MemoryError", stderr_tail="sorting\nMemoryError", exit_code=1, peak_bytes=4 * GB)
    failed = replace(failed, stream="tool_stderr")
    any_history.add(with_attempts(failed, current=Attempt("big", 8, 2, sized_by="scale_mem"), peak_gb=6.5, need_gb=5))
    assert report(tpv_oom, any_history, "--job", 1).out.splitlines() == [
        "Job 1: sort",
        "State ok, user 1, input 1,073,741,824 bytes",
        "",
        "Attempt 1: ran out of memory after 0:30:00",
        "  given:     4 GB, 1 core, on slurm",
        "  need:      unknown",
        "  peak:      4 GB",
        "  exit code: 1",
        "  evidence:  MemoryError (in tool_stderr)",
        "  stderr ends:",
        "    | sorting",
        "    | MemoryError",
        "",
        "Attempt 2: succeeded after 1:00:00",
        "  given:     8 GB, 2 cores, on big",
        "  sized by:  scale_mem",
        "  need:      5 GB",
        "  peak:      6.5 GB",
        "",
        "Rescued on attempt 2.",
        "Failed attempts took 2.00 GB-hours.",
    ]
    attempts = report(tpv_oom, any_history, "--job", 1, "--json").json["attempts"]
    assert [(each["mem"], each["outcome"], each["peak_bytes"], each["need_bytes"]) for each in attempts] == [
        (4, "failed", 4 * GB, None),
        (8, "ok", 6.5 * GB, 5 * GB),
    ]
    assert (attempts[0]["stderr_tail"], attempts[0]["stream"]) == ("sorting\nMemoryError", "tool_stderr")


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (Job(), "No failure is recorded."),
        (ladder(4, stop=Stop.CEILING, detail="That is the most."), "Not retried (ceiling). That is the most."),
        (with_attempts(failure(4), plan=Plan(), state="new"), "The retry is waiting"),
        (with_attempts(failure(4), plan=Plan(), state="deleted"), "now in the state deleted"),
        (with_attempts(current=sized(16, 4)), "history: the peaks of 9 jobs (configured: 4 GB)"),
    ],
)
def test_a_story_says_how_things_stand(tpv_oom, history, job, words):
    history.add(job)
    assert words in report(tpv_oom, history, "--job", 1).out


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--job", 99999999999), "no job 99999999999"),
        (("--job", "f2db41e1fa331b3e"), "takes --galaxy-config"),
        (("--job", "f2db41e1"), "not a job's number or id"),
        (("--job", 1, "--job-config", "job_conf.yml"), "--job-config does not apply"),
        (("--job", 1, "--csv"), "--csv does not apply"),
        (("--plot", "losses.doc"), "End it in .png"),
        (("--plot", "absent/losses.png"), "the folder absent does not exist"),
    ],
)
def test_bad_options_name_the_fix(tpv_oom, any_history, options, words):
    outcome = report(tpv_oom, any_history, *options)
    assert (outcome.status, outcome.out) == (2, "")
    assert words in outcome.err


def test_what_learning_would_save_uses_only_earlier_jobs(tpv_oom, history):
    history.extend(ladder(32, peak_gb=2.5, ended=START + timedelta(hours=hour)) for hour in range(10))
    would = report(tpv_oom, history, "--json").json["learning"]["would_save"]
    assert would["configured"]["wasted_gb_hours"] == 10 * 29.5
    assert would["raised_only"]["saved_gb_hours"] == 0
    # The first three jobs have no history; the others get 3 GB.
    assert would["learned"] == {"wasted_gb_hours": 92, "saved_gb_hours": 7 * 29, "first_attempt_failures": 0}


@pytest.mark.parametrize(
    ("job", "figures"),
    [
        (with_attempts(current=sized(2, 8)), {"lowered": 1, "scored_jobs": 1, "saved_gb_hours": 6}),
        (
            with_attempts(FailedAttempt(sized(2, 8), Cause.MEMORY, seconds=1800), current=Attempt("slurm", 8)),
            {"lowered": 1, "failures_caused": 1, "scored_jobs": 1, "saved_gb_hours": -1},
        ),
        (
            with_attempts(current=sized(16, 4), peak_gb=12),
            {"raised": 1, "failures_avoided": 1, "scored_jobs": 1, "saved_gb_hours": 4 + 8},
        ),
        (with_attempts(current=sized(16, 4), peak_gb=3), {"raised": 1, "scored_jobs": 1, "saved_gb_hours": -12}),
        (with_attempts(current=sized(16, 4)), {"raised": 1}),
    ],
)
def test_what_learning_saved_counts_its_mistakes_too(tpv_oom, history, job, figures):
    history.add(job, ladder(4, 8))
    saved = report(tpv_oom, history, "--json").json["learning"]["saved"]
    assert {name: value for name, value in saved.items() if value} == figures
    assert ("It cost" in report(tpv_oom, history).out) == (saved["saved_gb_hours"] < 0)


def test_the_plot_shows_the_tools_that_lose_and_their_names_as_text(tpv_oom, history):
    matplotlib = pytest.importorskip("matplotlib")
    history.add(ladder(4, 8, tool=f"{BWA}/1", need_gb=1), ladder(2, 4, tool=r"$\bad{$ <b>"), Job("cat1"))
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        assert report(tpv_oom, history, "--plot", "losses.svg").status == 0
    picture = Path("losses.svg").read_text()
    assert picture.index(">bwa_mem<") < picture.index(r">$\bad{$ &lt;b&gt;<")
    assert "cat1" not in picture
    assert (">7 unused<" in picture, ">need unknown<" in picture) == (True, True)


def test_a_plot_of_no_failures_is_still_a_picture(tpv_oom, history):
    pytest.importorskip("matplotlib")
    report(tpv_oom, history, "--plot", "losses.png")
    assert Path("losses.png").read_bytes().startswith(b"\x89PNG")


def test_without_matplotlib_the_extra_is_named(tpv_oom, history, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "`plot` extra" in report(tpv_oom, history, "--plot", "losses.png").err


def at_ceiling(mem_gb, cause=Cause.MEMORY):
    return FailedAttempt(Attempt("slurm", mem_gb, sized_by="scale_mem, at the ceiling"), cause)


@pytest.mark.parametrize(
    ("failures", "stored", "shown"),
    [
        ((failure(4), at_ceiling(8)), Stop.CEILING, "ceiling"),
        ((failure(4), at_ceiling(8)), Stop.NO_RULE, "ceiling"),
        ((failure(4), at_ceiling(8)), Stop.MAX_ATTEMPTS, "ceiling"),
        ((at_ceiling(8, Cause.OTHER), failure(8)), Stop.NO_RULE, "ceiling"),
        ((at_ceiling(8), failure(50)), Stop.NO_RULE, "no_rule"),
        ((failure(4), failure(8)), Stop.NO_RULE, "no_rule"),
        ((failure(4), at_ceiling(8, Cause.OTHER)), Stop.NO_RULE, "no_rule"),
        ((failure(4), at_ceiling(8)), Stop.SWITCHED_OFF, "switched_off"),
        ((failure(4), at_ceiling(8)), Stop.TOOL_LIMIT, "tool_limit"),
    ],
)
def test_the_summary_and_the_job_agree_on_the_ceiling(tpv_oom, history, failures, stored, shown):
    history.add(Job(state="error", params=with_record({}, Record(failures, ending=Ending(stored)))))
    total = report(tpv_oom, history, "--json").json["total"]
    assert (total["lost_at_ceiling"], total["lost_to_tool_limit"]) == (shown == "ceiling", shown == "tool_limit")
    assert report(tpv_oom, history, "--job", 1, "--json").json["ending"]["stop"] == shown
    assert f"Not retried ({shown})." in report(tpv_oom, history, "--job", 1).out


def test_jobs_lost_to_a_tools_own_limit_are_counted_for_each_tool(tpv_oom, history):
    history.add(*[ladder(4, 8, stop=Stop.TOOL_LIMIT, tool="snpsift")] * 2, ladder(4, stop=Stop.NO_RULE))
    lines = report(tpv_oom, history).out.splitlines()
    assert lines[lines.index("Lost for lack of memory:") + 1 :][:3] == [
        "jobs lost  at tool's own limit  users hit  GB-hours burnt  reruns by hand  tool",
        "        2                    2          1            12.0               0  snpsift",
        "        1                    0          1             2.0               0  sort",
    ]
    assert "2 jobs hit a limit in the tool itself, such as a fixed Java heap. Raise that limit." in lines


def test_a_jobs_story_says_what_was_raised(tpv_oom, history):
    history.add(with_attempts(failure(4), current=Attempt("slurm", 8, raised="Java's heap to 6 GB")))
    assert "  raised:    Java's heap to 6 GB" in report(tpv_oom, history, "--job", 1).out.splitlines()
    attempts = report(tpv_oom, history, "--job", 1, "--json").json["attempts"]
    assert [each["raised"] for each in attempts] == [None, "Java's heap to 6 GB"]


def test_a_jobs_story_says_how_long_it_stalled(tpv_oom, history):
    history.add(ladder(4, measured={"stalled_seconds": 754}), ladder(4))
    assert "  stalled:   0:12:34, for lack of memory" in report(tpv_oom, history, "--job", 1).out.splitlines()
    stories = [report(tpv_oom, history, "--job", number, "--json").json for number in (1, 2)]
    assert [story["attempts"][0]["stalled_seconds"] for story in stories] == [754, None]


def test_a_need_that_the_job_cannot_have_had_is_unmeasured(tpv_oom, history):
    history.add(ladder(4, peak_gb=3, measured={"need_bytes": 10**15}), ladder(4, peak_gb=6, need_gb=5))
    assert [report(tpv_oom, history, "--job", n, "--json").json["attempts"][0]["need_bytes"] for n in (1, 2)] == [
        None
    ] * 2
    assert report(tpv_oom, history, "--json").json["total"]["jobs_with_need"] == 0


def test_no_size_is_told_that_nothing_asked_for(tpv_oom, history):
    first, second = (Attempt("local", size, tpv_mem_gb=size) for size in (4, 8))
    history.add(with_attempts(FailedAttempt(first, Cause.MEMORY, seconds=60), current=second), ladder(4, 8))
    story = report(tpv_oom, history, "--job", 1).out
    assert ("TPV's mem was 8, but no request for it can be read" in story, "GB" in story) == (True, False)
    assert "For 1 job, no request for memory can be read" in report(tpv_oom, history).out


def test_a_job_with_no_record_is_told_with_its_request(tpv_oom, history):
    history.add(Job(params={"native_specification": "--mem=28672", "tpv_mem": "8"}))
    [attempt] = report(tpv_oom, history, "--job", "1", "--json").json["attempts"]
    assert (attempt["mem"], attempt["request"]) == (28, "--mem=28672")


@pytest.mark.parametrize("seed", range(3))
def test_since_gives_each_job_once_and_oldest_first_whatever_the_times(any_history, monkeypatch, seed):
    monkeypatch.setattr(reader, "PAGE_JOBS", 4)
    chance = random.Random(seed)
    minutes = {job_id: chance.randrange(12) for job_id in chance.sample(range(1, 5000), 80)}
    any_history.extend(Job(id=job_id, ended=START + timedelta(minutes=each)) for job_id, each in minutes.items())
    found = reader.selected_ids(any_history.engine, START + timedelta(minutes=5), set())
    assert list(found) == sorted(each for each in minutes if minutes[each] >= 5)


def test_an_old_job_that_changed_lately_does_not_bring_in_all_after_it(history, monkeypatch):
    monkeypatch.setattr(reader, "PAGE_JOBS", 5)
    lately = START + timedelta(days=9)
    history.extend(Job(ended=lately if number in (1, 200) else None) for number in range(1, 201))
    queries = []
    event.listen(history.engine, "before_execute", lambda *_: queries.append(1))
    assert list(reader.selected_ids(history.engine, lately, set())) == [1, 200]
    assert len(queries) < 10


@pytest.mark.parametrize(
    ("setting", "secret"),
    [("", "USING THE DEFAULT IS NOT SECURE!"), ("id_secret: 'größe #1'", "größe #1"), ("id_secret: 123456", 123456)],
)
@pytest.mark.parametrize("number", [7, 12_345_678])
def test_job_takes_the_id_that_galaxy_shows(tpv_oom, history, setting, secret, number):
    history.add(Job(id=number))
    Path("site.yml").write_text(f"galaxy:\n  {setting}\n", encoding="utf-8")
    encoded = IdEncodingHelper(id_secret=secret).encode_id(number)
    assert report(tpv_oom, history, "--galaxy-config", "site.yml", "--job", encoded, "--json").json["job"] == number


def test_another_galaxys_id_is_refused_without_showing_the_secret(tpv_oom, history, monkeypatch):
    history.add(Job())
    Path("galaxy.yml").write_text(f"galaxy: {{database_connection: '{history.url}', id_secret: hunter2}}")
    encoded = IdEncodingHelper(id_secret="another").encode_id(1)
    outcome = tpv_oom("report", "--job", encoded)
    assert (outcome.status, "does not decode this id" in outcome.err, "hunter2" in outcome.err) == (2, True, False)
    monkeypatch.setenv("GALAXY_CONFIG_OVERRIDE_ID_SECRET", "another")
    assert tpv_oom("report", "--job", encoded, "--json").json["job"] == 1
