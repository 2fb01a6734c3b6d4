"""Each retry gets more memory and its whole destination, up to the ceiling."""

import pytest
from support.galaxy import log_lines_of, record_of, states_of, stored_params

from tpv_oom.plugin.core.record import PARAMETER, Stop


def test_a_tools_own_memory_doubles_and_all_that_depends_on_it_follows(galaxy):
    job = galaxy.run("picard", need_gb=30)
    assert (job.state, job.sizes_gb) == ("ok", [8, 16, 32])
    attempts = job.attempts
    assert [each.destination for each in attempts] == ["small_nodes", "small_nodes", "large_nodes"]
    assert [each.env["_JAVA_OPTIONS"] for each in attempts] == ["-Xmx7372M", "-Xmx14745M", "-Xmx29491M"]
    assert [each.env["GALAXY_MEMORY_MB"] for each in attempts] == ["8192", "16384", "32768"]
    assert [each.params["SCALING_FACTOR"] for each in attempts] == ["1", "2", "4"]
    assert [each.mem_gb for each in record_of(galaxy, job).attempts] == [8, 16, 32]
    assert job.info == ""


def test_the_state_history_counts_each_retry_and_never_shows_an_error(galaxy):
    job = galaxy.run(need_gb=20)
    states = states_of(galaxy, job)
    assert states.count("resubmitted") == 2
    assert set(states) == {"new", "queued", "running", "resubmitted", "ok"}


def test_each_attempt_gets_its_own_environment_parameters_and_tags(galaxy):
    attempts = galaxy.run("tagged", need_gb=40).attempts
    assert [each.env["PARTITION"] for each in attempts] == ["small", "small", "large", "large"]
    assert [each.tags for each in attempts] == [["small"], ["small"], ["large"], ["large"]]
    assert [each.params.get("only_here") for each in attempts] == ["small", "small", None, None]
    assert not any(PARAMETER in each.params for each in attempts)


def test_a_job_that_never_fits_says_so_and_keeps_its_stderr(galaxy):
    job = galaxy.run(need_gb=300)
    assert (job.state, job.sizes_gb) == ("error", [5, 10, 20, 40])
    assert job.info.startswith("Ran out of memory after 4 attempts (5, 10, 20, 40 GB)")
    assert "Cannot allocate memory" in job.details["tool_stderr"]
    assert job.details["exit_code"] == 42
    assert all("Cannot allocate memory" in failure.stderr_tail for failure in record_of(galaxy, job).failures)


def test_the_admin_gets_one_log_line_for_each_decision(galaxy):
    lines = log_lines_of(galaxy, galaxy.run(need_gb=300))
    assert [line.rpartition("; ")[2] for line in lines] == [
        "retrying with 10 GB on small_nodes",
        "retrying with 20 GB on large_nodes",
        "retrying with 40 GB on large_nodes",
        "not retried (no_rule).",
    ]


@pytest.mark.parametrize(
    ("tool", "sizes_gb"),
    [
        ("many_attempts", [5, 10, 20, 40, 64]),
        ("max_mem_in_gb", [5, 10, 20, 30]),
        ("max_mem_as_size", [5, 10, 12]),
        ("max_mem_as_percentage", [5, 10, 20, 32]),
        ("tpv_max_mem", [5, 10, 20, 25]),
        ("capped_by_destination", [5, 10, 12]),
    ],
)
def test_one_last_attempt_runs_at_the_ceiling(galaxy, tool, sizes_gb):
    job = galaxy.run(tool, need_gb=300)
    assert (job.state, job.sizes_gb) == ("error", sizes_gb)
    assert job.info.startswith(f"Ran out of memory after {len(sizes_gb)} attempts ({', '.join(map(str, sizes_gb))} GB)")
    assert record_of(galaxy, job).ending.stop is Stop.CEILING


def test_a_percentage_of_no_limit_is_a_clear_error(galaxy):
    job = galaxy.run("percentage_of_nothing", need_gb=30)
    assert (job.state, job.sizes_gb) == ("error", [5])
    assert "max_mem is 50%, but none of this job's destinations has a memory limit" in job.info


def test_a_rule_with_no_bound_stops_at_the_sites_limit(galaxy):
    job = galaxy.run("no_bound", script="exit 1")
    assert (job.state, len(job.attempts)) == ("error", 10)
    assert job.info.startswith("Failed after 10 attempts. This server stops after 10 attempts.")


def test_the_admins_own_scaling_factor_stands(galaxy):
    job = galaxy.run("own_factor", need_gb=20)
    assert job.sizes_gb == [5, 10, 20]
    assert {each.params["SCALING_FACTOR"] for each in job.attempts} == {"the admin's"}


