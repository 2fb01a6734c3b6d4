"""A retry's size and heap reach a tool inside Apptainer and Docker, and a tool that ignores them ends the ladder."""

import subprocess
from functools import partial

import pytest
from support.galaxy import record_of
from support.guest_jobs import SITES, Sites, runs
from support.java import SOURCE, needs_java

from tpv_oom.plugin.core.record import Stop

pytestmark = [pytest.mark.kernel, needs_java]

FILL = "/opt/conda/bin/java -Xmx16m -XX:+UseSerialGC -Xint -cp $(dirname $JOURNAL) Fill 50 > $OUTPUT"
CAPS_ITSELF = "[ ${GALAXY_MEMORY_MB:-100} -gt 200 ] || { echo std::bad_alloc >&2; exit 1; }"
JAVA_VOLUMES = ",/opt/conda:ro,/usr/lib/x86_64-linux-gnu:/lib/x86_64-linux-gnu:ro"


def with_java(make_destination, sites, guest):
    """The site's destination, with the guest's Java in any container, and without GALAXY_MEMORY_MB."""
    subprocess.run(["javac", "-d", sites.share, SOURCE], check=True)
    destination = make_destination(sites, guest)
    params = destination.get("params", {})
    params.update((name, value + JAVA_VOLUMES) for name, value in list(params.items()) if name.endswith("_volumes"))
    size, move = destination["env"]
    return destination | {"env": [{"execute": move["execute"].replace("$GALAXY_MEMORY_MB", size["value"])}]}


for name in ("apptainer", "docker", "bare"):
    SITES[f"{name}_java"] = ("full", partial(with_java, getattr(Sites, name)))
CONTAINERS = ["apptainer_java", "docker_java"]


@runs(FILL, on=CONTAINERS, tool="large")
def test_a_full_heap_is_raised_inside_a_container(job):
    assert (job.state, job.output) == ("ok", "held 50 MB, note null\n")
    assert [failure.heap_was_full for failure in job.failures] == [True]


@runs(CAPS_ITSELF, on=CONTAINERS, tool="large")
def test_only_the_retry_is_told_its_size_inside_a_container(job):
    assert (job.state, job.journal, len(job.failures)) == ("ok", [256], 1)


@runs(f"unset _JAVA_OPTIONS; {FILL}", on=["bare_java"], tool="large")
def test_a_tool_that_drops_the_heap_is_not_tried_a_third_time(job):
    assert (job.state, len(job.failures), record_of(job.galaxy, job).ending.stop) == ("error", 2, Stop.TOOL_LIMIT)
    assert "The tool has its own limit on Java's heap. Ask your administrator to raise it." in job.info
