"""The README's snippets work as they are printed."""

from support.readme import README, write_snippets
from support.tpv_site import run_json


def test_the_snippets_pass_check_and_climb_as_their_comment_says(tmp_path, capsys):
    job_config = write_snippets(tmp_path)["job_conf.yml"]
    assert run_json(capsys, "check", job_config)[1]["findings"] == []
    _, ladder = run_json(capsys, "simulate", "--tool", "any", job_config)
    assert [attempt["mem"] for attempt in ladder["attempts"]] == [8, 16, 32, 64]
    assert "8, 16, 32 and 64 GB" in README


def test_the_install_line_comes_before_the_edits():
    assert README.index("pip install .") < README.index("# job_conf.yml")