def test_expressions_read_the_retry_object_and_a_plain_retry_keeps_its_memory(galaxy):
    job = galaxy.run("reads_retry", need_gb=20, script="[ $ATTEMPT != 2 ]")
    assert (job.state, job.sizes_gb) == ("ok", [5, 10, 10, 20])
    assert [each.env["SEEN"] for each in job.attempts] == [
        "1 1  0",
        "2 2 memory 1",
        "3 2 memory,other 1",
        "4 4 memory,other,memory 2",
    ]


@pytest.mark.parametrize("tool", ["chain", "through_a_chain", "no_target"])
def test_a_chain_of_dynamic_environments_is_evaluated_each_time(galaxy, tool):
    job = galaxy.run(tool, need_gb=40)
    assert (job.state, job.sizes_gb) == ("ok", [5, 10, 20, 40])


@pytest.mark.parametrize(("tool", "first"), [("to_static", "small_nodes"), ("static_small", "static_small")])
def test_a_static_target_brings_its_own_rules(galaxy, tool, first):
    job = galaxy.run(tool, need_gb=80)
    assert job.state == "ok"
    assert [each.destination for each in job.attempts] == [first, "static_big", "static_huge"]
    assert job.attempts[1].tags == ["big"]


def test_a_static_rule_with_no_target_retries_in_place(galaxy):
    job = galaxy.run("static_again", script="exit 1")
    assert [each.destination for each in job.attempts] == ["static_again"] * 3


def test_a_job_without_rules_is_left_to_galaxy(galaxy):
    job = galaxy.run("static_plain", need_gb=30)
    assert (job.state, len(job.attempts)) == ("error", 1)
    assert job.info.startswith("Traceback")
    assert PARAMETER not in stored_params(galaxy, job)
    assert log_lines_of(galaxy, job) == []


@pytest.mark.logs_errors
def test_a_condition_that_raises_is_reported_once_and_the_next_rule_applies(galaxy):
    job = galaxy.run("raising_condition", need_gb=40)
    assert (job.state, job.sizes_gb) == ("ok", [5, 10, 20, 40])
    assert galaxy.log.count("its condition raised ZeroDivisionError") == 1


@pytest.mark.parametrize("tool", ["by_job_state", "refined"])
def test_a_tool_climbs_by_a_factor_of_its_own(galaxy, tool):
    job = galaxy.run(tool, need_gb=40)
    assert (job.state, job.sizes_gb) == ("ok", [5, 15, 45])


def test_a_size_that_would_repeat_the_request_is_skipped(galaxy):
    job = galaxy.run("whole_request", need_gb=2.5)
    assert [each.env["GALAXY_MEMORY_MB"] for each in job.attempts] == ["1024", "2048"]
    assert [each.mem_gb for each in record_of(galaxy, job).attempts] == [1, 2]


def test_a_request_that_ignores_mem_is_sent_once(galaxy):
    job = galaxy.run("fixed_request", need_gb=40)
    assert (job.state, len(job.attempts)) == ("error", 1)
    assert job.info.startswith("Ran out of memory after 1 attempt (6 GB).")


def test_a_constant_galaxy_memory_mb_does_not_end_the_ladder(galaxy):
    job = galaxy.run("constant_size", need_gb=10)
    assert (job.state, [each.env["GALAXY_MEMORY_MB"] for each in job.attempts]) == ("ok", ["6144", "6144"])


def test_the_jobs_own_page_shows_its_attempts(galaxy):
    user = "scientist@example.org"
    job = galaxy.run(need_gb=10, user=user)
    attempts = {"Attempt 1": "Ran out of memory with 5 GB on small_nodes", "Attempt 2": "Ran with 10 GB on small_nodes"}
    metrics = galaxy.api("GET", f"jobs/{job.encoded_id}/metrics")
    assert {each["title"]: each["value"] for each in metrics if each["plugin"] == "tpv_oom"} == attempts
    [message] = galaxy.api("GET", f"jobs/{job.encoded_id}?full=true", user=user)["job_messages"]
    assert all(f"{name}: {text}." in message["desc"] for name, text in attempts.items())


def test_a_job_lost_at_the_ceiling_says_what_to_do_next(galaxy):
    job = galaxy.run("max_mem_as_size", need_gb=300)
    assert "That is the most that this server allows" in job.info[:120]
    assert "Try a smaller input, or ask your administrator." in job.info
    reason, attempts, *_ = (each["desc"] for each in job.details["job_messages"])
    assert "lighter settings, or ask your administrator." in reason
    assert "Attempt 3: Ran out of memory with 12 GB" in attempts
