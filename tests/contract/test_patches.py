"""We fit the installed Galaxy and TPV, and where we would not, nothing is left half done. No server is needed."""

import copy
import importlib.util
import logging
from pkgutil import resolve_name
from types import SimpleNamespace

import pytest
from galaxy import version
from galaxy.jobs.handler import DefaultJobDispatcher, JobHandler, JobHandlerQueue
from galaxy.jobs.runners.state_handler_factory import build_state_handlers
from sqlalchemy.orm import scoped_session, sessionmaker
from tpv.core import entities

from galaxy_plugins.tpv_oom import ResubmitHandler
from tpv_oom.handler.host import install
from tpv_oom.handler.host.declarations import PATCHES, RELIED_ON
from tpv_oom.handler.host.fit import misfits
from tpv_oom.handler.host.patches import Patch

RUNNERS = (
    "local:LocalJobRunner",
    "cli:ShellJobRunner",
    "slurm:SlurmJobRunner",
    "condor:CondorJobRunner",
    "htcondor:HTCondorJobRunner",
    "kubernetes:KubernetesJobRunner",
    "pulsar:PulsarMQJobRunner",
)


def is_in_this_release(name):
    return importlib.util.find_spec(name.partition(":")[0]) is not None


LOADS = [load for name in RUNNERS if is_in_this_release(load := f"galaxy.jobs.runners.{name}")]
PARTS = [part for part in {*(patch.part for patch in PATCHES), *RELIED_ON} if is_in_this_release(part.owner)]
FUNCTIONS = sorted((part for part in PARTS if part.parameters is not None and part.name != "__init__"), key=str)


def unstarted(kind, **attributes):
    """One of Galaxy's own objects, without the threads and connections that its constructor would start."""
    made = kind.__new__(kind)
    vars(made).update(attributes)
    return made


class Server:
    def __init__(self, folder):
        self.runners = {
            load: unstarted(resolve_name(load), runner_state_handlers=build_state_handlers(), start_methods=[])
            for load in LOADS
        }
        self.queue = unstarted(JobHandlerQueue, sa_session=scoped_session(sessionmaker()))
        self.dispatcher = unstarted(DefaultJobDispatcher, job_runners=self.runners)
        config = SimpleNamespace(
            track_jobs_in_database=True, data_dir=str(folder), server_name="main", redact_email_in_job_name=True
        )
        self.app = SimpleNamespace(
            config=config,
            model=SimpleNamespace(context=None),
            job_manager=SimpleNamespace(
                job_handler=unstarted(JobHandler, job_queue=self.queue, dispatcher=self.dispatcher)
            ),
        )
        self.ours = []

    def list_ours(self, **settings):
        self.ours.append(ResubmitHandler(self.app, 0, **settings))
        self.runners[f"tpv_oom_{len(self.ours)}"] = self.ours[-1]

    def start(self, **settings):
        self.list_ours(**settings)
        self.ours[-1].start()

    def state(self):
        objects = [self.queue, *(self.runners[load] for load in LOADS)]
        return [
            {name: copy.copy(value) if isinstance(value, dict) else value for name, value in vars(each).items()}
            for each in objects
        ], entities.default_dict_copier


@pytest.fixture
def server(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "tpv_oom")
    monkeypatch.setattr(install, "log_findings", lambda app: None)
    monkeypatch.setattr(entities, "default_dict_copier", entities.default_dict_copier)
    monkeypatch.setattr(DefaultJobDispatcher, "start", DefaultJobDispatcher.start)
    server = Server(tmp_path)
    yield server
    for runner in server.ours:
        runner.shutdown()


def assert_is_refused(server, caplog, reason):
    before = server.state()
    server.start()
    assert server.state() == before
    [line] = caplog.messages
    assert line.startswith("tpv-oom IS NOT ACTIVE")
    assert reason in line


def test_every_declared_part_is_as_we_expect():
    assert misfits(load.partition(":")[0] for load in LOADS) == []


@pytest.mark.parametrize(("observe_only", "line"), [(False, "is active on"), (True, "only observes")])
def test_each_patch_of_the_mode_is_applied(server, caplog, observe_only, line):
    server.start(observe_only=observe_only)
    assert line in caplog.messages[-1]
    for patch in PATCHES:
        for owner in patch.owners_among([server.queue, *(server.runners[load] for load in LOADS)]):
            if patch.mode.name in ("ALWAYS", "OBSERVING" if observe_only else "RETRYING"):
                assert patch.part.name in vars(owner)
    assert ("queue_job" in vars(server.runners[LOADS[0]])) is not observe_only


@pytest.mark.parametrize("part", FUNCTIONS, ids=str)
@pytest.mark.parametrize("change", ["is missing", "takes (something_new)"])
def test_if_one_function_is_gone_or_changed_nothing_is_patched(server, caplog, monkeypatch, part, change):
    owner = resolve_name(part.owner)
    if change != "is missing":
        monkeypatch.setattr(owner, part.name, lambda something_new: None)
    else:
        for holder in getattr(owner, "__mro__", [owner]):
            if part.name in vars(holder):
                monkeypatch.delattr(holder, part.name)
    if part.name == "default_dict_copier":
        monkeypatch.setattr(Server, "state", lambda self: dict(vars(self.queue)))
    assert_is_refused(server, caplog, f"{part} {change}")


@pytest.mark.parametrize("name", ["sa_session", "runner_state_handlers"])
def test_if_one_attribute_is_gone_nothing_is_patched(server, caplog, name):
    vars(server.queue if name == "sa_session" else server.runners[LOADS[-1]]).pop(name)
    assert_is_refused(server, caplog, f"{name} is missing")


@pytest.mark.parametrize("successes", range(0, 45, 4))
def test_an_error_while_patching_undoes_all_earlier_patches(server, caplog, monkeypatch, successes):
    apply, calls = Patch.apply, iter(range(successes))

    def apply_some(*arguments):
        if next(calls, None) is None:
            raise RuntimeError("halfway")
        apply(*arguments)

    monkeypatch.setattr(Patch, "apply", apply_some)
    assert_is_refused(server, caplog, "halfway")


def test_a_part_of_a_runner_that_the_site_does_not_use_does_not_matter(server, caplog, monkeypatch):
    monkeypatch.delattr(resolve_name("galaxy.jobs.runners.pulsar:PulsarJobRunner"), "get_client_from_state")
    del server.runners[LOADS[-1]]
    server.start()
    assert "is active on" in caplog.messages[-1]


def test_a_newer_galaxy_gets_a_warning_and_runs(server, caplog, monkeypatch):
    monkeypatch.setattr(version, "VERSION_MAJOR", "99.0")
    server.start()
    warning, line = caplog.messages
    assert "has not been tested with Galaxy 99.0" in warning
    assert "is active on" in line


def test_ours_is_in_place_before_any_runner_starts_even_if_it_is_listed_last_or_twice(server, caplog):
    first, seen = server.runners[LOADS[0]], []
    first.start = lambda: seen.append("fail_job" in vars(first))
    start = DefaultJobDispatcher.start
    server.list_ours()
    server.list_ours()
    server.dispatcher.start()
    assert seen == [True]
    assert DefaultJobDispatcher.start is start
    assert sum("is active on" in line for line in caplog.messages) == 1
