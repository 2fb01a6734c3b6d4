"""What a check reports."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from tpv_oom.config_files.entries import Entry
from tpv_oom.core.errors import InputError

ERROR = "error"
"""A rule cannot do what it says."""
WARNING = "warning"
"""A risk."""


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

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


def finding(code: str, entry: Entry, message: str, fix: str, is_error: bool) -> Finding:
    return Finding(ERROR if is_error else WARNING, code, entry.file, entry.line, entry.dotted_keys, message, fix)


error = partial(finding, is_error=True)
warning = partial(finding, is_error=False)


def refused(code: str, entry: Entry, refusal: InputError, effect: str, is_error: bool = True) -> Finding:
    """Return the finding for a value that its parser refuses. `effect` says what follows from that."""
    return finding(code, entry, f"{refusal.problem} {effect}", refusal.fix or "Correct it.", is_error)
