"""What a check reports."""

from __future__ import annotations

from dataclasses import dataclass

from tpv_oom.preflight.configs.entries import Entry

ERROR = "error"
"""A rule cannot do what it says."""
WARNING = "warning"
"""A risk."""


@dataclass(frozen=True)
class Finding:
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


def finding(severity: str, code: str, entry: Entry, message: str, fix: str) -> Finding:
    return Finding(severity, code, entry.file, entry.line, ".".join(entry.keys), message, fix)


def error(code: str, entry: Entry, message: str, fix: str) -> Finding:
    return finding(ERROR, code, entry, message, fix)


def warning(code: str, entry: Entry, message: str, fix: str) -> Finding:
    return finding(WARNING, code, entry, message, fix)


def problem_and_fix(refusal: Exception) -> tuple[str, str]:
    """An InputError's last sentence is its fix."""
    problem, _, fix = str(refusal).rpartition(". ")
    return (f"{problem}.", fix) if problem else (fix, "Correct it.")
