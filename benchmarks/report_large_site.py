"""Measure `report --since` and `status` on a large made-up site in a throwaway PostgreSQL, and check their plans.

Each command runs on a site that has only last month's jobs, and again once years of older jobs stand before them,
of which the oldest has just changed. It fails if a query of the second run reads a whole table.

example:
  python benchmarks/report_large_site.py --jobs 1000000 --plans
"""

from __future__ import annotations

import argparse
import io
import json
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

from sqlalchemy import Engine, event, text

from tpv_oom.admin.commands.output import print_table
from tpv_oom.cli import main as tpv_oom
from tpv_oom.plugin.core.record import Plan, Record, with_record
from tpv_oom.plugin.history.handler_status import HandlerStatus, status_folder

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.history import History, failure, ladder
from support.postgres import Postgres

MONTH_JOBS = 20_000
WAITING, RUNNING, FIRST_ATTEMPTS = 500, 500, 9000
# Of 100 jobs, 2 die of memory and 6 of something else. Each has an input, a parameter and metrics.
FILL = """
INSERT INTO job (id, create_time, update_time, tool_id, state, user_id, destination_id, destination_params, imported,
                 exit_code, tool_stderr)
SELECT n, moment, moment, 'tool' || n % 199, CASE WHEN n % 100 < 8 THEN 'error' ELSE 'ok' END, 1 + n % 53, 'slurm',
       '{"tpv_mem": "8"}', false, (n % 100 < 8)::int,
       CASE WHEN n % 100 < 8 THEN repeat(E'reading a block\\n', 200)
            || CASE WHEN n % 100 < 2 THEN 'std::bad_alloc' ELSE 'no such column' END END
FROM generate_series(:first, :last) n,
     LATERAL (SELECT timezone('UTC', now()) - (:jobs - n) * interval '29 days' / :month
                     - (n <= :jobs - :month)::int * interval '2 days') AS ended(moment);
INSERT INTO job_metric_numeric (job_id, metric_name, metric_value)
SELECT n, name, value FROM generate_series(:first, :last) n,
       (VALUES ('runtime_seconds', 3600), ('memory.peak', 3e9)) AS metric(name, value)
WHERE n % 100 > 0;
INSERT INTO job_state_history (job_id, state, create_time)
SELECT n, state, now() + after FROM generate_series(:first, :last) n,
       (VALUES ('running', interval '0'), ('error', interval '1 hour')) AS change(state, after)
WHERE n % 100 < 8;
INSERT INTO job_parameter (job_id, name, value) SELECT n, 'k', (n % 5)::text FROM generate_series(:first, :last) n;
INSERT INTO job_container_association (job_id, container_type)
    SELECT n, 'singularity' FROM generate_series(:first, :last) n;
INSERT INTO dataset (id, file_size) SELECT n, 1e9 FROM generate_series(:first, :last) n;
INSERT INTO history_dataset_association (id, dataset_id, validated_state)
SELECT n, n, 'unknown' FROM generate_series(:first, :last) n;
INSERT INTO job_to_input_dataset (job_id, dataset_id) SELECT n, n FROM generate_series(:first, :last) n;
"""


def fill(history: History, first: int, last: int, jobs: int) -> None:
    with history.engine.begin() as connection:
        connection.execute(text(FILL), {"first": first, "last": last, "jobs": jobs, "month": MONTH_JOBS})


def make_unfinished(history: History, last: int) -> None:
    waiting = with_record({}, Record((failure(8, stderr_tail="x" * 2000),), plan=Plan(mem_gb=16)))
    kinds = [(WAITING, "new", waiting), (RUNNING, "running", ladder(8, 16).params)]
    for count, state, params in [*kinds, (FIRST_ATTEMPTS, "queued", ladder(8).params)]:
        with history.engine.begin() as connection:
            connection.execute(
                text("UPDATE job SET state = :state, destination_params = :params WHERE id > :a AND id <= :b"),
                {"state": state, "params": json.dumps(params).encode(), "a": last - count, "b": last},
            )
        last -= count


def measure(arguments: list[str]) -> tuple[dict, float, float]:
    """Return the command's JSON, its CPU seconds without the server's share, and its seconds by the clock."""
    started, used = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    output = subprocess.check_output([sys.executable, "-m", "tpv_oom", *arguments])
    return json.loads(output), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used, time.monotonic() - started


def plans_of(history: History, arguments: list[str]) -> list[str]:
    """Return the plan, as it ran, of the first query of each kind that the command makes."""
    queries = {}

    def note(_connection, _cursor, statement, values, *_):
        if "FROM job" in statement:
            queries.setdefault(statement.partition("%(")[0] + statement.partition("WHERE")[2][:24], (statement, values))

    event.listen(Engine, "before_cursor_execute", note)
    with redirect_stdout(io.StringIO()):
        tpv_oom(arguments)
    event.remove(Engine, "before_cursor_execute", note)
    with history.engine.connect() as connection:
        plans = [connection.exec_driver_sql(f"EXPLAIN ANALYZE {sql}", values) for sql, values in queries.values()]
        return ["\n".join(line[:150] for (line,) in plan) for plan in plans]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--plans", action="store_true", help="print the query plans")
    args = parser.parse_args()
    old, rows, baseline = args.jobs - MONTH_JOBS, [], {}
    with Postgres() as server, tempfile.TemporaryDirectory() as folder:
        history = History(server.create_database("galaxy"))
        HandlerStatus(handler="main").write(status_folder(f"{folder}/stop"))
        commands = {
            "report --since 30d": ["report", "--since", "30d", "--json", "--database", history.url],
            "status": ["status", "--stop-file", f"{folder}/stop", "--json", "--database", history.url],
        }
        fill(history, old + 1, args.jobs, args.jobs)
        make_unfinished(history, args.jobs)
        for size in (MONTH_JOBS, args.jobs):
            if size == args.jobs:
                fill(history, 1, old, args.jobs)
                history.execute("UPDATE job SET update_time = timezone('UTC', now()) WHERE id = 1")
            history.execute("ANALYZE")  # A real server has long since done this.
            for name, arguments in commands.items():
                answer, cpu, clock = measure(arguments)
                found = answer["total"]["jobs"] if "total" in answer else len(answer["waiting"] + answer["running"])
                if found != (MONTH_JOBS + (size == args.jobs) if "total" in answer else WAITING + RUNNING):
                    raise SystemExit(f"Wrong answer: {name} found {found} jobs")
                ratio = cpu / baseline.setdefault(name, cpu)
                rows.append((name, f"{size:,}", f"{cpu:.2f}", f"{ratio:.2f}", f"{clock:.2f}"))
        plans = [plan for arguments in commands.values() for plan in plans_of(history, arguments)]
    if args.plans:
        print(*plans, sep="\n\n", end="\n\n")
    print_table(("command", "jobs in the table", "CPU s", "ratio", "clock s"), sorted(rows), right=range(1, 5))
    scans = [plan for plan in plans if "Seq Scan" in plan and "never executed" not in plan]
    print(f"{len(scans)} of {len(plans)} kinds of query read a whole table.")
    sys.exit(bool(scans))


if __name__ == "__main__":
    main()
