"""`report --jobs`: the jobs behind each count."""

# ruff: noqa: F401, F811 (fixtures are imported)
import csv
import io
import random
import re
import shlex
import shutil
import subprocess
from collections import Counter
from datetime import timedelta
from pathlib import Path

import pytest
from support.history import (
    BWA,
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

from tpv_oom.admin.commands import database_options
from tpv_oom.plugin.core.record import PARAMETER, Attempt, Cause, Ending, Plan, Record, Stop, with_record
from tpv_oom.plugin.learning.observations import tool_key

COUNTS = {
    "lost": "jobs_lost",
    "rescued": "rescued",
    "would-retry": "would_retry",
    "green-after-kill": "green_after_kill",
}
MANUAL = Path(__file__).parents[2] / "docs" / "reporting.md"


def report(tpv_oom, history, *options):
    return tpv_oom("report", "--database", history.url, *options)


def recorded(*failures, state="ok", current=None, ending=None, plan=None, **job):
    return Job(params=with_record({}, Record(failures, current, plan=plan, ending=ending)), state=state, **job)


@pytest.fixture
def site(any_history):
    any_history.add(
        ladder(4),
        ladder(4, 8, 16, tool=f"{BWA}/1", user=2),
        ladder(4, 8, stop=Stop.CEILING, user=None),
        recorded(failure(4), state="error", ending=Ending(Stop.OBSERVE_ONLY, would_retry=True)),
        ladder(4, measured={"lost_process": 1}),
        Job(state="error", params={"tpv_mem": "2.5"}, columns={"tool_stderr": "std::bad_alloc", "exit_code": 1}),
        Job(state="error", columns={"tool_stderr": "no such column", "exit_code": 1}),
        ladder(4, 8, state="running"),
        recorded(failure(None), current=Attempt("big")),
        recorded(failure(4, Cause.OTHER), state="error", ending=Ending(Stop.CEILING)),
        ladder(4, 8, measured={"lost_process": 1}),
    )
    return any_history


def test_each_kind_lists_its_jobs(tpv_oom, site):
    listed = {kind: report(tpv_oom, site, "--jobs", kind, "--json").json["jobs"] for kind in COUNTS}
    assert {kind: [each["job"] for each in jobs] for kind, jobs in listed.items()} == {
        "lost": [3, 4, 6],
        "rescued": [2, 9],
        "would-retry": [4],
        "green-after-kill": [5, 11],
    }
    assert listed["rescued"][0] == {
        "job": 2,
        "tool": f"{BWA}/1",
        "user_id": 2,
        "state": "ok",
        "stop": None,
        "destination": "slurm",
        "sizes_gb": [4, 8, 16],
        "failed_gb_hours": 6,
        "ended_at": 1_735_689_602,
    }
    assert (listed["rescued"][1]["sizes_gb"], listed["rescued"][1]["destination"]) == ([None, None], "big")
    for each in listed["lost"]:
        story = report(tpv_oom, site, "--job", each["job"], "--json").json
        assert story["failed_gb_hours"] == each["failed_gb_hours"]
        assert [attempt["mem"] for attempt in story["attempts"]] == each["sizes_gb"]


def test_the_text_and_the_csv_have_a_line_for_each_job(tpv_oom, site):
    assert report(tpv_oom, site, "--jobs", "lost", "--csv").out.splitlines() == [
        "job,ended_at,user_id,state,stop,failed_gb_hours,sizes_gb,destination,tool",
        '3,"2025-01-01 00:00:03","","error","ceiling",6.0,"4 -> 8","slurm","sort"',
        '4,"2025-01-01 00:00:04",1,"error","observe_only",2.0,"4","slurm","sort"',
        '6,"2025-01-01 00:00:06",1,"error","",2.5,"2.5","slurm","sort"',
    ]
    header, first, *_ = lines = report(tpv_oom, site, "--jobs", "lost").out.splitlines()
    cells = ["3", "2025-01-01 00:00:03", "-", "error", "ceiling", "6.00", "4 -> 8", "slurm", "sort"]
    assert re.split("  +", first.strip()) == cells
    assert [line.index("sort") for line in lines[1:]] == [header.index("tool")] * 3


def test_the_summary_names_the_command_for_each_count_that_calls_for_action(tpv_oom, site):
    named = re.findall(r"To list the (\d+) .*: tpv-oom report (.*)", report(tpv_oom, site).out)
    assert [options for _, options in named] == ["--jobs lost", "--jobs would-retry", "--jobs green-after-kill"]
    for count, options in named:
        assert len(report(tpv_oom, site, *options.split(), "--json").json["jobs"]) == int(count)


def any_job(chance):
    failures = [failure(chance.choice([None, 4, 8]), chance.choice([*Cause, Cause.MEMORY])) for _ in range(3)]
    failures = tuple(failures[: chance.randint(1, 3)])
    records = [
        Record(current=Attempt("slurm", 4)),
        Record(failures, Attempt("slurm", 16)),
        Record(failures, plan=Plan()),
        Record(failures, ending=Ending(chance.choice(list(Stop)))),
        Record(failures, ending=Ending(Stop.OBSERVE_ONLY, would_retry=True)),
    ]
    return Job(
        tool=chance.choice(["sort", f"{BWA}/1", f"{BWA}/2", None]),
        params=chance.choice([None, {PARAMETER: "{"}, *(with_record({}, each) for each in records)]),
        state=chance.choice(["ok", "ok", "error", "error", "failed", "deleted", "running", "new"]),
        ended=START + timedelta(days=chance.randrange(10)),
        measured=chance.choice([{}, {}, {"lost_process": 1}]),
        columns={"tool_stderr": chance.choice(["", "std::bad_alloc"]), "exit_code": 1},
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("options", [(), ("--since", "2025-01-05"), ("--tool", "bwa_mem")])
def test_each_list_has_as_many_jobs_of_each_tool_as_the_summary_counts(tpv_oom, history, monkeypatch, seed, options):
    monkeypatch.setattr(database_options, "PAGE_JOBS", 70)
    chance = random.Random(seed)
    history.extend(any_job(chance) for _ in range(300))
    tools = report(tpv_oom, history, "--json", *options).json["tools"]
    lists = {kind: report(tpv_oom, history, "--jobs", kind, "--json", *options).json["jobs"] for kind in COUNTS}
    lost = lists["lost"]
    behind = {
        **{COUNTS[kind]: jobs for kind, jobs in lists.items()},
        "lost_at_ceiling": [each for each in lost if each["stop"] == "ceiling"],
        "lost_below_ceiling": [each for each in lost if each["stop"] != "ceiling"],
        "lost_to_tool_limit": [each for each in lost if each["stop"] == "tool_limit"],
    }
    assert all(lists.values())
    for name, jobs in behind.items():
        assert Counter(tool_key(each["tool"]) for each in jobs) == Counter({each["tool"]: each[name] for each in tools})
        assert [each["job"] for each in jobs] == sorted({each["job"] for each in jobs})


def test_an_empty_list_is_still_well_formed(tpv_oom, history):
    assert report(tpv_oom, history, "--jobs", "lost", "--json").json == {"jobs": []}
    assert report(tpv_oom, history, "--jobs", "lost", "--csv").out.count("\n") == 1


@pytest.mark.parametrize("form", [(), ("--json",), ("--csv",)])
def test_a_database_that_cannot_be_read_gives_no_start_of_a_list(tpv_oom, form):
    outcome = tpv_oom("report", "--database", "sqlite:///absent", "--jobs", "lost", *form)
    assert (outcome.status, outcome.out) == (2, "")


@pytest.mark.parametrize("form", [(), ("--json",), ("--csv",)])
def test_jobs_are_printed_before_the_last_is_read(tpv_oom, history, monkeypatch, form):
    def read_jobs(engine, ids, read=database_options.read_jobs):
        if 5 in ids:
            raise KeyboardInterrupt
        return read(engine, ids)

    monkeypatch.setattr(database_options, "PAGE_JOBS", 2)
    monkeypatch.setattr(database_options, "read_jobs", read_jobs)
    history.extend([ladder(4, 8)] * 6)
    assert report(tpv_oom, history, "--jobs", "rescued", *form).out.count("sort") >= 3


@pytest.mark.parametrize(
    "text", ["=1+1", "+1", "-1", "@A1", " =1", "\t=1", "\r=1", 'a",=1', "a;=1", "a\n=1", "\x9b2J{}"]
)
def test_a_tools_and_a_destinations_name_stay_text(tpv_oom, history, text):
    history.add(recorded(failure(4), current=Attempt(text, 8), tool=text))
    forms = [report(tpv_oom, history, "--jobs", "rescued", *form) for form in ((), ("--csv",), ("--json",))]
    assert all(each.out.replace("\n", "").isprintable() for each in forms)
    [job] = forms[2].json["jobs"]
    assert (job["tool"], job["destination"]) == (text, text)
    _, row = csv.reader(io.StringIO(forms[1].out))
    assert len(row) == 9
    assert not [cell for cell in row if cell.strip().startswith(("=", "+", "-", "@"))]


@pytest.mark.parametrize(
    "options", [("--jobs", "failed"), ("--jobs", "lost", "--job", 1), ("--jobs", "lost", "--plot", "a.png")]
)
def test_options_that_do_not_go_together_are_refused(tpv_oom, history, options):
    with pytest.raises(SystemExit, match="2"):
        report(tpv_oom, history, *options)


@pytest.mark.skipif(not shutil.which("sqlite3"), reason="sqlite3 is not installed")
def test_the_manuals_example_gives_the_cost_for_each_user(tpv_oom, history):
    history.add(
        ladder(4, 8, user=7), ladder(4, 8, stop=Stop.CEILING, user=7), ladder(32, 64, user=9), ladder(4, user=3)
    )
    example = MANUAL.read_text().partition("## The cost for each user")[2].split("```")[1].replace("\\\n", "")
    *reports, query = (shlex.split(line[2:]) for line in example.splitlines() if line.startswith("$ "))
    for _, _, *options, _, file in reports:
        Path(file).write_text(report(tpv_oom, history, *options, "--since", "2025-01-01").out)
    lines = subprocess.check_output(query, text=True).splitlines()
    assert [line.split() for line in lines[2:]] == [["9", "1", "16.0"], ["7", "2", "8.0"]]
