"""The error that an admin can mend."""


class InputError(Exception):
    """Bad input. The message, a line or two, names the file, the place and the fix. `check` shows a `fix` apart."""

    def __init__(self, problem: str, fix: str = "") -> None:
        super().__init__(f"{problem} {fix}" if fix else problem)
        self.problem, self.fix = problem, fix
