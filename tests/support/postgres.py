"""A throwaway PostgreSQL server."""

import os
import re
import secrets
import shutil
import signal
from contextlib import ExitStack, contextmanager
from pathlib import Path

from . import unprivileged
from .unprivileged import LOOPBACK, ServiceError

ROLE = "galaxy"
PROGRAMS = ("initdb", "postgres", "psql")


class Postgres:
    """A server on a free loopback port, whose data is deleted when the `with` block ends."""

    folder: Path
    port: int

    @staticmethod
    def available() -> bool:
        return _find_programs() is not None

    def __enter__(self) -> "Postgres":
        programs = _find_programs()
        if programs is None:
            raise ServiceError("PostgreSQL's server is not installed: run .ci/install-services")
        self._programs = programs
        self._password = secrets.token_hex(16)
        with ExitStack() as stack:
            self.folder = stack.enter_context(unprivileged.temporary_folder("postgres-"))
            self._create_cluster()
            (self.port,) = unprivileged.free_ports(1)
            self._server = stack.enter_context(ExitStack())
            self._start()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    @contextmanager
    def stopped(self):
        """Drop every connection and refuse new ones, for as long as the block lasts."""
        self._server.close()
        try:
            yield
        finally:
            self._start()

    def _start(self) -> None:
        self._server.enter_context(
            unprivileged.daemon(
                [self._programs / "postgres", "-D", self.folder / "data", *self._server_options()],
                log=self.folder / "postgres.log",
                env={},
                is_ready=lambda: self._execute("SELECT 1"),
                # SIGTERM would wait for every client to disconnect.
                stop_signal=signal.SIGINT,
            )
        )

    def create_database(self, name: str) -> str:
        """Create an empty database and return its SQLAlchemy URL."""
        # PostgreSQL silently shortens longer names, and other characters would need escaping in the URL.
        if not re.fullmatch(r"[A-Za-z0-9_.-]{1,63}", name):
            raise ValueError(f"A database name takes 1 to 63 letters, digits, '_', '.' or '-', not {name!r}")
        self._execute(f'CREATE DATABASE "{name}"')
        return f"postgresql+psycopg2://{ROLE}:{self._password}@{LOOPBACK}:{self.port}/{name}"

    def _create_cluster(self) -> None:
        password_file = unprivileged.write_file(self.folder / "password", self._password)
        unprivileged.run(
            [
                self._programs / "initdb",
                f"--pgdata={self.folder / 'data'}",
                f"--username={ROLE}",
                f"--pwfile={password_file}",
                "--auth=scram-sha-256",
                "--encoding=UTF8",
                "--no-locale",
                "--no-sync",
            ],
            cwd=self.folder,
            env={},
        )

    def _server_options(self) -> list[str]:
        settings = {
            "listen_addresses": LOOPBACK,
            "port": self.port,
            "unix_socket_directories": "",
            # Each Galaxy process keeps a pool of its own.
            "max_connections": 200,
            "fsync": "off",
            "full_page_writes": "off",
        }
        return [f"--{name}={value}" for name, value in settings.items()]

    def _execute(self, sql: str) -> str:
        connection = f"host={LOOPBACK} port={self.port} user={ROLE} dbname=postgres"
        return unprivileged.run(
            [self._programs / "psql", "--no-psqlrc", "--no-password", f"--command={sql}", connection],
            cwd=self.folder,
            env={"PGPASSWORD": self._password},
        )


def _find_programs() -> Path | None:
    """The folder of the server's programs: the one on PATH, or else the newest that a distribution keeps off it."""
    on_path = [Path(os.path.realpath(initdb)).parent] if (initdb := shutil.which("initdb")) else []
    packaged = [*Path("/usr/lib/postgresql").glob("*/bin"), *Path("/usr").glob("pgsql-*/bin")]
    packaged.sort(key=lambda folder: [int(number) for number in re.findall(r"\d+", folder.parent.name)], reverse=True)
    return next((folder for folder in on_path + packaged if all((folder / name).exists() for name in PROGRAMS)), None)
