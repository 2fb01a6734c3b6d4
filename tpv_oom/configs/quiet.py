"""Keep Galaxy's and TPV's chatter out of a command's output."""

from __future__ import annotations

import importlib.util
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

from tpv_oom.core.errors import InputError


@contextmanager
def quiet_galaxy() -> Iterator[None]:
    """Import and use Galaxy within this. It affects the whole process, so it is not for a server."""
    if not (importlib.util.find_spec("galaxy") and importlib.util.find_spec("galaxy.jobs")):
        raise InputError("this command needs Galaxy. Run it in Galaxy's environment, or install the `galaxy` extra.")
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)
