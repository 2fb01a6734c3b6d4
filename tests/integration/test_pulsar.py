"""Galaxy's embedded Pulsar, polled and over a message queue."""

import json
from functools import cache

import pytest
from support.galaxy import (
    RULES,
    SABOTEUR,
    TOOLS,
    WITH_SITE_PLUGINS,
    file_present,
    log_lines_of,
    record_of,
    states_of,
    trap,
    wait_for_attempt,
    while_present,
)
from support.java import FILL_100_MB, needs_java
from support.postgres import Postgres
from support.processes import is_running
from support.pulsar import METRICS, with_peak

from tpv_oom.harness.process import wait_for
from tpv_oom.plugin.core.record import PARAMETER, Stop

POLLED, QUEUE, STUBBORN = (f"{name}@example.org" for name in ("polled", "queue", "stubborn"))
BOTH_WAYS = pytest.mark.parametrize("user", [POLLED, QUEUE], ids=["polled", "queue"])
REMOTE_TOOLS = sorted((TOOLS / "remote").glob("*.xml"))


def pulsar(kind, manager=(), **settings):
    config = {
        "conda_auto_init": False,
        "dependency_resolution": {"resolvers": []},
        "managers": {"_default_": {"type": "queued_python", "num_concurrent_jobs": 4, **dict(manager)}},
        **settings,
    }
    return {"load": f"galaxy.jobs.runners.pulsar:{kind}", "pulsar_app_config": config}


RUNNERS = {
    "polled": pulsar("PulsarEmbeddedJobRunner", persistence_directory="polled"),
    # In debug mode, Pulsar deletes nothing.
    "stubborn": pulsar("PulsarEmbeddedJobRunner", {"debug": True}, persistence_directory="stubborn"),
    "queue": {**pulsar("PulsarEmbeddedMQJobRunner", message_queue_url="memory://"), "amqp_url": "memory://"},
    "postman": {"load": "postman:Postman"},
    **SABOTEUR,
}
FIRST_TIME = "[ $ATTEMPT != 1 ] || "
CASES = {
    "fits": {"need_gb": 1},
    "declared": {"need_gb": 20, "script": with_peak("${ATTEMPT}000")},
    "undeclared": {"script": FIRST_TIME + "{ echo std::bad_alloc >&2; exit 1; }"},
    "tool killed": {"script": FIRST_TIME + "kill -KILL $PPID"},
    "job killed": {"script": FIRST_TIME + "kill -KILL 0"},
    "refuses leftovers": {"script": "mkdir scratch ../scratch", "need_gb": 10},
    "never fits": {"need_gb": 300},
    "broken": {"script": "echo no such column >&2; exit 1"},
    "long stderr": {"script": FIRST_TIME + "{ seq 300000 >&2; echo std::bad_alloc >&2; exit 1; }"},
    **{file.stem: {"tool": file.stem} for file in REMOTE_TOOLS},
}


def start(start_galaxy, handler=True, **settings):
    return start_galaxy(
        [RULES / "pulsar.yml"],
        tools=["hog", "plain_rule", *REMOTE_TOOLS, TOOLS / "shell_legacy.xml"],
        job_config={"runners": RUNNERS},
        galaxy_config={"job_metrics": METRICS, **settings},
        env=WITH_SITE_PLUGINS,
        handler=handler,
    )


@pytest.fixture
def galaxy(start_galaxy):
    return start(start_galaxy)


@cache
def finished_cases(galaxy):
    """They run side by side, which takes a fraction of the time."""
    jobs = {(user, name): galaxy.submit(user=user, **case) for user in (POLLED, QUEUE) for name, case in CASES.items()}
    return {key: job.wait(120) for key, job in jobs.items()}


def messages_of(galaxy, job, queue):
    messages = (json.loads(line) for line in (galaxy.folder / "messages").read_text().split("\n")[:-1])
    return [each for each in messages if each["queue"] == queue and int(each["job_id"]) == job.id]


def send(galaxy, messages):
    (galaxy.folder / "draft").write_text(json.dumps(messages))
    request = (galaxy.folder / "draft").rename(galaxy.folder / "send.json")
    wait_for(lambda: not request.exists(), "the messages to be sent", 60)


def send_late(galaxy, job, messages):
    def ignored():
        return sum("ignores a late report" in line for line in log_lines_of(galaxy, job))

    before = ignored()
    send(galaxy, messages)
    wait_for(lambda: ignored() == before + len(messages), "the late messages to be ignored", 30)


