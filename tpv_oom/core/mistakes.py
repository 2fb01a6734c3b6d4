"""Bad input whose problem and fix can be shown apart."""

from tpv_oom.core.errors import InputError


class Mistake(InputError):
    """Bad input. `problem` and `fix` are each a whole sentence."""

    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(problem, fix)
        self.problem, self.fix = problem, fix

    def __str__(self) -> str:
        return f"{self.problem} {self.fix}"
