"""What `learn_lower` gives real programs, learning from needs and from peaks. A real Galaxy, and a real kernel.

usage: python benchmarks/learning_on_a_kernel.py [PROGRAM...]

It needs the full guest of `.ci/install-guest`. As in the harness, a megabyte stands for each GB of `mem`. Each program
is two tools: one records its need, and the other has only the peak of Galaxy's cgroup metrics. A job's waste is the
memory of all its attempts, less the smallest need that its program recorded, as recorded needs err upwards.
"""

import statistics
import sys
import time
from pathlib import Path

import yaml
from sqlalchemy import create_engine

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from measure_need import PROGRAMS, make_data
from support.guest import Guest
from support.guest_site import RUNNERS, local_destination, visible_in_guests

from tpv_oom.commands.output import print_table
from tpv_oom.harness import Galaxy
from tpv_oom.history.reader import read_jobs

MB = 2**20
CONFIGURED_MB = 256
KNOWN_JOBS, SCORED_JOBS = 10, 3
# On the site without limits, this program's need is below its request and its peak above.
UNLIMITED_PROGRAM, UNLIMITED_MB, UNLIMITED_JOBS = "sort", 80, 6
SOURCES = {"needs": {}, "peaks": {"tpv_oom_measure": False}}
TOOL = (Path(__file__).parents[1] / "tests" / "kernel" / "tool.xml").read_text()
# Each job reads its input from the disk, and has a folder of its own.
LINE = (
    "cd /scratch; for f in lines.txt* reads.* *.bin *.db; do dd if=$f iflag=nocache count=0 status=none; done; "
    "DIR=/scratch/$$ OUT=/scratch/$$/out; mkdir $DIR; {} && rm -r $DIR"
)


def tpv_config(guest, tools):
    rule = {"condition": "memory_limit_reached and attempt <= 4", "destination": "tpv_dispatcher", "scale_mem": 2}
    launchers = {"limited": "in-cgroup $GALAXY_MEMORY_MB", "unlimited": "in-cgroup 1000000"}
    return {
        "tools": {
            tool: {
                "mem": CONFIGURED_MB if site == "limited" else UNLIMITED_MB,
                "params": SOURCES[source],
                "scheduling": {"require": [site]},
                "resubmit": {"more_memory": rule},
            }
            for tool, (site, source, _) in tools.items()
        },
        "destinations": {
            site: local_destination(guest, launcher, mb_per_gb=1) | {"scheduling": {"accept": [site]}}
            for site, launcher in launchers.items()
        },
    }


def run_jobs(guest, tools):
    """Return each tool's stored jobs. A tool's next job starts once the learner has seen its last."""
    (guest.share / "tpv.yml").write_text(yaml.safe_dump(tpv_config(guest, tools)))
    for tool in tools:
        (guest.share / f"{tool}.xml").write_text(TOOL.replace("TOOL_ID", tool))
    galaxy = Galaxy(
        [guest.share / "tpv.yml"],
        tools=[guest.share / f"{tool}.xml" for tool in tools],
        handler={"learn": True, "learn_lower": True, "learn_refresh_seconds": 0.5},
        job_config={"runners": {"local_in_guest": RUNNERS["local_in_guest"] | {"workers": 1}}},
        galaxy_config={"job_metrics": [{"type": "core"}, {"type": "cgroup"}]},
    )
    ids = {tool: [] for tool in tools}
    with visible_in_guests(guest.share), galaxy:
        galaxy.folder.chmod(0o777)
        for number in range(KNOWN_JOBS + SCORED_JOBS):
            jobs = {
                tool: galaxy.submit(tool, inputs={"line": LINE.format(PROGRAMS[program]), "journal": "/dev/null"})
                for tool, (site, _, program) in tools.items()
                if site == "limited" or number < UNLIMITED_JOBS
            }
            for tool, job in jobs.items():
                assert job.wait(900).state == "ok", (tool, job.details)
                ids[tool].append(job.id)
            time.sleep(3)
            print(f"round {number + 1} has ended", file=sys.stderr)
        engine = create_engine(galaxy.database_url)
        return {tool: read_jobs(engine, each) for tool, each in ids.items()}


def given_mb(job):
    return sum(attempt.tpv_mem_gb for attempt in job.record.attempts)


def print_waste(programs, jobs):
    rows, given, needed = [], dict.fromkeys(SOURCES, 0), 0
    for program in programs:
        need_mb = min(job.need_bytes for job in jobs[f"limited_needs_{program}"]) / MB
        means = {
            source: statistics.mean(map(given_mb, jobs[f"limited_{source}_{program}"][KNOWN_JOBS:]))
            for source in SOURCES
        }
        rows.append(waste_row(program, need_mb, means))
        given, needed = {source: given[source] + means[source] for source in SOURCES}, needed + need_mb
    header = ("program", "need MB", "given, by needs", "by peaks", "waste / by peaks", "given, not needed")
    print_table(header, [*rows, waste_row("all", needed, given)], right=range(1, len(header)))


def waste_row(name, need_mb, given):
    waste = {source: size_mb - need_mb for source, size_mb in given.items()}
    sizes = (f"{size_mb:.1f}" for size_mb in (need_mb, *given.values()))
    return name, *sizes, f"{waste['needs'] / waste['peaks']:.2f}", f"{waste['needs'] / given['needs']:.0%}"


def main(programs):
    kinds = [("limited", source, program) for program in programs for source in SOURCES]
    kinds += [("unlimited", source, UNLIMITED_PROGRAM) for source in SOURCES]
    tools = {"_".join(kind): kind for kind in kinds}
    with Guest("full") as guest:
        make_data(guest)
        jobs = run_jobs(guest, tools)
    for tool, each in jobs.items():
        sizes = " ".join("+".join(str(attempt.tpv_mem_gb) for attempt in job.record.attempts) for job in each)
        print(f"{tool}: {sizes}; highest peak {max(job.peak_bytes for job in each) / MB:.0f} MB")
    print_waste(programs, jobs)
    limited = [job for tool, each in jobs.items() if tool.startswith("limited_needs") for job in each]
    short = sum(bool(job.failures or job.thrashed) for job in limited)
    print(f"Learning from needs, {short} of {len(limited)} jobs failed or thrashed.")
    unlimited = [job for tool, each in jobs.items() if tool.startswith("unlimited") for job in each]
    print(f"Without limits, {sum(given_mb(job) > UNLIMITED_MB for job in unlimited)} of {len(unlimited)} were raised.")


if __name__ == "__main__":
    main(sys.argv[1:] or list(PROGRAMS))
