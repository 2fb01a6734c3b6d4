"""The other sample configs, unedited, side by side on one server."""

import shutil

import pytest
from support.galaxy import (
    RULES,
    SAMPLES,
    WITH_SITE_PLUGINS,
    file_present,
    let_galaxy_catch_up,
    wait_for_attempt,
    wait_for_retry,
    while_present,
)

from tpv_oom.harness.process import wait_for

IN_PLACE_OF_SLURM = {"load": "galaxy.jobs.runners.local:LocalJobRunner"}
CUDA = "echo 'torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB' >&2; exit 1"
TIME_LIMIT = (
    "echo 'slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2025-01-01T00:00:00 DUE TO TIME LIMIT ***' >&2; exit 143"
)


def dispatcher(*files, rules_module="tpv_oom.rules", key="tpv_config_files"):
    # Galaxy runs in the harness's folder.
    files = [*map(str, files), "harness_tpv.yml"]
    return {"runner": "dynamic", "rules_module": rules_module, "function": "map_tool_to_destination", key: files}


@pytest.fixture(scope="module")
def editable_rules(tmp_path_factory):
    return shutil.copy(SAMPLES / "scale_mem.yml", tmp_path_factory.mktemp("rules") / "tpv.yml")


@pytest.fixture
def galaxy(start_galaxy, editable_rules):
    dispatchers = {
        "hog": dispatcher(SAMPLES / "scale_mem.yml", key="tpv_configs"),
        "recipe_with_our_rules": dispatcher(SAMPLES / "recipe.yml"),
        "recipe_with_tpv_rules": dispatcher(SAMPLES / "recipe.yml", rules_module="tpv.rules"),
        "scale_mem_with_tpv_rules": dispatcher(SAMPLES / "scale_mem.yml", rules_module="tpv.rules"),
        "alphafold": dispatcher(SAMPLES / "gpu.yml"),
        "slow": dispatcher(SAMPLES / "time.yml"),
        "pooled": dispatcher(SAMPLES / "scale_mem.yml", RULES / "pools.yml"),
        "reloaded": dispatcher(editable_rules),
    }
    by_tool = {"rules_module": "site_rules", "function": "to_environment_named_as_the_tool", "tpv_config_files": None}
    environments = {"tpv_dispatcher": by_tool, **{f"for_{tool}": each for tool, each in dispatchers.items()}}
    return start_galaxy(
        [],
        tools=list(dispatchers),
        job_config={"runners": {"slurm": IN_PLACE_OF_SLURM}, "execution": {"environments": environments}},
        galaxy_config={"watch_job_rules": "polling"},
        env=WITH_SITE_PLUGINS,
    )


@pytest.mark.parametrize("tool", ["recipe_with_our_rules", "recipe_with_tpv_rules"])
def test_the_recipe_doubles_three_times(galaxy, tool):
    job = galaxy.run(tool, need_gb=40)
    assert (job.state, job.sizes_gb) == ("ok", [5, 10, 20, 40])
    assert [each.params["SCALING_FACTOR"] for each in job.attempts] == ["2", "4", "8", "16"]


@pytest.mark.parametrize("tool", ["recipe_with_our_rules", "recipe_with_tpv_rules"])
def test_the_recipe_fails_cleanly_after_forty(galaxy, tool):
    job = galaxy.run(tool, need_gb=50)
    assert (job.state, job.sizes_gb) == ("error", [5, 10, 20, 40])
    assert job.info.startswith("Ran out of memory after 4 attempts (5, 10, 20, 40 GB).")


def test_scale_mem_under_tpvs_own_rules_repeats_no_size_and_says_why(galaxy):
    job = galaxy.run("scale_mem_with_tpv_rules", need_gb=10)
    assert (job.state, job.sizes_gb) == ("error", [5])
    assert "rules_module: tpv_oom.rules" in job.info


@pytest.mark.parametrize(
    ("failures", "state", "places", "message"),
    [
        (1, "ok", ["shared_gpu", "whole_gpu"], "The shared GPU was full, so this job gets a GPU to itself."),
        (2, "ok", ["shared_gpu", "whole_gpu", "large_gpu"], "A whole GPU was too small for this job"),
        (3, "error", ["shared_gpu", "whole_gpu", "large_gpu"], "Ran out of GPU memory after 3 attempts"),
    ],
)
def test_a_full_gpu_is_tried_alone_and_then_larger(galaxy, failures, state, places, message):
    job = galaxy.run("alphafold", script=f"[ $ATTEMPT -gt {failures} ] || {{ {CUDA}; }}")
    assert (job.state, [each.destination for each in job.attempts]) == (state, places)
    assert set(job.sizes_gb) == {8}
    assert job.info.startswith(message)


def test_memory_and_time_each_climb_their_own_ladder(galaxy):
    job = galaxy.run("slow", need_gb=20, script=f"[ $ATTEMPT != 2 ] || {{ {TIME_LIMIT}; }}")
    assert job.state == "ok"
    assert [each.params["native_specification"] for each in job.attempts] == [
        "--mem=5120 --time=0:60:00",
        "--mem=10240 --time=0:60:00",
        "--mem=10240 --time=0:120:00",
        "--mem=20480 --time=0:120:00",
    ]


def test_a_retry_waits_for_room_in_its_users_pool_and_keeps_its_factor(galaxy):
    with file_present(galaxy.folder / "hold") as hold:
        holder = galaxy.submit("pooled", need_gb=20, script=f"[ $ATTEMPT != 3 ] || {while_present(hold)}")
        wait_for_attempt(holder, 3)
        job = galaxy.submit("pooled", need_gb=30)
        wait_for_retry(galaxy, job, failures=2)
        # While it waits, it holds nothing of the pool.
        assert galaxy.run("pooled", need_gb=10).sizes_gb == [5, 10]
        let_galaxy_catch_up(galaxy)
        assert job.sizes_gb == [5, 10]
    assert (job.wait().state, job.sizes_gb) == ("ok", [5, 10, 20, 30])


def test_rules_can_be_reloaded_in_the_middle_of_a_ladder(galaxy, editable_rules):
    with file_present(galaxy.folder / "hold") as hold:
        job = galaxy.submit("reloaded", need_gb=60, script=f"[ $ATTEMPT != 2 ] || {while_present(hold)}")
        wait_for_attempt(job, 2)
        edited = editable_rules.read_text().replace("scale_mem: 2", "scale_mem: 3").replace("large_nodes", "new_nodes")
        editable_rules.write_text(edited + "  typo: {runner: local, resubmit: {r: {conditon: any_failure}}}\n")
        wait_for(lambda: galaxy.run("reloaded", need_gb=10).sizes_gb == [5, 15], "TPV to reload its file", 60)
    # The running attempt keeps the rules that it was started with.
    assert (job.wait().state, job.sizes_gb) == ("ok", [5, 10, 20, 60])
    assert job.attempts[2].destination == "new_nodes"
    wait_for(lambda: "conditon" in galaxy.log, "a warning about the reloaded file", 60)
