"""A step is repeated for as long as that can help, and no longer."""

from types import SimpleNamespace

import pytest
from sqlalchemy import exc

from tpv_oom.plugin.core.settings import Settings
from tpv_oom.plugin.handler.site import GaveUp, Site, is_transient_db_error

LOST = exc.OperationalError("SELECT secret", {}, Exception("the server closed the connection"))


def run(errors, is_up=lambda: True, is_stopping=False):
    """Return the number of pauses before a step that raises these errors, one a try, got through."""
    errors, pauses = iter(errors), []

    def step():
        if error := next(errors, None):
            raise error

    database = SimpleNamespace(rollback=lambda: None, takes_writes=is_up)
    site = Site(Settings(), "", database, lambda: None)
    site.stopping = SimpleNamespace(wait=lambda seconds: pauses.append(seconds) or is_stopping)
    site.retry_on_db_error(step)
    return len(pauses)


def test_it_waits_for_as_long_as_the_database_is_away():
    answers = iter([False] * 1000)
    assert run([LOST], is_up=lambda: next(answers, True)) == 1001


@pytest.mark.parametrize("options", [{}, {"is_up": lambda: False, "is_stopping": True}])
def test_it_gives_up_on_a_step_that_never_gets_through_without_quoting_the_query(options):
    with pytest.raises(GaveUp) as raised:
        run([LOST] * 1000, **options)
    assert "SELECT" not in str(raised.value)
    assert raised.value.__context__ is None


@pytest.mark.parametrize("error", [KeyError(), exc.ProgrammingError("SELEC", {}, Exception())])
def test_a_mistake_is_not_repeated(error):
    with pytest.raises(type(error)):
        run([error])


def test_an_error_that_galaxy_has_wrapped_is_recognised():
    wrapped = RuntimeError("Error evaluating rule")
    wrapped.__context__ = LOST
    assert is_transient_db_error(wrapped)
