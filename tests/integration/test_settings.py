"""The handler's switches and limits."""

import socket
import time

import pytest
from support.galaxy import (
    RULES,
    SABOTEUR,
    SAMPLES,
    WITH_SITE_PLUGINS,
    file_present,
    log_lines_of,
    record_of,
    states_of,
    trap,
    wait_for_retry,
)

from tpv_oom.harness import HarnessError
from tpv_oom.harness.process import wait_for
from tpv_oom.plugin.core.record import Stop

TPV_FILES = [SAMPLES / "scale_mem.yml", RULES / "gate.yml", RULES / "settings.yml"]
STATIC = {
    "environments": {
        "static": {"runner": "local", "resubmit": [{"condition": "memory_limit_reached and attempt < 2"}]},
        "by_default": {"runner": "local"},
    }
}
STATIC_TOOLS = [{"id": name, "environment": name} for name in STATIC["environments"]]


@pytest.fixture(scope="module")
def statsd():
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        server.bind(("127.0.0.1", 0))
        server.setblocking(False)
        yield server


def received(server):
    packets = []
    try:
        while True:
            packets.append(server.recv(4096).decode())
    except BlockingIOError:
        return packets


@pytest.fixture
def galaxy(start_galaxy, statsd):
    return start_galaxy(
        TPV_FILES,
        tools=["hog", "gated", "delayed", "odd,tool:1", "static", "by_default"],
        handler={"diagnose": False, "max_attempts": 3, "max_wait_seconds": 8},
        job_config={
            "runners": SABOTEUR,
            "execution": STATIC,
            "tools": STATIC_TOOLS,
        },
        galaxy_config={
            "default_job_resubmission_condition": "any_failure",
            "statsd_host": "127.0.0.1",
            "statsd_port": statsd.getsockname()[1],
            "statsd_influxdb": True,
        },
        env=WITH_SITE_PLUGINS,
    )


def test_with_the_diagnosis_off_only_galaxys_verdict_counts(galaxy):
    assert galaxy.run(script="echo std::bad_alloc >&2; exit 1").sizes_gb == [5]
    assert galaxy.run(need_gb=10).sizes_gb == [5, 10]


def test_the_default_resubmission_condition_stops_at_the_adjusted_limit(galaxy):
    job = galaxy.run("by_default", script="exit 1")
    assert (job.state, len(job.attempts)) == ("error", 3)


def test_a_retry_that_waits_too_long_fails_with_a_message(galaxy):
    with file_present(galaxy.folder / "gate"):
        job = galaxy.submit("gated", need_gb=10)
        wait_for_retry(galaxy, job)
        job.wait()
    assert (job.state, job.sizes_gb) == ("error", [5])
    assert "The retry waited more than 8 seconds" in job.info


def test_counters_reach_statsd(galaxy, statsd):
    received(statsd)
    galaxy.run("odd,tool:1", need_gb=20)
    counters = []

    def rescue_is_counted():
        counters.extend(packet for packet in received(statsd) if "tpv_oom" in packet)
        return any("rescued" in packet for packet in counters)

    wait_for(rescue_is_counted, "the counters", 30)
    assert counters == [
        f"galaxy.,tool=odd_tool_1,cause=memory,destination={destination},path=tpv_oom.{event}:1|c"
        for destination, event in [("small_nodes", "retried"), ("small_nodes", "retried"), ("large_nodes", "rescued")]
    ]


def test_a_retry_that_falls_overdue_while_galaxy_is_down_goes_on_and_one_given_up_stays_so(galaxy):
    with file_present(galaxy.folder / "gate"), trap(galaxy, "failing") as until_caught:
        given_up, overdue = galaxy.submit("gated", need_gb=10), galaxy.submit("delayed", need_gb=20)
        until_caught()
        wait_for_retry(galaxy, overdue)
        galaxy.kill()
    time.sleep(max(0, record_of(galaxy, overdue).plan.not_before + 8.5 - time.time()))
    galaxy.start()
    assert (overdue.wait().state, overdue.sizes_gb) == ("ok", [5, 10, 20])
    assert (given_up.wait().state, given_up.sizes_gb) == ("error", [5])
    assert "The retry waited more than 8 seconds" in given_up.info


def test_observing_records_what_would_be_retried_and_changes_nothing(start_galaxy):
    galaxy = start_galaxy(
        TPV_FILES,
        tools=["hog", "static"],
        handler={"observe_only": True},
        job_config={"execution": STATIC, "tools": STATIC_TOOLS},
    )
    job = galaxy.run(need_gb=10)
    assert (job.state, job.sizes_gb) == ("error", [5])
    assert job.info.startswith("Traceback")
    assert "resubmitted" not in states_of(galaxy, job)
    assert record_of(galaxy, job).ending.stop is Stop.OBSERVE_ONLY
    assert "It would have been retried with 10 GB on small_nodes." in log_lines_of(galaxy, job)[0]
    # A rule that worked without us goes on working.
    assert len(galaxy.run("static", script="exit 42").attempts) == 2


@pytest.mark.slow
def test_a_misspelt_setting_stops_galaxy_and_names_the_fix(start_galaxy):
    with pytest.raises(
        HarnessError, match=r"job_conf.yml, the tpv-oom runner: observe_onyl: .* Did you mean observe_only"
    ):
        start_galaxy(TPV_FILES, handler={"observe_onyl": True})
