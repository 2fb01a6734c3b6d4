# ruff: noqa: F401, F811 (fixtures are imported)
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml
from support import unprivileged
from support.history import Job, any_history, failure, history, ladder, postgres, postgres_history, tpv_oom

from tpv_oom.harness.process import wait_for
from tpv_oom.plugin.core.record import PARAMETER, Attempt, Cause, FailedAttempt, Plan, Record, Stop, with_record
from tpv_oom.plugin.core.sizes import Ceiling
from tpv_oom.plugin.history import handler_status
from tpv_oom.plugin.history.handler_status import HandlerStatus, OpenBreaker, read_status

FAR_OFF = 4_102_444_800
NAMES = ['a"b} 1\ntpv_oom_stop_switch 1', "a b,c=d", "größe#", r"C:\tools", "ends\\", r"a\,b\ c\\d", "ends/", ""]


def waiting(due=0, handler="one", plan=None, **job):
    record = Record((failure(4),), plan=plan or Plan(not_before=due, mem_gb=8))
    return Job(**{"params": with_record({}, record), "state": "new", "columns": {"handler": handler}, **job})


def running(**job):
    return ladder(4, 8, 16, **{"state": "running", "columns": {"handler": "one"}, **job})


def handler_writes(name="one", folder="var", **content):
    HandlerStatus(handler=name, **content).write(Path(folder, "tpv_oom_status"))


def breaker(tool="sort", until=FAR_OFF):
    return OpenBreaker(tool=tool, user_id=7, open_until=until)


@pytest.fixture
def status(tpv_oom):
    return lambda history, *options: tpv_oom("status", "--database", history.url, "--stop-file", "var/stop", *options)


def holds(outcome):
    return [each["held_by"] for each in outcome.json["waiting"]]


def test_only_retries_that_wait_or_run_are_shown(status, any_history):
    any_history.add(
        waiting(FAR_OFF),
        running(),
        waiting(state="running"),
        running(state="new"),
        waiting(state="deleted"),
        ladder(4, state="running", tool="because"),
        ladder(4, 8),
        ladder(4, stop=Stop.CEILING, state="running"),
        Job(state="new"),
        Job(state="queued", params={"note": "cause"}),
    )
    handler_writes()
    shown = status(any_history, "--json").json
    assert [each["job"] for each in shown["waiting"]] == [1, 3, 4]
    which = {"tool": "sort", "user_id": 1, "handler": "one", "is_requested": True}
    assert shown["waiting"][0] == {"job": 1, **which, "attempt": 2, "mem_gb": 8, "due_at": FAR_OFF, "held_by": "delay"}
    assert shown["running"] == [
        {"job": 2, **which, "attempt": 3, "mem_gb": 16, "destination": "slurm", "state": "running"}
    ]
    assert (shown["breakers"], shown["stop_switch"], shown["cannot_see"]) == ([], False, [])


def test_a_retry_that_is_finishing_has_not_ended(status, history):
    history.add(running(state="finishing"))
    assert [each["state"] for each in status(history, "--json").json["running"]] == ["finishing"]


def test_each_handler_tells_the_holds_of_its_own_jobs(status, history):
    history.add(waiting(), waiting(handler="two"), waiting(), waiting(FAR_OFF), waiting(handler="elsewhere"))
    handler_writes(holds={1: "breaker", 4: "rule", 99: "rule"}, breakers=[breaker(), breaker("over", time.time() - 1)])
    handler_writes("two", holds={2: "galaxy_limit", 3: "database"}, breakers=[breaker()])
    outcome = status(history, "--json")
    assert holds(outcome) == ["breaker", "galaxy_limit", "nothing", "delay", "unknown"]
    assert [(each["tool"], each["handler"]) for each in outcome.json["breakers"]] == [("sort", "one"), ("sort", "two")]
    [blind_spot] = outcome.json["cannot_see"]
    assert "of elsewhere are unknown" in blind_spot

    Path("var/stop").touch()
    assert holds(status(history, "--json")) == ["stop_switch"] * 3 + ["delay", "stop_switch"]


def modes(outcome):
    return {each["handler"]: each["mode"] for each in outcome.json["modes"]}


def test_a_handler_that_stays_out_says_why_until_it_is_killed(status, history):
    code = (
        "import tpv_oom.plugin.history.handler_status as s; s.report_staying_out('var/stop', 'one', 'no \\udcff put')"
    )
    with subprocess.Popen([sys.executable, "-c", f"{code}; input()"], stdin=subprocess.PIPE) as handler:
        wait_for(Path("var/tpv_oom_status/one.json").exists, "its file")
        assert "STAYING OUT: no ? put" in status(history).out
        assert 'tpv_oom_handlers{handler="one",mode="staying_out"} 1' in status(history, "--prometheus").out
        handler.kill()
    assert modes(status(history, "--json")) == {"one": "stopped"}


