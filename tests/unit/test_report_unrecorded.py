"""`report` on the history of a site that has not installed tpv-oom."""

# ruff: noqa: F401, F811 (fixtures are imported)
import inspect
import re
from datetime import timedelta
from pathlib import Path

import galaxy.jobs
import pytest
from galaxy.jobs.runners import slurm
from galaxy.tool_util.output_checker import check_output
from galaxy.tool_util.parser.stdio import error_on_exit_code
from sqlalchemy import make_url
from support.history import (
    BWA,
    GB,
    GRANTED_TABLES,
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
from tpv_oom.admin.reports import post_mortem
from tpv_oom.plugin.core.record import Attempt, Record, Stop, with_record

HEAP = 'Exception in thread "main" java.lang.OutOfMemoryError: Java heap space'
GPU = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
TIME = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2025-01-01T00:00:00 DUE TO TIME LIMIT ***"
TYPO = "ValueError: no column is named 'x'"
KILLS = {"memory.events.oom_kill": 1}
COUNTED_AS = {"memory": "memory_failures", "gpu": "gpu_memory_failures", "time": "walltime_failures"}


def failed(stderr=HEAP, mem_gb=8, columns=None, **job):
    columns = {"tool_stderr": stderr, "exit_code": 1, **(columns or {})}
    return Job(**{"state": "error", "params": {"tpv_mem": str(mem_gb)}, "columns": columns, **job})


def report(tpv_oom, history, *options):
    return tpv_oom("report", "--database", history.url, *options)


def total(tpv_oom, history, *options):
    return report(tpv_oom, history, "--json", *options).json["total"]


def messages_for(exit_code):
    exit_codes, regexes = error_on_exit_code(out_of_memory_exit_code=42)
    return check_output(regexes, exit_codes, "", "", exit_code)[3]


CASES = [
    (failed(), "memory"),
    (failed("", columns={"tool_stdout": "std::bad_alloc"}), "memory"),
    (failed("", columns={"job_stderr": "slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch."}), "memory"),
    (failed("", columns={"exit_code": 137}), "memory"),
    (failed("", columns={"exit_code": 42, "job_messages": messages_for(42)}), "memory"),
    (failed(None, columns={"exit_code": None, "info": slurm.OUT_OF_MEMORY_MSG}), "memory"),
    (failed("", metrics=KILLS, peak_gb=8), "memory"),
    (failed("progress\n" * 50_000 + HEAP), "memory"),
    (failed(HEAP + "\n" + "\tat org.Main.run(Main.java:1)\n" * 9000), "memory"),
    (failed(params=with_record({}, Record(current=Attempt("condor", 8)))), "memory"),
    (failed(GPU), "gpu"),
    (failed(GPU, columns={"exit_code": 42, "job_messages": messages_for(42)}), "gpu"),
    (
        failed("", columns={"job_stderr": TIME}),
        "time",
    ),
    (failed("", columns={"exit_code": -9, "info": "Job ran longer than the maximum allowed execution time"}), "time"),
    (failed(TYPO, columns={"job_messages": messages_for(1)}), None),
    (failed(TYPO, columns={"job_messages": {"odd": 4}}), None),
    (failed(TYPO, metrics=KILLS, peak_gb=200), None),
    (failed("", columns={"exit_code": -9, "info": "Job output file grew too large"}), None),
    (failed("", columns={"exit_code": None, "info": "Job was active longer than specified deadline"}), "time"),
    (failed("", columns={"exit_code": None, "info": "Job was unschedulable longer than specified deadline"}), None),
    (failed(state="ok"), None),
    (failed(state="deleted", columns={"exit_code": 137}), None),
    (failed(columns={"imported": True}), None),
    (failed(columns={"copied_from_job_id": 1}), None),
]


def test_each_thing_that_galaxy_stored_can_tell_the_cause(tpv_oom, any_history):
    for number, (job, _) in enumerate(CASES):
        job.tool = str(number)
    any_history.extend(job for job, _ in CASES)
    tools = sorted(report(tpv_oom, any_history, "--json").json["tools"], key=lambda tool: int(tool["tool"]))
    found = [[cause for cause, name in COUNTED_AS.items() if tool[name]] for tool in tools]
    assert found == [[cause] if cause else [] for _, cause in CASES]
    assert [tool["unrecorded_memory_failures"] for tool in tools] == [cause == "memory" for _, cause in CASES]


def test_the_sentences_that_we_look_for_are_galaxys():
    folder = Path(inspect.getfile(galaxy.jobs)).parent
    if not (folder / "runners" / "htcondor.py").exists():
        pytest.skip("this Galaxy lacks some of the runners")
    source = "".join(path.read_text() for path in folder.rglob("*.py"))
    assert [each for each in post_mortem._RUNNERS_VERDICTS | post_mortem._STOPPED_BY_GALAXY if each not in source] == []


def test_a_recorded_failure_is_not_counted_again(tpv_oom, history):
    history.add(ladder(4, 8, stop=Stop.CEILING, columns={"tool_stderr": HEAP}))
    counts = total(tpv_oom, history)
    assert (counts["memory_failures"], counts["unrecorded_memory_failures"], counts["jobs_lost"]) == (2, 0, 1)


def test_an_error_before_dispatch_is_no_attempt(tpv_oom, history):
    history.add(failed(TYPO), failed(None, columns={"destination_id": None, "exit_code": None}))
    assert total(tpv_oom, history)["other_failures"] == 1


def test_the_losses_are_shown_for_each_tool(tpv_oom, history):
    history.add(
        failed(user=1),
        failed(user=1, runtime_s=1800),
        failed(user=2, mem_gb=16),
        failed(TYPO, user=3),
        failed(user=2, tool="cat1"),
        Job(user=2, input_bytes=(), copies_of=(3,)),
    )
    lines = report(tpv_oom, history).out.splitlines()
    assert lines[lines.index("Lost for lack of memory:") + 1 :][:6] == [
        "jobs lost  users hit  GB-hours burnt  reruns by hand  tool",
        "        3          2            28.0               1  sort",
        "        1          1             8.0               0  cat1",
        "        4          2            36.0               1  (all tools)",
        "",
        "4 memory failures had no record of ours, and showed in what Galaxy stored.",
    ]


def again(job, **changes):
    """The job, on the first job's input."""
    return Job(**{**vars(job), "input_bytes": (), "copies_of": (1,), **changes})


@pytest.mark.parametrize("page_jobs", [1, 500])
@pytest.mark.parametrize(
    ("later", "reruns"),
    [
        ([again(Job(f"{BWA}/2"))], 1),
        ([again(Job(f"{BWA}/1"))] * 2, 1),
        ([again(failed(tool=f"{BWA}/1"))] * 2 + [again(Job(f"{BWA}/1"))], 3),
        ([again(Job(f"{BWA}/1"), user=2)], 0),
        ([again(Job("cat1"))], 0),
        ([Job(f"{BWA}/1")], 0),
        ([again(Job(f"{BWA}/1"), input_bytes=(GB,))], 0),
        ([again(Job(f"{BWA}/1"), columns={"create_time": START})], 0),
    ],
)
def test_a_rerun_is_the_same_work_started_after_the_loss(tpv_oom, history, monkeypatch, later, reruns, page_jobs):
    monkeypatch.setattr(database_options, "PAGE_JOBS", page_jobs)
    history.add(failed(tool=f"{BWA}/1"), *later)
    assert total(tpv_oom, history)["reruns_by_hand"] == reruns


KILLED_WHOLE = failed(runtime_s=None, states=(("queued", 0), ("running", 600), ("error", 2400)))


def test_a_job_without_metrics_is_timed_by_its_states(tpv_oom, any_history):
    any_history.add(KILLED_WHOLE, failed(runtime_s=None))
    any_history.change(1, update_time=START + timedelta(days=300))
    counts = total(tpv_oom, any_history)
    assert (counts["memory_gb_hours"], counts["failures_of_unknown_size"]) == (4, 1)


def test_select_on_five_tables_is_enough(tpv_oom, postgres_history, caplog):
    postgres_history.add(KILLED_WHOLE, failed(), Job(input_bytes=(), copies_of=(2,)))
    postgres_history.execute("CREATE ROLE reader LOGIN PASSWORD 'reader'")
    postgres_history.execute(f"GRANT SELECT ON {', '.join(GRANTED_TABLES)} TO reader")
    url = make_url(postgres_history.url).set(username="reader", password="reader").render_as_string(False)
    outcome = tpv_oom("report", "--json", "--database", url)
    names = ("memory_failures", "memory_gb_hours", "failures_of_unknown_size", "reruns_by_hand")
    assert [outcome.json["total"][name] for name in names] == [2, 8, 1, 1]
    assert "Grant SELECT on job_state_history" in caplog.text


def test_only_the_ends_of_a_long_stream_leave_the_database(any_history):
    any_history.add(failed("first" + "ü" * 3_000_000 + "last"))
    with any_history.engine.connect() as connection:
        text = connection.execute(post_mortem._STORED_OUTPUT, {"ids": [1]}).one().tool_stderr
    assert re.fullmatch("firstü+\nü+last", text)
    assert len(text) < 70_000


def test_one_jobs_story_has_the_diagnosis(tpv_oom, history):
    history.add(failed())
    assert f"the cause was memory: {HEAP} (in tool_stderr)" in report(tpv_oom, history, "--job", 1).out
    story = report(tpv_oom, history, "--job", 1, "--json").json
    assert story["unrecorded_failure"] == {"cause": "memory", "evidence": HEAP, "stream": "tool_stderr"}


JOB_CONFIG = """
runners: {local: {load: "galaxy.jobs.runners.local:LocalJobRunner"}}
execution:
  default: tpv_dispatcher
  environments:
    tpv_dispatcher:
      {runner: dynamic, type: python, rules_module: tpv_oom.rules, function: map_tool_to_destination,
       tpv_config_files: [tpv.yml]}
"""
RULES = """
global: {default_inherits: default}
tools:
  default:
    mem: 8
    rules: [{if: input_size > 50, mem: 64}]
    resubmit:
      more: {condition: memory_limit_reached and attempt <= 3, destination: tpv_dispatcher, scale_mem: 2, max_mem: 64}
  never: {resubmit: {more: {condition: attempt < 1, destination: tpv_dispatcher}}}
  given more: {mem: 2}
  broken: {mem: 1 / 0}
destinations: {nodes: {runner: local}}
"""


def test_the_rules_are_asked_which_jobs_they_would_have_retried(tpv_oom, history):
    Path("job_conf.yml").write_text(JOB_CONFIG)
    Path("tpv.yml").write_text(RULES)
    history.add(
        *[failed(tool="retried")] * 2,
        failed(tool="unknown size", params=None),
        failed(tool="had the most", mem_gb=64),
        failed(tool="large input", mem_gb=64, input_bytes=(60 * GB,)),
        failed(GPU, tool="gpu"),
        failed(TYPO, tool="typo"),
        failed(tool="never"),
        failed(tool="broken"),
        failed(tool="given more", mem_gb=32),
        failed(tool="given more", mem_gb=64),
    )
    outcome = report(tpv_oom, history, "--json", "--job-config", "job_conf.yml")
    retried = {tool["tool"]: tool["would_retry"] for tool in outcome.json["tools"] if tool["would_retry"]}
    assert retried == {"retried": 2, "unknown size": 1, "given more": 1}
    assert re.search("leaves out 1 job .* Job 9: .*ZeroDivisionError", outcome.err)
    assert "4 jobs would have been retried" in report(tpv_oom, history, "--job-config", "job_conf.yml").out
    listed = report(tpv_oom, history, "--json", "--job-config", "job_conf.yml", "--jobs", "would-retry").json["jobs"]
    assert [each["job"] for each in listed] == [1, 2, 3, 10]


def test_rules_that_cannot_be_read_are_refused(tpv_oom, history):
    Path("job_conf.yml").write_text(JOB_CONFIG)
    outcome = report(tpv_oom, history, "--job-config", "job_conf.yml")
    assert (outcome.status, outcome.out) == (2, "")
    assert "tpv.yml" in outcome.err
