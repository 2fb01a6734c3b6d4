"""The checks as a server runs them: at the handler's start, and whenever TPV loads its files."""

import gc
import logging
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from galaxy.jobs import JobConfiguration
from support.tpv_site import job_config, rule, tpv_config, write
from tpv.commands.test import mock_galaxy
from tpv.core.entities import Rule, Tool
from tpv.rules import gateway as tpv_gateway

from tpv_oom.admin.simulation.offline_site import OfflineApp
from tpv_oom.plugin.checks import review
from tpv_oom.plugin.checks.review import THREAD_NAME, log_findings
from tpv_oom.rules import map_tool_to_destination

UNBOUNDED = tpv_config({"resubmit": {"more": rule(condition="memory_limit_reached")}})


@pytest.fixture
def server(tmp_path):
    def start(tpv, ignored="unknown-key", **dispatcher):
        handler = {"ignore_findings": ignored}
        files = [write(tmp_path / "tpv.yml", tpv)]
        app = OfflineApp()
        del app.config.config_dict["job_config"]
        app.config.job_config_file = write(
            tmp_path / "job_conf.yml", job_config({"tpv_config_files": files, **dispatcher}, handler=handler)
        )
        app.job_config = JobConfiguration(app)
        app.config.watch_job_rules = "false"
        return app

    yield start
    tpv_gateway.ACTIVE_DESTINATION_MAPPERS.pop("tpv_dispatcher", None)


@pytest.fixture
def warnings(caplog):
    """The warnings so far, once the checks under way have ended."""

    def logged():
        for thread in threading.enumerate():
            if thread.name == THREAD_NAME:
                thread.join()
        ours = [each for each in caplog.records if each.name == "tpv_oom.plugin.checks.review"]
        assert all(each.levelno == logging.WARNING for each in ours)
        return [each.getMessage() for each in ours]

    return logged


def map_a_job(app):
    referrer = app.job_config.get_destination("tpv_dispatcher")
    files = referrer.params["tpv_config_files"]
    return map_tool_to_destination(app, mock_galaxy.Job(), mock_galaxy.Tool("tool"), None, referrer, files)


def test_findings_are_logged_with_their_place_also_under_stock_rules(server, warnings, tmp_path):
    log_findings(server(tpv_config(), rules_module="tpv.rules"))
    [warning] = warnings()
    assert warning.startswith(f"tpv-oom: {tmp_path / 'tpv.yml'}:12: error: tpv_dispatcher uses tpv.rules")
    assert "Fix: Set rules_module: tpv_oom.rules" in warning


def test_a_finding_is_logged_with_its_code_unless_the_site_ignores_that(server, warnings, caplog):
    caplog.set_level(logging.DEBUG, "tpv")
    log_findings(server(UNBOUNDED, ignored="unbounded, fixed-haep"))
    assert sorted(each.rpartition(" ")[2] for each in warnings()) == ["[bad-setting]"]
    assert not [each for each in caplog.records if each.name.startswith("tpv.")]


def test_a_job_config_with_no_file_is_checked_all_the_same(server, warnings, tmp_path):
    app = server(tpv_config(), function="map_tool")
    (tmp_path / "job_conf.yml").unlink()
    log_findings(app)
    [warning] = warnings()
    assert "has no function `map_tool`" in warning


def test_a_reload_logs_only_what_is_new(server, warnings, tmp_path):
    app = server(UNBOUNDED)
    log_findings(app)
    assert map_a_job(app).id == "small"
    assert len(warnings()) == 1

    edited = {"users": {"ann": {"scale_mem": 2}}, **UNBOUNDED}
    mapper = tpv_gateway.load_destination_mapper([write(tmp_path / "tpv.yml", edited)])
    tpv_gateway.ACTIVE_DESTINATION_MAPPERS["tpv_dispatcher"] = mapper  # As TPV's file watcher does.
    map_a_job(app)
    assert ["no bound" in each for each in warnings()] == [True, False]


def test_jobs_are_mapped_while_the_check_runs_and_it_runs_once(server, warnings, monkeypatch):
    may_end, runs = threading.Event(), []
    monkeypatch.setattr(review, "Review", lambda _: SimpleNamespace(findings=runs.append(may_end.wait(60)) or []))
    app = server(UNBOUNDED)
    log_findings(app)
    assert [map_a_job(app).id for _ in range(3)] == ["small"] * 3
    may_end.set()
    assert (warnings(), runs) == ([], [True])


def test_a_fault_in_the_check_is_logged_once_and_never_raised(warnings):
    class AppWithNothing:
        pass

    app = AppWithNothing()
    log_findings(app)
    log_findings(app)
    [warning] = warnings()
    assert "could not check" in warning


def test_the_check_keeps_no_rules_and_leaves_tpvs_state_alone(server, warnings):
    app = server(tpv_config(tools={"a_tool_to_look_for": {"rules": [{"if": True, "mem": 3}]}}))
    counter = Rule.rule_counter
    gc.disable()
    try:
        log_findings(app)
        assert warnings() == []
        assert not [each for each in gc.get_objects() if type(each) is Tool and each.id == "a_tool_to_look_for"]
    finally:
        gc.enable()
    assert Rule.rule_counter == counter
    assert "tpv_dispatcher" not in tpv_gateway.ACTIVE_DESTINATION_MAPPERS


def test_a_server_runs_none_of_the_sites_code(server, warnings, tmp_path):
    code = f"open({str(tmp_path / 'touched')!r}, 'w').write('x')"
    log_findings(server(tpv_config({"mem": code, "resubmit": {"more": rule(message=f"{{{code}}}")}})))
    assert warnings() == []
    assert not (tmp_path / "touched").exists()


def test_a_server_imports_nothing_of_the_simulator():
    script = "import sys, tpv_oom.plugin.checks.review; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "tpv_oom.plugin.checks.rule_checks" in modules
    assert "tpv_oom.admin" not in modules


def test_the_plugin_uses_the_one_copy_of_the_rules_that_tpv_holds(server, warnings):
    app = server(tpv_config({"params": {"rules": "{id(mapper.config)}"}}))
    held_by_ours = map_a_job(app).params["rules"]
    assert held_by_ours == str(id(tpv_gateway.ACTIVE_DESTINATION_MAPPERS["tpv_dispatcher"].config))
    assert warnings() == []
