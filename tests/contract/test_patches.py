"""We fit the installed Galaxy and TPV, and where we would not, nothing is left half done. No server is needed."""

import copy
import importlib.util
import inspect
import logging
import sys
from pkgutil import resolve_name
from types import SimpleNamespace

import pytest
from galaxy import version
from galaxy.jobs import JobWrapper
from galaxy.jobs.handler import DefaultJobDispatcher, JobHandler, JobHandlerQueue, JobHandlerStopQueue
from galaxy.jobs.runners.state_handler_factory import build_state_handlers
from sqlalchemy.orm import scoped_session, sessionmaker
from tpv.core import entities

from galaxy_plugins.tpv_oom import ResubmitHandler
from tpv_oom.plugin.galaxy_patches import install
from tpv_oom.plugin.galaxy_patches.compatibility import incompatibilities, runner_incompatibilities
from tpv_oom.plugin.galaxy_patches.declarations import REQUIRED, RUNNERS
from tpv_oom.plugin.galaxy_patches.patches import Call, Patches
from tpv_oom.plugin.galaxy_patches.retrying_wrapper import RetryingWrapper
from tpv_oom.plugin.galaxy_patches.runners.every_runner import Runner
from tpv_oom.plugin.galaxy_patches.wrapper import AttemptWrapper


def is_in_this_release(name):
    if "gcp_batch" in name and version.VERSION_MAJOR == "26.0":  # Its wheel lacks the runner's scripts.
        return False
    return importlib.util.find_spec(name.partition(":")[0]) is not None


def functions(parts):
    return sorted((part for part in set(parts) if part.parameters is not None and part.name != "__init__"), key=str)


OUR_RUNNERS = [each for each in RUNNERS if each is not Runner and is_in_this_release(each.OWNER)]
LOADS = [*(each.OWNER for each in OUR_RUNNERS), "galaxy.jobs.runners.slurm:SlurmJobRunner"]
SHARED = {part.name for part in Runner.parts()}
OWN_PARTS = [(each, part) for each in OUR_RUNNERS for part in functions(each.parts()) if part.name not in SHARED]
SCRIPTS_MODULES = [resolve_name(name) for name in {each.SCRIPTS_MODULE for each in RUNNERS}]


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
        self.stop_queue = unstarted(JobHandlerStopQueue)
        self.dispatcher = unstarted(DefaultJobDispatcher, job_runners=self.runners)
        config = SimpleNamespace(
            track_jobs_in_database=True, data_dir=str(folder), server_name="main", redact_email_in_job_name=True
        )
        handler = unstarted(
            JobHandler, job_queue=self.queue, job_stop_queue=self.stop_queue, dispatcher=self.dispatcher
        )
        self.app = SimpleNamespace(
            config=config,
            model=SimpleNamespace(context=None, engine=None),
            job_manager=SimpleNamespace(job_handler=handler),
        )
        self.ours = []

    def list_ours(self, **settings):
        self.ours.append(ResubmitHandler(self.app, 0, **settings))
        self.runners[f"tpv_oom_{len(self.ours)}"] = self.ours[-1]

    def start(self, **settings):
        self.list_ours(**settings)
        self.ours[-1].start()

    def state(self):
        objects = [self.queue, self.stop_queue, *(self.runners[load] for load in LOADS)]
        return (
            [
                {name: copy.copy(each) if isinstance(each, dict) else each for name, each in vars(one).items()}
                for one in objects
            ],
            [vars(module).get("build_command") for module in SCRIPTS_MODULES],
            vars(entities).get("default_dict_copier"),
        )


@pytest.fixture
def server(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "tpv_oom")
    monkeypatch.setattr(install, "log_findings", lambda app: None)
    monkeypatch.setattr(entities, "default_dict_copier", entities.default_dict_copier)
    monkeypatch.setattr(DefaultJobDispatcher, "start", DefaultJobDispatcher.start)
    for module in SCRIPTS_MODULES:
        monkeypatch.setattr(module, "build_command", module.build_command)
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


def change(monkeypatch, part, how):
    owner = resolve_name(part.owner)
    if how != "is missing":
        monkeypatch.setattr(owner, part.name, lambda something_new: None)
        return
    for holder in getattr(owner, "__mro__", [owner]):
        if part.name in vars(holder):
            monkeypatch.delattr(holder, part.name)


def test_every_declared_part_is_as_we_expect():
    assert (incompatibilities(), runner_incompatibilities(LOADS)) == ([], {})


@pytest.mark.parametrize(("observe_only", "line"), [(False, "is active on"), (True, "only observes")])
def test_each_patch_of_the_mode_is_applied_once(server, caplog, observe_only, line):
    copier = entities.default_dict_copier
    server.start(observe_only=observe_only)
    assert line in caplog.messages[-1]
    for kind in OUR_RUNNERS:
        for patch in kind.patches().values():
            replacement = vars(server.runners[kind.OWNER]).get(patch.name)
            assert bool(replacement) is (patch.while_observing or not observe_only)
            assert not replacement or inspect.ismethod(replacement.__wrapped__)
    assert not observe_only or entities.default_dict_copier is copier


@pytest.mark.parametrize("part", functions(REQUIRED), ids=str)
@pytest.mark.parametrize("how", ["is missing", "takes (something_new)"])
def test_if_one_function_is_gone_or_changed_nothing_is_patched(server, caplog, monkeypatch, part, how):
    change(monkeypatch, part, how)
    assert_is_refused(server, caplog, f"{part} {how}")


