"""What `learn_lower` does to a mix of real programs, on a real Galaxy and a real kernel.

usage: python benchmarks/learning_on_a_kernel.py [--jobs 14] [PROGRAM...]

It needs the full guest of `.ci/install-guest`. As in the harness, a megabyte stands for each GB of `mem`. Inputs vary
fourfold in size, and the jobs after each tool's tenth are scored. Each of those that was resized runs again
with the configured memory, for its time. The guest's clock counts instructions, so a busy host does not stretch it.
"""

import argparse
import json
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import yaml
from sqlalchemy import create_engine

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from measure_need import make_data
from support.guest import Guest, shared_folder
from support.guest_site import RUNNERS, local_destination, visible_in_guests

from tpv_oom.admin.commands.output import print_table
from tpv_oom.harness import Galaxy
from tpv_oom.plugin.history.reader import read_jobs

MB = 2**20
CONFIGURED_MB = 512
KNOWN_JOBS = 10
GUESTS = 3
# The cgroup has a name of HTCondor's kind, which shows that it is the job's own.
LAUNCHER = "env _CONDOR_SLOT=s$$ CGROUP_NAME=x_s$$@n in-cgroup $GALAXY_MEMORY_MB"
QUERIES = 'yes "select sum(n) from t where rowid < $((N * 15));" | head -12'
# $N is the input's size in kB, from 250 to 1000.
STEADY = {
    "gzip": "head -c $((N * 4))K lines.txt | gzip -1 > $OUT",
    "sort": "head -c $((N * 24))K lines.txt > $DIR/in; sort -S 40M -T $DIR $DIR/in > $OUT",
    "samtools-sort": "head -n $((N * 12)) reads.sam | samtools sort -m 40M -l 0 -T $DIR/part -o $OUT",
    "bwa-mem": "head -n $((N * 10)) reads.fa | bwa mem -C genome.fa - > $OUT",
    "java": "java -Xmx128m Hold $N",
    "R": 'Rscript --default-packages=base -e "for (i in 1:3) x <- sum(numeric($N * 6000) + i)"',
    "xz": "head -c $((N / 4))K lines.txt | xz -6 > $OUT",
    "brief-spike": "head -c $((N * 40))K random.bin > $OUT; dd if=/dev/zero of=/dev/null bs=$((N * 60))K count=1",
    "mapped-sqlite": f"(echo 'pragma mmap_size=1000000000;'; {QUERIES}) | sqlite3 table.db",
    "temporary-files": "head -c $((N * 20))K lines.txt | split -b 4M - $DIR/x; cat $DIR/x* | tr a b > /dev/null; "
    "rm $DIR/x*; for i in $(seq 30); do echo $i | cat > /dev/null; done",
}
PROGRAMS = STEADY | {
    "plain-sqlite": f"{QUERIES} | sqlite3 table.db",
    "elastic-sort": "head -c $((N * 24))K lines.txt > $DIR/in; "
    "sort -S $((GALAXY_MEMORY_MB * 3 / 4))M -T $DIR $DIR/in > $OUT",
    "default-heap": "java Hold $N",
}
HOLD = """class Hold { public static void main(String[] args) {
    byte[][] kept = new byte[Integer.parseInt(args[0]) * 6 / 10][];
    for (int i = 0; i < 4 * kept.length; i++) kept[i % kept.length] = new byte[100_000];
} }"""
TOOL = """<tool id="{name}" name="{name}" version="1.0" profile="23.0">
    <command detect_errors="exit_code"><![CDATA[{command}]]></command>
    <inputs><param name="input" type="data" optional="true"/><param name="kb" type="integer" value="0"/></inputs>
    <outputs><data name="output" format="txt"/></outputs>
</tool>"""
# Each job reads its input from the disk, has a folder of its own, and writes its seconds to the file $2.
SCRIPT = """set -e; cd /scratch; N=$(($(stat -c %s $1) / 1000)) DIR=/scratch/$$ OUT=/scratch/$$/out TIMEFORMAT=%R
mkdir $DIR; for f in lines.txt reads.* *.bin *.db; do dd if=$f iflag=nocache count=0 status=none; done
{{ time {{ {program}; }} 2>&3; }} 3>&2 2> $2
rm -r $DIR
"""


class SteadyGuest(Guest):
    def _command(self):
        # Linux shares the CPU between sessions. An instruction takes 16 ns, so that jobs last several seconds.
        return ["setsid", *super()._command(), "-icount", "shift=4"]

    def prepare(self):
        make_data(self)
        self.run(f"/opt/conda/bin/javac -d . {self.share}/Hold.java")