@needs_java
@BOTH_WAYS
def test_a_retrys_heap_and_size_reach_the_tool_and_javas_notice_does_not_fail_it(galaxy, user):
    script = f"{FILL_100_MB} > $OUTPUT && echo $GALAXY_MEMORY_MB >> $OUTPUT"
    job = galaxy.submit("shell_legacy", script=script, user=user).wait(240)
    assert (job.state, job.output) == ("ok", "held 100 MB, note null\n1024\n")
    assert [each.heap_mb for each in record_of(galaxy, job).attempts] == [None, 870]


@BOTH_WAYS
def test_a_job_that_fits_is_unaffected(galaxy, user):
    job = finished_cases(galaxy)[user, "fits"]
    assert (job.state, job.sizes_gb, job.output, job.info) == ("ok", [5], "attempt 1\n", "")
    assert [each.runner for each in job.attempts] == [user.partition("@")[0]]
    assert log_lines_of(galaxy, job) == []


@BOTH_WAYS
@pytest.mark.parametrize(
    ("case", "sizes_gb"),
    [
        ("declared", [5, 10, 20]),
        ("undeclared", [5, 10]),
        ("long stderr", [5, 10]),
        ("tool killed", [5, 10]),
        ("job killed", [5, 10]),
        ("refuses leftovers", [5, 10]),
    ],
)
def test_a_job_escalates_and_only_its_last_output_is_kept(galaxy, user, case, sizes_gb):
    job = finished_cases(galaxy)[user, case]
    assert (job.state, job.sizes_gb, job.output) == ("ok", sizes_gb, f"attempt {len(sizes_gb)}\n")
    assert job.details["tool_stderr"] == ""
    assert "error" not in states_of(galaxy, job)


@BOTH_WAYS
@pytest.mark.parametrize("tool", [file.stem for file in REMOTE_TOOLS])
def test_a_failure_that_looks_like_a_success_or_a_lost_output_escalates(galaxy, user, tool):
    job = finished_cases(galaxy)[user, tool]
    assert (job.state, job.output) == ("ok", "10\n")
    assert [each.mem_gb for each in record_of(galaxy, job).attempts] == [5, 10]


@BOTH_WAYS
def test_a_job_that_never_fits_says_so_and_keeps_its_stderr(galaxy, user):
    job = finished_cases(galaxy)[user, "never fits"]
    assert (job.state, job.sizes_gb, job.details["exit_code"]) == ("error", [5, 10, 20], 42)
    assert job.info.startswith("Ran out of memory after 3 attempts (5, 10, 20 GB)")
    assert "Cannot allocate memory" in job.details["tool_stderr"]


@BOTH_WAYS
def test_the_peak_of_each_failed_attempt_is_recorded(galaxy, user):
    failures = record_of(galaxy, finished_cases(galaxy)[user, "declared"]).failures
    assert [each.peak_bytes for each in failures] == [1000, 2000]


@BOTH_WAYS
def test_another_failure_is_not_retried(galaxy, user):
    job = finished_cases(galaxy)[user, "broken"]
    assert (job.state, job.sizes_gb, job.details["tool_stderr"]) == ("error", [5], "no such column\n")


def test_the_record_is_in_no_message_and_no_remote_file(galaxy):
    job = finished_cases(galaxy)[QUEUE, "declared"]
    assert [each["job_id"] for each in messages_of(galaxy, job, "setup")] == [f"{job.id}", f"0{job.id}", f"00{job.id}"]
    assert PARAMETER not in (galaxy.folder / "messages").read_text()
    remote_files = [path for path in (galaxy.folder / "data" / "pulsar_staging").rglob("*") if path.is_file()]
    assert "command.sh" in {path.name for path in remote_files}
    assert not [path for path in remote_files if PARAMETER.encode() in path.read_bytes()]


@BOTH_WAYS
def test_a_cancel_kills_the_retry(galaxy, user):
    with file_present(galaxy.folder / "hold") as hold:
        pid_file = galaxy.folder / f"pid.{user}"
        script = f"[ $ATTEMPT = 1 ] || {{ echo std::bad_alloc >&2; echo $$ > {pid_file}; {while_present(hold)}; }}"
        job = galaxy.submit(user=user, need_gb=20, script=script)
        pid = wait_for(lambda: pid_file.exists() and pid_file.read_text().strip(), "the retry", 60)
        wait_for(lambda: job.state == "running", "Galaxy to see the retry run", 60)
        job.cancel()
        wait_for(lambda: not is_running(int(pid)), "the retry to be killed", 60)
    assert galaxy.run(user=user).state == "ok"
    assert (job.wait().state, job.sizes_gb) == ("deleted", [5, 10])


