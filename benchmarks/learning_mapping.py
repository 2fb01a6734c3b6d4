"""Compare the time to map a job with learning and without, with a long made-up history in the database.

The rules are the shared TPV database, a scale_mem rule and some destinations. The advisor's thread runs throughout,
and each job is mapped both ways in turn. Time is the mapping thread's CPU time; the history thread's share of one core
is given apart, because it takes Python's lock from mapping for that long. Each job has 20 parameters.
Last, it measures the memory of one tool that fills every limit of the learner.

example:
  python benchmarks/learning_mapping.py tpv-shared-database/tools.yml
"""

from __future__ import annotations

import argparse
import json
import logging
import random
import sys
import tempfile
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from tpv.commands.test import mock_galaxy
from tpv.core.loader import TPVConfigLoader
from tpv.core.mapper import EntityToDestinationMapper

from tpv_oom.admin.commands.output import print_table
from tpv_oom.plugin.core.settings import Settings
from tpv_oom.plugin.history.advisor import Advisor
from tpv_oom.plugin.learning.learner import MAX_TOOLS, Learner
from tpv_oom.plugin.learning.observations import Input, Observation, Submission
from tpv_oom.plugin.mapping.attempts import sizes_of
from tpv_oom.plugin.mapping.mapper import map_job

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.history import GB, History, busy_site

TOOLS = 20
RULE = {"condition": "memory_limit_reached and attempt <= 4", "scale_mem": 2, "max_mem": 512}


def site_mapper(shared: TPVConfigLoader, destinations: int) -> EntityToDestinationMapper:
    site = {
        "tools": {"default": {"abstract": True, "resubmit": {"more_memory": RULE}}},
        "destinations": {
            f"slurm{number}": {"inherits": "tpvdb_slurm", "max_accepted_mem": 1024 // 2**number}
            for number in range(destinations)
        },
    }
    return EntityToDestinationMapper(TPVConfigLoader(site, parent=shared))


def plain_tools(shared: TPVConfigLoader) -> list[str]:
    """Tools that the mocks can map: no code that reads a job's parameters, and no required tags."""
    plain = [
        pattern.removesuffix(".*") + "1.0"
        for pattern, tool in shared.config.tools.items()
        if pattern.endswith("/.*")
        and pattern.count("*") == 1
        and not tool.rules
        and not tool.tpv_tags.require
        and "job" not in f"{tool.mem}{tool.cores}{tool.env}"
    ]
    return random.Random(0).sample(plain, TOOLS)


def parameters(chance: random.Random) -> dict[str, str]:
    return {f"option{number}": chance.choice("aaaaaaab") for number in range(20)}


def new_job(tool: str, chance: random.Random) -> dict[str, Any]:
    job = mock_galaxy.Job()
    job.user_id, job.dynamic_tool_id = chance.randrange(1, 51), None
    job.parameters = [SimpleNamespace(name=name, value=json.dumps(each)) for name, each in parameters(chance).items()]
    dataset = mock_galaxy.Dataset("input", int(chance.lognormvariate(0, 1) * GB))
    job.add_input_dataset(mock_galaxy.DatasetAssociation("input", dataset, None))
    return {"tool": mock_galaxy.Tool(tool), "user": mock_galaxy.User("user", "user@example.org"), "job": job}


def compare(mapper: Any, advisor: Advisor, tools: list[str], rounds: int, chance: random.Random) -> list[str]:
    """Every job is new to the advisor, and is then mapped once more, as one that was not ready would be."""
    app = mock_galaxy.App(create_model=True)
    for tool in tools:  # TPV's own caches fill here.
        map_job(mapper, None, None, app=app, **new_job(tool, chance))
    new, again, resized = {None: 0.0, advisor: 0.0}, {None: 0.0, advisor: 0.0}, 0
    for turn in range(rounds):
        jobs = [new_job(tool, chance) for tool in tools]
        for seconds in (new, again):
            for job in jobs:
                for each in (None, advisor) if turn % 2 else (advisor, None):
                    start = time.thread_time()
                    destination = map_job(mapper, None, each, app=app, **job)
                    seconds[each] += time.thread_time() - start
                    resized += seconds is new and bool(sizes_of(destination).sized_by)
    count = rounds * len(tools)
    return [
        f"{resized / count:.0%}",
        *(f"{1e6 * total / count:.0f}" for total in new.values()),
        *(f"{seconds[advisor] / seconds[None]:.3f}" for seconds in (new, again)),
    ]


def other_threads_seconds() -> float:
    return time.process_time() - time.thread_time()


def start_and_wait(advisor: Advisor, tools: list[str]) -> None:
    started, worked = time.monotonic(), other_threads_seconds()
    advisor.start()
    while not any(map(advisor.has_history, tools)):
        if time.monotonic() > started + 1800:
            raise SystemExit("The history was not read, or is too short.")
        time.sleep(0.1)
    seconds, worked = time.monotonic() - started, other_threads_seconds() - worked
    print(f"First pass: {seconds:.0f} s, with {worked:.1f} s of CPU time ({worked / seconds:.1%} of a core).")


def fullest_tool_bytes(chance: random.Random) -> int:
    learner = Learner()
    learner.observe(Observation("so that numpy's own caches are not counted", GB, GB, 2 * GB))
    tracemalloc.start()
    for _ in range(600):
        inputs = {f"input{number}": Input(chance.randrange(GB), "fastq") for number in range(10)}
        options = {f"section|conditional|option{number}": chance.random() for number in range(200)}
        submission = Submission(inputs, options)
        learner.observe(
            Observation("tool", GB, 3 * GB, 4 * GB, 2 * GB, user=str(chance.random()), submission=submission)
        )
    del inputs, options, submission
    before = tracemalloc.get_traced_memory()[0]
    del learner
    return before - tracemalloc.get_traced_memory()[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shared", metavar="TOOLS.yml", help="the shared TPV database")
    parser.add_argument("--jobs", type=int, default=12_000, help="jobs in the database (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=10, help="times that each tool is mapped (default: 10)")
    args = parser.parse_args()
    logging.disable(logging.INFO)  # The mocks turn on debug output, whose cost would flatter the ratio.
    shared = TPVConfigLoader.from_url_or_path(args.shared)
    tools, rows, chance = plain_tools(shared), [], random.Random(1)
    with tempfile.TemporaryDirectory() as folder:
        history = History(f"sqlite:///{folder}/universe.sqlite")
        history.extend(replace(job, parameters=parameters(chance)) for job in busy_site(args.jobs, tools))
        for name, lower in (("learn", False), ("learn and learn_lower", True)):
            advisor = Advisor(history.engine, Settings(learn=(".*",), learn_lower=lower))
            start_and_wait(advisor, tools)
            started, worked = time.monotonic(), other_threads_seconds()
            for destinations in (1, 5):
                mapper = site_mapper(shared, destinations)
                rows.append([name, destinations, *compare(mapper, advisor, tools, args.rounds, chance)])
            seconds, worked = time.monotonic() - started, other_threads_seconds() - worked
            print(f"While mapping, for {seconds:.0f} s: {abs(worked) / seconds:.2%} of a core.")
            advisor.stop()
    header = ("settings", "destinations", "resized", "µs without", "µs with", "ratio", "ratio when mapped again")
    print_table(header, rows, right=range(1, len(header)))
    size = fullest_tool_bytes(chance)
    print(f"The fullest tool takes {size / 1e3:.0f} KB, and {MAX_TOOLS} of them {size * MAX_TOOLS / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
