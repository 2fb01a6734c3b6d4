"""The error that an admin can mend, and hints at its fix."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """Bad input. The message, a line or two, names the file, the place and the fix. `check` shows a `fix` apart."""

    def __init__(self, problem: str, fix: str = "") -> None:
        super().__init__(f"{problem} {fix}" if fix else problem)
        self.problem, self.fix = problem, fix


def nearest(word: str, words: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_lower = {each.lower(): each for each in map(str, words)}  # YAML makes a number of the key 7.
    matches = difflib.get_close_matches(word.lower(), by_lower, 1, cutoff)
    return by_lower[matches[0]] if matches else None


def did_you_mean(word: object, words: Iterable[str], otherwise: str = "", cutoff: float = 0.6) -> str:
    """Return a fix that names the nearest of `words`; if none is near, `otherwise` or a list of them all."""
    meant = nearest(str(word), words, cutoff)
    return f"Did you mean {meant}?" if meant else otherwise or f"Use one of: {', '.join(words)}."
