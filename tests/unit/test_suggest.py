# ruff: noqa: F401, F811 (fixtures are imported)
import random
import re
from pathlib import Path

import pytest
import yaml
from support.history import BWA, Job, any_history, history, ladder, postgres, postgres_history, tpv_oom
from tpv.commands.linter import TPVConfigLinter
from tpv.core.loader import TPVConfigLoader

from tpv_oom.admin.commands.suggest import tool_pattern
from tpv_oom.plugin.core.record import Attempt, Record, Stop, with_record

ODD_NAMES = [
    "default",
    "Show beginning1",
    "c++ (v2).*",
    "it's: #1 {x}",
    "a\n  b:\n    mem: 999",
    "größe\u2028",
    "語" * 250,
]


def suggest(tpv_oom, history, *options):
    outcome = tpv_oom("suggest", "--database", history.url, *options)
    assert outcome.status == 0, outcome.err
    Path("learned.yml").write_text(outcome.out, encoding="ascii")
    return outcome.out


def sizes_for(tool_id):
    tools = TPVConfigLoader.from_url_or_path("learned.yml").config.tools
    return [tool.mem for pattern, tool in tools.items() if re.match(pattern, tool_id)]


def test_an_oversized_tool_is_lowered_with_its_evidence(tpv_oom, any_history):
    any_history.extend(ladder(32, tool=f"{BWA}/{n}", peak_gb=2 + n / 10, user=n) for n in range(1, 7))
    text = suggest(tpv_oom, any_history)
    assert sizes_for(f"{BWA}/9.9+galaxy1") == [3]
    assert "# 6 jobs, of which 0 ran out of memory; peaks from 2.1 GB to 2.6 GB." in text
    assert "# Down from 32 GB." in text


def test_without_peaks_the_size_that_rescued_jobs_is_suggested(tpv_oom, history):
    history.extend(ladder(4, 8, 16, user=user) for user in (1, 2, 3))
    assert "Up from 4 GB" in suggest(tpv_oom, history)
    assert sizes_for("sort") == [16]


@pytest.mark.parametrize(
    "jobs",
    [
        pytest.param([], id="no jobs"),
        pytest.param([ladder(32, peak_gb=1)] * 2, id="too few"),
        pytest.param([ladder(8, peak_gb=6)] * 9, id="about right"),
        pytest.param([ladder(8, peak_gb=7.6)] * 9, id="tight, but all fitted"),
        pytest.param([ladder(8, peak_gb=8)] * 9, id="page cache fills the limit"),
        pytest.param([ladder(8, peak_gb=6)] * 30 + [ladder(8, 512, peak_gb=400)], id="one odd job"),
        pytest.param([ladder(4, peak_gb=9, user=user) for user in range(9)], id="peaks on a site without limits"),
        pytest.param([ladder(8, 512, stop=Stop.CEILING, user=user) for user in range(9)], id="no size helped"),
        pytest.param([ladder(8, need_gb=1, measured={"thrashed": 1})] * 9, id="they thrashed"),
        pytest.param([ladder(8, peak_gb=240)] * 9, id="a node's peaks"),
        pytest.param([Job(params={"tpv_mem": "32"}, containers=("docker",), peak_gb=0.1)] * 9, id="under Docker"),
        pytest.param([ladder(8, peak_gb=7)] * 9 + [ladder(8, 128, peak_gb=99, user=2)] * 600, id="one heavy user"),
        pytest.param([ladder(64, peak_gb=50), ladder(4, peak_gb=3)] * 9, id="a formula that works"),
    ],
)
def test_no_entry_without_a_reason(tpv_oom, history, jobs):
    history.extend(jobs)
    assert yaml.safe_load(suggest(tpv_oom, history)) == {"tools": {}}


LOWERED = with_record({}, Record(current=Attempt("slurm", 2, configured_mem_gb=32)))


@pytest.mark.parametrize(
    ("jobs", "reason"),
    [
        ([], "None of the selected jobs"),
        ([ladder(32, need_gb=1)] * 4 + [ladder(32, measured={"need_bytes": 10**15})], "takes five measured jobs"),
        ([ladder(8, need_gb=7)] * 9, "would save less than a fifth"),
        ([ladder(4, 8)] * 3 + [ladder(4, user=2)], "only one of its users needed more"),
        ([ladder(4, 8, user=user) for user in (1, 2)], "takes three that a larger request rescued"),
        ([ladder(4, 8, stop=Stop.CEILING)] * 5, "takes three that a larger request rescued"),
        ([ladder(4)] * 500 + [ladder(4, 8, user=user) for user in (1, 2, 3)], "too few need a higher one"),
        ([ladder(32, need_gb=1), Job(params=LOWERED, need_gb=1, runtime_s=9000)] * 5, "its jobs were slower"),
    ],
)
def test_it_says_why_it_suggests_nothing(tpv_oom, history, jobs, reason):
    history.extend(jobs)
    text = suggest(tpv_oom, history)
    assert (reason in text, yaml.safe_load(text)) == (True, {"tools": {}}), text


