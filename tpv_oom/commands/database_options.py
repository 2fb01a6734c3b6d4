"""The options with which `report`, `status`, `export` and `suggest` choose a database and its jobs."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from datetime import datetime, timedelta, timezone
from itertools import chain, islice
from pathlib import Path

from sqlalchemy import Engine

from tpv_oom.commands.output import counted, warn
from tpv_oom.commands.progress import ProgressLine
from tpv_oom.core.errors import InputError
from tpv_oom.history.connection import parse_url, read_only_engine
from tpv_oom.history.galaxy_config import GalaxyConfig, usual_config_file
from tpv_oom.history.reader import PAGE_JOBS, read_jobs
from tpv_oom.history.scan import selected_ids
from tpv_oom.history.stored_job import StoredJob

_UNITS = {"h": timedelta(hours=1), "d": timedelta(days=1), "w": timedelta(weeks=1)}


def add_database_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that choose a database, and those that select its jobs."""
    add_source_options(parser)
    parser.add_argument(
        "--since", metavar="WHEN", help="only jobs that ended since 2025-01-31 or 2025-01-31T14:00 (UTC), 12h, 30d, 8w"
    )
    parser.add_argument(
        "--tool", action="append", default=[], metavar="ID", help="only this tool, by id or short name; may be repeated"
    )


def add_source_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--database", metavar="URL", help="Galaxy's database_connection; it is only read")
    parser.add_argument(
        "--galaxy-config",
        metavar="FILE",
        help="Galaxy's galaxy.yml (without --database, the default is $GALAXY_CONFIG_FILE, or galaxy.yml here or "
        "in config/)",
    )
    # argparse would print a URL that it did not expect, with its password.
    parser.add_argument("stray", nargs="*", help=argparse.SUPPRESS)


def galaxy_config_file(args: argparse.Namespace) -> Path | None:
    """Return the galaxy.yml to read, if any. With `--database`, one found by chance may be another site's."""
    if args.stray or "://" in (args.galaxy_config or ""):
        raise InputError("an argument is out of place. Write --database URL or --galaxy-config FILE; see --help.")
    if args.galaxy_config:
        return Path(args.galaxy_config)
    return usual_config_file() if args.database is None else None


def open_database(args: argparse.Namespace) -> AbstractContextManager[Engine]:
    config_file = galaxy_config_file(args)
    if args.database is not None:
        return read_only_engine(parse_url(args.database, "--database"), "--database")
    if config_file is None:
        raise InputError("there is no galaxy.yml here. Give --database URL or --galaxy-config FILE.")
    return read_only_engine(*GalaxyConfig(config_file).database())


def selected_jobs(args: argparse.Namespace) -> Iterator[StoredJob]:
    """Yield the jobs that the options select, oldest first."""
    with open_database(args) as engine:
        yield from chain.from_iterable(selected_pages(engine, args))


def selected_pages(engine: Engine, args: argparse.Namespace) -> Iterator[list[StoredJob]]:
    """Yield the selected jobs in pages, with progress and warnings on stderr. No transaction outlasts a page."""
    since = None if args.since is None else parse_since(args.since)
    jobs, damaged, first_damaged = 0, 0, None
    with ProgressLine() as progress:
        found = selected_ids(engine, since, set(args.tool))
        total, remaining = len(found), iter(found)
        while ids := list(islice(remaining, PAGE_JOBS)):
            yield (page := read_jobs(engine, ids))
            for job in page:
                if job.damage:
                    damaged, first_damaged = damaged + 1, first_damaged or job
            jobs += len(ids)
            progress.show(jobs, jobs / total)
    if first_damaged:
        warn(f"skipped the records of {counted(damaged, 'job')}. Job {first_damaged.id}: {first_damaged.damage}")
    if not jobs and (args.tool or since):
        warn("no job matches. --tool takes a whole id or short name, not a pattern, and --since is in UTC.")


def parse_since(text: str) -> datetime:
    try:
        if span := re.fullmatch(r"(\d+)\s*([hdw])", text.strip()):
            moment = datetime.now(timezone.utc) - int(span[1]) * _UNITS[span[2]]
        else:
            moment = datetime.fromisoformat(text.strip().replace("Z", "+00:00"))
        return moment.astimezone(timezone.utc).replace(tzinfo=None) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        raise InputError("--since: this is not a time. Write 2025-01-31, 2025-01-31T14:00, 12h, 30d or 8w.") from None