def test_late_messages_leave_the_retry_and_the_result_alone(galaxy):
    with file_present(galaxy.folder / "hold") as hold:
        job = galaxy.submit(user=QUEUE, need_gb=10, script=f"[ $ATTEMPT = 1 ] || {while_present(hold)}")
        wait_for_attempt(job, 2)
        [end] = [each for each in messages_of(galaxy, job, "status_update") if each["status"] == "complete"]
        late = [{**end, "status": status} for status in ("running", "complete", "failed", "lost", "cancelled")]
        send_late(galaxy, job, late)
    job.wait(60)
    send_late(galaxy, job, messages_of(galaxy, job, "status_update"))
    assert (job.state, job.dataset["state"], job.sizes_gb, job.output) == ("ok", "ok", [5, 10], "attempt 2\n")
    assert states_of(galaxy, job).count("resubmitted") == 1


def test_a_twin_that_arrives_before_the_decision_gives_one_retry(galaxy):
    with trap(galaxy, "deciding") as until_caught:
        job = galaxy.submit(user=QUEUE, need_gb=10)
        until_caught()
        send(galaxy, messages_of(galaxy, job, "status_update"))
    wait_for(lambda: "ignores a late report" in "".join(log_lines_of(galaxy, job)), "the twin to be ignored", 30)
    assert (job.wait(60).state, job.sizes_gb, job.output) == ("ok", [5, 10], "attempt 2\n")
    assert states_of(galaxy, job).count("resubmitted") == 1


def test_a_twin_that_arrives_while_the_retry_is_prepared_is_ignored(galaxy):
    with trap(galaxy, "clearing") as until_caught:
        job = galaxy.submit(user=QUEUE, need_gb=10)
        until_caught()
        send_late(galaxy, job, messages_of(galaxy, job, "status_update"))
    assert (job.wait(60).state, job.sizes_gb, job.output) == ("ok", [5, 10], "attempt 2\n")
    assert states_of(galaxy, job).count("resubmitted") == 1


def test_messages_that_all_arrive_three_times_count_once(galaxy):
    with file_present(galaxy.folder / "hold") as hold:
        jobs = [galaxy.submit(user=QUEUE, need_gb=20, script=while_present(hold)) for _ in range(3)]
        for job in jobs:
            (galaxy.folder / f"triple.{job.id}").touch()
    for job in jobs:
        assert (job.wait(60).state, job.sizes_gb, job.output) == ("ok", [5, 10, 20], "attempt 3\n")
        assert (len(record_of(galaxy, job).failures), job.dataset["state"]) == (2, "ok")


@pytest.mark.parametrize("exit_code", [None, 0])
def test_a_kill_is_known_by_the_schedulers_message(galaxy, exit_code):
    with file_present(galaxy.folder / "hold") as hold:
        job = galaxy.submit(user=QUEUE, script=FIRST_TIME + while_present(hold))
        wait_for_attempt(job, 1)
        # As from a Pulsar that submits to Slurm.
        stderr = "slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch."
        send(galaxy, [{"job_id": str(job.id), "status": "complete", "returncode": exit_code, "job_stderr": stderr}])
        assert (job.wait(60).state, job.sizes_gb) == ("ok", [5, 10])


def test_a_pulsar_that_keeps_the_old_result_gives_an_error_and_no_false_attempt(galaxy):
    job = galaxy.run(user=STUBBORN, need_gb=20)
    assert (job.state, job.sizes_gb) == ("error", [5])
    assert [cause.value for cause in record_of(galaxy, job).causes] == ["memory", "other"]
    assert "Pulsar keeps the failed attempt's directory" in galaxy.log


@pytest.mark.slow
@BOTH_WAYS
def test_observing_records_the_failure_and_retries_nothing(start_galaxy, user):
    galaxy = start(start_galaxy, handler={"observe_only": True})
    job = galaxy.run("plain_rule", user=user, need_gb=20)
    assert (job.state, job.sizes_gb) == ("error", [5])
    record = record_of(galaxy, job)
    assert ([cause.value for cause in record.causes], record.ending.stop) == (["memory"], Stop.OBSERVE_ONLY)


@pytest.mark.slow
@pytest.mark.skipif(not Postgres.available(), reason="PostgreSQL is not installed: run .ci/install-services")
def test_postgresql_finds_a_job_by_the_name_of_its_retry(start_galaxy, one_server):
    with Postgres() as postgres:
        job = start(start_galaxy, database_connection=postgres.create_database("galaxy")).run(user=QUEUE, need_gb=20)
        result = job.state, job.sizes_gb, job.output
        one_server.stop()
    assert result == ("ok", [5, 10, 20], "attempt 3\n")
