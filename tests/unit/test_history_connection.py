# ruff: noqa: F401, F811 (fixtures are imported)
import socket
import sys
import traceback
from pathlib import Path

import pytest
from sqlalchemy import make_url
from support.history import History, Job, any_history, history, postgres, postgres_history, tpv_oom

from tpv_oom.admin.commands.database_options import parse_url, read_only_engine
from tpv_oom.plugin.core.errors import InputError


def jobs_in(outcome):
    return outcome.json["total"]["jobs"]


def database_with_a_job(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    History(f"sqlite:///{path}").add(Job())


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def test_the_connection_cannot_write(any_history):
    any_history.add(Job())
    with read_only_engine(parse_url(any_history.url, "test"), "test") as engine:
        for _ in range(2):  # Also when the pool hands it out again.
            with engine.connect() as connection, pytest.raises(Exception, match=r"read-?only"):
                connection.exec_driver_sql("DELETE FROM job")


@pytest.mark.parametrize("command", ["report", "export", "suggest"])
def test_a_missing_file_is_named_and_not_created(tpv_oom, tmp_path, command):
    outcome = tpv_oom(command, "--database", "sqlite:///absent.sqlite?mode=rwc")
    assert (outcome.status, outcome.out) == (2, "")
    assert "absent.sqlite): there is no such file" in outcome.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("form", ["sqlite:///{}?isolation_level=IMMEDIATE", "sqlite:///file:{}?mode=rw&uri=true"])
def test_reading_leaves_the_folder_as_it_was(tpv_oom, tmp_path, form):
    path = tmp_path / "a b#ü" / "universe.sqlite"
    database_with_a_job(path)
    before = path.read_bytes()
    assert jobs_in(tpv_oom("report", "--json", "--database", form.format(path))) == 1
    assert [each.read_bytes() for each in path.parent.iterdir()] == [before]


@pytest.mark.parametrize(("content", "cause"), [("", "lacks the job tables"), ("text " * 99, "not an SQLite file")])
def test_another_kind_of_file_is_refused(tpv_oom, content, cause):
    outcome = tpv_oom("report", "--database", f"sqlite:///{write('other', content)}")
    assert outcome.status == 2
    assert cause in outcome.err


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ("postgresql://galaxy:hunter2@{server}/postgres", "refused the login"),
        ("postgresql://galaxy@{server}/postgres?password=hunter2", "refused the login"),
        ("postgres://galaxy:hunter2@{deaf}/postgres", "no server answers"),
        ("postgresql://galaxy:{password}@{server}/postgres", "lacks the job tables"),
        ("postgresql://galaxy:{password}@{server}/postgres&password=hunter2", "no database of that name"),
        ("postgresql://galaxy@{server}/postgres?password=x&hunter2=y", "refuses an option"),
        ("postgresql://galaxy:x@hunter2@{server}/postgres", "write @ as %40"),
        ("postgresql://galaxy:x@hunter2/y@{server}/postgres", "write @ as %40"),
        ("postgresql://{server}/postgres?password=x@hunter2", "write @ as %40"),
        ("postgresql://galaxy:hunter2/postgres", "not a database URL"),
        ("postgresql:/galaxy:hunter2@{server}/postgres", "not a database URL"),
        ("dbname=galaxy password=hunter2", "not a database URL"),
        ("postgresql+other://galaxy:hunter2@{server}/postgres", "driver is not supported"),
        ("mysql://galaxy:hunter2@{server}/postgres", "only PostgreSQL and SQLite"),
        ("sqlite://galaxy:hunter2@/universe.sqlite", "names no file"),
        ("sqlite:///galaxy:hunter2@host/galaxy", "no such file"),
    ],
)
def test_errors_name_the_cause_and_never_the_password(tpv_oom, postgres_history, monkeypatch, form, cause):
    real = make_url(postgres_history.url)
    with socket.socket() as not_listening:
        not_listening.bind((real.host, 0))
        deaf = f"{real.host}:{not_listening.getsockname()[1]}"
        url = form.format(server=f"{real.host}:{real.port}", deaf=deaf, password=real.password)
        outcome = tpv_oom("report", "--database", url)
        monkeypatch.setenv("TPV_OOM_FULL_TRACEBACK", "1")
        with pytest.raises(InputError) as raised:
            tpv_oom("report", "--database", url)
    assert outcome.status == 2
    assert cause in outcome.err
    printed = outcome.out + outcome.err + "".join(traceback.format_exception(raised.value))
    assert "hunter2" not in printed
    assert real.password not in printed


