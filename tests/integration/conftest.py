import re
from contextlib import ExitStack

import pytest

from tpv_oom.harness import Galaxy

OUR_ERRORS = re.compile(r"^tpv_oom\S* (?:ERROR|CRITICAL) .*|^.*Exception in monitor_step.*", re.MULTILINE)


class OneServer:
    """Tests that ask for the same server one after the other share it. Never more than one runs."""

    def __init__(self):
        self.galaxy = None
        self.log_seen = 0
        self._arguments = None
        self._stack = ExitStack()

    def __call__(self, *arguments, **options):
        if self._arguments != (arguments, options) or not self.galaxy.pids:
            self.stop()
            self.galaxy = self._stack.enter_context(Galaxy(*arguments, **options))
            self._arguments = (arguments, options)
        return self.galaxy

    def stop(self):
        self._stack.close()
        self.galaxy, self._arguments, self.log_seen = None, None, 0

    def unseen_log(self):
        return self.galaxy.log[self.log_seen :] if self.galaxy else ""


@pytest.fixture(scope="session")
def one_server():
    server = OneServer()
    yield server
    server.stop()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (server := getattr(item, "funcargs", {}).get("one_server")):
        report.sections.append(("Galaxy's log", server.unseen_log()[-20_000:]))
    return report


@pytest.fixture
def start_galaxy(one_server, request):
    """Takes the arguments of `Galaxy`. The test fails if we log an error, unless it is marked `logs_errors`."""
    yield one_server
    log = one_server.unseen_log()
    one_server.log_seen += len(log)
    if not request.node.get_closest_marker("logs_errors"):
        assert not OUR_ERRORS.findall(log)
