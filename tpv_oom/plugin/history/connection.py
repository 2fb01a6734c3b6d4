"""Open Galaxy's database so that it cannot be changed. No message quotes the URL: any part could be the password."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from sqlalchemy import URL, Engine, StaticPool, create_engine, make_url
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from tpv_oom.plugin.core.errors import InputError

_WAIT_SECONDS = 30
_DRIVERS = ("psycopg2", "psycopg")
_FORMS = "Write postgresql://USER:PASSWORD@HOST/NAME or sqlite:////path/to/universe.sqlite."
_NOT_GALAXYS = "it lacks the job tables of Galaxy 25.1 or later. Name the database in Galaxy's database_connection."
_EXPLANATIONS = {
    r"authentication failed|no password supplied": "the server refused the login. Check the user and the password.",
    r"pg_hba\.conf": "the server does not admit this user from this host. Check its pg_hba.conf.",
    r"database \".*\" does not exist": "the server has no database of that name. Check the end of the URL.",
    r"role \".*\" does not exist": "the server has no such user. Check the user in the URL.",
    r"translate host name|resolve host": "the host name is unknown. Check the host in the URL.",
    r"is the server running|connection refused|timeout expired": "no server answers. Check the host and the port.",
    r"invalid dsn|invalid connection option|invalid .* value": "the driver refuses an option. Check those after the ?.",
    r"permission denied": "this user may not read Galaxy's tables. Grant it SELECT on them.",
    r"no such (table|column)|(relation|column) .* does not exist": _NOT_GALAXYS,
    r"not a database": "this is not an SQLite file. Name the database in Galaxy's database_connection.",
    r"malformed": "the SQLite file is damaged. Check it with PRAGMA integrity_check.",
    r"unable to open|readonly database": "the file cannot be opened for reading. Run this as Galaxy's user.",
    r"is locked": "another process keeps it locked. Try again later.",
    r"ssl|certificate": "the encrypted connection failed. Check sslmode and the certificates.",
    r"closed the connection|terminating connection|canceling statement": "the server broke off. Try again.",
}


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


def explain(error: Exception) -> str:
    """Say what went wrong in our own words, as a driver's can quote any part of a URL."""
    cause = getattr(error, "orig", None) or error
    for pattern, explanation in _EXPLANATIONS.items():
        if re.search(pattern, str(cause), re.IGNORECASE):
            return explanation
    return f"reading it failed with {type(cause).__name__}. Try the same connection with psql or sqlite3."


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
