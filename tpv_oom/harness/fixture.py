"""The pytest plugin. Every pytest run in the environment loads it, so it imports the harness only on use."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from tpv_oom.harness import Galaxy


@pytest.fixture(scope="module")
def tpv_oom_galaxy() -> Iterator[Callable[..., Galaxy]]:
    """Give a function that takes the arguments of `Galaxy` and returns a running server.

    Calls with the same arguments share one server. Other arguments, or the end of the test module, stop it.
    """
    from tpv_oom.harness import Galaxy

    running: list[tuple[object, Galaxy]] = []
    with ExitStack() as stack:

        def start(*arguments: Any, **options: Any) -> Galaxy:
            if not running or running[0][0] != (arguments, options):
                running.clear()
                stack.close()
                running.append(((arguments, options), stack.enter_context(Galaxy(*arguments, **options))))
            return running[0][1]

        yield start
