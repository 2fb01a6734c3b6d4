"""Galaxy has no call that tells these names, so we repeat them. Each must still stand where Galaxy uses it."""

import inspect
from pkgutil import resolve_name

import pytest


@pytest.mark.parametrize(
    ("place", "names"),
    [
        ("galaxy.jobs:JobWrapper.clear_working_directory", ["job_work", "_cleared_contents"]),
        ("galaxy.jobs:JobWrapper.working_directory_exists", ["job_work"]),
        ("galaxy.jobs:JobWrapper.finish", ['"metadata", "outputs_populated"']),
        ("galaxy.jobs.runners.util.job_script", ["for dir in working outputs configs", "/_$dir"]),
        ("galaxy.jobs.runners:BaseJobRunner._finish_or_resubmit_job", ["tool_stdout", "tool_stderr"]),
        ("galaxy.jobs.runners.condor:CondorJobRunner.recover", [".condor.log"]),
        ("galaxy.model:MetadataFile.get_file_name", ["_metadata_files", "metadata_{identifier}.dat"]),
    ],
)
def test_galaxy_still_uses_the_names_that_we_repeat(place, names):
    source = inspect.getsource(resolve_name(place))
    assert [name for name in names if name not in source] == []
