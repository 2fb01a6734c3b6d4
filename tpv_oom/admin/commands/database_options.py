"""Find the database, the jobs and the stop file that a command names. No message quotes a URL, for its password."""

import argparse
import os
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime, timedelta, timezone
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path
from xml.etree import ElementTree

from sqlalchemy import URL, Engine, StaticPool, create_engine, make_url
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from tpv_oom.admin.commands.output import counted, progress_bar, warn
from tpv_oom.plugin.config_files import FileKind, job_config_of, read_config_file, setting
from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.history.handler_status import status_folder
from tpv_oom.plugin.history.reader import PAGE_JOBS, explain, read_jobs, selected_ids
from tpv_oom.plugin.history.stored_job import StoredJob

_UNITS = {"h": timedelta(hours=1), "d": timedelta(days=1), "w": timedelta(weeks=1)}
_KEY = "database_connection"
_DEFAULT_FILE = "universe.sqlite"
_DEFAULT_ID_SECRET = "USING THE DEFAULT IS NOT SECURE!"
_WAIT_SECONDS = 30
_DRIVERS = ("psycopg2", "psycopg")
_FORMS = "Write postgresql://USER:PASSWORD@HOST/NAME or sqlite:////path/to/universe.sqlite."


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
    if args.database is not None:
        return None
    if named := os.environ.get("GALAXY_CONFIG_FILE"):
        return Path(named)
    return next((path for path in (Path("galaxy.yml"), Path("config/galaxy.yml")) if path.is_file()), None)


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
    found = selected_ids(engine, since, set(args.tool))
    remaining, damaged, first_damaged = iter(found), 0, None
    with progress_bar(
        total=len(found), bar_format="tpv-oom: read {n:,} jobs: {percentage:3.0f}%|{bar}| {elapsed}"
    ) as bar:
        while ids := list(islice(remaining, PAGE_JOBS)):
            yield (page := read_jobs(engine, ids))
            for job in page:
                if job.damage:
                    damaged, first_damaged = damaged + 1, first_damaged or job
            bar.update(len(ids))
    if first_damaged:
        warn(f"skipped the records of {counted(damaged, 'job')}. Job {first_damaged.id}: {first_damaged.damage}")
    if not found and (args.tool or since):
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


class GalaxyConfig:
    """Reads galaxy.yml without Galaxy. The file holds secrets, so no message quotes it."""

    def __init__(self, file: Path) -> None:
        self._file, self._folder = file, file.absolute().parent
        # Galaxy takes relative paths from the folder in which it was started, which is usually one of these.
        self._roots = (self._folder.parent, self._folder, Path.cwd())
        self._section = read_config_file(str(file), FileKind.GALAXY_YAML).top["galaxy"]
        if self._section.keys not in self._section.positions:
            raise InputError(f"{file}: it has no galaxy: section. Name Galaxy's galaxy.yml, or give --database URL.")

    def database(self) -> tuple[URL, str]:
        """Return the URL that Galaxy would use, and where it comes from."""
        text, source = setting(self._section, _KEY)
        if text:
            url = parse_url(text, source)
            path = sqlite_path(url)
            return (path and _only_database([root / path for root in self._roots], source)) or url, source
        if found := _only_database([folder / _DEFAULT_FILE for folder in self._data_folders()], source):
            return found, source
        raise InputError(
            f"{self._file}: there is no {_KEY} under galaxy:, and no {_DEFAULT_FILE} in Galaxy's data folder. "
            "Check that key's indentation, or give --database URL."
        )

    def decode_id(self, encoded: str) -> int:
        """Return the number behind an id that Galaxy shows, which is hexadecimal."""
        from Crypto.Cipher import Blowfish  # Late, as `status` must start quickly.

        secret = setting(self._section, "id_secret")[0] or _DEFAULT_ID_SECRET
        try:
            return int(Blowfish.new(secret.encode(), Blowfish.MODE_ECB).decrypt(bytes.fromhex(encoded)).lstrip(b"!"))
        except ValueError:
            raise InputError(
                f"the id_secret of {self._file} does not decode this id. Check the id, and that it is this Galaxy's."
            ) from None

    def stop_file(self) -> Path:
        """Return the path of the handlers' stop file. Raises InputError if it could be either of two."""
        named = self._named_stop_file().strip()
        folders = self._roots if named else self._data_folders()
        paths = list(dict.fromkeys(Path(os.path.normpath(folder / (named or "tpv_oom.stop"))) for folder in folders))
        in_use = [path for path in paths if os.path.exists(status_folder(path)) or os.path.exists(path)]
        likely = in_use or [path for path in paths if os.path.isdir(path.parent)] or paths[:1]
        if len({path.resolve() for path in likely}) > 1:
            raise InputError(f"The stop file could be {' or '.join(map(str, likely))}.")
        return likely[0]

    def _data_folders(self) -> list[Path]:
        if data_dir := setting(self._section, "data_dir")[0]:
            return [root / data_dir for root in self._roots]
        return [self._folder / "data", self._folder.parent / "database"]

    def _named_stop_file(self) -> str:
        if not (job_config := job_config_of(self._section)):
            return ""
        if job_config.kind is FileKind.JOB_XML:
            return _stop_file_in_xml(job_config.top.file)
        ours = (runner for runner in job_config.top["runners"] if "tpv_oom" in str(runner["load"].value))
        return next((str(each["kwds"]["stop_file"].value or each["stop_file"].value or "") for each in ours), "")


