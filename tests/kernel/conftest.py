import re

import pytest
from support.guest_jobs import GuestJob, Sites

OUR_ERRORS = re.compile(r"^tpv_oom\S* (?:ERROR|CRITICAL) .*", re.MULTILINE)
# All jobs of a module wait for a few emulated processors.
TIMEOUT_SECONDS = 900


@pytest.fixture(scope="module")
def handler_settings():
    return {}


@pytest.fixture(scope="module")
def submitted(request, handler_settings):
    """The jobs of the module's selected tests, which share one Galaxy and run side by side."""
    tests = [item for item in request.session.items if item.module is request.module and "job" in item.fixturenames]
    orders = dict.fromkeys(test.callspec.params["job"] for test in tests)
    with Sites({order.site for order in orders}, handler_settings) as sites:
        sites.start()
        journals = (sites.share / f"journal-{number}" for number in range(len(orders)))
        yield {order: GuestJob(sites.galaxy, order, path) for order, path in zip(orders, journals, strict=True)}
        assert not OUR_ERRORS.findall(sites.galaxy.log)


@pytest.fixture
def job(request, submitted):
    job = submitted[request.param]
    try:
        job.wait(TIMEOUT_SECONDS)
    finally:
        # Shown if the test fails.
        print(*(line for line in job.galaxy.log.splitlines() if f"({job.id})" in line), sep="\n")
        details = job.details
        print({name: details.get(name) for name in ("exit_code", "tool_stderr", "job_stderr")}, job.info, job.metrics)
    return job
