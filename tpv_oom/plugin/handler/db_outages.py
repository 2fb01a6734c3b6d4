"""Repeat a step that the database interrupted, once the database is back."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from sqlalchemy import Engine, exc, text
from sqlalchemy.orm import scoped_session

log = logging.getLogger(__name__)

# A step that fails this often, while the database takes other writes, will not mend. The pauses add up to a minute.
_MOST_TRIES = 17
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 5
_PASSING = (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.PendingRollbackError, exc.TimeoutError)

_Result = TypeVar("_Result")


class WriteRefused(Exception):
    """The database did not take one of our own transactions, for whatever reason."""


class GaveUp(Exception):
    """A step could not be finished. The message is fit for a user."""


class Database:
    def __init__(self, engine: Engine, session: scoped_session[Any]) -> None:
        self._engine, self._session = engine, session

    def rollback(self) -> None:
        """Drop this thread's transaction. Never raises."""
        with suppress(exc.SQLAlchemyError):
            self._session.rollback()

    def takes_writes(self) -> bool:
        """Try a write that changes no row. A standby that is yet to be promoted answers reads."""
        with suppress(exc.SQLAlchemyError), self._engine.begin() as connection:
            connection.execute(text("UPDATE job SET state = state WHERE id = -1"))
            return True
        return False


def is_transient_db_error(error: BaseException | None) -> bool:
    """Tell whether an error comes from a trouble of the database that may pass. Galaxy and TPV wrap such errors."""
    while error is not None and not isinstance(error, GaveUp):
        if isinstance(error, (WriteRefused, *_PASSING)) or getattr(error, "connection_invalidated", False):
            return True
        error = error.__cause__ or error.__context__
    return False


def retry_on_db_error(step: Callable[[], _Result], database: Database, pause: Callable[[float], bool]) -> _Result:
    """Run `step` until the database lets it finish. `pause` sleeps, and returns True if Galaxy is shutting down.

    The thread waits for as long as the database takes no writes, as it could serve no other job then either.
    """
    tries, pause_seconds = 0, _FIRST_PAUSE_SECONDS
    while tries < _MOST_TRIES:
        try:
            return step()
        except Exception as error:
            if not is_transient_db_error(error):
                raise
            if pause_seconds == _FIRST_PAUSE_SECONDS:
                log.warning("tpv-oom repeats a step that the database interrupted: %s", str(error).partition("\n")[0])
        while True:
            database.rollback()
            if pause(pause_seconds):
                raise GaveUp("Galaxy shut down while its database was away.")
            pause_seconds = min(2 * pause_seconds, _LONGEST_PAUSE_SECONDS)
            if database.takes_writes():
                break
        tries += 1
    raise GaveUp("Galaxy's database kept refusing a change to this job. Please tell your administrator.")
