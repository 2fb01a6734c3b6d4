"""Real kills under a newer Slurm, HTCondor, Pulsar and in containers, and of a real aligner."""

import pytest
from support.guest_jobs import MB, hog, lines, python, runs

from tpv_oom.plugin.core.record import Cause

pytestmark = pytest.mark.kernel

PIPE = f"{hog(80, seconds=5)} | cat > $OUTPUT"
# A container's runtime takes some of the memory.
LARGE_PIPE = f"{hog(150, seconds=5)} | cat > $OUTPUT"
LARGE_CHILD = f"{{ {hog(150, seconds=5)} > $OUTPUT || true; }} 2> /dev/null"

READS = 20_000
# bwa holds all reads with their comments, so long comments make it need about 75 MB and little time.
MAKE_READS = f"""
import random
genome = "".join(random.Random(0).choices("ACGT", k=50_000))
open("genome.fa", "w").write(">genome\\n" + genome + "\\n")
with open("reads.fa", "w") as reads:
    for n in range({READS}):
        start = n * 7919 % 49_000
        reads.write(">" + str(n) + " XX:Z:" + "x" * 1500 + "\\n" + genome[start : start + 30] + "\\n")
"""
ALIGN = (
    f"cd $(mktemp -d -p /scratch); {python(MAKE_READS)}; bwa index genome.fa 2> /dev/null; "
    "bwa mem -C genome.fa reads.fa | samtools sort -m 8M -l 0 -o sorted.bam; samtools view -c sorted.bam > $OUTPUT"
)


def assert_rescued(job, sizes_mb, output):
    assert (job.state, job.journal, job.output) == ("ok", sizes_mb, output)
    assert [failure.cause for failure in job.failures] == [Cause.MEMORY]


@runs(ALIGN, on=["bare_full"])
def test_an_alignment_whose_aligner_is_killed_is_rescued_with_all_its_reads(job):
    assert_rescued(job, [64, 128], f"{READS}\n")


@runs({"hog": f"{hog(80)} > $OUTPUT", "pipe": PIPE}, on=["slurm_24", "htcondor", "pulsar"])
def test_a_killed_job_is_retried(job):
    assert_rescued(job, [64, 128], lines(80))


@runs(PIPE, on=["slurm_24", "htcondor", "pulsar"])
def test_the_need_is_recorded_for_the_last_attempt(job):
    assert 80 * MB <= job.metrics["need_bytes"] <= 112 * MB


@runs(PIPE, on=["slurm_24", "pulsar"])
def test_and_for_the_killed_one(job):
    assert 0 < job.failures[0].need_bytes <= 64 * MB


@runs(f"{hog(80)} > $OUTPUT", on=["htcondor"])
def test_htcondors_hold_is_the_evidence(job):
    assert "memory limit" in job.failures[0].evidence


@runs("sh -c 'kill -9 $$'", on=["slurm_24", "htcondor", "pulsar"])
def test_somebodys_kill_is_not_memory(job):
    assert (job.state, job.journal) == ("error", [64])


@runs({"pipe": LARGE_PIPE, "child": LARGE_CHILD}, on=["apptainer", "apptainer_sh"], tool="large")
def test_a_kill_inside_apptainer_is_counted_in_the_jobs_cgroup(job):
    assert_rescued(job, [128, 256], lines(150))


@runs(
    {"hog": f"{hog(150, seconds=5)} > $OUTPUT", "pipe": LARGE_PIPE, "child": LARGE_CHILD}, on=["docker"], tool="large"
)
def test_a_kill_inside_docker_is_counted_in_the_containers_cgroup(job):
    assert_rescued(job, [128, 256], lines(150))
    assert 150 * MB <= job.metrics["need_bytes"] <= 200 * MB
