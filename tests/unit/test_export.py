# ruff: noqa: F401, F811 (fixtures are imported)
from pathlib import Path

from support.history import BWA, GB, START, Job, any_history, history, ladder, postgres, postgres_history, tpv_oom

from tpv_oom.admin.reports.trace import read_trace
from tpv_oom.plugin.core.record import Stop
from tpv_oom.plugin.learning.observations import Input


def export(tpv_oom, history):
    outcome = tpv_oom("export", "--database", history.url)
    assert outcome.status == 0
    Path("trace.csv").write_text(outcome.out, encoding="utf-8")
    return outcome


def test_a_row_has_the_sites_own_first_request(tpv_oom, any_history):
    any_history.add(
        ladder(4, 8, tool=f"{BWA}/1", peak_gb=6, runtime_s=90),
        Job("=größe;", {"tpv_mem": "2"}, peak_gb=1, input_bytes=(None,)),
    )
    export(tpv_oom, any_history)
    assert [
        (row.workflow, row.tool, row.input_bytes, row.peak_bytes, row.runtime_s, row.configured_bytes)
        for row in read_trace("trace.csv")
    ] == [
        ("galaxy", BWA, GB, 6 * GB, 90, 4 * GB),
        ("galaxy", "=größe;", None, GB, 3600, 2 * GB),
    ]
    assert "'=größe" in Path("trace.csv").read_text(encoding="utf-8")


def test_a_row_tells_what_was_submitted_but_nothing_that_a_user_typed(tpv_oom, any_history):
    for title in ("Smith", "Smith", "Jones"):
        typed = {"title": title, "born": "19840229", "reads|__identifier__": "Smith", "map": {"Ann Smith": 1}}
        details = {"input_bytes": (5, 7), "columns": {"create_time": START}}
        any_history.add(ladder(4, peak_gb=1, parameters={"k": "31", "fast": True, **typed}, **details))
    any_history.execute("UPDATE job_to_input_dataset SET name = 'reads|__part__|Ann Smith'")
    any_history.execute("UPDATE history_dataset_association SET extension = 'bam'")
    text = export(tpv_oom, any_history).out
    first, second, third = rows = list(read_trace("trace.csv"))
    assert not [word for word in ("Smith", "Jones", "19840229") if word in text]
    assert first == second != third
    assert (first.submission.parameters["k"], first.submission.parameters["fast"]) == (31, True)
    assert (first.submission.inputs, first.submission.input_count, first.submission.cores) == (
        {"reads": Input(12, "bam")},
        2,
        1,
    )
    assert ",2025-01-01T00:00:00," in text
    export(tpv_oom, any_history)
    assert list(read_trace("trace.csv")) != rows


def test_a_peak_under_docker_is_left_out(tpv_oom, any_history):
    any_history.extend(ladder(32, peak_gb=0.1, containers=(kind,)) for kind in ("docker", "docker", "singularity"))
    notes = export(tpv_oom, any_history).err
    assert "wrote 1 job." in notes
    assert "left out 2 jobs that ran under Docker" in notes


def test_jobs_that_cannot_be_scored_are_left_out_with_the_reason(tpv_oom, history):
    history.add(
        ladder(4), ladder(4), Job(peak_gb=1), ladder(4, peak_gb=1, runtime_s=None), ladder(4, stop=Stop.CEILING)
    )
    notes = export(tpv_oom, history).err
    assert list(read_trace("trace.csv")) == []
    for words in (
        "wrote 0 jobs",
        "2 jobs without a need or a peak",
        "1 job of unknown memory",
        "1 job without a run time",
    ):
        assert words in notes


def test_replay_prefers_the_need_that_export_writes(tpv_oom, history):
    history.add(ladder(8, peak_gb=8, need_gb=1), ladder(8, peak_gb=6), ladder(8, need_gb=8, measured={"thrashed": 1}))
    assert "left out 1 job that thrashed" in export(tpv_oom, history).err
    assert [(row.peak_bytes, row.need_bytes) for row in read_trace("trace.csv")] == [(8 * GB, GB), (6 * GB, None)]
    assert tpv_oom("replay", "trace.csv", "--json").json["policies"]["site"]["wasted_gb_hours"] == 7 + 2


def test_a_trace_is_in_real_bytes_where_the_request_is_a_part_of_mem(tpv_oom, history):
    history.add(Job(params={"tpv_mem": "32", "request_memory": "16G"}, peak_gb=3, need_gb=2))
    export(tpv_oom, history)
    [row] = read_trace("trace.csv")
    assert (row.configured_bytes, row.peak_bytes, row.need_bytes) == (16 * GB, 3 * GB, 2 * GB)


def test_replay_and_report_agree_on_the_sites_waste(tpv_oom, history):
    history.add(ladder(8, peak_gb=1), ladder(8, 16, peak_gb=10))
    export(tpv_oom, history)
    replayed = tpv_oom("replay", "trace.csv", "--json").json["policies"]["site"]
    reported = tpv_oom("report", "--database", history.url, "--json").json["learning"]["would_save"]["configured"]
    assert replayed["wasted_gb_hours"] == reported["wasted_gb_hours"] == 7 + 14