def galaxy_for(share, guests, programs):
    """Return a Galaxy with a tool for each program, and a twin that is not learned. A guest runs one job at a time."""
    commands = {"make_input": "truncate -s ${kb}000 '$output'"}
    rule = {"condition": "memory_limit_reached and attempt <= 3", "destination": "tpv_dispatcher", "scale_mem": 2}
    tools = {"make_input": {"mem": 1}}
    for number, name in enumerate(programs):
        (script := share / f"{name}.sh").write_text(SCRIPT.format(program=PROGRAMS[name]))
        commands[f"learned_{name}"] = commands[f"fixed_{name}"] = f"bash {script} '$input' '$output'"
        scheduling = {"require": [f"guest{number % len(guests)}"]}
        tools[f".*_{name}$"] = {"mem": CONFIGURED_MB, "resubmit": {"more_memory": rule}, "scheduling": scheduling}
    for name, command in commands.items():
        (share / f"{name}.xml").write_text(TOOL.format(name=name, command=command))
    destinations, runners = {"host": {"runner": "local"}}, {}
    for number, guest in enumerate(guests):
        runners[name := f"guest{number}"] = RUNNERS["local_in_guest"] | {"workers": 1}
        destinations[name] = local_destination(guest, LAUNCHER, mb_per_gb=1)
        destinations[name] |= {"runner": name, "scheduling": {"require": [name]}}
    (share / "tpv.yml").write_text(yaml.safe_dump({"tools": tools, "destinations": destinations}))
    return Galaxy(
        [share / "tpv.yml"],
        tools=[share / f"{name}.xml" for name in commands],
        handler={"learn": ["learned_"], "learn_lower": True, "learn_refresh_seconds": 1},
        job_config={"runners": runners},
        galaxy_config={"job_metrics": [{"type": "core"}]},
    )


def run_job(galaxy, tool, dataset):
    """Return the stored job and its seconds, and print them for a log."""
    job = galaxy.submit(tool, inputs={"input": dataset})
    while job.state not in ("ok", "error"):
        time.sleep(3)
    seconds = float(job.output) if job.state == "ok" else None
    time.sleep(3)  # The learner reads it.
    [job] = read_jobs(create_engine(galaxy.database_url), [job.id])
    sizes = [attempt.base_gb for attempt in job.record.attempts]
    facts = tool, job.input_bytes, sizes, job.need_bytes, seconds, job.tool_seconds, job.stalled_seconds
    print(json.dumps(facts), file=sys.stderr, flush=True)
    return job, seconds


def run_program(galaxy, name, datasets):
    """Return each scored job, its seconds, and its seconds with the configured memory."""
    rows = []
    run_job(galaxy, f"fixed_{name}", datasets[0])  # A node has the program in its cache, as on a site.
    for number, dataset in enumerate(random.Random(name).sample(datasets, len(datasets))):
        job, seconds = run_job(galaxy, f"learned_{name}", dataset)
        if number >= KNOWN_JOBS:
            was_resized = job.first_attempt.configured_mem_gb
            rows.append((job, seconds, run_job(galaxy, f"fixed_{name}", dataset)[1] if was_resized else seconds))
    return rows


def scores(name, rows):
    done = [(job, seconds, fixed) for job, seconds, fixed in rows if seconds and fixed]
    measured = [job for job, *_ in rows if job.need_bytes]
    given_mb = sum(attempt.base_gb for job in measured for attempt in job.record.attempts) / len(measured)
    need_mb = sum(job.need_bytes for job in measured) / MB / len(measured)
    slowdown = sum(seconds for _, seconds, _ in done) / sum(fixed for *_, fixed in done)
    failed, lost = sum(bool(job.failures) for job, *_ in rows), sum(job.state != "ok" for job, *_ in rows)
    return name, len(rows), failed, lost, *(f"{each:.2f}" for each in (slowdown, given_mb, need_mb, given_mb / need_mb))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs", metavar="PROGRAM", nargs="*", default=list(PROGRAMS))
    parser.add_argument("--jobs", type=int, default=14, help="for each program")
    args = parser.parse_args()
    # QEMU ends with the thread that started it, so the pool outlasts the guests.
    with ThreadPoolExecutor(len(PROGRAMS)) as pool, ExitStack() as stack:
        stack.enter_context(visible_in_guests(share := stack.enter_context(shared_folder())))
        (share / "Hold.java").write_text(HOLD)
        guests = list(pool.map(stack.enter_context, [SteadyGuest("full", share=share) for _ in range(GUESTS)]))
        prepared = pool.map(SteadyGuest.prepare, guests)
        galaxy = stack.enter_context(galaxy_for(share, guests, args.programs))
        galaxy.folder.chmod(0o777)
        sizes_kb = (round(250 * 4 ** (step / (args.jobs - 1))) for step in range(args.jobs))
        makers = [galaxy.submit("make_input", inputs={"kb": kb}) for kb in sizes_kb]
        datasets = [{"src": "hda", "id": job.wait(900).dataset["id"]} for job in makers]
        list(prepared)
        running = {name: pool.submit(run_program, galaxy, name, datasets) for name in args.programs}
        rows = {name: each.result() for name, each in running.items()}
    steady = [row for name in rows if name in STEADY for row in rows[name]]
    lowered = [row for row in steady if row[0].first_attempt.configured_mem_gb]
    every = [row for each in rows.values() for row in each]
    groups = rows | {"steady tools": steady, "their resized jobs": lowered, "all": every}
    header = ("program", "jobs", "fail first", "lost", "time / configured", "given MB", "need MB", "given / need")
    print_table(header, [scores(name, each) for name, each in groups.items() if each], right=range(1, len(header)))


if __name__ == "__main__":
    main()
