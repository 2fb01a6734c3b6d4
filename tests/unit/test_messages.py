"""What a user is told."""

import pytest

from tpv_oom.core import messages
from tpv_oom.core.causes import Cause
from tpv_oom.core.record import Attempt, Ending, FailedAttempt, Record, Stop


def asking(mem_gb):
    return Attempt("nodes", mem_gb, request=f"--mem={mem_gb}G", tpv_mem_gb=mem_gb)


def lost(*attempts, cause=Cause.MEMORY, ending=None, **failure):
    failures = tuple(FailedAttempt(each, cause, **failure) for each in attempts)
    return Record(failures, ending=ending or Ending(Stop.NO_RULE))


@pytest.mark.parametrize("cause", Cause)
@pytest.mark.parametrize("is_incomplete", [True, False])
def test_the_user_is_told_that_the_output_is_incomplete(cause, is_incomplete):
    text = messages.after_last_failure(lost(asking(5), cause=cause, is_incomplete=is_incomplete)) or ""
    assert ("Its output is incomplete." in text) is is_incomplete
