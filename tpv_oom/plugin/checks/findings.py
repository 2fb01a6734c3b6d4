"""What `check` and `simulate` report."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from tpv_oom.plugin.config_files import Entry, is_url
from tpv_oom.plugin.core.errors import InputError

ERROR = "error"
"""A rule cannot do what it says."""
WARNING = "warning"
"""A risk."""
CODES = (
    *("wrong-level", "wrong-shape", "unknown-key", "unknown-name", "never-true", "hidden-rule", "not-inherited"),
    *("bad-condition", "bad-delay", "bad-value", "bad-regex", "bad-f-string", "unbounded", "other-causes"),
    *("same-memory", "scales-twice", "first-size", "no-effect", "no-limit", "no-memory", "no-ceiling"),
    *("no-request", "fixed-request", "destination-cap", "fixed-heap", "whole-heap", "lost-heap", "retry-object"),
    *("tpv-refuses", "unreadable", "unknown-target", "unknown-handler", "stock-rules", "dispatcher"),
    *("handler-not-listed", "handler-left-out", "bad-setting", "not-active", "untested-galaxy", "runner"),
)


@dataclass(frozen=True)
class Finding:
    """A mistake or a risk in a config. The fields are those of `check`'s JSON."""

    severity: str
    code: str
    file: str
    line: int | None
    key: str
    """The keys that lead to the value, joined by dots."""
    message: str
    """What will happen."""
    fix: str
    column: int | None = None

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


def finding(code: str, entry: Entry, message: str, fix: str, is_error: bool) -> Finding:
    severity, column = ERROR if is_error else WARNING, entry.position[1] or None
    return Finding(severity, code, entry.file, entry.line, entry.dotted_keys, message, fix, column)


error = partial(finding, is_error=True)
warning = partial(finding, is_error=False)


def refused(code: str, entry: Entry, refusal: InputError, effect: str, is_error: bool = True) -> Finding:
    """Return the finding for a value that its parser refuses. `effect` says what follows from that."""
    return finding(code, entry, f"{refusal.problem} {effect}", refusal.fix or "Correct it.", is_error)


def distinct(findings: Iterable[Finding]) -> list[Finding]:
    """Keep the first finding of each code at each place. Aliases, shared files and similar jobs repeat them."""
    return list({(each.place, each.column, each.code): each for each in reversed(list(findings))}.values())[::-1]


def is_published(file: Entry) -> bool:
    """Return whether a TPV file is one that sites load and do not edit: a URL, or a copy of the shared database."""
    return is_url(file.file) or any(
        each.key.startswith("tpvdb_") and each["abstract"].value for each in file["destinations"]
    )


def own_file(name: str, files: Sequence[Entry]) -> str | None:
    """Return words for the admin's file that can override the TPV file of this name. None if it is that file."""
    if is_published(files[-1]):
        return "a TPV file of your own, listed last"
    return None if files[-1].file == name else files[-1].file