def test_three_rescued_jobs_of_a_tools_only_user_give_a_size(tpv_oom, history):
    history.extend([ladder(4, 8)] * 3)
    suggest(tpv_oom, history)
    assert sizes_for("sort") == [8]


def test_the_name_of_a_tool_that_stays_cannot_leave_its_comment(tpv_oom, history):
    history.extend(ladder(4, tool=name) for name in ODD_NAMES)
    assert yaml.safe_load(text := suggest(tpv_oom, history)) == {"tools": {}}
    assert "No change for 7 tools ('Show beginning1', 'a\\n" in text


def test_a_margin_stops_at_the_largest_size_that_the_site_has_given(tpv_oom, history):
    history.extend(ladder(8, 16, 32, peak_gb=31, user=user) for user in range(1, 7))
    suggest(tpv_oom, history)
    assert sizes_for("sort") == [32]


def test_the_need_decides_where_the_page_cache_fills_every_limit(tpv_oom, history):
    history.extend([ladder(8, peak_gb=8)] * 600 + [ladder(8, peak_gb=8, need_gb=0.1)] * 5)
    assert "needs from 0.1 GB to 0.1 GB; peaks from 8 GB to 8 GB." in suggest(tpv_oom, history)
    assert sizes_for("sort") == [1]


def test_rescued_jobs_get_what_they_needed_and_not_all_that_they_had(tpv_oom, history):
    history.extend(ladder(4, 12, peak_gb=12, need_gb=5, user=user) for user in range(1, 7))
    suggest(tpv_oom, history)
    assert sizes_for("sort") == [6]


@pytest.mark.parametrize("seed", range(3))
def test_a_suggestion_is_enough_for_nearly_all_jobs(tpv_oom, history, seed):
    chance = random.Random(seed)
    needs = [4 * chance.lognormvariate(0, 0.5) for _ in range(700)]
    history.extend(ladder(64, need_gb=need, user=chance.randrange(9)) for need in needs)
    suggest(tpv_oom, history)
    [mem_gb] = sizes_for("sort")
    assert sum(need > mem_gb for need in needs) <= 0.02 * len(needs)
    assert mem_gb <= 1.2 * max(needs)


def test_raise_only_leaves_out_the_lower_values(tpv_oom, history):
    history.extend([ladder(32, peak_gb=1, tool="cat1"), ladder(4, 8)] * 5)
    assert "('cat1'): it could be lowered, but --raise-only" in suggest(tpv_oom, history, "--raise-only")
    assert (sizes_for("cat1"), sizes_for("sort")) == ([], [8])


def test_a_size_that_varied_is_pointed_out(tpv_oom, history):
    history.extend([ladder(16, peak_gb=1), ladder(32, peak_gb=1)] * 3)
    assert "configured with 16 GB to 32 GB" in suggest(tpv_oom, history)


@pytest.mark.parametrize(
    ("tool", "matches", "others"),
    [
        (BWA, [BWA, f"{BWA}/0.7+galaxy1"], [f"{BWA}2/1", f"test{BWA}/1", BWA.replace(".", "x") + "/1"]),
        ("cat", ["cat"], ["cat1", "cat/1", "cat\n", "concat"]),
    ],
)
def test_a_pattern_matches_all_versions_and_no_other_tool(tool, matches, others):
    assert [each for each in matches + others if re.match(tool_pattern(tool), each)] == matches


def test_odd_names_stay_text_and_the_file_passes_lint_and_check(tpv_oom, history, monkeypatch):
    history.extend(Job(name, peak_gb=index + 0.5) for index, name in enumerate(ODD_NAMES) for _ in range(5))
    suggest(tpv_oom, history)
    assert [sizes_for(name) for name in ODD_NAMES] == [[1], [2], [3], [4], [5], [7], [8]]
    linter = TPVConfigLinter.from_url_or_path(["learned.yml"])
    # This step runs mypy on Galaxy for half a minute, and the file has no code but numbers.
    monkeypatch.setattr(linter, "lint_code", lambda loader: None)
    linter.lint()
    assert linter.errors + linter.warnings == []
    assert tpv_oom("check", "learned.yml").status == 0