def test_a_quiet_handler_keeps_its_file_fresh(tmp_path, monkeypatch):
    monkeypatch.setattr(handler_status, "HEARTBEAT_SECONDS", 0)
    stop = handler_status.report_staying_out(str(tmp_path / "stop"), "one", "why")
    path = tmp_path / "tpv_oom_status/one.json"
    try:
        first = wait_for(lambda: path.exists() and read_status(path), "its file")
        assert wait_for(lambda: read_status(path).written_at > first.written_at, "a heartbeat")
    finally:
        stop()


def test_a_stale_file_from_another_host_is_a_stopped_handler_with_no_breakers(status, history):
    history.add(waiting(), waiting(handler="two"))
    for name, age in (("one", 600), ("two", 0)):
        file = {"written_at": time.time() - age, "host": "far", "pid": 2**30, "holds": {1: "rule", 2: "rule"}}
        handler_writes(name, mode="observing", breakers=[breaker()], **file)
    outcome = status(history, "--json")
    assert (modes(outcome), holds(outcome)) == ({"one": "stopped", "two": "observing"}, ["handler", "rule"])
    assert [each["handler"] for each in outcome.json["breakers"]] == ["two"]


def test_a_file_of_the_first_release_opens_whole_and_is_not_called_active(status, history):
    history.add(waiting())
    handler_writes()
    Path("var/tpv_oom_status/one.json").write_text(
        '{"version":1,"handler":"one","breakers":[{"tool":"a","user_id":7,"open_until":4102444800.0}],'
        '"holds":{"1":"breaker"}}'
    )
    outcome = status(history, "--json")
    assert (modes(outcome), holds(outcome), len(outcome.json["breakers"])) == ({"one": "unknown"}, ["breaker"], 1)


def test_no_size_is_shown_that_nothing_asks_for(status, history):
    failures = (FailedAttempt(Attempt("local", 4, tpv_mem_gb=4), Cause.MEMORY),)
    records = Record(failures, plan=Plan(mem_gb=8)), Record(failures, Attempt("local", 8, tpv_mem_gb=8))
    history.extend(Job(params=with_record({}, record), state="queued") for record in records)
    text = status(history).out
    assert ("Waiting retries: 1" in text, "Running retries: 1" in text, "GB" in text) == (True, True, False)


def test_the_size_respects_the_rules_ceiling(status, history):
    history.add(*(waiting(plan=Plan(mem_gb=64, max_mem=most)) for most in (Ceiling(40), Ceiling(50, True))))
    history.add(waiting(plan=Plan(mem_gb=64, expected_gb=60)))
    assert [each["mem_gb"] for each in status(history, "--json").json["waiting"]] == [40, 64, 60]


def test_the_text_has_a_table_for_each_part(status, history):
    history.add(waiting(FAR_OFF, tool="\x1b[2Jsort"), running())
    handler_writes(breakers=[breaker()], mode="active", written_at=FAR_OFF)
    assert status(history).out.splitlines() == [
        "Stop switch: off (var/stop)",
        "",
        "Handlers: 1",
        "handler  last seen (UTC)      mode",
        "one      2100-01-01 00:00:00  active",
        "",
        "Waiting retries: 1",
        "job  attempt  memory  due (UTC)            held by  handler  tool",
        "1    2        8 GB    2100-01-01 00:00:00  delay    one       [2Jsort",
        "",
        "Running retries: 1",
        "job  attempt  memory  state    destination  handler  tool",
        "2    3        16 GB   running  slurm        one      sort",
        "",
        "Open breakers: 1",
        "user  until (UTC)          handler  tool",
        "7     2100-01-01 00:00:00  one      sort",
    ]


@pytest.mark.parametrize("options", [(), ("--stop-file", "absent/stop"), ("--galaxy-config", "absent.yml")])
def test_what_cannot_be_seen_is_not_reported_as_zero(tpv_oom, history, options):
    history.add(waiting())
    command = ("status", "--database", history.url, *options)
    outcome = tpv_oom(*command, "--json")
    assert (outcome.json["breakers"], outcome.json["stop_switch"], holds(outcome)) == (None, None, ["unknown"])
    assert "Open breakers: unknown" in tpv_oom(*command).out
    for form in ("--prometheus", "--influx"):
        outcome = tpv_oom(*command, form)
        assert not [line for line in outcome.out.splitlines() if line.startswith(("tpv_oom_breakers", "tpv_oom_stop"))]
        assert "are unknown" in outcome.err


