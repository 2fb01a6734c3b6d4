"""Say what went wrong with the database, in our own words. A driver's words can quote any part of a URL."""

from __future__ import annotations

import re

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


def explain(error: Exception) -> str:
    cause = getattr(error, "orig", None) or error
    for pattern, explanation in _EXPLANATIONS.items():
        if re.search(pattern, str(cause), re.IGNORECASE):
            return explanation
    return f"reading it failed with {type(cause).__name__}. Try the same connection with psql or sqlite3."
