"""A job with a retry, among Galaxy's other features."""

import json
from uuid import UUID

import pytest
from support.galaxy import file_present, files_in, query, states_of, wait_for_attempt, wait_for_retry, while_present

from tpv_oom.harness.process import wait_for


def new_history(galaxy):
    return galaxy.api("POST", "histories", {"name": "another"})["id"]


def copy_output(galaxy, job):
    body = {"source": "hda", "content": job.dataset["id"], "type": "dataset"}
    return galaxy.api("POST", f"histories/{new_history(galaxy)}/contents", body)["id"]


def test_a_job_goes_on_for_a_copy_of_its_deleted_output(galaxy):
    with file_present(galaxy.folder / "hold") as hold:
        job = galaxy.submit(need_gb=20, script=while_present(hold))
        wait_for_attempt(job, 1)
        copy_id = copy_output(galaxy, job)
        galaxy.api("DELETE", f"histories/{galaxy.history_of()}/contents/{job.dataset['id']}")
    assert (job.wait().state, job.sizes_gb) == ("ok", [5, 10, 20])
    copy = galaxy.api("GET", f"datasets/{copy_id}")
    assert (copy["state"], copy["deleted"], copy["misc_info"] or "") == ("ok", False, "")
    assert galaxy.api("GET", f"datasets/{copy_id}/display?raw=true") == "attempt 3\n"


def test_a_workflow_mapped_over_a_collection_waits_through_the_retries_and_goes_on(galaxy):
    def step(number, tool, need_gb):
        state = json.dumps({"need_gb": str(need_gb), "script": "", "input": None})
        connections = {"input": {"id": number - 1, "output_name": "output"}}
        return {"id": number, "type": "tool", "tool_id": tool, "tool_state": state, "input_connections": connections}

    elements = [{"name": name, "src": "hda", "id": galaxy.run().dataset["id"]} for name in "ab"]
    body = {"history_id": galaxy.history_of(), "collection_type": "list", "element_identifiers": elements, "name": "in"}
    collection = {"src": "hdca", "id": galaxy.api("POST", "dataset_collections", body)["id"]}
    given = {"id": 0, "type": "data_collection_input", "tool_state": '{"collection_type": "list"}'}
    steps = {"0": {**given, "input_connections": {}}, "1": step(1, "gated", 20), "2": step(2, "hog", 10)}
    workflow = {"a_galaxy_workflow": "true", "format-version": "0.1", "name": "AB", "annotation": "", "steps": steps}
    workflow_id = galaxy.api("POST", "workflows", {"workflow": workflow})["id"]
    request = {"history_id": galaxy.history_of(), "inputs": {"0": collection}, "inputs_by": "step_index"}
    with file_present(galaxy.folder / "gate"):
        invocation = galaxy.api("POST", f"workflows/{workflow_id}/invocations", request)

        def all_jobs():
            found = galaxy.api("GET", f"jobs?invocation_id={invocation['id']}")
            return len(found) == 4 and sorted((galaxy.job(each["id"]) for each in found), key=lambda job: job.id)

        jobs = wait_for(all_jobs, "the workflow's jobs", 60)
        wait_for_retry(galaxy, jobs[0])
        wait_for_retry(galaxy, jobs[1])
        assert [job.state for job in jobs] == ["new"] * 4
    assert [(job.wait().state, job.sizes_gb) for job in jobs] == [("ok", [5, 10, 20])] * 2 + [("ok", [5, 10])] * 2
    assert not {"error", "paused"} & {state for job in jobs for state in states_of(galaxy, job)}


def test_galaxys_job_cache_serves_a_rescued_jobs_result(galaxy):
    def run(**options):
        request = {"tool_id": "hog", "history_id": galaxy.history_of(), "inputs": {"need_gb": 9.75}, **options}
        return galaxy.job(galaxy.api("POST", "tools", request)["jobs"][0]["id"]).wait()

    rescued, cached = run(), run(use_cached_job=True)
    assert (rescued.sizes_gb, cached.sizes_gb) == ([5, 10], [])
    assert (cached.state, cached.output) == ("ok", "attempt 2\n")


@pytest.mark.slow
def test_a_history_with_a_rescued_job_is_exported_and_imported(galaxy):
    user = "exporter@example.org"
    galaxy.run(need_gb=10, user=user)
    history_id = galaxy.history_of(user)
    export = wait_for(
        lambda: galaxy.api("PUT", f"histories/{history_id}/exports", {}, user=user).get("ready"), "export"
    )
    assert export
    [(uuid,)] = query(galaxy, "SELECT uuid FROM dataset JOIN job_export_history_archive ON dataset_id = dataset.id")
    [archive] = files_in(galaxy.folder / "data", f"**/dataset_{UUID(uuid)}.dat")
    started = galaxy.api("POST", "histories", {"archive_type": "file", "archive_source": str(archive)})
    assert galaxy.job(started["id"]).wait().state == "ok"
    [imported] = wait_for(lambda: galaxy.api("GET", "histories?q=name-contains&qv=imported"), "the history", 60)
    [dataset] = galaxy.api("GET", f"histories/{imported['id']}/contents")
    assert galaxy.api("GET", f"datasets/{dataset['id']}/display?raw=true") == "attempt 2\n"
    job_id = galaxy.api("GET", f"datasets/{dataset['id']}")["creating_job"]
    assert galaxy.api("GET", f"jobs/{job_id}?full=true")["state"] == "ok"