@pytest.mark.parametrize(("kind", "part"), OWN_PARTS, ids=[str(part) for _, part in OWN_PARTS])
@pytest.mark.parametrize("how", ["is missing", "takes (something_new)"])
def test_a_runner_that_does_not_fit_is_left_to_galaxy_and_the_others_go_on(
    server, caplog, monkeypatch, kind, part, how
):
    change(monkeypatch, part, how)
    before = dict(vars(server.runners[kind.OWNER]))
    server.start()
    assert vars(server.runners[kind.OWNER]) == before
    assert f"leaves the runner {kind.OWNER} to Galaxy: {part} {how}" in caplog.text
    assert "is active on" in caplog.messages[-1]
    assert kind.OWNER not in caplog.messages[-1]
    assert "fail_job" in vars(server.runners[LOADS[-1]])
    assert str(part) in runner_incompatibilities(LOADS)[kind.OWNER]


@pytest.mark.parametrize("part", functions([*REQUIRED, *(part for _, part in OWN_PARTS)]), ids=str)
def test_a_further_optional_parameter_is_no_reason_to_stay_out(monkeypatch, part):
    original = getattr(resolve_name(part.owner), part.name)
    signature = inspect.signature(original)
    named = [each for each in signature.parameters.values() if each.kind is each.POSITIONAL_OR_KEYWORD]
    novelty = inspect.Parameter("novelty", inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None)
    monkeypatch.setattr(original, "__signature__", signature.replace(parameters=[*named, novelty]), raising=False)
    assert part.incompatibility() is None


def test_a_further_parameter_passes_through_a_patch(server, monkeypatch):
    seen, runner = [], server.runners[LOADS[-1]]
    monkeypatch.setattr(type(runner), "queue_job", lambda self, job_wrapper, a=0, b=0: seen.append((job_wrapper, a, b)))
    server.start()
    ours = unstarted(
        RetryingWrapper, tracked=SimpleNamespace(takes_part=lambda: True), submit=lambda queue_job: queue_job()
    )
    runner.queue_job(ours, 1, b=2)
    runner.queue_job(job_wrapper="another", b=2)
    assert seen == [(ours, 1, 2), ("another", 0, 2)]


def test_a_call_changes_only_the_arguments_that_it_names():
    def original(*args, **options):
        return args, options

    assert Call(original, ["a", "b"], (1, 2, 3), {"d": 4})(b=0) == ((1, 0, 3), {"d": 4})
    assert Call(original, ["a", "b"], (1,), {"b": 2})(b=0) == ((1,), {"b": 0})


@pytest.mark.parametrize("kind", [AttemptWrapper, RetryingWrapper])
def test_every_override_takes_further_parameters(kind):
    for name, method in vars(kind).items():
        if inspect.isfunction(method) and hasattr(JobWrapper, name):
            kinds = {each.kind for each in inspect.signature(method).parameters.values()}
            assert {inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD} <= kinds, name


def test_if_galaxy_finds_new_jobs_in_another_way_we_warn_and_go_on(server, caplog, monkeypatch):
    for name, method in inspect.getmembers(JobHandlerQueue, inspect.isfunction):
        if "outerjoin" in method.__code__.co_names:
            monkeypatch.setattr(JobHandlerQueue, name, lambda self: None)
    session = server.queue.sa_session
    server.start()
    assert server.queue.sa_session is session
    assert "cannot leave waiting retries out" in caplog.messages[0]
    assert "is active on" in caplog.messages[-1]


@pytest.mark.parametrize("successes", range(len(LOADS) + 4))
def test_an_error_while_patching_undoes_all_earlier_patches(server, caplog, monkeypatch, successes):
    apply, calls = Patches.apply, iter(range(successes))

    def apply_some(*arguments):
        apply(*arguments)
        if next(calls, None) is None:
            raise RuntimeError("halfway")

    monkeypatch.setattr(Patches, "apply", apply_some)
    assert_is_refused(server, caplog, "halfway")


def test_a_site_without_pulsar_does_not_import_it(server, monkeypatch):
    [load] = [each for each in LOADS if "pulsar" in each]
    del server.runners[load]
    monkeypatch.setitem(sys.modules, load.partition(":")[0], None)
    server.start()
    assert "job_wrapper" in vars(server.queue)


def test_a_newer_galaxy_gets_a_warning_and_runs(server, caplog, monkeypatch):
    monkeypatch.setattr(version, "VERSION_MAJOR", "99.0")
    server.start()
    warning, line = caplog.messages
    assert "has not been tested with Galaxy 99.0" in warning
    assert "is active on" in line


def test_ours_is_in_place_before_any_runner_starts_even_if_it_is_listed_last_or_twice(server, caplog):
    first, seen = server.runners[LOADS[0]], []
    first.start = lambda: seen.append("fail_job" in vars(first))
    for load in LOADS[1:]:
        server.runners[load].start = lambda: None
    start = DefaultJobDispatcher.start
    server.list_ours()
    server.list_ours()
    server.dispatcher.start()
    assert seen == [True]
    assert DefaultJobDispatcher.start is start
    assert sum("is active on" in line for line in caplog.messages) == 1
