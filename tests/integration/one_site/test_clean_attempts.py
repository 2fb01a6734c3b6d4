"""Nothing of a failed attempt reaches the next one, the result or the user's own files."""

import pytest
from support.galaxy import file_present, query, states_of, wait_for_retry

from tpv_oom.harness.api import wait_for

REFUSES_LEFTOVERS = "[ ! -e leftover ] && [ ! -e ../leftover ] && touch leftover ../leftover"


@pytest.mark.parametrize(
    "tool",
    [
        "cleanup_always",
        "cleanup_onsuccess",
        "cleanup_never",
        "in_working_directory",
        pytest.param("external_metadata", marks=pytest.mark.slow),
        "extended_metadata",
    ],
)
def test_the_dataset_holds_the_last_attempt_only(galaxy, tool):
    job = galaxy.run(tool, need_gb=10, script=f"echo noise $ATTEMPT >&2; {REFUSES_LEFTOVERS}")
    assert (job.state, job.sizes_gb, job.output) == ("ok", [5, 10], "attempt 2\n")
    assert (job.dataset["state"], job.dataset["metadata_data_lines"]) == ("ok", 1)
    assert job.details["tool_stderr"] == "noise 2\n"
    assert job.info == "noise 2"


@pytest.mark.slow
def test_the_last_failure_is_explained_under_extended_metadata(galaxy):
    job = galaxy.run(
        "extended_metadata",
        need_gb=300,
        script='[ $ATTEMPT != 1 ] || { echo "Unable to allocate 30 GiB for an array" >&2; exit 1; }; [ $ATTEMPT != 2 ]',
    )
    assert (job.state, job.sizes_gb) == ("error", [5, 40])
    assert job.info.startswith("Failed after 2 attempts.")


@pytest.mark.parametrize(
    ("tool", "need_gb", "kept"),
    [
        ("cleanup_always", 20, 0),
        ("cleanup_always", 300, 0),
        ("cleanup_onsuccess", 20, 0),
        ("cleanup_onsuccess", 300, 3),
        ("cleanup_never", 20, 2),
    ],
)
def test_old_working_directories_follow_the_cleanup_policy(galaxy, tool, need_gb, kept):
    job = galaxy.run(tool, need_gb=need_gb)
    jobs_directory = galaxy.folder / "data" / "jobs_directory"

    def archives():
        return list(jobs_directory.glob(f"_cleared_contents/*/{job.id}/*"))

    # Galaxy cleans up after it has shown the job as final.
    wait_for(lambda: len(archives()) == kept, f"{kept} archives, not {archives()}", 30)
    assert all((archive / "outputs" / "tool_stderr").exists() for archive in archives())


@pytest.mark.parametrize("link", ["ln -sf", "ln -f"])
def test_data_that_an_output_links_to_is_never_truncated(galaxy, link):
    with file_present(galaxy.folder / "precious", "years of work\n") as precious:
        job = galaxy.run(need_gb=10, script=f"[ $ATTEMPT != 1 ] || {link} {precious} $OUTPUT")
        assert (job.state, job.output) == ("ok", "attempt 2\n")
        assert precious.read_text() == "years of work\n"


@pytest.mark.parametrize("tool", ["discover", pytest.param("discover_extended", marks=pytest.mark.slow)])
def test_discovered_outputs_and_extra_files_are_the_last_attempts(galaxy, tool):
    job = galaxy.run(tool)
    assert job.state == "ok"
    collection = galaxy.api("GET", f"dataset_collections/{job.details['output_collections']['found']['id']}")
    assert [element["element_identifier"] for element in collection["elements"]] == ["at_10_gb"]
    extra_files = galaxy.api("GET", f"datasets/{job.dataset['id']}/extra_files")
    assert [entry["path"] for entry in extra_files] == ["at_10_gb"]


def test_jobs_mapped_over_a_collection_escalate_each_on_its_own(galaxy):
    elements = [{"name": name, "src": "hda", "id": galaxy.run().dataset["id"]} for name in "ab"]
    body = {"history_id": galaxy.history_of(), "collection_type": "list", "element_identifiers": elements, "name": "in"}
    batch = {"batch": True, "values": [{"src": "hdca", "id": galaxy.api("POST", "dataset_collections", body)["id"]}]}
    request = {"tool_id": "hog", "history_id": galaxy.history_of(), "inputs": {"need_gb": 20, "input": batch}}
    started = galaxy.api("POST", "tools", request)
    jobs = [galaxy.job(each["id"]).wait() for each in started["jobs"]]
    assert [(job.state, job.sizes_gb) for job in jobs] == [("ok", [5, 10, 20])] * 2
    result = galaxy.api("GET", f"dataset_collections/{started['implicit_collections'][0]['id']}")
    assert [element["object"]["state"] for element in result["elements"]] == ["ok", "ok"]


def test_a_workflows_later_steps_wait_through_the_retries(galaxy):
    def step(number, tool, need_gb):
        connections = {"input": {"id": number - 1, "output_name": "output"}} if number else {}
        state = f'{{"need_gb": "{need_gb}", "script": "", "input": null}}'
        return {"id": number, "type": "tool", "tool_id": tool, "tool_state": state, "input_connections": connections}

    steps = {"0": step(0, "gated", 20), "1": step(1, "hog", 10), "2": step(2, "hog", 1)}
    workflow = {"a_galaxy_workflow": "true", "format-version": "0.1", "name": "ABC", "annotation": "", "steps": steps}
    workflow_id = galaxy.api("POST", "workflows", {"workflow": workflow})["id"]
    with file_present(galaxy.folder / "gate"):
        invocation = galaxy.api("POST", f"workflows/{workflow_id}/invocations", {"history_id": galaxy.history_of()})

        def all_jobs():
            found = galaxy.api("GET", f"jobs?invocation_id={invocation['id']}")
            return len(found) == 3 and sorted((galaxy.job(each["id"]) for each in found), key=lambda job: job.id)

        jobs = wait_for(all_jobs, "the workflow's jobs", 60)
        wait_for_retry(galaxy, jobs[0])
        assert [job.state for job in jobs] == ["new"] * 3
    assert [(job.wait().state, job.sizes_gb) for job in jobs] == [("ok", [5, 10, 20]), ("ok", [5, 10]), ("ok", [5])]
    assert not {"error", "paused"} & {state for job in jobs for state in states_of(galaxy, job)}


@pytest.mark.parametrize(
    ("tool", "retries"),
    [("manager", 0), ("interactive", 0), ("upload1", 0), ("export_remote", 0), ("manager_with_own_rule", 1)],
)
def test_a_tool_with_side_effects_is_retried_only_by_a_rule_of_its_own(galaxy, tool, retries):
    job = galaxy.run(tool)
    assert job.state == "error"
    assert "std::bad_alloc" in job.details["tool_stderr"]
    assert query(
        galaxy, "SELECT count(*) FROM job_state_history WHERE job_id = :id AND state = 'resubmitted'", id=job.id
    ) == [(retries,)]
