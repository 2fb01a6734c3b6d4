"""Files as people save them, and files that are too much."""

import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from support.tpv_site import job_config, refusal, run_json, write

from tpv_oom.cli import main
from tpv_oom.plugin.config_files import MAX_BYTES, MAX_DEPTH
from tpv_oom.plugin.core.errors import InputError

CLEAN = """\
global:
  default_inherits: default
tools:
  default:
    mem: 5
    resubmit:
      more:
        condition: memory_limit_reached
        scale_mem: 2
        max_mem: 16
destinations:
  any: {runner: slurm, params: {native_specification: '--mem={mem}G'}}
"""
WITH_ANCHORS = """\
shared:
  resubmit: &rules
    more:
      <<: {scale_mem: 3, max_mem: 16}
      scale_mem: 2
      # On the line that it has in the clean file.

      condition: memory_limit_reached
global: {default_inherits: default}
tools:
  default: {mem: 5, resubmit: *rules}
  other: {resubmit: *rules}
destinations:
  any: {runner: slurm, params: {native_specification: '--mem={mem}G'}}
"""
ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [{f'*a{n - 1}, ' * 9}]}}\n" for n in range(1, 12))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", "  # naïve\n").encode(),
        CLEAN.replace(": 2", ': "2"').replace(": 5", ': "5"').encode(),
        *(CLEAN.replace("16", size).encode() for size in ("16G", "16 GB", "16Gi", "16384MB")),
        (CLEAN + "users: {}\n...").encode(),
        WITH_ANCHORS.encode(),
    ],
)
def test_a_file_saved_in_another_way_gives_the_same_results(tmp_path, capsys, content):
    path = tmp_path / "tpv.yml"
    path.write_bytes(content)
    _, report = run_json(capsys, "check", path)
    assert [(each["code"], each["line"]) for each in report["findings"]] == [("unbounded", 8)]
    _, ladder = run_json(capsys, "simulate", "--tool", "tool", path)
    assert [attempt["mem"] for attempt in ladder["attempts"]] == [5, 10, 16]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        pytest.param(CLEAN.encode("utf-16"), "as UTF-8, not UTF-16", id="UTF-16"),
        pytest.param((CLEAN + "# naïve").encode("latin-1"), ":13: this is not valid YAML: unacceptable", id="Latin-1"),
        pytest.param(CLEAN.replace("    mem", "\tmem").encode(), "not tabs", id="tab"),
        pytest.param((CLEAN + "tools: {}").encode(), ":13: this is not valid YAML: found duplicate key", id="twice"),
        pytest.param((CLEAN + "---\n" + CLEAN).encode(), "Remove the ---", id="two documents"),
        pytest.param(CLEAN.replace("5", "{{ memory }}").encode(), ":5: a list or mapping is used as a key", id="Jinja"),
        pytest.param(CLEAN.replace("5", "*absent").encode(), ":5: this is not valid YAML", id="no anchor"),
        pytest.param(CLEAN.replace("5", "\x07").encode(), ":5: this is not valid YAML", id="control character"),
        pytest.param(b"just words", "no TPV file or job config", id="text"),
        pytest.param(b"#" * (MAX_BYTES + 1), "larger than 2 MB", id="large"),
        pytest.param(b"a: " + b"[" * (MAX_DEPTH + 1) + b"]" * (MAX_DEPTH + 1), "more than 40 deep", id="deep"),
        pytest.param(b"".join(b" " * n + b"a:\n" for n in range(1500)), "more than 40 deep", id="very deep"),
        pytest.param(b"a: &a [*a]", "an alias holds itself", id="cycle"),
        pytest.param(ALIAS_BOMB.encode(), "aliases written out", id="alias bomb"),
        pytest.param(f"\ufeff---\na: {'[' * 99}{']' * 99}".encode("utf-8-sig"), "nest more than", id="two marks"),
        pytest.param(b"runners: {}\n" + MERGE_BOMB.encode(), "aliases written out", id="merge bomb"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(tmp_path, capsys, content, words):
    path = tmp_path / "tpv.yml"
    path.write_bytes(content)
    message = refusal(capsys, "check", path)
    assert message.startswith(f"tpv-oom: {path}")
    assert words in message


@pytest.mark.parametrize(
    "command", [["check"], ["simulate", "--all"], ["report", "--galaxy-config"]], ids=lambda command: command[0]
)
@pytest.mark.parametrize("section", ["tools", "runners", "galaxy"])
def test_deep_nesting_is_refused_by_its_limit_in_every_kind_of_file(tmp_path, capsys, command, section):
    path = write(tmp_path / "deep.yml", f"{section}:\n  a: " + "[" * 500_000)
    assert f"deep.yml:2: values nest more than {MAX_DEPTH} deep" in refusal(capsys, *command, path)


def test_a_refusal_does_not_wait_for_galaxy_to_load(tmp_path):
    script = "import sys; from tpv_oom.cli import main; print(main(sys.argv[1:]), 'galaxy' in sys.modules)"
    command = [sys.executable, "-c", script, "check", write(tmp_path / "bomb.yml", ALIAS_BOMB)]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "2 False\n"


def test_an_empty_file_is_an_error_as_tpv_refuses_it(tmp_path, capsys):
    status, report = run_json(capsys, "check", write(tmp_path / "tpv.yml", "# nothing yet\n"))
    assert (status, report["findings"][0]["code"]) == (1, "tpv-refuses")


def test_a_missing_file_a_folder_and_two_job_configs_are_refused(tmp_path, capsys):
    assert "No such file" in refusal(capsys, "check", tmp_path / "absent.yml")
    assert "Is a directory" in refusal(capsys, "check", tmp_path)
    jobs = write(tmp_path / "job_conf.yml", job_config())
    assert "one at a time" in refusal(capsys, "check", jobs, jobs)


def test_the_traceback_is_there_on_request(tmp_path, monkeypatch):
    monkeypatch.setenv("TPV_OOM_FULL_TRACEBACK", "1")
    with pytest.raises(InputError, match="No such file"):
        main(["check", str(tmp_path / "absent.yml")])


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        """Requests would be logged to the stderr that the tests read."""


@pytest.fixture
def web_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_url_is_fetched_and_if_it_fails_the_other_files_are_still_checked(tmp_path, capsys, web_folder):
    write(tmp_path / "base.yml", CLEAN)
    write(tmp_path / "local.yml", "destinations:\n  ours: {inherits: any, scale_mem: 2}\n")

    def codes(name):
        jobs = job_config({"tpv_config_files": [f"{web_folder}/{name}", "local.yml"]})
        _, report = run_json(capsys, "check", write(tmp_path / "job_conf.yml", jobs))
        return sorted((each["code"], each["severity"]) for each in report["findings"])

    assert codes("base.yml") == [("unbounded", "warning"), ("wrong-level", "error")]
    assert codes("absent.yml") == [("unreadable", "warning"), ("wrong-level", "error")]


def test_an_alias_bomb_that_only_tpvs_parser_reads_is_refused(tmp_path, capsys):
    levels = [f"l{n}: &a.{n} [{', '.join([f'*a.{n - 1}' if n else 'x'] * 9)}]" for n in range(12)]
    assert "more than 400,000 values" in refusal(capsys, "check", write(tmp_path / "tpv.yml", "\n".join(levels)))
