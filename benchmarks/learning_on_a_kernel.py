"""What `learn_lower` does to a mix of real programs, on a real Galaxy and a real kernel.

usage: python benchmarks/learning_on_a_kernel.py [--jobs 16] [PROGRAM...]

It needs the full guest of `.ci/install-guest`. As in the harness, a megabyte stands for each GB of `mem`. Inputs vary
fourfold in size, and the jobs after each tool's tenth are scored. Each of those that was resized runs again
with the configured memory, for its time. The guest's clock counts instructions, so a busy host does not stretch it.
"""

import argparse
import json
import random
import sys
import time
from pathlib import Path

import yaml
from sqlalchemy import create_engine

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from measure_need import make_data
from support.guest import Guest
from support.guest_site import RUNNERS, local_destination, visible_in_guests

from tpv_oom.commands.output import print_table
from tpv_oom.harness import Galaxy
from tpv_oom.history.reader import read_jobs

MB = 2**20
CONFIGURED_MB = 512
KNOWN_JOBS = 10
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
        return [*super()._command(), "-icount", "shift=3"]  # An instruction takes 8 ns.


def galaxy_for(guest, programs):
    """Return a Galaxy with a tool for each program, and a twin of it that is not learned."""
    commands = {"make_input": "truncate -s ${kb}000 '$output'"}
    for name in programs:
        (script := guest.share / f"{name}.sh").write_text(SCRIPT.format(program=PROGRAMS[name]))
        commands[f"learned_{name}"] = commands[f"fixed_{name}"] = f"bash {script} '$input' '$output'"
    for name, command in commands.items():
        (guest.share / f"{name}.xml").write_text(TOOL.format(name=name, command=command))
    rule = {"condition": "memory_limit_reached and attempt <= 3", "destination": "tpv_dispatcher", "scale_mem": 2}
    config = {
        "tools": {".*": {"mem": CONFIGURED_MB, "resubmit": {"more_memory": rule}}},
        "destinations": {"guest": local_destination(guest, LAUNCHER, mb_per_gb=1)},
    }
    (guest.share / "tpv.yml").write_text(yaml.safe_dump(config))
    return Galaxy(
        [guest.share / "tpv.yml"],
        tools=[guest.share / f"{name}.xml" for name in commands],
        handler={"learn": ["learned_"], "learn_lower": True, "learn_refresh_seconds": 1},
        job_config={"runners": {"local_in_guest": RUNNERS["local_in_guest"] | {"workers": 1}}},
        galaxy_config={"job_metrics": [{"type": "core"}]},
    )


def run_round(galaxy, prefix, inputs):
    """Run each program on its input. Return the stored jobs and their seconds, and print them for a log."""
    jobs = {name: galaxy.submit(prefix + name, inputs={"input": each}) for name, each in inputs.items()}
    seconds = {name: float(job.output) if job.wait(900).state == "ok" else None for name, job in jobs.items()}
    time.sleep(3)  # The learner reads the last of them.
    stored = read_jobs(create_engine(galaxy.database_url), [job.id for job in jobs.values()])
    results = {name: (job, seconds[name]) for name, job in zip(jobs, stored, strict=True)}
    for job, taken in results.values():
        sizes = [attempt.base_gb for attempt in job.record.attempts]
        facts = job.tool_id, job.input_bytes, sizes, job.need_bytes, taken, job.runtime_s, job.stalled_seconds
        print(json.dumps(facts), file=sys.stderr, flush=True)
    return results


def scores(name, rows):
    """`rows` hold a job, its seconds, and its seconds with the configured memory."""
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
    parser.add_argument("--jobs", type=int, default=16, help="for each program")
    args, chance = parser.parse_args(), random.Random(0)
    rows = {name: [] for name in args.programs}
    with SteadyGuest("full") as guest, visible_in_guests(guest.share):
        make_data(guest)
        (guest.share / "Hold.java").write_text(HOLD)
        guest.run(f"/opt/conda/bin/javac -d . {guest.share}/Hold.java")
        with galaxy_for(guest, args.programs) as galaxy:
            galaxy.folder.chmod(0o777)
            sizes_kb = (round(250 * 4 ** (step / (args.jobs - 1))) for step in range(args.jobs))
            makers = [galaxy.submit("make_input", inputs={"kb": kb}) for kb in sizes_kb]
            datasets = [{"src": "hda", "id": job.wait(900).dataset["id"]} for job in makers]
            orders = {name: chance.sample(datasets, args.jobs) for name in args.programs}
            for number in range(args.jobs):
                inputs = {name: order[number] for name, order in orders.items()}
                learned = run_round(galaxy, "learned_", inputs)
                if number >= KNOWN_JOBS:
                    resized = [name for name, (job, _) in learned.items() if job.first_attempt.configured_mem_gb]
                    fixed = learned | run_round(galaxy, "fixed_", {name: inputs[name] for name in resized})
                    for name in rows:
                        rows[name].append((*learned[name], fixed[name][1]))
    steady = [row for name in rows if name in STEADY for row in rows[name]]
    groups = rows | {"steady tools": steady, "all": [row for each in rows.values() for row in each]}
    header = ("program", "jobs", "fail first", "lost", "time / configured", "given MB", "need MB", "given / need")
    print_table(header, [scores(name, each) for name, each in groups.items() if each], right=range(1, len(header)))


if __name__ == "__main__":
    main()
