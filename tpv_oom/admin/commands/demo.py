"""Start a throwaway Galaxy and watch a job run out of memory and come back with more.

The job really allocates memory under a real limit, with a megabyte standing for each GB.

example:
  tpv-oom demo
  tpv-oom demo --without-plugin
"""

import argparse
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path

import tpv_oom.harness
from tpv_oom.admin.commands.output import printable, progress_bar
from tpv_oom.harness import Galaxy, Job
from tpv_oom.harness.process import wait_for

NEED_GB = 30
RULES = Path(tpv_oom.harness.__file__).with_name("demo.yml")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--without-plugin", action="store_true", help="show what Galaxy and TPV do alone")


def run(args: argparse.Namespace) -> int:
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, _interrupt_once)
    alone = args.without_plugin
    galaxy = Galaxy([RULES], rules_module="tpv.rules" if alone else "tpv_oom.rules", handler=not alone)
    with ExitStack() as stack:
        with _showing_time(f"Starting Galaxy {version('galaxy-app')} {'without' if alone else 'with'} tpv-oom"):
            stack.enter_context(galaxy)
        print(f"The job needs {NEED_GB} GB. TPV gives it 5, and a rule allows three retries.", flush=True)
        job = galaxy.submit(need_gb=NEED_GB)
        _print_attempts(job)
        succeeded = job.state == "ok"
        print(f"The job succeeded on attempt {len(job.attempts)}." if succeeded else "The job failed.")
        if not succeeded:
            print(f"Its dataset says: {printable(job.info)}")
    print("Galaxy is stopped and its files are removed.")
    return 0 if succeeded or alone else 1


def _print_attempts(job: Job) -> None:
    printed = 0

    def print_news() -> bool:
        nonlocal printed
        is_final = job.state in ("ok", "error")
        for attempt in job.attempts[printed:]:
            if attempt.ended_at is None:
                break
            printed += 1
            outcome = "out of memory" if attempt.exit_code else "ok"
            print(f"  attempt {printed}: {attempt.mem_gb:>2} GB on {attempt.destination}: {outcome}", flush=True)
        return is_final

    wait_for(print_news, "the job to end")


@contextmanager
def _showing_time(title: str) -> Iterator[None]:
    done = threading.Event()
    with progress_bar(desc=title, bar_format="{desc}: {elapsed}", delay=0, leave=True) as bar, ExitStack() as stack:

        def tick() -> None:
            while not done.wait(1):
                bar.update()

        threading.Thread(target=tick, daemon=True).start()
        stack.callback(done.set)
        yield


def _interrupt_once(*_: object) -> None:
    """Interrupt the demo and ignore further signals, so that a second Ctrl-C cannot cut the clean-up short."""
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.SIG_IGN)
    raise KeyboardInterrupt
