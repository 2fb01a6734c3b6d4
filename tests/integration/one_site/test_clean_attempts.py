"""Nothing of a failed attempt reaches the next one, the result or the user's own files."""

import pytest
from support.galaxy import file_present, query

from tpv_oom.harness.process import wait_for

REFUSES_LEFTOVERS = "[ ! -e leftover ] && [ ! -e ../leftover ] && touch leftover ../leftover"


@pytest.mark.parametrize(
    "tool",
    [
        "cleanup_always",
        "cleanup_onsuccess",
        "cleanup_never",
        "in_working_directory",
        pytest.param("external_metadata", marks=pytest.mark.slow),
        pytest.param("extended_metadata", marks=pytest.mark.slow),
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


@pytest.mark.parametrize(
    "leave_a_link",
    [
        "ln -s {folder} $FILES",
        "ln -s {folder}/gone $FILES",
        "mkdir $FILES && ln -s {folder}/data $FILES/data",
        "mkdir $FILES && ln {folder}/data $FILES/data",
        "mkdir $FILES && ln -s {folder} $FILES/nested",
        "rm $OUTPUT && ln -s {folder} $OUTPUT",
    ],
)
def test_a_retry_never_goes_through_a_link_that_an_earlier_attempt_left(galaxy, tmp_path, leave_a_link):
    (tmp_path / "data").write_text("years of work\n")
    writes = "mkdir -p $FILES/nested && echo new | tee $FILES/data $FILES/nested/data"
    first = leave_a_link.format(folder=tmp_path)
    job = galaxy.run(
        need_gb=10, script=f"FILES=${{OUTPUT%.dat}}_files; if [ $ATTEMPT = 1 ]; then {first}; else {writes}; fi"
    )
    assert (job.state, job.output) == ("ok", "attempt 2\n")
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"data": "years of work\n"}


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
