"""When `tpv_oom.rules` cannot work, TPV's own function maps the job."""

import sys
from types import SimpleNamespace

import pytest
from support.tpv_site import run_json, tpv_config, write
from tpv.rules import gateway as tpv_gateway

from tpv_oom.admin.simulation.offline_site import OfflineApp, rule_arguments
from tpv_oom.admin.simulation.scenario import Scenario
from tpv_oom.plugin import galaxy_patches
from tpv_oom.plugin.checks import review
from tpv_oom.plugin.core.record import Attempt, Cause, FailedAttempt, Plan, Record
from tpv_oom.plugin.galaxy_patches import galaxy_job as hosting
from tpv_oom.plugin.galaxy_patches import patches
from tpv_oom.plugin.galaxy_patches.wrapper import AttemptWrapper
from tpv_oom.plugin.mapping import mapper
from tpv_oom.rules import gateway

CONFIG = tpv_config({"env": {"SEEN": "{mem} GB, attempt {retry.attempt}"}})


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    monkeypatch.setattr(tpv_gateway, "ACTIVE_DESTINATION_MAPPERS", {})
    monkeypatch.setattr(gateway, "_logged_faults", set())
    monkeypatch.setattr(review, "log_findings", lambda app: None)
    gateway._patch_and_verify.cache_clear()
    yield
    gateway._patch_and_verify.cache_clear()


def seen_by_the_tool(config=CONFIG, record=None):
    arguments = rule_arguments(OfflineApp(), Scenario("tool"))
    if record:
        wrapper = arguments["job_wrapper"] = object.__new__(AttemptWrapper)
        wrapper.tracked = hosting.GalaxyJob(SimpleNamespace(advisor=None), wrapper, arguments["job"])
        wrapper.tracked.record = record
    return gateway.map_tool_to_destination(tpv_configs=[config], **arguments).env[0]["value"]


def our_lines(caplog):
    return [each.getMessage() for each in caplog.records if each.name.startswith("tpv_oom")]


def break_our_mapping(monkeypatch):
    for module in (mapper, hosting):
        monkeypatch.setattr(module, "map_job", lambda *_, **__: 1 / 0)


@pytest.fixture
def old_tpv(monkeypatch):
    for name in [
        name
        for name in sys.modules
        if name.startswith(("tpv_oom.plugin.galaxy_patches.", "tpv_oom.plugin.mapping.attempts"))
    ]:
        if not name.endswith((".patches", ".compatibility")):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.delattr("tpv_oom.plugin.mapping.attempts", raising=False)
    for name in [
        name for name in vars(galaxy_patches) if name not in ("patches", "compatibility") and not name.startswith("_")
    ]:
        monkeypatch.delattr(galaxy_patches, name)
    monkeypatch.setitem(sys.modules, "tpv.core.mapper", None)
    monkeypatch.setattr(patches, "version", lambda name: "3.2.1")


def test_check_says_so_before_the_restart(old_tpv, tmp_path, capsys):
    status, output = run_json(capsys, "check", write(tmp_path / "tpv.yml", CONFIG))
    [finding] = output["findings"]
    assert (status, finding["code"]) == (1, "not-active")
    assert "it needs TPV 3.3 or later, and 3.2.1 is installed" in finding["message"]


def test_with_a_tpv_that_is_too_old(old_tpv, caplog):
    assert [seen_by_the_tool(), seen_by_the_tool()] == ["5 GB, attempt 1"] * 2
    [line] = our_lines(caplog)
    assert "it needs TPV 3.3 or later, and 3.2.1 is installed" in line


def test_after_a_fault_of_ours_on_a_first_attempt(monkeypatch, caplog):
    with monkeypatch.context() as briefly:
        break_our_mapping(briefly)
        assert [seen_by_the_tool(), seen_by_the_tool()] == ["5 GB, attempt 1"] * 2
    assert len(our_lines(caplog)) == 1
    waiting = Record((FailedAttempt(Attempt("small", 5), Cause.MEMORY),), plan=Plan(mem_gb=10, must_grow=True))
    assert seen_by_the_tool(record=waiting) == "10 GB, attempt 2"


def test_but_not_for_a_retry_which_would_get_the_size_that_failed(monkeypatch):
    break_our_mapping(monkeypatch)
    with pytest.raises(ZeroDivisionError):
        seen_by_the_tool(record=Record((FailedAttempt(Attempt("small", 5), Cause.MEMORY),), plan=Plan(mem_gb=10)))


def test_a_fault_in_the_sites_rules_is_not_called_ours(caplog):
    with pytest.raises(NameError):
        seen_by_the_tool(tpv_config({"mem": "no_such_name"}))
    assert our_lines(caplog) == []