def _stop_file_in_xml(path: str) -> str:
    try:
        plugins = ElementTree.parse(path).findall("plugins/plugin")
    except ElementTree.ParseError as error:
        raise InputError(f"{path}:{error.position[0]}: this is not valid XML.") from None
    ours = (plugin for plugin in plugins if "tpv_oom" in plugin.get("load", ""))
    return next((plugin.findtext("param[@id='stop_file']", "") for plugin in ours), "")


def _only_database(candidates: Sequence[Path], source: str) -> URL | None:
    found = sorted({path.resolve() for path in candidates if path.is_file()})
    if len(found) > 1:
        raise InputError(f"{source}: the database could be {found[0]} or {found[1]}. Choose with --database URL.")
    return URL.create("sqlite", database=str(found[0])) if found else None


@contextmanager
def read_only_engine(url: URL, source: str) -> Iterator[Engine]:
    """Open the database. Its errors in the block become InputErrors that name `source`, where the URL came from."""
    path = sqlite_path(url)
    if path and not re.search("@|password", str(path), re.IGNORECASE):
        source = f"{source} ({path})"
    engine = _sqlite_engine(path, source) if path else _postgres_engine(url, source)
    try:
        yield engine
    except SQLAlchemyError as error:
        raise InputError(f"{source}: {explain(error)}") from None
    finally:
        engine.dispose()


def parse_url(text: str, source: str) -> URL:
    text = re.sub(r"^postgres(?=[:+])", "postgresql", text.strip())
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise InputError(f"{source}: this is not a database URL. {_FORMS}") from None
    if url.get_backend_name() not in ("sqlite", "postgresql"):
        raise InputError(f"{source}: only PostgreSQL and SQLite can be read. {_FORMS}")
    if url.get_backend_name() == "sqlite":
        if url.host or url.username or url.database in (None, "", ":memory:"):
            raise InputError(f"{source}: this URL names no file. {_FORMS}")
    elif "@" in f"{url.host}{url.database}" or re.search(r"[?&]password=", f"{url.username}{url.password}"):
        # The rest of the password would be looked up as a host name.
        raise InputError(f"{source}: an @ in this URL is out of place. In a password, write @ as %40.")
    return url


def sqlite_path(url: URL) -> Path | None:
    if url.get_backend_name() != "sqlite" or not url.database:
        return None
    return Path(url.database.removeprefix("file:") if "uri" in url.query else url.database)


def _sqlite_engine(path: Path, source: str) -> Engine:
    if not path.is_file():
        raise InputError(f"{source}: there is no such file. An absolute path takes four slashes: sqlite:////srv/x.")

    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True, timeout=_WAIT_SECONDS)
        connection.text_factory = lambda raw: raw.decode(errors="replace")
        return connection

    return create_engine("sqlite://", creator=connect, poolclass=StaticPool)


def _postgres_engine(url: URL, source: str) -> Engine:
    named = url.drivername.partition("+")[2]
    if named not in ("", *_DRIVERS):
        raise InputError(f"{source}: this driver is not supported. Start the URL with postgresql://.")
    # Either will do. Which one SQLAlchemy takes by itself depends on its version.
    driver = next((each for each in (named, *_DRIVERS) if each and find_spec(each)), None)
    if driver is None:
        raise InputError(f"{source}: no driver for PostgreSQL is installed. Run: pip install psycopg2-binary")
    url = url.set(drivername=f"postgresql+{driver}", query={"connect_timeout": str(_WAIT_SECONDS), **url.query})
    try:
        # This makes each transaction read-only. An option for the whole session would not pass through PgBouncer.
        return create_engine(url, execution_options={"postgresql_readonly": True})
    except (ArgumentError, ValueError, TypeError):
        raise InputError(f"{source}: the driver refuses this URL. {_FORMS}") from None