def test_a_damaged_file_or_record_is_named_and_the_rest_is_shown(status, history):
    history.add(Job(state="new", params={PARAMETER: '{"cause"'}), waiting())
    handler_writes(holds={2: "rule"})
    Path("var/tpv_oom_status/two.json").write_text("{")
    outcome = status(history, "--json")
    assert holds(outcome) == ["rule"]
    record, file = outcome.json["cannot_see"]
    assert ("Job 1: its tpv_oom_record" in record, "two.json: it is damaged" in file) == (True, True)


LOAD = "galaxy_plugins.tpv_oom:ResubmitHandler"
RUNNERS = f"{{runners: {{local: {{load: x}}, retries: {{load: '{LOAD}', stop_file: own/halt}}}}}}"
PLUGINS = f'<job_conf><plugins><plugin id="a" load="{LOAD}"><param id="stop_file">own/halt</param></plugin></plugins>'


@pytest.mark.parametrize(
    ("settings", "files", "stop_file"),
    [
        ("", {}, "database/tpv_oom.stop"),
        ("", {"job_conf.yml": f"runners: {{a: {{load: '{LOAD}'}}}}"}, "config/data/tpv_oom.stop"),
        ("data_dir: mutable", {}, "mutable/tpv_oom.stop"),
        (f"job_config: {RUNNERS}", {}, "own/halt"),
        ("data_dir: mutable", {"job_conf.yml": RUNNERS}, "own/halt"),
        ("", {"job_conf.yml": f"runners: {{a: {{load: '{LOAD}', kwds: {{stop_file: own/halt}}}}}}"}, "own/halt"),
        ("job_config_file: config/jobs.xml", {"jobs.xml": f"{PLUGINS}</job_conf>"}, "own/halt"),
    ],
)
def test_the_stop_file_is_found_through_galaxy_yml(tpv_oom, history, tmp_path, settings, files, stop_file):
    stop_file = tmp_path / "server" / stop_file
    handler_writes(folder=stop_file.parent)
    Path("server/config").mkdir(exist_ok=True)
    for name, text in {"galaxy.yml": f"galaxy:\n  database_connection: {history.url}\n  {settings}", **files}.items():
        Path("server/config", name).write_text(text)
    shown = tpv_oom("status", "--galaxy-config", "server/config/galaxy.yml", "--json").json
    assert (shown["stop_file"], shown["handlers"], shown["cannot_see"]) == (str(stop_file), ["one"], [])


@pytest.mark.parametrize(
    ("settings", "words"), [("data_dir: var", "could be"), ("job_config_file: gone.yml", "job_config_file is not at")]
)
def test_a_doubtful_place_is_not_guessed(tpv_oom, history, settings, words):
    handler_writes(folder="var")
    handler_writes(folder="config/var")
    Path("config/galaxy.yml").write_text(f"galaxy:\n  database_connection: {history.url}\n  {settings}")
    shown = tpv_oom("status", "--json").json
    assert shown["stop_switch"] is None
    assert words in shown["cannot_see"][0]


@pytest.fixture
def odd_names(history, tpv_oom):
    history.add(*(job(tool=name) for name in NAMES for job in (waiting, waiting, running)))
    handler_writes(breakers=[breaker(name) for name in NAMES])
    return history


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def test_promtool_finds_no_fault(status, odd_names):
    text = status(odd_names, "--prometheus").out
    check = subprocess.run([program("promtool"), "check", "metrics"], input=text.encode(), capture_output=True)
    assert (check.returncode, check.stdout + check.stderr) == (0, b"")


ALERTS = Path(__file__).parents[2] / "sample_configs" / "prometheus" / "alerts.yml"
# For each state of a site: what causes it, its alert, and after how many minutes that fires.
TROUBLES = {
    "staying out": (lambda _: handler_writes(mode="staying_out"), "TpvOomHandlerStaysOut", 5),
    "stopped": (lambda _: handler_writes(mode="active", written_at=1), "TpvOomHandlerStopped", 10),
    "breaker": (lambda _: handler_writes(mode="active", breakers=[breaker(NAMES[0])]), "TpvOomBreakerOpen", 5),
    "overdue": (lambda history: history.add(waiting(time.time() - 3700)), "TpvOomRetryOverdue", 5),
    "stop file": (lambda _: Path("var/stop").touch(), "TpvOomStopFileForgotten", 120),
    "damaged file": (lambda _: Path("var/tpv_oom_status/one.json").write_text("{"), "TpvOomStatusUnknown", 30),
    "no database": (lambda history: history.execute("DROP TABLE job"), "TpvOomStatusUnknown", 30),
}