@pytest.mark.parametrize("before", [(), ("--galaxy-config",), ("--since",), ("--job",), ("--plot",)])
def test_a_url_in_the_wrong_place_is_not_echoed(tpv_oom, before):
    outcome = tpv_oom("report", *before, "sqlite://galaxy:hunter2@/galaxy")
    assert outcome.status == 2
    assert "hunter2" not in outcome.out + outcome.err


@pytest.mark.parametrize(
    "text",
    [
        "galaxy:\n  database_connection: URL\n",
        "\ufeffgravity: {}\r\ngalaxy:\r\n  # old\r\n  database_connection: 'URL'  # new\r\n",
        "galaxy:\n  database_connection: sqlite:///old\n  database_connection: >\n    URL\n",
        "base: &base {database_connection: 'URL'}\ngalaxy:\n  <<: [{}, *base]\n",
    ],
)
def test_the_url_is_read_from_galaxy_yml(tpv_oom, history, text):
    history.add(Job())
    write("config/galaxy.yml", text.replace("URL", history.url))
    assert jobs_in(tpv_oom("report", "--json")) == 1


@pytest.mark.parametrize(
    ("settings", "place"),
    [
        ("", "config/data"),
        ("database_connection:", "database"),
        ("data_dir: mutable", "mutable"),
        ("database_connection: sqlite:///./db/universe.sqlite?isolation_level=IMMEDIATE", "db"),
    ],
)
def test_an_sqlite_file_is_found_where_galaxy_keeps_it(tpv_oom, tmp_path, settings, place):
    database_with_a_job(tmp_path / "server" / place / "universe.sqlite")
    config = write("server/config/galaxy.yml", f"galaxy:\n  {settings}\n")
    assert jobs_in(tpv_oom("report", "--json", "--galaxy-config", config)) == 1


def test_two_possible_files_are_not_guessed_between(tpv_oom, tmp_path):
    for place in ("config/data", "database"):
        database_with_a_job(tmp_path / place / "universe.sqlite")
    write("config/galaxy.yml", "galaxy:\n")
    assert "Choose with --database" in tpv_oom("report").err


@pytest.mark.parametrize(
    ("variable", "settings"),
    [("OVERRIDE_DATABASE_CONNECTION", "database_connection: sqlite:///other"), ("DATABASE_CONNECTION", "brand: x")],
)
def test_galaxys_variables_apply(tpv_oom, history, monkeypatch, variable, settings):
    history.add(Job())
    monkeypatch.setenv("GALAXY_CONFIG_FILE", write("site.yml", f"galaxy:\n  {settings}\n"))
    monkeypatch.setenv(f"GALAXY_CONFIG_{variable}", history.url)
    assert jobs_in(tpv_oom("report", "--json")) == 1


_BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("galaxy:\n\tdatabase_connection: x://u:hunter2@h/d\n", "galaxy.yml:2: this is not valid YAML"),
        ("galaxy:\n  database_connection: *hunter2\n", "galaxy.yml:2: this is not valid YAML"),
        ("galaxy:\n  <<: hunter2\n", "galaxy.yml:2: this is not valid YAML"),
        ("galaxy:\n  database_connection: [hunter2]\n", ":2: database_connection: this is a list"),
        ("galaxy:\n  database_connection: hunter2\n", ":2: database_connection: this is not a database URL"),
        ("galaxy:\ndatabase_connection: x://u:hunter2@h/d\n", "Check that key's indentation"),
        ("runners: {}\n", "no galaxy: section"),
        ("", "no galaxy: section"),
        (b"galaxy: \xe9hunter2", "Save it as UTF-8"),
        pytest.param("[" * 2000, "more than 40 deep", id="deep"),
        pytest.param("#" * 3_000_000, "larger than 2 MB", id="large"),
        pytest.param(_BOMB + "galaxy: *a60\n", "aliases written out", id="bomb"),
    ],
)
def test_a_bad_galaxy_yml_is_refused_without_quoting_it(tpv_oom, text, message):
    outcome = tpv_oom("report", "--galaxy-config", write("config/galaxy.yml", text))
    assert outcome.status == 2
    assert message in outcome.err
    assert "hunter2" not in outcome.err


def test_with_no_database_in_sight_the_options_are_named(tpv_oom):
    assert "Give --database URL or --galaxy-config FILE" in tpv_oom("report").err


def test_whichever_driver_is_installed_is_used(tpv_oom, postgres_history, monkeypatch):
    postgres_history.add(Job())
    monkeypatch.setitem(sys.modules, "psycopg", None)
    for scheme in ("postgresql", "postgresql+psycopg"):
        url = postgres_history.url.replace("postgresql+psycopg2", scheme)
        assert jobs_in(tpv_oom("report", "--json", "--database", url)) == 1
    monkeypatch.setitem(sys.modules, "psycopg2", None)
    assert "pip install psycopg2-binary" in tpv_oom("report", "--database", url).err