def test_promtool_accepts_the_alerts():
    check = subprocess.run([program("promtool"), "check", "rules", ALERTS], capture_output=True, text=True)
    assert check.returncode == 0, check.stdout + check.stderr
    [group] = yaml.safe_load(ALERTS.read_text())["groups"]
    assert {rule["alert"] for rule in group["rules"]} == {alert for _, alert, _ in TROUBLES.values()}


@pytest.mark.parametrize("trouble", TROUBLES)
def test_an_alert_fires_alone_while_its_trouble_lasts(status, history, trouble):
    """Prometheus scrapes a busy but healthy site for 200 minutes, the trouble for 200, and the healthy site again."""

    def scrape():
        lines = status(history, "--prometheus").out.splitlines()
        return dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))

    cause, alert, minutes = TROUBLES[trouble]
    history.add(waiting(FAR_OFF), waiting(time.time() - 600), running())
    handler_writes(mode="active")
    handler_writes("two", mode="observing")
    healthy = scrape()
    cause(history)
    troubled = scrape()
    series = [
        {
            "series": name,
            "values": " ".join(f"{s[name]}x199" if name in s else "stale _x199" for s in (healthy, troubled, healthy)),
        }
        for name in healthy | troubled
    ]
    firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1}]
    expected = {199: [], 200 + minutes - 1: [], 200 + minutes: firing, 399: firing, 401: []}
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    checks = [{"expr": query, "eval_time": f"{minute}m", "exp_samples": each} for minute, each in expected.items()]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": checks}
    Path("test.yml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": [test]}))
    check = subprocess.run([program("promtool"), "test", "rules", "test.yml"], capture_output=True, text=True)
    assert check.returncode == 0, check.stdout + check.stderr


def test_prometheus_parser_gets_the_names_back(status, odd_names):
    parser = pytest.importorskip("prometheus_client.parser")
    families = parser.text_string_to_metric_families(status(odd_names, "--prometheus").out)
    samples = {family.name: family.samples for family in families}
    for name, value in (("waiting_retries", 2), ("running_retries", 1), ("open_breakers", 1)):
        found = [(each.labels["tool"], each.value) for each in samples[f"tpv_oom_{name}"]]
        assert found == [(tool, value) for tool in NAMES]
    assert [each.value for each in samples["tpv_oom_stop_switch"]] == [0]


@pytest.fixture
def influxdb():
    """A throwaway InfluxDB 1.x, as a function that posts to its API."""
    influxd = program("influxd")
    http, rpc = (f"{unprivileged.LOOPBACK}:{port}" for port in unprivileged.free_ports(2))

    def post(path, body=b"", **query):
        try:
            with build_opener(ProxyHandler({})).open(f"http://{http}/{path}?{urlencode(query)}", body, 30) as reply:
                return json.loads(reply.read() or "{}")
        except OSError as error:
            raise unprivileged.ServiceError(str(error)) from error

    with unprivileged.temporary_folder("influxdb-") as folder:
        config = unprivileged.write_file(
            folder / "influxdb.conf",
            f'reporting-disabled = true\nbind-address = "{rpc}"\n[meta]\ndir = "meta"\n'
            f'[data]\ndir = "data"\nwal-dir = "wal"\n[http]\nbind-address = "{http}"\n',
        )
        with unprivileged.daemon(
            [influxd, "-config", config],
            log=folder / "influxd.log",
            env={},
            is_ready=lambda: post("query", q="CREATE DATABASE site"),
        ):
            yield post


def test_influxdb_takes_the_lines_and_gives_the_names_back(status, odd_names, influxdb):
    influxdb("write", status(odd_names, "--influx").out.encode(), db="site")

    def rows(query):
        return [row[1:] for row in influxdb("query", db="site", q=query)["results"][0]["series"][0]["values"]]

    assert dict(rows("SELECT tool, value FROM tpv_oom_waiting_retries")) == {
        'a"b} 1 tpv_oom_stop_switch 1': 2,
        "a b,c=d": 2,
        "größe#": 2,
        r"C:\tools": 2,
        "ends/": 4,
        r"a/,b/ c/\d": 2,
        None: 2,
    }
    assert rows("SELECT value FROM tpv_oom_stop_switch") == [[0]]
